"""xarray's `rolling`, `coarsen` and `resample` on ndpool, with its own results. Dask-backed variables stay lazy."""

from .._help import shorten_signatures as _shorten_signatures
from ._resample import resample
from ._windows import coarsen, rolling

__all__ = ["coarsen", "resample", "rolling"]

_shorten_signatures(globals())
for _name in __all__:
    globals()[_name].__module__ = __name__
