"""RoI align and RoI pool.

Where torchvision's operators will do, they are used. Otherwise each box takes its whole image, an axis at a time, since
the cells that it has depend on data.
"""

import math
import sys
from typing import Any

import torch
from torch import Tensor

from .._private import is_transforming


def translated_regions(
    x: Tensor,
    rows: Tensor,
    size: list[int],
    scale: float,
    sampling: tuple[int, bool] | None,
    *,
    indices: Tensor | None = None,
    differentiable: bool = False,
) -> Any:
    """`indices` are the cells that a maximum is known to choose. `differentiable` asks for gradients of any order."""
    real, dims = torch.promote_types(x.dtype, torch.float32), x.dim() - 2
    cells, rows = x.to(real), rows.to(real)
    if (
        dims == 2
        and "torchvision" in sys.modules
        and not (differentiable or is_transforming() or torch.onnx.is_in_onnx_export())
    ):
        if sampling is None:
            return torch.ops.torchvision.roi_pool(cells, rows, scale, *size)[0].to(x.dtype)
        return torch.ops.torchvision.roi_align(cells, rows, scale, *size, *sampling).to(x.dtype)
    y = cells.index_select(0, rows[:, 0].long())
    if indices is not None:
        chosen = y.flatten(2).gather(2, indices.flatten(2).long().clamp(min=0)).reshape(indices.shape)
        return torch.where(indices < 0, 0, chosen).to(x.dtype)
    # The last axis comes first, so that of equal cells the first in row-major order wins.
    for column, count in enumerate(reversed(size), 1):
        start, end, y = rows[:, column, None] * scale, rows[:, column + dims, None] * scale, y.movedim(-column, -1)
        lead = [rows.shape[0], *[1] * (dims - 1)]
        if sampling is None:
            covered = _covered(start, end, y.shape[-1], count).reshape(*lead, 1, count, y.shape[-1])
            y = torch.where(covered.any(-1), torch.where(covered, y.unsqueeze(-2), -math.inf).max(-1).values, 0)
        else:
            weights = _weights(start, end, y.shape[-1], count, *sampling)
            y = y @ weights.transpose(1, 2).reshape(*lead, y.shape[-1], count)
        y = y.movedim(-1, -column)
    return y.to(x.dtype).contiguous()


def _covered(start: Tensor, end: Tensor, length: int, count: int) -> Tensor:
    """For each box, bin and cell: whether the bin has the cell."""
    # Halves are rounded away from 0.
    start, end = ((corner.trunc() + ((corner - corner.trunc()) * 2).trunc()) for corner in (start, end))
    size, number = (end - start + 1).clamp(min=1) / count, torch.arange(count, device=start.device)
    low, high = (number * size).floor() + start, ((number + 1) * size).ceil() + start
    cells = torch.arange(length, device=start.device)
    return (low[..., None] <= cells) & (cells < high[..., None])


def _weights(start: Tensor, end: Tensor, length: int, count: int, ratio: int, aligned: bool) -> Tensor:
    """For each box, bin and cell: the cell's weight in the bin."""
    size = ((end - 0.5) - (start - 0.5) if aligned else (end - start).clamp(min=1)) / count
    origin = ((start - 0.5 if aligned else start) + torch.arange(count, device=start.device) * size)[..., None]
    size = size[..., None]
    samples = torch.full_like(size, ratio) if ratio > 0 else size.ceil()
    sample: Any = torch.arange(ratio if ratio > 0 else 2 * length + 8, device=start.device)
    if ratio <= 0:
        # Samples that follow the size are more than half a cell apart, so few of them can lie in the image.
        sample = sample + (((-1 - origin) / size * samples).floor() - 2).clamp(min=0)
    position = origin + (sample + 0.5) * size / samples
    inside = (sample < samples) & (position >= -1) & (position <= length)
    position = torch.where(inside, position, 0).clamp(0, length - 1)
    below, weight = position.floor(), torch.where(inside, 1 / samples, 0)
    weights = start.new_zeros(start.shape[0], count, length + 1)
    weights = weights.scatter_add(2, below.long(), (1 - (position - below)) * weight)
    return weights.scatter_add(2, below.long() + 1, (position - below) * weight)[..., :length]
