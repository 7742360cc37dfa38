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


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def unlabelled(value: Any) -> Any:
    """The array inside a DataArray, which may be lazy or carry a mask. Anything else stays as it is."""
    return getattr(value, "data", value) if _library(value) == "xarray" and hasattr(value, "dtype") else value


def as_lazy_input(value: Any) -> Any:
    """A Dask array if `value` is or holds one, and else what `as_input` gives."""
    value = unlabelled(value)
    return value if is_dask(value) else as_input(value)


def as_input(value: Any, name: str = "the input") -> Array:
    """`value` as a plain or a masked NumPy array, without a copy where it has memory of its own."""
    library = _library(value)
    if library in ("dask", "zarr", "h5py"):
        lazily = "" if library == "dask" else "wrap it with dask.array.from_array, or "
        raise TypeError(f"{name} is a {library} array, which may not fit in memory: {lazily}load it with numpy.asarray")
    if library == "xarray" and getattr(value, "chunks", None):
        warnings.warn(f"{name} is a Dask-backed DataArray, which this call has to load whole", stacklevel=4)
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
    value = unlabelled(value)
    if isinstance(value, (list, tuple)):
        if all(kind is np.ndarray or issubclass(kind, (int, float, np.generic)) for kind in set(map(type, value))):
            return np.asarray(value)
        entries = [_loaded(entry, name) for entry in value]
        stacked: Array = np.ma.stack(entries) if any(map(is_masked, entries)) else np.asarray(entries)
        return stacked
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    array: Array = np.asanyarray(value.compute() if is_dask(value) else value)
    if array.dtype == object and _library(value) == "pandas":
        return _of_nullable(value, array)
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


def _of_nullable(table: Any, objects: Array) -> Array:
    """A DataFrame or a Series of nullable numbers or bools, which pandas makes objects of. A missing one is NaN."""
    types = [getattr(dtype, "numpy_dtype", dtype) for dtype in (table.dtypes if table.ndim == 2 else [table.dtype])]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types):
        return objects
    dtype = np.result_type(*types)
    if not np.asarray(table.isna()).any():
        return objects.astype(dtype)
    return np.asarray(table.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan))
