"""Reads other libraries' arrays as NumPy's, and never loses a mask that they carry."""

import sys
import warnings
from typing import Any

import numpy as np

from ._types import Array

_DASK_MODULES = "dask.array", "dask.array.core"


def is_dask(value: Any) -> bool:
    # Under `array.query-planning` these are two classes.
    return any(isinstance(value, getattr(sys.modules.get(name), "Array", ())) for name in _DASK_MODULES)


def is_masked(value: Any) -> bool:
    """Whether it is one of NumPy's masked arrays, or a Dask array of those."""
    return isinstance(value._meta if is_dask(value) else value, np.ma.MaskedArray)


def as_input(value: Any, name: str = "the input") -> Array:
    """`value` as a plain or a masked NumPy array, without a copy where it has memory of its own."""
    library = type(value).__module__.partition(".")[0]
    if library in ("dask", "zarr", "h5py"):
        lazily = "" if library == "dask" else "wrap it with dask.array.from_array, or "
        raise TypeError(f"{name} is a {library} array, which may not fit in memory: {lazily}load it with numpy.asarray")
    if library == "xarray" and getattr(value, "chunks", None):
        advice = "ndpool.xarray.rolling and coarsen keep it lazy, and so does passing its .data"
        warnings.warn(f"{name} is a Dask-backed DataArray, which is being loaded whole: {advice}", stacklevel=4)
    return _loaded(value, name)


def as_array(value: Any, name: str) -> Array:
    """`value` as a plain NumPy array, where a mask would have no meaning."""
    array = as_input(value, name)
    if np.ma.is_masked(array):
        raise TypeError(f"{name} is a masked array with masked cells, which it cannot have: fill them first")
    return np.asarray(array)


def zero_filled(value: Any, name: str) -> Array:
    """A mask or a gradient as a plain NumPy array. Its own masked cells count for nothing."""
    return np.ma.filled(as_input(value, name), 0)


def _loaded(value: Any, name: str) -> Array:
    if isinstance(value, (list, tuple)):
        if all(kind is np.ndarray or issubclass(kind, (int, float, np.generic)) for kind in set(map(type, value))):
            return np.asarray(value)
        entries = [_loaded(entry, name) for entry in value]
        stacked: Array = np.ma.stack(entries) if any(map(is_masked, entries)) else np.asarray(entries)
        return stacked
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array: Array = np.asanyarray(value.compute() if is_dask(value) else value)
    if is_masked(array):
        return array
    # Not just any attribute of that name: in pandas it is a method, and in xarray it may be a coordinate.
    mask = getattr(value, "mask", None)
    if isinstance(mask, np.ndarray) and hasattr(value, "unmasked"):
        # astropy's Masked.
        return np.ma.MaskedArray(np.asarray(value.unmasked), mask)
    if isinstance(mask, np.ndarray) and mask.any():
        raise TypeError(f"{name} is a {type(value).__name__} with a mask of its own: make it a numpy.ma.MaskedArray")
    return np.asarray(array)
