"""Checks a call on a Dask array at once, so that no task fails over an argument."""

import copy
import math
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.array.core import Array as Lazy
from dask.array.core import from_array

from .._arrays import is_dask, is_masked, unlabelled, zero_filled
from .._call import WINDOW_FIELDS, Operands, Spec, call
from .._native import Whole, check_flags
from .expressions import as_graph

_UNSERVED = {
    "fractional": "fractional pooling",
    "fractional_ratio": "fractional pooling",
    "pyramid": "spatial pyramid pooling",
    "unpool": "unpooling",
}


@dataclass(frozen=True)
class Request:
    """What each task needs to know of a call, which keeps all axes."""

    spec: Spec
    # Without the mask.
    operands: Operands
    return_indices: bool
    # Those of the input.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    result_dtype: np.dtype[Any]
    # The axis along which the weights differ.
    weights_axis: int | None


def resolve(x: Lazy, spec: Spec, dtype: Any) -> Whole:
    return Whole(spec.operator(), x.shape, x.dtype, None if dtype is None else np.dtype(dtype))


def read(x: Lazy, spec: Spec, return_indices: bool, operands: Operands) -> tuple[Request, Whole, Lazy | None]:
    """The request, its windows and its mask."""
    if spec.form in _UNSERVED:
        raise TypeError(f"{_UNSERVED[spec.form]} cannot take a Dask array: compute it first, or use map_blocks")
    check_chunks(x, "the input")
    whole = resolve(x, spec, operands.dtype)
    mask = None if operands.mask is None else _read_mask(x, whole, operands.mask)
    # Tasks run later, by when the caller may have changed a list or an array.
    spec, operands = copy.deepcopy((spec._replace(form="general"), operands._replace(mask=None).as_arrays()))
    per_channel = whole.weights_are_per_channel(None if operands.weights is None else operands.weights.shape)
    weights_axis = max(set(range(x.ndim)) - set(whole.axes)) if per_channel else None
    result_dtype = _try_on_one_cell(x, spec, return_indices, operands, whole)
    if spec.training and operands.seed is None:
        # Drawn here, so that a task that is run again gives the same again.
        operands = operands._replace(seed=secrets.randbits(63))
    return Request(spec, operands, bool(return_indices), x.shape, x.dtype, result_dtype, weights_axis), whole, mask


def check_chunks(array: Lazy, name: str) -> None:
    if unknown := [axis for axis, length in enumerate(array.shape) if math.isnan(length)]:
        raise ValueError(f"{name} has unknown chunk sizes on axis {unknown[0]}: call its compute_chunk_sizes() first")
    if type(array._meta) not in (np.ndarray, np.memmap) and not is_masked(array):
        raise TypeError(f"the chunks of {name} are {type(array._meta).__name__}, but must be NumPy arrays")


def stored_fill_value(array: Any) -> Any:
    """That of the netCDF variable that an array was made from, if there is just one. Only chunks with gaps have it."""
    layers = as_graph(array).dask.layers
    sources = [layer[name] for name, layer in layers.items() if str(name).startswith("original-") and name in layer]
    own = [source for source in sources if getattr(source, "dtype", None) == array.dtype]
    values = {np.ravel(value)[0] for value in map(_fill_attribute, own) if value is not None}
    return values.pop() if len(values) == 1 else None


def _fill_attribute(variable: Any) -> Any:
    return getattr(variable, "_FillValue", getattr(variable, "missing_value", None))


def _read_mask(x: Lazy, whole: Whole, mask: Any) -> Lazy:
    """The mask, with all the input's axes."""
    mask = unlabelled(mask)
    if is_dask(mask):
        check_chunks(mask, "mask")
        if is_masked(mask):
            mask = mask.map_blocks(np.ma.filled, 0, dtype=mask.dtype, meta=np.asarray(mask._meta))
    else:
        mask = zero_filled(mask, "mask")
        check_flags("mask", mask)
    whole.check_mask(mask.shape, mask.dtype)
    if mask.ndim < x.ndim:
        mask = mask[(None,) * (x.ndim - mask.ndim)]
    chunks = tuple(chunks if length > 1 else -1 for chunks, length in zip(x.chunks, mask.shape, strict=True))
    lazy: Lazy = as_graph(mask) if is_dask(mask) else from_array(mask, chunks)
    return lazy


def _try_on_one_cell(x: Lazy, spec: Spec, return_indices: bool, operands: Operands, whole: Whole) -> np.dtype[Any]:
    """The type of the result. The core refuses here what it would refuse in a task."""
    cell = (1,) * x.ndim
    if operands.weights is not None:
        operands = operands._replace(weights=np.ones((1,) * len(whole.axes), operands.weights.dtype))
    window = Spec(spec.form, spec.op, whole.axes, kernel_size=1)._asdict()
    fields = spec._replace(min_count=None, **{name: window[name] for name in WINDOW_FIELDS}).fields()
    result = call(np.ones(cell, x.dtype), fields, return_indices, None, operands)
    dtype: np.dtype[Any] = (result[0] if return_indices else result).dtype
    return dtype
