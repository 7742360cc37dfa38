"""The reductions that can go a stage at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from .._private import demand, is_transforming
from .stages import limit
from .windows import Windows

# A norm with a larger exponent is the largest magnitude.
_LARGEST_P = 1e12
# An int64 is summed in two halves, whose sums cannot wrap.
_HALF = 2**32


def wants_gradient(x: Tensor) -> bool:
    return ((x.requires_grad and torch.is_grad_enabled()) or is_transforming()) and not torch.onnx.is_in_onnx_export()


def extreme(windows: Windows, cells: Tensor, op: str, return_indices: bool) -> tuple[Tensor, Tensor | None]:
    def ordered(x: Tensor) -> Tensor:
        return x if op == "max" else -x if x.is_floating_point() else -1 - x

    if not return_indices and not wants_gradient(cells):
        return ordered(windows.largest(windows.only_valid(ordered(cells), limit(cells.dtype, False)))), None
    places = windows.argmax(ordered(cells))
    return windows.at(cells, places), windows.indices(places) if return_indices else None


def count(windows: Windows) -> Tensor:
    counts = windows.counts()
    return counts.expand(*windows.cells.shape[: -len(windows.lines)], *counts.shape[-len(windows.lines) :]).clone()


def weighted(windows: Windows) -> Tensor:
    """That is also a sum of floats."""
    cells = windows.only_valid(windows.cells)
    return windows.total(
        cells if windows.cell_weights is None else cells * windows.weights(), windows.shares(cells.dtype)
    )


def _whole_total(windows: Windows, cells: Tensor) -> Tensor:
    return windows.whole_total(cells, 1 << 8 * windows.input_type.itemsize, windows.shares(torch.int64))


def total(windows: Windows) -> Tensor:
    if windows.cells.is_floating_point():
        return weighted(windows)
    cells = windows.only_valid(windows.cells)
    if windows.input_type.itemsize == 8:
        high = windows.total(cells // _HALF) + windows.total(cells % _HALF) // _HALF
        fits = (high >= -_HALF // 2) & (high < _HALF // 2)
        demand(fits, "the sum of a window does not fit in int64: ask for a float dtype")
    return _whole_total(windows, cells)


def headroom(taps: Any) -> float:
    """A power of two by which to scale cells, so that no sum of so many overflows. That rounds none but the tiniest."""
    return 0.5 ** (taps.bit_length() if isinstance(taps, int) else 32)


def rescaled(mean: Tensor, scale: float) -> Tensor:
    """Undoes the `headroom`. Rounding must not take a mean of finite cells past the largest float."""
    largest = torch.finfo(mean.dtype).max
    return (mean / scale).clamp(-largest, largest).where(~mean.isinf(), mean)


def _at_most_one(weights: Tensor, dims: int) -> Tensor:
    """Scales the last `dims` axes, to keep products in range."""
    largest = weights.detach().amax(list(range(-dims, 0)), keepdim=True)
    return weights / largest.where(largest > 0, 1)


def mean(windows: Windows) -> Tensor:
    spec, dims, cells = windows.spec, len(windows.lines), windows.only_valid(windows.cells)
    if not cells.is_floating_point():
        return _whole_mean(windows, cells)
    scale, taps, weights = headroom(windows.area), windows.shares(cells.dtype), windows.weights()
    cells = cells * scale
    if windows.cell_weights is not None:
        weights = _at_most_one(weights, dims)
        cells = cells * weights
    if windows.tap_weights[0] is None:
        sums = windows.total(cells, taps)
    else:
        taps = [_at_most_one(own, min(own.dim(), dims)) for own in taps]
        # A weight of 0 must not meet a cell that is not finite. So those are only counted, under the other taps.
        sums, nonzero = windows.total(cells.where(cells.isfinite(), 0), taps), [(own != 0).to(own) for own in taps]
        for infinity in math.inf, -math.inf:
            found = windows.total((cells.isnan() | (cells == infinity)).to(cells.dtype), nonzero)
            sums = sums + torch.zeros_like(found).masked_fill(found > 0.5, infinity)
    if spec.divisor_override is not None:
        return sums / int(spec.divisor_override) / scale
    divisor = windows.total(weights, taps) + windows.padding(cells.dtype)
    return rescaled(sums / divisor.where(divisor > 0, 1), scale)


def _whole_mean(windows: Windows, cells: Tensor) -> Tensor:
    override, shares = windows.spec.divisor_override, windows.shares(torch.int64)
    divisor: Any
    if override is None:
        divisor = (windows.whole_total(windows.ones(torch.bool), 1, shares) + windows.padding(torch.int64)).clamp(min=1)
    else:
        lines: list[Any] = windows.lines[::-1]
        units = [line.total for line, own in zip(lines, shares, strict=False) if own is not None]
        divisor = abs(int(override)) * math.prod(units)
    whole: Any
    if windows.input_type.itemsize < 8:
        whole, rest = 0, _whole_total(windows, cells)
    elif override is not None:
        whole, rest = windows.total(cells // divisor, shares), windows.total(cells % divisor, shares)
    else:
        high = windows.total(cells // _HALF, shares)
        whole, rest = high // divisor * _HALF, high % divisor * _HALF + windows.total(cells % _HALF, shares)
    y = rounded(whole, rest, divisor)
    return -y if override is not None and int(override) < 0 else y


def rounded(whole: Any, rest: Tensor, divisor: Any) -> Tensor:
    """`whole + rest / divisor`, with halves going to even."""
    floor: Tensor = whole + rest // divisor
    goes_up: Tensor = 2 * (rest % divisor) + floor % 2 > divisor
    return floor + goes_up


def _power(base: Tensor, exponent: Any) -> Tensor:
    """Its gradient is 0 where the base is."""
    nonzero = base != 0
    return base.where(nonzero, 1).pow(exponent).where(nonzero, 0)


def _powers(windows: Windows, magnitudes: Tensor, p: Any) -> tuple[Tensor, Tensor]:
    """For each window: a unit that keeps its powers in range, and the sum of those."""
    sums: Any = None
    for stage in windows.stages:
        largest = stage.largest(magnitudes.detach())
        unit = largest.where((largest > 0) & (largest < math.inf), 1)
        powers = _power(stage.taps(magnitudes, 0) / unit.unsqueeze(stage.dim), p)
        sums, magnitudes = (powers if sums is None else powers * stage.taps(sums, 0)).sum(stage.dim), largest
    return unit, sums


def _norm(windows: Windows, magnitudes: Tensor, default: int, divisor: Any = 1) -> Tensor:
    p = windows.spec.p
    p = default if p is None else p.reshape(()) if isinstance(p, Tensor) else p
    unit, sums = _powers(windows, magnitudes, p)
    return _power(sums / divisor, 1 / p) * unit


def lp(windows: Windows) -> Tensor:
    p, magnitudes = windows.spec.p, windows.read_cells().abs()
    if isinstance(p, (int, float)) and p > _LARGEST_P:
        return extreme(windows, magnitudes, "max", False)[0]
    return _norm(windows, magnitudes, 2)


def gem(windows: Windows) -> Tensor:
    eps = windows.spec.eps
    cells = windows.only_valid(windows.read_cells().clamp(min=1e-6 if eps is None else eps))
    return _norm(windows, cells, 3, windows.counts().clamp(min=1))


def expectation(windows: Windows) -> Tensor:
    """Of stochastic pooling."""
    chances = windows.read_cells().relu()
    (unit, squares), (_, sums) = (_powers(windows, chances, p) for p in (2, 1))
    return (squares / sums.where(sums > 0, 1) * unit).where(~sums.isinf(), math.inf)


def variance(windows: Windows) -> Tensor:
    """Each stage merges the weights, the means and the squared distances that the one before has left."""
    spec, means, weights = windows.spec, windows.read_cells(), windows.weights()
    squares: Any = None
    for stage in windows.stages:
        # Measured from one of them, equal cells give exactly 0.
        pivot = stage.largest(means.detach().where(weights > 0, -math.inf))
        own, dim = stage.taps(weights, 0), stage.dim
        weights = own.sum(dim)
        pivot = pivot.where(weights > 0, 0)
        offsets = stage.taps(means, 0) - pivot.unsqueeze(dim)
        shift = (offsets * own).sum(dim) / weights.where(weights > 0, 1)
        offsets = offsets - shift.unsqueeze(dim)
        between = (offsets * own * offsets).sum(dim)
        squares, means = between if squares is None else between + stage.total(squares), pivot + shift
    freedom = weights - int(spec.ddof or 0)
    result = squares / freedom.where(freedom > 0, 1)
    return (_power(result, 0.5) if spec.op == "std" else result).where(freedom > 0, math.nan)
