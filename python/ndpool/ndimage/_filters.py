"""SciPy's filters of extremes, ranks and means."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._call import Operands
from .._native import Whole, part_operator
from .._types import Array, Op
from ._arguments import EXACT, Neighbourhood, Output, integer, largest_magnitude, like_scipy, read_grey, require

# Means of integers go through floats a slab at a time: about this share of the array, or this many cells.
_SLAB_SHARE, _SLAB_CELLS = 1 / 128, 1 << 16


def read_filter(input: ArrayLike, output: Any, *window: Any, separable: bool) -> tuple[Array, Neighbourhood, Output]:
    """`window` is `size`, `footprint`, `mode`, `cval`, `origin` and `axes`."""
    x = read_grey(input)
    size, footprint, mode, cval, origin, axes = window
    around = Neighbourhood.read(x, size, footprint, mode, cval, origin, axes, separable)
    result = Output.read(output, x.shape, x.dtype)
    around.check_constant(x, result)
    return x, around, result


def _extreme(op: Op, input: ArrayLike, output: Any, *window: Any) -> Array:
    x, around, result = read_filter(input, output, *window, separable=True)
    return around.pool(x, op, result)


def _along(size: Any, axis: Any, mode: Any, cval: float, origin: Any) -> tuple[Any, ...]:
    """The window of a 1-D filter, whose arguments are no sequences."""
    require(isinstance(mode, str))
    return integer(size), None, mode, cval, integer(origin), integer(axis)


@like_scipy
def minimum_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Array:  # fmt: skip
    """The smallest cell around each cell."""
    return _extreme("min", input, output, size, footprint, mode, cval, origin, axes)


@like_scipy
def minimum_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0,
) -> Array:  # fmt: skip
    """The smallest cell around each cell, along one axis."""
    return _extreme("min", input, output, *_along(size, axis, mode, cval, origin))


@like_scipy
def maximum_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Array:  # fmt: skip
    """The largest cell around each cell."""
    return _extreme("max", input, output, size, footprint, mode, cval, origin, axes)


@like_scipy
def maximum_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0,
) -> Array:  # fmt: skip
    """The largest cell around each cell, along one axis."""
    return _extreme("max", input, output, *_along(size, axis, mode, cval, origin))


def _ranked(x: Array, around: Neighbourhood, result: Output, rank: int) -> Array:
    last = around.area() - 1
    require(0 <= rank <= last)
    if rank in (0, last):
        return around.pool(x, "min" if rank == 0 else "max", result)
    return around.pool(x, "quantile", result, q=rank / last, method="nearest")


@like_scipy
def median_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Array:  # fmt: skip
    """The median around each cell. Of two middle cells, it is the upper."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    return _ranked(x, around, result, around.area() // 2)


@like_scipy
def rank_filter(
    input: ArrayLike, rank: int, size: Any = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Array:  # fmt: skip
    """The cell of this rank around each cell. A negative rank counts from the largest."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    return _ranked(x, around, result, rank + around.area() if integer(rank) < 0 else rank)


@like_scipy
def percentile_filter(
    input: ArrayLike, percentile: float, size: Any = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Array:  # fmt: skip
    """The cell at this percentile around each cell, without interpolation."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    require(isinstance(percentile, (int, float, np.integer, np.floating)) and -100 <= percentile <= 100)
    share, area = percentile + 100.0 if percentile < 0 else percentile, around.area()
    return _ranked(x, around, result, area - 1 if share == 100 else int(float(area) * share / 100.0))


def _uniform(input: ArrayLike, output: Any, *window: Any) -> Array:
    x, around, result = read_filter(input, output, *window, separable=True)
    require(x.dtype.kind != "b" and math.isfinite(around.constant))
    if result.dtype.kind != "f":
        return _truncated_means(x, around, result)
    dtype = result.dtype.newbyteorder("=")
    return result.deliver(around.spec("mean").operator().forward(x, False, result.out(dtype), Operands(dtype)))


def _truncated_means(x: Array, around: Neighbourhood, result: Output) -> Array:
    """SciPy takes the mean along one axis after another, and truncates each to the integers of its output."""
    largest_sum = max(largest_magnitude(x), abs(around.constant)) * max(around.shape)
    require(largest_sum <= EXACT // 2)
    # In this type, no quotient rounds to an integer that it is not.
    real = Operands(np.float32 if largest_sum < 2**22 else np.float64)
    first, *later = (around.along(position).spec("mean").operator() for position in range(len(around.axes)))
    out = np.empty(x.shape, result.dtype) if result.array is None else result.array
    x = x.copy() if np.may_share_memory(x, out) else x

    # Only the first pass can see past its slab.
    cut = 0 if 0 not in around.axes and x.shape[0] * _SLAB_SHARE >= 1 else around.axes[0]
    whole, length = Whole(first, x.shape, x.dtype, None), x.shape[cut]
    step = math.ceil(length * max(_SLAB_SHARE, _SLAB_CELLS / x.size))
    for start in range(0, length, step):
        windows = [(start, min(start + step, length)) if axis == cut else (0, n) for axis, n in enumerate(x.shape)]
        cells, slab = x, out[tuple(slice(*span) for span in windows)]
        for axis, span in enumerate(windows):
            low, high = whole.cells_with_halo(axis, *span)
            wraps = high > x.shape[axis]
            cells = (
                cells.take(range(low, high), axis, mode="wrap")
                if wraps
                else cells[(*[slice(None)] * axis, slice(low, high))]
            )
        np.copyto(slab, part_operator(first, x.shape, windows).forward(cells, False, None, real), "unsafe")
        for operator in later:
            np.copyto(slab, operator.forward(slab, False, None, real), "unsafe")
    return out


@like_scipy
def uniform_filter(
    input: ArrayLike, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Array:  # fmt: skip
    """The mean around each cell. That of integers is truncated after each axis."""
    return _uniform(input, output, size, None, mode, cval, origin, axes)


@like_scipy
def uniform_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0,
) -> Array:  # fmt: skip
    """The mean around each cell, along one axis. That of integers is truncated."""
    return _uniform(input, output, *_along(size, axis, mode, cval, origin))
