"""SciPy's filters of extremes, ranks and means."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._call import Operands
from .._native import Operator, Whole, part_operator
from .._takeover import Declined, require
from .._types import Array, NanPolicy, Op
from ._arguments import (
    EXACT,
    Neighbourhood,
    Output,
    extremes,
    has_nan,
    holds,
    integer,
    largest_magnitude,
    limits,
    may_differ,
    omits_nans,
    read_grey,
    read_input,
)
from ._calls import like_scipy
from ._exact import as_scipy, smoothed

# Means go through wider floats a slab at a time: about this share of the array, or this many cells.
_SLAB_SHARE, _SLAB_CELLS = 1 / 128, 1 << 16
# Running sums take so many lines at a time, and hold them whole.
FEWEST_LINES, _LONGEST_LINE = 16, 1 << 16


def read_filter(input: ArrayLike, output: Any, *window: Any, separable: bool) -> tuple[Array, Neighbourhood, Output]:
    """`window` is `size`, `footprint`, `mode`, `cval`, `origin` and `axes`."""
    x = read_grey(input)
    size, footprint, mode, cval, origin, axes = window
    around = Neighbourhood.read(x, size, footprint, mode, cval, origin, axes, separable)
    result = Output.read(output, x.shape, x.dtype)
    require(result.is_real())
    if math.isnan(around.constant):
        may_differ()
    if not (result.keeps_order(x.dtype) and around.has_exact_constant(x, result)):
        # SciPy's own casts decide such a result. So the call is SciPy's, unless that would spread a NaN.
        require(math.isnan(around.constant) or has_nan(x))
        result.refuse_integers()
        x = x.astype(np.float64)
    return x, around, result


def _extreme(op: Op, input: ArrayLike, output: Any, *window: Any) -> Array:
    x, around, result = read_filter(input, output, *window, separable=True)
    return around.pool(x, op, result)


def _along(size: Any, axis: Any, mode: Any, cval: float, origin: Any) -> tuple[Any, ...]:
    """The window of a 1-D filter, whose arguments are no sequences."""
    require(isinstance(mode, str) and (integer(size) > 1 or (size, origin) == (1, 0)))
    return integer(size), None, mode, cval, integer(origin), integer(axis)


@like_scipy
def minimum_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The smallest cell around each cell."""
    return _extreme("min", input, output, size, footprint, mode, cval, origin, axes)


@like_scipy
def minimum_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The smallest cell around each cell, along one axis."""
    return _extreme("min", input, output, *_along(size, axis, mode, cval, origin))


@like_scipy
def maximum_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The largest cell around each cell."""
    return _extreme("max", input, output, size, footprint, mode, cval, origin, axes)


@like_scipy
def maximum_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The largest cell around each cell, along one axis."""
    return _extreme("max", input, output, *_along(size, axis, mode, cval, origin))


def _ranked(x: Array, around: Neighbourhood, result: Output, rank: int, share: float | None = None) -> Array:
    """Where NaNs are omitted, it is the same `share` of the cells that are left."""
    area = around.area()
    require(0 <= rank < area)
    if rank in (0, area - 1) and (share is None or not omits_nans.get()):
        return around.pool(x, "min" if rank == 0 else "max", result)
    share = (rank + 0.5) / area if share is None or not omits_nans.get() else share
    return around.pool(x, "quantile", result, q=share, method="lower", as_scipy=True)


@like_scipy
def median_filter(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, origin: Any = 0, *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The median around each cell. Of two middle cells, it is the upper."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    return _ranked(x, around, result, around.area() // 2, 0.5)


@like_scipy
def rank_filter(
    input: ArrayLike, rank: int, size: Any = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The cell of this rank around each cell. A negative rank counts from the largest."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    return _ranked(x, around, result, integer(rank) + (around.area() if rank < 0 else 0))


@like_scipy
def percentile_filter(
    input: ArrayLike, percentile: float, size: Any = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The cell at this percentile around each cell, without interpolation."""
    x, around, result = read_filter(input, output, size, footprint, mode, cval, origin, axes, separable=False)
    require(isinstance(percentile, (int, float, np.integer, np.floating)) and -100 <= percentile <= 100)
    share, area = percentile + 100.0 if percentile < 0 else percentile, around.area()
    return _ranked(x, around, result, area - 1 if share == 100 else int(float(area) * share / 100.0), share / 100)


