"""Calls as PyTorch's own operators can make them, for tensors on other devices and for types that only PyTorch has."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._call import Operands, Spec
from ._windows import Sliding, counts_cells, each, pooled_axes, sliding


def composed(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    """The result, or `None` if it would take more than a few of PyTorch's operators."""
    pooled = pooled_axes(spec, x.dim())
    count, rank = len(pooled), x.dim()
    if spec.footprint is not None or spec.padding_mode is not None:
        return None
    if count > 3 or spec.bins != "cover" or operands.dtype is not None or operands.seed is not None:
        return None
    if (
        counts_cells(spec, operands.mask)
        or pooled != sorted(pooled)
        or (return_indices and spec.op not in ("max", "min"))
    ):
        return None

    last = list(range(rank - count, rank))
    planes = [x.shape[axis] for axis in range(rank) if axis not in pooled]

    def batched(tensor: Tensor) -> Tensor:
        spatial = [tensor.shape[axis] for axis in pooled]
        return tensor.movedim(pooled, last).reshape(math.prod(planes[:-1]), math.prod(planes[-1:]), *spatial)

    def restored(y: Tensor) -> Tensor:
        y = y.reshape((*planes, *y.shape[2:]))
        if spec.form == "pyramid":
            return y.movedim(-1, pooled[0])
        return y.reshape(planes) if spec.form == "squeezed" else y.movedim(last, pooled)

    if operands.indices is not None:
        operands = operands._replace(indices=batched(operands.indices))
    result = _by_form(spec, batched(x), return_indices, operands)
    if isinstance(result, tuple):
        return restored(result[0]), restored(result[1])
    return None if result is None else restored(result)


def _torch(name: str, x: Tensor) -> Any:
    return getattr(F, f"{name}{x.dim() - 2}d")


