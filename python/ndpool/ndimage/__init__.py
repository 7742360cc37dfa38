"""`scipy.ndimage`'s filters and morphology on ndpool, with SciPy's arguments and results.

Call these functions in place of SciPy's, or call `enable()` once to speed up SciPy's own and scikit-image's.
What is no pooling goes to SciPy, and so do bad arguments. Any other name, such as `label`, is SciPy's own.

Examples:
    >>> import ndpool.ndimage
    >>> ndpool.ndimage.median_filter([1, 9, 2, 3, 4], size=3).tolist()
    [1, 2, 3, 3, 4]
"""

from typing import Any as _Any

from scipy import ndimage as _scipy_ndimage

from .._help import shorten_signatures as _shorten_signatures
from ._filters import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
    uniform_filter,
    uniform_filter1d,
)
from ._linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    sobel,
)
from ._morphology import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_opening,
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    morphological_gradient,
    white_tophat,
)
from ._override import disable, enable, enabled, is_enabled

__all__ = [
    "binary_closing",
    "binary_dilation",
    "binary_erosion",
    "binary_opening",
    "black_tophat",
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "disable",
    "enable",
    "enabled",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "is_enabled",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "morphological_gradient",
    "percentile_filter",
    "prewitt",
    "rank_filter",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
    "white_tophat",
]


def __getattr__(name: str) -> _Any:
    if name not in _scipy_ndimage.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_scipy_ndimage, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_scipy_ndimage.__all__})


_shorten_signatures(globals())
