"""Weighted sums and running means with SciPy's very bits, wherever ndpool can be sure to have them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import scipy.ndimage

from .._call import Operands
from .._takeover import as_they_were, require
from .._types import Array
from ._arguments import Neighbourhood, Output, extremes, holds, limits, may_differ, omits_nans

# Up to this magnitude, the core stores a float as the integer that it is.
_LARGEST_INTEGER = 2**51


def as_scipy(x: Array, around: Neighbourhood, result: Output, operands: Operands, kernels: Sequence[Array]) -> Array:
    """Without weights it is a running mean. `kernels` are those of each step after which SciPy casts to the output."""
    require(result.is_real() and result.dtype.kind != "b" and all(np.isfinite(own).all() for own in kernels))
    if omits_nans.get() and all(own.min() >= 0 and own.any() for own in kernels):
        return smoothed(x, around, result, operands, math.prod(float(own.sum()) for own in kernels))
    op: Literal["weighted", "mean"] = "weighted" if operands.weighs_taps() else "mean"
    dtype = result.dtype.newbyteorder("=")
    if not _sums_alike(op):
        require(dtype.kind == "f")
        may_differ("this build of SciPy rounds in another way")
    if dtype.kind != "f" and (dtype.itemsize == 8 or not _wraps_alike(dtype)):
        require(_stays_in_range(x, around.constant, kernels, dtype))
    x = x if holds(x.dtype, around.constant) else x.astype(np.float64)
    _run(op, x, around, result.array, operands)
    return result.array


def smoothed(
    x: Array, around: Neighbourhood, result: Output, operands: Operands | None = None, whole_weight: float = 1
) -> Array:
    """The sum around each cell as it would be if its NaNs were like the rest of it."""
    result.refuse_integers()
    x = x if x.dtype.kind == "f" and holds(x.dtype, around.constant) else x.astype(np.float64)
    means = around.pool(x, "mean", result, operands)
    return means if math.isclose(whole_weight, 1, rel_tol=1e-14) else np.multiply(means, whole_weight, out=means)


def _run(op: Any, x: Array, around: Neighbourhood, out: Array, operands: Operands) -> None:
    around.spec(op, as_scipy=True).operator().forward(x, False, out, operands._replace(dtype=out.dtype))


def _stays_in_range(x: Array, constant: float, kernels: Sequence[Array], dtype: np.dtype[Any]) -> bool:
    """Whether no sum can lie outside an integer type, where C leaves open what a cast does."""
    cells = np.array([*(extremes(x) if x.dtype.kind == "f" or x.itemsize > 2 else limits(x.dtype)), constant], float)
    least, most = np.clip(np.array(limits(dtype), float), -_LARGEST_INTEGER, _LARGEST_INTEGER)
    for weights in kernels:
        up, down, low, high = weights[weights > 0].sum(), weights[weights < 0].sum(), cells.min(), cells.max()
        with np.errstate(all="ignore"):
            cells = np.array([up * low + down * high, up * high + down * low, constant])
        if not (cells.min() > least - 0.5 and cells.max() < most + 0.5):
            return False
    return True


def _gives(theirs: Callable[..., Array], cells: Array, dtype: Any, shape: list[int], operands: Operands) -> bool:
    """Whether a filter of SciPy's gives ndpool's bits."""
    axes = list(range(cells.ndim))[-len(shape) :]
    around = Neighbourhood(axes, shape, None, [n // 2 for n in shape], ["symmetric"] * len(shape), 0)
    ours = np.empty(cells.shape, dtype)
    _run("weighted" if operands.weighs_taps() else "mean", cells, around, ours, operands)
    with as_they_were():
        return ours.tobytes() == theirs(cells, output=dtype).tobytes()


@functools.cache
def _sums_alike(op: str) -> bool:
    """Whether the installed SciPy rounds as ndpool does. Its builds for Arm fuse products with their sums."""
    cells = np.sin(np.arange(320.0)).reshape(8, 40)
    if op == "mean":
        return _gives(functools.partial(scipy.ndimage.uniform_filter1d, size=7), cells, float, [7], Operands())
    dense, line = cells[:3, :5], cells[1, :7]
    return _gives(
        functools.partial(scipy.ndimage.correlate, weights=dense), cells, float, [3, 5], Operands(weights=dense)
    ) and all(
        _gives(functools.partial(scipy.ndimage.correlate1d, weights=own), cells, float, [7], Operands(axis_weights=own))
        for own in (line, line + line[::-1], line - line[::-1])
    )


@functools.cache
def _wraps_alike(dtype: np.dtype[Any]) -> bool:
    """Whether it casts as ndpool does what is no number of this type."""
    powers = 1.7 ** np.arange(120)
    cells, one = np.concatenate([powers, -powers, [np.nan, np.inf, -np.inf] * 8]), np.ones(1)
    return all(
        _gives(functools.partial(theirs, weights=one), cells, dtype, [1], Operands(axis_weights=one))
        for theirs in (scipy.ndimage.correlate1d, scipy.ndimage.correlate)
    )