def _uniform(input: ArrayLike, output: Any, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Array:
    if np.iscomplexobj(input):
        may_differ()
        cells = np.asarray(input)
        both = Output.read(output, cells.shape, cells.dtype).array
        require(both.dtype.kind == "c")
        for part in np.real, np.imag:
            _uniform(part(cells), part(both), size, mode, part(cval), origin, axes)
        return both
    x = read_input(input)
    around = Neighbourhood.read(x, size, None, mode, cval, origin, axes, separable=True)
    result = Output.read(output, x.shape, x.dtype)
    require(result.is_real())
    if omits_nans.get():
        return smoothed(x, around, result)
    try:
        real = _accumulator(x, around, result)
    except Declined:
        return _running_means(x, around, result)
    return _means(x, around, result.array, real)


def _running_means(x: Array, around: Neighbourhood, result: Output) -> Array:
    """SciPy's own sums, which run along each line. Only with many lines can vectors make them faster."""
    kept = [position for position, size in enumerate(around.shape) if size > 1]
    lengths = [x.shape[around.axes[position]] for position in kept]
    require(kept)
    require(x.size >= FEWEST_LINES * max(lengths) and max(lengths) <= _LONGEST_LINE, "its lines are few or long")
    require(holds(result.dtype, around.constant))
    return as_scipy(x, around.along(*kept), result, Operands(), [np.ones(1)])


def _accumulator(x: Array, around: Neighbourhood, result: Output) -> type[np.floating[Any]]:
    """The float to add in. It requires a call that is not better left to SciPy's running sums."""
    if "f" not in (x.dtype.kind, result.dtype.kind):
        largest_sum = (largest_magnitude(x) + abs(around.constant)) * max(around.shape)
        if largest_sum <= EXACT // 2:
            require("b" not in (x.dtype.kind, result.dtype.kind))
            require(result.keeps_order(x.dtype) and holds(x.dtype, around.constant))
            # In this type, no quotient rounds to an integer that it is not.
            return np.float32 if largest_sum < 2**22 else np.float64
    # A running sum keeps the rounding errors of all that it has passed, and any NaN or infinity.
    may_differ()
    if result.dtype.kind != "f":
        cells, (low, high) = (*extremes(x), around.constant), limits(result.dtype)
        if not all(map(math.isfinite, cells)):
            result.refuse_integers()
        require(all(low <= cell <= high for cell in cells))
    return np.float64


def _means(x: Array, around: Neighbourhood, out: Array, real: type[np.floating[Any]]) -> Array:
    """As SciPy does, takes the mean along one axis after another, and casts each to the type of the output."""
    positions = [position for position, size in enumerate(around.shape) if size > 1] or [0]
    axes = [around.axes[position] for position in positions]
    first, *later = (around.along(position).spec("mean").operator() for position in positions)
    x = x.copy() if np.may_share_memory(x, out) else x

    def store_mean(operator: Operator, cells: Array, slab: Array) -> None:
        cells = cells if holds(cells.dtype, around.constant) else cells.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            np.copyto(slab, operator.forward(cells, False, None, Operands(real)), "unsafe")

    # Only the first pass can see past its slab.
    cut = 0 if 0 not in axes and x.shape[0] * _SLAB_SHARE >= 1 else axes[0]
    whole, length = Whole(first, x.shape, np.dtype(np.float64), None), x.shape[cut]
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
        store_mean(part_operator(first, x.shape, windows), cells, slab)
        for operator in later:
            store_mean(operator, slab, slab)
    return out


@like_scipy
def uniform_filter(
    input: ArrayLike, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *,
    axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The mean around each cell. That of integers is truncated after each axis."""
    return _uniform(input, output, size, mode, cval, origin, axes)


@like_scipy
def uniform_filter1d(
    input: ArrayLike, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The mean around each cell, along one axis. That of integers is truncated."""
    size, _, *window = _along(size, axis, mode, cval, origin)
    return _uniform(input, output, size, *window)
