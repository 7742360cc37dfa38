"""xarray's `rolling`, `coarsen` and `resample` on ndpool, with its own results. Dask-backed variables stay lazy.

Call these functions in place of xarray's methods, or call `enable()` once to speed up those.
"""

from .._help import shorten_signatures as _shorten_signatures
from ._override import disable, enable, enabled, is_enabled
from ._resample import resample
from ._windows import coarsen, rolling

__all__ = ["coarsen", "disable", "enable", "enabled", "is_enabled", "resample", "rolling"]

_shorten_signatures(globals())
for _name in __all__:
    globals()[_name].__module__ = __name__
