"""RoI align and RoI pool. Each bin gathers the cells that it reads, a slab of boxes at a time."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._private import example, is_known, is_tracing, largest_entry
from .slabs import Box, in_slabs, parts_within

# The memory that a slab may work in, as a multiple of the input or the result, whichever is larger.
_BUDGET = 4


def translated_regions(
    x: Tensor,
    rows: Tensor,
    size: list[int],
    scale: float,
    sampling: tuple[int, bool] | None,
    indices: Tensor | None = None,
) -> Any:
    """`indices` are the cells that a maximum is known to choose."""
    real, dims = torch.promote_types(x.dtype, torch.float32), x.dim() - 2
    rows, channels, lengths = rows.to(real), x.shape[1], x.shape[2:]
    if sampling is not None and dims == 2 and x.dtype == torch.float32 and torch.onnx.is_in_onnx_export():
        return _onnx_align(x, rows, size, scale, *sampling)
    # A row for each cell of each image. The last one holds zeros, for taps that must not meet a NaN.
    cells = F.pad(x.movedim(1, dims + 1).reshape(-1, channels).to(real), (0, 0, 0, 1))
    images, zeros = rows[:, 0].long(), cells.shape[0] - 1
    if indices is not None:
        places = (images[:, None, None] * math.prod(lengths) + indices.flatten(2)).where(indices.flatten(2) >= 0, zeros)
        chosen = cells.gather(0, places.transpose(1, 2).reshape(-1, channels))
        return chosen.reshape(-1, *size, channels).movedim(-1, 1).to(x.dtype)

    # For each axis, two tables of (boxes, bins, taps): the cells, and their weights.
    tables, expected = [], 1
    for axis, (length, count) in enumerate(zip(lengths, size, strict=True)):
        start, end = rows[:, dims - axis, None] * scale, rows[:, 2 * dims - axis, None] * scale
        tables += (
            _covered(start, end, length, count) if sampling is None else _sampled(start, end, length, count, *sampling)
        )
        expected *= example(tables[-1].shape[-1], _most_taps(example(length), count))

    def compute(tensors: Sequence[Any], _: Box) -> list[Tensor]:
        places, weights = tensors[0].reshape(-1, *[1] * 2 * dims), cells.new_ones(())
        for axis, length in enumerate(lengths):
            shape = [-1] + [1] * 2 * dims
            shape[0], shape[1 + axis], shape[1 + dims + axis] = tensors[1 + 2 * axis].shape
            places = places * length + tensors[1 + 2 * axis].reshape(shape)
            weights = weights * tensors[2 + 2 * axis].reshape(shape)
        places, weights = places.where(weights != 0, zeros).flatten(-dims), weights.flatten(-dims)
        taps = cells.index_select(0, places.flatten()).reshape(*places.shape, channels)
        y = taps.max(-2).values if sampling is None else (taps * weights.unsqueeze(-1)).sum(-2)
        return [y.movedim(dims + 1, 1).to(x.dtype).contiguous()]

    for_box = math.prod(size) * example(channels) * real.itemsize
    budget = _BUDGET * max(math.prod(map(example, x.shape)) * real.itemsize, example(rows.shape[0]) * for_box)
    for_taps = expected * (2 * for_box + 24 * math.prod(size))
    parts = parts_within(budget, rows.shape[:1], lambda shape: shape[0] * for_taps)
    return in_slabs(compute, [images, *tables], rows.shape[:1], parts, 1)[0]


def _most_taps(length: int, count: int) -> int:
    """Those of a bin along one axis, if its box is no larger than the image."""
    return length // max(count, 1) + 3


def _covered(start: Tensor, end: Tensor, length: int, count: int) -> list[Tensor]:
    """A short bin repeats its last cell, and one without any has weights of 0."""
    # Halves are rounded away from 0.
    start, end = (corner.sign() * (corner.abs().floor() + (corner.abs() % 1 >= 0.5)) for corner in (start, end))
    size, number = (end - start + 1).clamp(min=1) / count, torch.arange(count, device=start.device)
    bounds = (number * size).floor() + start, ((number + 1) * size).ceil() + start
    low, high = (bound.clamp(min=0).clamp(max=length).long()[..., None] for bound in bounds)
    taps = largest_entry(high - low, length, _most_taps(length, count))
    cells = torch.minimum(low + torch.arange(taps, device=start.device), high - 1)
    return [cells, (high > low).to(start.dtype).expand(cells.shape)]


def _sampled(start: Tensor, end: Tensor, length: int, count: int, ratio: int, aligned: bool) -> list[Tensor]:
    size = ((end - 0.5) - (start - 0.5) if aligned else (end - start).clamp(min=1)) / count
    origin = ((start - 0.5 if aligned else start) + torch.arange(count, device=start.device) * size)[..., None]
    size = size[..., None]
    if ratio > 0:
        samples, sample = torch.full_like(size, ratio), torch.arange(ratio, device=start.device)
    else:
        # Samples that follow the size are more than half a cell apart, so few of them can lie in the image.
        samples, most = size.ceil(), 2 * length + 8
        taps = largest_entry(samples.clamp(min=0).clamp(max=most).long(), most, _most_taps(length, count))
        skipped = (((-1 - origin) / size * samples).floor() - 2).clamp(min=0).where(samples > 0, 0)
        sample = torch.arange(taps, device=start.device) + skipped
    position = origin + (sample + 0.5) * size / samples.clamp(min=1)
    weight = ((sample < samples) & (position >= -1) & (position <= length)) / samples.clamp(min=1)
    position = position.clamp(min=0).clamp(max=length - 1)
    below, share = position.floor(), position - position.floor()
    cells, weights = torch.cat([below, below + 1], -1).long(), torch.cat([(1 - share) * weight, share * weight], -1)
    if ratio > 0 and not is_known(2 * ratio > length):
        return [cells, weights]
    # These samples are at most a cell apart, so each cell gets one tap for all that read it.
    first, taps = (torch.zeros_like(cells[..., :1]), length + 1) if ratio > 0 else (cells[..., :1], taps + 2)
    merged = weights.new_zeros(*weights.shape[:-1], taps).scatter_add(2, (cells - first).clamp(max=taps - 1), weights)
    return [first + torch.arange(taps, device=start.device), merged]


def _onnx_align(x: Tensor, rows: Tensor, size: list[int], scale: float, ratio: int, aligned: bool) -> Any:
    inputs = x, rows[:, 1:], rows[:, 0].long()
    mode = "half_pixel" if aligned else "output_half_pixel"
    options: dict[str, Any] = {"output_height": size[0], "output_width": size[1], "sampling_ratio": max(ratio, 0)}
    options |= {"spatial_scale": float(scale), "coordinate_transformation_mode": mode}
    if is_tracing():
        return _TracedAlign.apply(*inputs, tuple(options.items()))
    return torch.onnx.ops.symbolic("RoiAlign", inputs, options, dtype=x.dtype, shape=(rows.shape[0], x.shape[1], *size))


class _TracedAlign(torch.autograd.Function):
    """ONNX's operator, for the older exporter. That only needs the result's shape."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, corners: Tensor, images: Tensor, options: Any) -> Tensor:
        return x.new_zeros(corners.shape[0], x.shape[1], options[0][1], options[1][1])

    @staticmethod
    def symbolic(graph: Any, x: Any, corners: Any, images: Any, options: Any) -> Any:
        suffixes = {int: "i", float: "f", str: "s"}
        return graph.op(
            "RoiAlign", x, corners, images, **{f"{name}_{suffixes[type(own)]}": own for name, own in options}
        )
