"""Pooling over any axes of any array, at the speed of memory.

Pooling reduces each window of an array to one value, such as its maximum, mean or median. A cell is one element.

`pool` does so with any reduction and any windows, `global_pool` over whole axes, and `pyramid` at several scales.
`max_pool2d` and its like have PyTorch's names and arguments, and `vjp` gives gradients. For other libraries, import
`ndpool.torch`, `ndpool.ndimage` (SciPy) or `ndpool.xarray`. `ndpool.nn` has layers on NumPy arrays. `enable()` makes
those libraries' own functions run on ndpool, and so does `python -m ndpool script.py`.

Examples:
    >>> import numpy as np
    >>> import ndpool
    >>> photo = np.zeros((480, 640, 3), np.uint8)
    >>> ndpool.pool(photo, "mean", 4, axes=(0, 1)).shape  # a quarter of the height and width
    (120, 160, 3)
    >>> ndpool.pool(photo, "median", 5, stride=1, padding="same", axes=(0, 1)).shape  # a median filter
    (480, 640, 3)
"""

from ._enable import disable, enable, enabled, is_enabled
from ._general import global_pool, pool
from ._help import shorten_signatures as _shorten_signatures
from ._named import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    fractional_max_pool2d,
    fractional_max_pool3d,
    learnable_pool2d,
    lp_pool1d,
    lp_pool2d,
    lp_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    spatial_pyramid_pool2d,
    stochastic_pool2d,
)
from ._native import VERSION as _VERSION
from ._native import get_num_threads, set_num_threads, simd_level
from ._offsets import rolling_offsets
from ._pyramid import pyramid
from ._regions import roi_align, roi_pool
from ._vjp import vjp

__version__ = _VERSION

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "disable",
    "enable",
    "enabled",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "get_num_threads",
    "global_pool",
    "is_enabled",
    "learnable_pool2d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "pool",
    "pyramid",
    "roi_align",
    "roi_pool",
    "rolling_offsets",
    "set_num_threads",
    "simd_level",
    "spatial_pyramid_pool2d",
    "stochastic_pool2d",
    "vjp",
]

_shorten_signatures(globals())
