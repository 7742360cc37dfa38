"""Calls that are one of PyTorch's own pooling functions, and so work on every kind of tensor that those do."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._call import Operands, Spec
from .._private import is_known, is_watching
from .._windows import each, is_global, is_namesake, stride_of
from .reductions import headroom, rescaled


def namesake(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    """The result, or `None` if PyTorch or ONNX would refuse the call or answer differently."""
    takes_type = x.is_floating_point() or x.is_quantized or (spec.op == "mean" and x.dtype == torch.int64)
    if not is_namesake(spec) or not takes_type or spec.padding_mode is not None or spec.bins != "cover":
        return None
    dims = len(each(spec.axes, 1))
    is_dense = x.layout == torch.strided and not x.is_quantized
    if is_dense and torch.are_deterministic_algorithms_enabled() and not _is_deterministic(spec, dims):
        return None
    if spec.form == "named":
        function = _adaptive if spec.kernel_size is None else _sliding
        # ONNX's own operator is what a runtime is fast at, and half floats are summed in float32.
        if (
            spec.op != "mean"
            or not is_dense
            or x.dtype in (torch.int64, torch.float16)
            or torch.onnx.is_in_onnx_export()
        ):
            return function(spec, x, dims, return_indices)
        return _finite_mean(function, spec, x, dims)
    # PyTorch's has no rule for `vmap` or ONNX, and places the windows of half floats in their own precision.
    if spec.form != "fractional" or is_watching() or operands.samples is None or x.itemsize < 4:
        return None
    kernel, size = each(spec.kernel_size, dims), each(spec.output_size, dims)
    fits = all(m + k <= n for n, k, m in zip(x.shape[-dims:], kernel, size, strict=True))
    if not fits or operands.samples.dtype != x.dtype:
        return None
    samples = operands.samples.reshape(-1, x.shape[-dims - 1], dims)
    return getattr(F, f"fractional_max_pool{dims}d")(x, kernel, size, None, return_indices, samples)


def _is_deterministic(spec: Spec, dims: int) -> bool:
    """Whether PyTorch's gradient is on a GPU. A global mean is just `mean`."""
    return (spec.op == "mean" and is_global(spec)) or (
        spec.form == "named" and spec.kernel_size is not None and dims < 3
    )


def _finite_mean(function: Any, spec: Spec, x: Tensor, dims: int) -> Any:
    """PyTorch's sums would overflow."""
    scale = headroom(math.prod(x.shape[-dims:] if spec.kernel_size is None else each(spec.kernel_size, dims)))
    y = function(spec, x * scale, dims, False)
    return None if y is None else y / scale if spec.divisor_override is not None else rescaled(y, scale)


def _adaptive(spec: Spec, x: Tensor, dims: int, return_indices: bool) -> Any:
    size = [n if m is None else m for n, m in zip(x.shape[-dims:], each(spec.output_size, dims), strict=True)]
    if spec.op == "mean" and is_global(spec):
        return getattr(F, f"adaptive_avg_pool{dims}d")(x, [1] * dims)
    if torch.onnx.is_in_onnx_export() and spec.op == "max" and is_global(spec) and not return_indices:
        return x.amax(list(range(-dims, 0)), keepdim=True)
    if torch.onnx.is_in_onnx_export() or (spec.op == "mean" and not x.is_floating_point() and not x.is_quantized):
        return None
    if spec.op == "mean":
        return getattr(F, f"adaptive_avg_pool{dims}d")(x, size)
    return getattr(F, f"adaptive_max_pool{dims}d")(x, size, return_indices)


def _sliding(spec: Spec, x: Tensor, dims: int, return_indices: bool) -> Any:
    kernel, stride, dilation = (each(size, dims) for size in (spec.kernel_size, stride_of(spec), spec.dilation))
    padding = each(0 if isinstance(spec.padding, str) and spec.padding == "valid" else spec.padding, dims)
    pairs = zip(padding, kernel, strict=True)
    if not all(isinstance(p, (int, torch.SymInt)) and is_known(2 * p <= k) for p, k in pairs):
        return None
    ceil_mode, divisor = bool(spec.ceil_mode), None if spec.divisor_override is None else int(spec.divisor_override)
    # The exporter drops a divisor, and ONNX has its own rules for a last window and for indices.
    if torch.onnx.is_in_onnx_export() and (ceil_mode or divisor is not None or return_indices):
        return None
    if spec.op == "max" and dims == 1 and not return_indices and isinstance(x.shape[-1], torch.SymInt):
        # `max_pool1d` would tie a program to the length.
        return F.max_pool2d(
            x.unsqueeze(-2), [1, *kernel], [1, *stride], [0, *padding], [1, *dilation], ceil_mode
        ).squeeze(-2)
    if spec.op == "max":
        return getattr(F, f"max_pool{dims}d")(x, kernel, stride, padding, dilation, ceil_mode, return_indices)
    if dilation != [1] * dims:
        return None
    options = ceil_mode, bool(spec.count_include_pad)
    if dims == 1 and divisor is None:
        return F.avg_pool1d(x, kernel, stride, padding, *options)
    if dims == 1:
        return F.avg_pool2d(x.unsqueeze(-2), [1, *kernel], [1, *stride], [0, *padding], *options, divisor).squeeze(-2)
    too_short = any(is_known(n < k) for n, k in zip(x.shape[-dims:], kernel, strict=True))
    if dims == 3 and (too_short or (x.is_cpu and x.itemsize == 2)):
        return None
    return getattr(F, f"avg_pool{dims}d")(x, kernel, stride, padding, *options, divisor)
