"""Checks a call on a Dask array at once, so that no task fails over an argument."""

import copy
import math
import secrets
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array as Lazy
from dask.array.core import from_array

from .._arrays import is_dask, is_masked, unlabelled, zero_filled
from .._call import BROADCAST, WINDOW_FIELDS, Operands, Spec, call, check_operands
from .._general import global_pool, pool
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
    # Without the mask and the weights of cells. Offsets have a row for each window.
    operands: Operands
    return_indices: bool
    # Those of the input.
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    result_dtype: np.dtype[Any]
    axes: list[int]
    # The axis along which the weights differ.
    weights_axis: int | None


class Beside(NamedTuple):
    """The operands that have an entry for each cell, with all the input's axes."""

    mask: Lazy | None
    cell_weights: Lazy | None


def resolve(x: Lazy, spec: Spec, dtype: Any) -> Whole:
    return Whole(spec.operator(), x.shape, x.dtype, None if dtype is None else np.dtype(dtype))


def read(x: Lazy, spec: Spec, return_indices: bool, operands: Operands) -> tuple[Request, Whole, Beside]:
    """The request, its windows and the arrays beside its input."""
    if spec.form in _UNSERVED:
        raise TypeError(f"{_UNSERVED[spec.form]} cannot take a Dask array: compute it first, or use map_blocks")
    check_chunks(x, "the input")
    whole = resolve(x, spec, operands.dtype)
    given = {name: _read_broadcast(name, getattr(operands, name)) for name in BROADCAST}
    check_operands(whole, operands._replace(**given))
    beside = Beside(*(None if array is None else _like_input(x, array) for array in given.values()))
    # Tasks run later, by when the caller may have changed a list or an array.
    spec, operands = copy.deepcopy(
        (spec._replace(form="general"), operands._replace(**dict.fromkeys(BROADCAST)).as_arrays())
    )
    if operands.offsets is not None:
        operands = operands._replace(offsets=_read_offsets(operands.offsets, x.shape, whole.axes[0]))
    per_channel = operands.weights is not None and whole.weights_are_per_channel(operands.weights.shape)
    weights_axis = max(set(range(x.ndim)) - set(whole.axes)) if per_channel else None
    result_dtype = _try_on_one_window(x, spec, return_indices, operands, whole, weights_axis)
    if spec.training and operands.seed is None:
        # Drawn here, so that a task that is run again gives the same again.
        operands = operands._replace(seed=secrets.randbits(63))
    return (
        Request(spec, operands, bool(return_indices), x.shape, x.dtype, result_dtype, whole.axes, weights_axis),
        whole,
        beside,
    )


def _read_offsets(offsets: Any, shape: tuple[int, ...], axis: int) -> Any:
    """As rows of a start and a stop. The core checks them, on an array that has no cells."""
    lengths = [length if own == axis else 0 for own, length in enumerate([*shape, 0])]
    pool(np.empty(lengths), "sum", offsets=offsets, axes=axis)
    return (offsets if offsets.ndim == 2 else np.column_stack([offsets[:-1], offsets[1:]])).astype(np.int64)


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


def _read_broadcast(name: str, array: Any) -> Any:
    """A mask or the weights of cells, as a plain array. The values of one that is in memory are checked."""
    array = unlabelled(array)
    if is_dask(array):
        check_chunks(array, name)
        filled = partial(array.map_blocks, np.ma.filled, 0, dtype=array.dtype, meta=np.asarray(array._meta))
        return filled() if is_masked(array) else array
    if array is None:
        return None
    array = zero_filled(array, name)
    if name == "mask":
        check_flags(name, array)
    elif array.size:
        cells = np.broadcast_to(0.0, array.shape or 1)
        global_pool(cells, "sum", range(cells.ndim), cell_weights=array)
    return array


def _like_input(x: Lazy, array: Any) -> Lazy:
    if array.ndim < x.ndim:
        array = array[(None,) * (x.ndim - array.ndim)]
    chunks = tuple(chunks if length > 1 else -1 for chunks, length in zip(x.chunks, array.shape, strict=True))
    lazy: Lazy = as_graph(array) if is_dask(array) else from_array(array, chunks)
    return lazy


def _try_on_one_window(
    x: Lazy, spec: Spec, return_indices: bool, operands: Operands, whole: Whole, weights_axis: int | None
) -> np.dtype[Any]:
    """The type of the result. The core refuses here what it would refuse in a task."""
    shape = [length if axis == weights_axis else 1 for axis, length in enumerate(x.shape)]
    window = Spec(spec.form, spec.op, whole.axes, kernel_size=1)
    if operands.weighs_taps():
        window = window._replace(axes=spec.axes, kernel_size=spec.kernel_size)
        axes = np.ravel(range(x.ndim) if spec.axes is None else np.asarray(spec.axes))
        for axis, taps in np.broadcast(axes, np.asarray(spec.kernel_size)):
            shape[axis] = taps
    fields = spec._replace(min_count=None, **{name: getattr(window, name) for name in WINDOW_FIELDS}).fields()
    result = call(np.ones(shape, x.dtype), fields, return_indices, None, operands._replace(offsets=None))
    dtype: np.dtype[Any] = (result[0] if return_indices else result).dtype
    return dtype