def _by_form(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    """`x` is `(N, C, *spatial)`."""
    count = x.dim() - 2
    if spec.form == "pyramid":
        levels = [spec._replace(form="general", output_size=level) for level in each(spec.output_size, 1)]
        parts = [_by_op(level, x, False, operands) for level in levels]
        return None if parts[0] is None else torch.cat([part.flatten(2) for part in parts], 2)
    if spec.form in ("fractional", "fractional_ratio"):
        sizes = each(spec.output_size, count)
        if spec.form == "fractional_ratio":
            sizes = [max(1, int(n * ratio)) for n, ratio in zip(x.shape[2:], sizes, strict=True)]
        samples = operands.samples.reshape(*x.shape[:2], count).to(x.dtype)
        return _torch("fractional_max_pool", x)(x, each(spec.kernel_size, count), sizes, None, return_indices, samples)
    if spec.form == "unpool":
        if spec.dilation != 1 or not all(isinstance(padding, int) for padding in each(spec.padding, count)):
            return None
        kernel, stride = each(spec.kernel_size, count), each(spec.stride or spec.kernel_size, count)
        size = None if spec.output_size is None else each(spec.output_size, count)
        if size is not None and len(size) > count:
            size = size[-count:] if each(spec.axes, 1)[-1] == -1 else size[-count - 1 : -1]
        return _torch("max_unpool", x)(x, operands.indices, kernel, stride, each(spec.padding, count), size)
    return _by_op(spec, x, return_indices, operands)


def _by_op(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    if spec.op == "max":
        return _max(spec, x, return_indices)
    if not x.is_floating_point() and spec.form != "named":
        return None
    if spec.op == "min":
        result = _max(spec, -x, return_indices)
        return (-result[0], result[1]) if isinstance(result, tuple) else None if result is None else -result
    if spec.op in ("sum", "mean"):
        return _total(spec, x)
    if spec.op == "gem":
        p, eps = 3.0 if spec.p is None else spec.p, 1e-6 if spec.eps is None else spec.eps
        # Half floats have no room for the powers of `eps`.
        cells = only_in_windows(spec._replace(axes=list(range(2, x.dim()))), x).to(
            torch.promote_types(x.dtype, torch.float32)
        )
        powers = cells.clamp(min=eps).pow(p)
        mean = _total(spec._replace(op="mean"), powers)
        return None if mean is None else mean.pow(1 / p).to(x.dtype)
    if spec.op == "weighted" and spec.kernel_size is not None:
        axes = sliding(spec, list(x.shape[2:]))
        kernel, stride, dilation = ([axis[field] for axis in axes] for field in range(3))
        weights = operands.weights.to(x.dtype).expand(x.shape[1], *kernel).unsqueeze(1)
        return _torch("conv", x)(_padded(x, axes, 0), weights, None, stride, 0, dilation, x.shape[1])
    return None


def only_in_windows(spec: Spec, x: Tensor) -> Tensor:
    """`x` with 1 for each cell that is in no window, whose power's gradient would be 0 times perhaps infinity."""
    if spec.kernel_size is None or spec.padding_mode is not None or not x.requires_grad:
        return x
    pooled = pooled_axes(spec, x.dim())
    for axis, (k, s, d, before, _, windows) in zip(pooled, sliding(spec, [x.shape[a] for a in pooled]), strict=True):
        span = (windows - 1) * s + d * (k - 1) + 1
        if s > k or d > 1 or span < before + x.shape[axis]:
            taps = torch.arange(windows, device=x.device)[:, None] * s + torch.arange(k, device=x.device) * d
            read = x.new_zeros(span + before + x.shape[axis], dtype=torch.bool).index_fill(0, taps.flatten(), True)
            x = x.where(read[before : before + x.shape[axis]].reshape(-1, *[1] * (x.dim() - 1 - axis)), 1)
    return x


def _padded(x: Tensor, axes: list[Sliding], value: float) -> Tensor:
    """`x` cut or padded to just what the windows span."""
    widths: list[int] = []
    for n, (k, s, d, before, _, windows) in zip(x.shape[2:], axes, strict=True):
        widths = [before, (windows - 1) * s + d * (k - 1) + 1 - before - n, *widths]
    return F.pad(x, widths, value=value)


def _own_padding(axes: list[Sliding]) -> list[int] | None:
    """The padding, if PyTorch's pooling accepts it."""
    return [axis.before for axis in axes] if all(a.before == a.after <= a.kernel // 2 for a in axes) else None


def _max(spec: Spec, x: Tensor, return_indices: bool) -> Any:
    if spec.kernel_size is None:
        return _torch("adaptive_max_pool", x)(x, _bins(spec, x), return_indices)
    axes = sliding(spec, list(x.shape[2:]))
    kernel, stride, dilation = ([axis[field] for axis in axes] for field in range(3))
    if (padding := _own_padding(axes)) is not None:
        ceil_mode = bool(spec.ceil_mode) and spec.padding not in ("same", "same_lower")
        return _torch("max_pool", x)(x, kernel, stride, padding, dilation, ceil_mode, return_indices)
    if return_indices or not x.is_floating_point():
        return None
    return _torch("max_pool", x)(_padded(x, axes, -math.inf), kernel, stride, 0, dilation)


def _bins(spec: Spec, x: Tensor) -> list[int]:
    return [n if m is None else m for n, m in zip(x.shape[2:], each(spec.output_size, x.dim() - 2), strict=True)]


def _total(spec: Spec, x: Tensor) -> Any:
    divisor: Any = 1 if spec.op == "sum" else spec.divisor_override
    if spec.kernel_size is None:
        if divisor is None:
            return _torch("adaptive_avg_pool", x)(x, _bins(spec, x))
        return x.sum(list(range(2, x.dim())), keepdim=True) / divisor if math.prod(_bins(spec, x)) == 1 else None
    axes = sliding(spec, list(x.shape[2:]))
    if any(axis.dilation > 1 for axis in axes):
        return None
    kernel, stride = [axis.kernel for axis in axes], [axis.stride for axis in axes]

    def average(cells: Tensor, padding: list[int], ceil_mode: bool, divisor: Any) -> Tensor:
        options = ceil_mode, bool(spec.count_include_pad), divisor
        if len(axes) == 1:
            # Only here does PyTorch lack `divisor_override`.
            return F.avg_pool2d(cells[:, :, None], [1, *kernel], [1, *stride], [0, *padding], *options)[:, :, 0]
        return _torch("avg_pool", x)(cells, kernel, stride, padding, *options)  # type: ignore[no-any-return]

    if (padding := _own_padding(axes)) is not None:
        return average(x, padding, bool(spec.ceil_mode) and spec.padding not in ("same", "same_lower"), divisor)
    none = [0] * len(axes)
    if divisor is not None:
        return average(_padded(x, axes, 0), none, False, divisor)
    counted = x.new_ones(1, 1, *x.shape[2:])
    if spec.count_include_pad:
        counted = x.new_ones(1, 1, *(n + axis.before + axis.after for n, axis in zip(x.shape[2:], axes, strict=True)))
    origins = [axis._replace(before=0) for axis in axes] if spec.count_include_pad else axes
    return average(_padded(x, axes, 0), none, False, None) / average(_padded(counted, origins, 0), none, False, None)
