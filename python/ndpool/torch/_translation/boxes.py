"""Sliding boxes by PyTorch's pooling and convolution, which need no memory for each tap."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._call import Operands, Spec
from .._windows import needs_several, sliding


def pooled_boxes(spec: Spec, x: Tensor, count: int, valid: Tensor | None, operands: Operands) -> Any:
    """Pools the last `count` axes. Returns the result with each window's valid cells, or `None` if it cannot."""
    boxes = spec.form in ("named", "general") and spec.kernel_size is not None and spec.footprint is None
    if not boxes or spec.padding_mode is not None or count > 3 or not x.is_floating_point():
        return None
    lengths = list(x.shape[-count:])
    axes = sliding(spec, lengths)
    kernel, stride, dilation = ([axis[field] for axis in axes] for field in range(3))
    # The exporter to ONNX drops a divisor.
    can_sum = dilation == [1] * count and not torch.onnx.is_in_onnx_export()
    if not can_sum and (spec.op in ("sum", "mean") or valid is not None or needs_several(spec)):
        return None

    def slid(function: Any, cells: Tensor, fill: float, shifted: bool = True) -> Any:
        widths: list[int] = []
        for n, axis in zip(cells.shape[-count:], axes, strict=True):
            before = axis.before if shifted else 0
            widths = [before, axis.span - before - n, *widths]
        planes = cells.shape[:-count]
        batch = cells.reshape(math.prod(planes[:-1]), math.prod(planes[-1:]), *cells.shape[-count:])
        y = function(F.pad(batch, widths, value=fill))
        return y.reshape(*planes, *y.shape[2:])

    def total(cells: Tensor) -> Any:
        if count == 1:
            return F.avg_pool2d(cells[:, :, None], [1, *kernel], [1, *stride], divisor_override=1)[:, :, 0]
        return getattr(F, f"avg_pool{count}d")(cells, kernel, stride, divisor_override=1)

    def filled(cells: Tensor, fill: float) -> Tensor:
        return cells if valid is None else torch.where(valid, cells, fill)

    ones = x.new_ones(lengths, dtype=torch.promote_types(x.dtype, torch.float32))
    counts = slid(total, filled(ones, 0), 0) if spec.op == "mean" or valid is not None or needs_several(spec) else None
    if spec.op in ("max", "min"):
        largest = getattr(F, f"max_pool{count}d")
        cells = filled(x if spec.op == "max" else -x, -math.inf)
        y = slid(lambda batch: largest(batch, kernel, stride, 0, dilation), cells, -math.inf)
        return y if spec.op == "max" else -y, counts
    if spec.op == "weighted" and not (x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)):
        channels, convolved = math.prod(x.shape[:-count][-1:]), getattr(F, f"conv{count}d")
        weights = operands.weights.to(x.dtype).unflatten(-1, kernel).expand(channels, *kernel).unsqueeze(1)
        return slid(
            lambda batch: convolved(batch, weights, None, stride, 0, dilation, channels), filled(x, 0), 0
        ), counts
    if spec.op not in ("sum", "mean"):
        return None
    y = slid(total, filled(x, 0), 0)
    if spec.op == "sum" or spec.divisor_override is not None:
        return y if spec.op == "sum" else y / spec.divisor_override, counts
    divisor: Any = counts
    if spec.count_include_pad:
        padded = ones.new_ones([n + axis.before + axis.after for n, axis in zip(lengths, axes, strict=True)])
        divisor = divisor + slid(total, padded, 0, shifted=False) - slid(total, ones, 0)
    return y / divisor.clamp(min=1), counts
