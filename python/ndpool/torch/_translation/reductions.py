"""Each reduction, of windows whose taps lie along the last axis."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._call import Operands, Spec
from .._private import demand
from .draws import fractions

# A norm with a larger exponent is the largest magnitude.
_LARGEST_P = 1e12


class Windows(NamedTuple):
    # Those that are not valid hold 0.
    cells: Tensor
    # `None` if all are.
    valid: Tensor | None
    # For each window: the taps of padding that a mean may count, and its place in the whole result.
    padding: Tensor | int
    positions: Callable[[], Tensor]
    # Each tap's weight, and for area bins that of a whole cell.
    weights: Tensor | None
    unit: int

    def valid_cells(self) -> Tensor:
        """The valid cells of each, but at least 1."""
        if self.valid is None:
            return self.cells.new_full((), self.cells.shape[-1], dtype=torch.int64)
        return self.valid.sum(-1).clamp(min=1)

    def valid_weights(self) -> Tensor:
        """The sum of the valid cells' weights, or 1 if there are none."""
        if self.weights is None:
            return self.valid_cells()
        total = self.only_valid(self.weights).sum(-1)
        return torch.where(total > 0, total, 1)

    def only_valid(self, values: Tensor, other: Any = 0) -> Tensor:
        return values if self.valid is None else torch.where(self.valid, values, other)

    def at(self, taps: Tensor) -> Tensor:
        return self.cells.gather(-1, taps.expand(self.cells.shape[:-1]).unsqueeze(-1)).squeeze(-1)

    def taps(self) -> Tensor:
        return torch.arange(self.cells.shape[-1], device=self.cells.device)


def limit(dtype: torch.dtype, highest: bool) -> Any:
    if dtype.is_floating_point:
        return math.inf if highest else -math.inf
    return torch.iinfo(dtype).max if highest else torch.iinfo(dtype).min


def chosen_tap(windows: Windows, op: str) -> Tensor:
    """That of the first extreme, or of the last NaN."""
    keys = windows.only_valid(windows.cells.detach(), limit(windows.cells.dtype, op == "min"))
    best, taps = (keys.amax if op == "max" else keys.amin)(-1, keepdim=True), windows.taps()
    merit = windows.only_valid(torch.where(keys == best, keys.shape[-1] - taps, 0))
    if keys.is_floating_point():
        merit = torch.where(keys.isnan(), keys.shape[-1] + 1 + taps, merit)
    return merit.argmax(-1)


