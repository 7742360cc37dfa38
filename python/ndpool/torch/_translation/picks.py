"""What writes values at indices: unpooling, and the gradient of a maximum that the kernels have taken."""

import math
from typing import Any

import torch
from torch import Tensor

from ..._call import Spec
from .._private import demand
from .._windows import unpooled_lengths
from .axes import Axes
from .lines import along, lines_of

# A pick of one byte, for a window that has no valid cell.
_NO_PICK = 0xFF


def unpooled(spec: Spec, x: Tensor, indices: Tensor, axes: Axes) -> Tensor:
    """Its tensors have their pooled axes last."""
    count = len(axes.pooled)
    lengths = unpooled_lengths(spec, list(x.shape[-count:]), axes.pooled == axes.end)
    cells, indices = math.prod(lengths), indices.flatten(-count).long()
    fits = (indices >= 0) & (indices < cells)
    demand(fits, "an index of unpooling lies outside the result")
    zeros = x.new_zeros(*x.shape[:-count], cells)
    return zeros.scatter(-1, indices.where(fits, 0), x.flatten(-count)).reshape(*x.shape[:-count], *lengths)


def picked_gradient(spec: Spec, shape: Any, dy: Tensor, picks: Tensor, tap_strides: Any) -> Tensor:
    """The gradient of an input of this shape, from the indices that the kernels saved, or their picks of a byte."""
    axes = Axes(spec, len(shape))
    lengths = [shape[axis] for axis in axes.pooled]
    dy, indices = axes.flat_result(dy), axes.flat_result(picks).long()
    if tap_strides is not None:
        indices = _indices_of_picks(axes.in_order(spec), lengths, indices, [tap_strides[axis] for axis in axes.pooled])
    zeros = dy.new_zeros(*dy.shape[:-1], math.prod(lengths))
    gradient = zeros.scatter_add(-1, indices.clamp(min=0), torch.where(indices < 0, 0, dy))
    return gradient.reshape(*dy.shape[:-1], *lengths).movedim(axes.end, axes.pooled)


def _indices_of_picks(spec: Spec, lengths: list[int], picks: Tensor, tap_strides: Any) -> Tensor:
    lines = lines_of(spec, lengths, picks.device)
    rest = picks.reshape(*picks.shape[:-1], *(line.count for line in lines))
    indices, is_cell = torch.zeros_like(rest), rest != _NO_PICK
    for dim, (line, (stride, _)) in enumerate(zip(lines, tap_strides, strict=True), -len(lines)):
        inside = line.inside()
        if stride:
            offsets, rest = rest // stride, rest % stride
        else:
            # The one window of this axis has one cell.
            offsets = torch.zeros_like(rest) + (
                0 if inside is None else inside[line.table()[0]].byte().argmax() * line.dilation
            )
        places = (along(line.starts(), dim) + offsets).clamp(max=line.span - 1)
        indices, constants = indices * line.length + line.sources()[places], line.constants()
        is_cell = is_cell if constants is None else is_cell & ~constants[places]
    return indices.where(is_cell, -1).reshape(picks.shape)
