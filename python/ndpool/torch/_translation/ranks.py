"""The reductions that need all the cells of a window side by side: ranks, modes and draws."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .draws import fractions
from .reductions import rounded
from .stages import limit
from .windows import Windows


def _at(cells: Tensor, taps: Tensor) -> Tensor:
    return cells.gather(-1, taps.expand(cells.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def _sorted(windows: Windows) -> Tensor:
    """Valid cells come first, apart from NaNs, which come last."""
    highest = limit(windows.cells.dtype, True)
    cells = windows.all_axes.taps(windows.only_valid(windows.cells, highest), highest)
    # ONNX has no such option, and is always stable.
    return (cells.sort(-1) if torch.onnx.is_in_onnx_export() else cells.sort(dim=-1, stable=True)).values


def quantile(windows: Windows) -> Tensor:
    spec = windows.spec
    q, method = (0.5, spec.median or "lower") if spec.op == "median" else (spec.q or 0, spec.method or "linear")
    ordered, last = _sorted(windows), windows.counts().clamp(min=1) - 1
    # A median's position is exact in any float, and some devices have no float64.
    position = last.to(torch.float32 if q == 0.5 and last.device.type == "mps" else torch.float64) * q
    if method in ("linear", "midpoint"):
        below, above = _at(ordered, position.floor().long()), _at(ordered, position.ceil().long())
        if below.is_floating_point():
            fraction = (position - position.floor()).to(below.dtype)
            weight: Any = fraction.where(fraction > 0, 0.5) if method == "linear" else 0.5
            result = below * (1 - weight) + above * weight
        else:
            result = rounded(below // 2 + above // 2, below % 2 + above % 2, 2)
    else:
        rank = {"lower": position.floor, "nearest": position.round}.get(method, position.ceil)()
        result = _at(ordered, rank.long())
    highest = ordered[..., -1]
    return torch.where(highest.isnan(), highest, result) if highest.is_floating_point() else result


def mode(windows: Windows) -> Tensor:
    ordered = _sorted(windows)
    taps = torch.arange(ordered.shape[-1], device=ordered.device)
    starts = torch.where(ordered != ordered.roll(1, -1), taps, 0).cummax(-1).values
    return _at(ordered, torch.where(taps < windows.counts().unsqueeze(-1), taps - starts, -1).argmax(-1))


def draw(windows: Windows) -> Tensor:
    """Of stochastic pooling."""
    cells = windows.all_axes.taps(windows.only_valid(windows.cells), 0)
    chances = cells.detach().relu()
    largest = chances.amax(-1)
    # Huge chances are scaled down alike, so that their sum does not overflow.
    sums = (chances * torch.where(largest > 2.0**64, 2.0**-64, 1.0).unsqueeze(-1)).cumsum(-1)
    positions: Any = windows.positions
    ticket = sums[..., -1] * (1 - fractions(windows.seed, positions, sums.dtype))
    # The last positive cell to start below the ticket wins.
    below = F.pad(sums, (1, 0))[..., :-1]
    wins = (chances > 0) & ((below < ticket.unsqueeze(-1)) | (below == 0))
    taps = torch.arange(cells.shape[-1], device=cells.device)
    return _at(cells, torch.where(wins, taps, 0).amax(-1)).where(largest > 0, largest)