def _sum(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    cells = windows.cells
    return (cells if windows.weights is None else cells * (windows.weights.to(cells.dtype) / windows.unit)).sum(-1)


def check_sum_fits(cells: Tensor) -> None:
    """Refuses a sum of int64s that would wrap. Sums of their halves cannot."""
    half = 2**32
    high = (cells // half).sum(-1) + (cells % half).sum(-1) // half
    demand(
        (high >= -half // 2) & (high < half // 2), "the sum of a window does not fit in int64: ask for a float dtype"
    )


def _mean(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    cells, weights = windows.cells, 1 if windows.weights is None else windows.weights
    divisor = windows.valid_weights() + (windows.padding if spec.count_include_pad else 0)
    if spec.divisor_override is not None:
        divisor = torch.full_like(divisor, int(spec.divisor_override) * windows.unit)
    if cells.is_floating_point():
        return (cells / divisor.unsqueeze(-1) * weights).sum(-1)
    return _rounded_mean(cells, divisor.abs(), weights) * divisor.sign()


def _rounded_mean(cells: Tensor, divisor: Tensor, weights: Tensor | int = 1) -> Tensor:
    """Halves go to even. Dividing first keeps the sums in range."""
    rest = (cells % divisor.unsqueeze(-1) * weights).sum(-1)
    whole = (cells // divisor.unsqueeze(-1) * weights).sum(-1) + rest // divisor
    return whole + (2 * (rest % divisor) + whole % 2 > divisor)


def _power(base: Tensor, exponent: Any) -> Tensor:
    """Its gradient is 0 where the base is."""
    is_zero = base == 0
    return torch.where(is_zero, 0, torch.where(is_zero, 1, base).pow(exponent))


def _unit(magnitudes: Tensor) -> Tensor:
    """What to divide each window by, so that its powers stay in range."""
    largest = magnitudes.detach().amax(-1, keepdim=True)
    return torch.where((largest > 0) & (largest < math.inf), largest, 1)


def _norm(magnitudes: Tensor, p: Any, divisor: Any = 1) -> Tensor:
    unit, p = _unit(magnitudes), p.reshape(()) if isinstance(p, Tensor) else p
    return _power(_power(magnitudes / unit, p).sum(-1) / divisor, 1 / p) * unit.squeeze(-1)


def _lp(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    p, magnitudes = 2 if spec.p is None else spec.p, windows._replace(cells=windows.cells.abs())
    if not isinstance(p, Tensor) and p > _LARGEST_P:
        return magnitudes.at(chosen_tap(magnitudes, "max"))
    return _norm(magnitudes.cells, p)


def _gem(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    cells = windows.only_valid(windows.cells.clamp(min=1e-6 if spec.eps is None else spec.eps))
    return _norm(cells, 3 if spec.p is None else spec.p, windows.valid_cells())


def _weighted(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    weights = operands.weights.to(windows.cells.dtype)
    return windows.only_valid(windows.cells * weights.unsqueeze(-2)).sum(-1)


def _stochastic(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    chances = windows.cells.relu()
    largest = chances.detach().amax(-1)
    if spec.training:
        # Huge chances are scaled down alike, so that their sum does not overflow.
        sums = (chances.detach() * torch.where(largest > 2.0**64, 2.0**-64, 1.0).unsqueeze(-1)).cumsum(-1)
        ticket = sums[..., -1] * (1 - fractions(operands.seed, windows.positions(), sums.dtype))
        # The last positive cell to start below the ticket wins.
        below = torch.nn.functional.pad(sums, (1, 0))[..., :-1]
        wins = (chances > 0) & ((below < ticket.unsqueeze(-1)) | (below == 0))
        result = windows.at(torch.where(wins, windows.taps(), 0).amax(-1))
    else:
        unit = _unit(chances)
        shares = chances / unit
        result = (shares * shares).sum(-1) / torch.where(largest > 0, shares.sum(-1), 1) * unit.squeeze(-1)
        result = torch.where(largest < math.inf, result, largest)
    return torch.where(largest > 0, result, largest)


def _variance(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    count, cells, weights = windows.valid_weights(), windows.cells, 1 if windows.weights is None else windows.weights
    # Measured from one of them, equal cells give exactly 0.
    offsets = windows.only_valid(cells - windows.only_valid(cells.detach(), -math.inf).amax(-1, keepdim=True))
    distances = windows.only_valid(offsets - ((offsets * weights).sum(-1) / count).unsqueeze(-1))
    freedom = count - int(spec.ddof or 0)
    variance = (distances * distances * weights).sum(-1) / torch.where(freedom > 0, freedom, 1)
    return torch.where(freedom > 0, _power(variance, 0.5) if spec.op == "std" else variance, math.nan)


def _sorted(windows: Windows) -> Windows:
    """Valid cells come first, apart from NaNs, which come last."""
    keys = windows.only_valid(windows.cells.detach(), limit(windows.cells.dtype, True))
    # ONNX has no such option, and is always stable.
    _, order = keys.sort(-1) if torch.onnx.is_in_onnx_export() else keys.sort(dim=-1, stable=True)
    return windows._replace(cells=windows.only_valid(windows.cells, limit(keys.dtype, True)).gather(-1, order))


def _quantile(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    q, method = (0.5, spec.median or "lower") if spec.op == "median" else (spec.q or 0, spec.method or "linear")
    ordered, last = _sorted(windows), windows.valid_cells() - 1
    # A median's position is exact in any float, and some devices have no float64.
    position = last.to(torch.float32 if q == 0.5 and last.device.type == "mps" else torch.float64) * q
    if method in ("linear", "midpoint"):
        below, above = ordered.at(position.floor().long()), ordered.at(position.ceil().long())
        if below.is_floating_point():
            fraction = (position - position.floor()).to(below.dtype)
            weight: Any = torch.where(fraction > 0, fraction, 0.5) if method == "linear" else 0.5
            result = below * (1 - weight) + above * weight
        else:
            result = _rounded_mean(torch.stack([below, above], -1), last.new_full((), 2))
    else:
        rank = {"lower": position.floor, "nearest": position.round}.get(method, position.ceil)()
        result = ordered.at(rank.long())
    highest = ordered.cells[..., -1]
    return torch.where(highest.isnan(), highest, result) if highest.is_floating_point() else result


def _mode(spec: Spec, windows: Windows, operands: Operands) -> Tensor:
    ordered, taps = _sorted(windows), windows.taps()
    starts = torch.where(ordered.cells != ordered.cells.roll(1, -1), taps, 0).cummax(-1).values
    return ordered.at(torch.where(taps < windows.valid_cells().unsqueeze(-1), taps - starts, -1).argmax(-1))


# All but `max` and `min`, which are the cell at their `chosen_tap`.
REDUCTIONS = {
    "sum": _sum,
    "mean": _mean,
    "lp": _lp,
    "gem": _gem,
    "weighted": _weighted,
    "stochastic": _stochastic,
    "var": _variance,
    "std": _variance,
    "median": _quantile,
    "quantile": _quantile,
    "mode": _mode,
}
