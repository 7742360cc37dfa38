"""`scipy.ndimage`'s filters and morphology on ndpool, with SciPy's arguments and results.

Call these functions in place of SciPy's, or call `enable()` once to speed up SciPy's own, and so scikit-image too.
What is no pooling goes to SciPy, and so do bad arguments.

Examples:
    >>> import ndpool.ndimage
    >>> ndpool.ndimage.median_filter([1, 9, 2, 3, 4], size=3).tolist()
    [1, 2, 3, 3, 4]
"""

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
    "disable",
    "enable",
    "enabled",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "is_enabled",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "morphological_gradient",
    "percentile_filter",
    "rank_filter",
    "uniform_filter",
    "uniform_filter1d",
    "white_tophat",
]

_shorten_signatures(globals())
