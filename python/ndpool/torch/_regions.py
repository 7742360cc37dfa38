"""RoI align and RoI pool on tensors: as functions and modules, and in place of torchvision's kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function

from .. import _regions
from .._native import Regions
from .._types import Size
from ._calls import has_own_functions
from ._compiled import Kernel, Like, maker, opaque
from ._private import example, is_plain, stands_for_plain
from ._run import profiled, type_name
from ._translation import translated_regions


def _batch(tensor: Tensor) -> tuple[int, tuple[int, ...]]:
    return tensor.data_ptr(), tensor.stride()


class _Call(NamedTuple):
    output_size: Any
    spatial_scale: float
    # For RoI align: `sampling_ratio` and `aligned`.
    sampling: tuple[int, bool] | None

    def shape(self, x: Tensor, rows: Tensor) -> list[int]:
        """That of the result, for example values of any symbols. It refuses bad arguments."""
        return Regions(*self).shape(type_name(x.dtype), *([example(n) for n in each.shape] for each in (x, rows)))

    def run(self, backward: bool, images: Tensor, rows: Tensor, values: Tensor, indices: Tensor | None) -> None:
        arrays = _batch(images), _batch(values), None if indices is None else _batch(indices)
        arguments = type_name(images.dtype), images.shape, rows.detach().double().numpy(), backward, arrays
        profiled(Regions(*self).run, backward)(torch.get_num_threads(), *arguments)

    def forward(self, x: Tensor, rows: Tensor, with_indices: bool) -> tuple[Tensor, Tensor | None]:
        y = x.new_empty(self.shape(x, rows))
        indices = torch.empty_like(y, dtype=torch.int32) if with_indices and self.sampling is None else None
        self.run(False, x, rows, y, indices)
        return y, indices

    def backward(self, gradient: Tensor, rows: Tensor, dy: Tensor, indices: Tensor | None) -> Tensor:
        shape = self.shape(gradient, rows)
        if list(dy.shape) != shape or (
            indices is not None and (list(indices.shape), indices.dtype) != (shape, torch.int32)
        ):
            raise ValueError(f"the gradient has shape {list(dy.shape)}, but the result has {shape}")
        self.run(True, gradient, rows, dy.to(gradient.dtype), indices)
        return gradient

    def takes(self, *tensors: Tensor | None) -> bool:
        return is_plain(*tensors)

    def gradient(self, like: Like, rows: Tensor, dy: Tensor, indices: Tensor | None) -> Tensor:
        return self.backward(like.empty(), rows, dy, indices)


class _CompiledCall(_Call):
    """For a program that `torch.compile` makes for the CPU."""

    def forward(self, x: Tensor, rows: Tensor, with_indices: bool) -> tuple[Tensor, Tensor | None]:
        shape, with_indices = (
            [rows.shape[0], x.shape[1], *self.shape(x, rows)[2:]],
            with_indices and self.sampling is None,
        )
        results = [
            Like.dense(shape, range(len(shape), 0, -1), own) for own in (x.dtype, torch.int32)[: 1 + with_indices]
        ]
        y, *indices = opaque(_regions_forward, [self, with_indices], {"x": x, "rows": rows}, results)
        return y, indices[0] if with_indices else None

    def takes(self, *tensors: Tensor | None) -> bool:
        return True

    def gradient(self, like: Like, rows: Tensor, dy: Tensor, indices: Tensor | None) -> Tensor:
        gradient: Tensor = opaque(
            _regions_backward, [self, like], {"rows": rows, "dy": dy, "indices": indices}, [like]
        )[0]
        return gradient


def _call_of(output_size: Any, spatial_scale: float, sampling: Any) -> _Call:
    return _Call(output_size, spatial_scale, sampling and tuple(sampling))


@maker
def _regions_forward(fields: Any, with_indices: bool) -> Kernel:
    return partial(_call_of(*fields).forward, with_indices=with_indices)


@maker
def _regions_backward(fields: Any, like: Any) -> Kernel:
    call = _call_of(*fields)
    return lambda rows, dy, indices=None: [call.gradient(Like(*like), rows, dy, indices)]


class _PoolRegions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, rows: Tensor) -> Tensor:
        y, indices = call.forward(x, rows, True)
        ctx.save_for_backward(rows, indices)
        ctx.call, ctx.like = call, Like.dense(x.shape, [example(stride) for stride in x.stride()], x.dtype)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (rows, indices), like = ctx.saved_tensors, ctx.like
        if not torch.is_grad_enabled() and ctx.call.takes(dy, rows, indices):
            return None, ctx.call.gradient(like, rows, dy, indices), None
        # This gradient is differentiated again, or transformed. It is the same for any input.
        differentiable, x = torch.is_grad_enabled(), like.empty().zero_().requires_grad_()
        with torch.enable_grad():
            _, scale, sampling = ctx.call
            y = translated_regions(x, rows, list(dy.shape[2:]), scale, sampling, indices)
        return None, torch.autograd.grad(y, x, dy, create_graph=differentiable)[0], None


def _rows(boxes: Any, x: Tensor) -> Tensor:
    if isinstance(boxes, Tensor):
        return (boxes.dequantize() if boxes.is_quantized else boxes).to(x.device)
    if not all(isinstance(entry, Tensor) for entry in boxes):
        raise TypeError("boxes must be a tensor, or a list with one for each image")
    rows = [x.new_empty(0, max(2 * x.dim() - 3, 1), dtype=torch.float32)]
    for number, entry in enumerate(boxes):
        _regions.check_boxes_of_image(number, [example(n) for n in entry.shape], x.dim())
        if entry.dim() == 2:
            own = _rows(entry, x)
            own = own.to(torch.promote_types(own.dtype, torch.float32))
            rows.append(torch.cat([torch.full_like(own[:, :1], number), own], 1))
    return torch.cat(rows[1:] or rows)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _pooled(x: Tensor, boxes: Any, output_size: Any, spatial_scale: Any, sampling: Any, compiles: bool) -> Any:
    def constant(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return tuple(map(constant, value))
        return {torch.SymInt: int, torch.SymFloat: float}.get(type(value), lambda same: same)(value)

    if x.is_quantized:
        y = _pooled(x.dequantize(), boxes, output_size, spatial_scale, sampling, compiles)
        return torch.quantize_per_tensor(y, x.q_scale(), x.q_zero_point(), x.dtype)
    call, rows = _Call(*constant((output_size, spatial_scale, sampling))), _rows(boxes, x).detach()
    if not is_plain(x, rows):
        if not (compiles and stands_for_plain(x, rows)):
            return translated_regions(x, rows, call.shape(x, rows)[2:], *call[1:])
        call = _CompiledCall(*call)
    return (
        _PoolRegions.apply(call, x, rows)
        if x.requires_grad and torch.is_grad_enabled()
        else call.forward(x, rows, False)[0]
    )


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Any:
    """`ndpool.roi_align` on tensors, with the gradient of `input`.

    Examples:
        >>> image, boxes = torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 4, 2]])
        >>> ndpool.torch.roi_align(image, boxes, (1, 2), aligned=True).tolist()
        [[[[2.5, 4.5]]]]
    """
    if type(input) is not Tensor and has_own_functions(input):
        return handle_torch_function(
            roi_align, (input,), input, boxes, output_size, spatial_scale, sampling_ratio, aligned
        )
    return _pooled(
        input, boxes, output_size, spatial_scale, (sampling_ratio, aligned), torch.compiler.is_dynamo_compiling()
    )


def roi_pool(input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Size, spatial_scale: float = 1.0) -> Any:
    """`ndpool.roi_pool` on tensors, with the gradient of `input`.

    Examples:
        >>> image, boxes = torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 1]])
        >>> ndpool.torch.roi_pool(image, boxes, (1, 2)).tolist()
        [[[[5.0, 7.0]]]]
    """
    if type(input) is not Tensor and has_own_functions(input):
        return handle_torch_function(roi_pool, (input,), input, boxes, output_size, spatial_scale)
    return _pooled(input, boxes, output_size, spatial_scale, None, torch.compiler.is_dynamo_compiling())


class RoIAlign(nn.Module):
    """`roi_align` with fixed options, as `torchvision.ops.RoIAlign`."""

    def __init__(self, output_size: Size, spatial_scale: float, sampling_ratio: int, aligned: bool = False) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale
        self.sampling_ratio, self.aligned = sampling_ratio, aligned

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Any:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class RoIPool(nn.Module):
    """`roi_pool` with fixed options, as `torchvision.ops.RoIPool`."""

    def __init__(self, output_size: Size, spatial_scale: float) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def forward(self, input: Tensor, rois: Tensor | Sequence[Tensor]) -> Any:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


def _takes(x: Tensor, rows: Tensor, *others: Tensor) -> bool:
    """Whether torchvision would give ndpool's result. It works out the boxes of half floats in their own precision."""
    return (
        x.dim() == 4
        and rows.dtype == x.dtype
        and x.dtype in (torch.float32, torch.float64)
        and is_plain(x, rows, *others)
    )


def _align(x: Tensor, rows: Tensor, scale: float, height: int, width: int, *sampling: Any) -> Any:
    return _Call((height, width), scale, sampling).forward(x, rows, False)[0] if _takes(x, rows) else None


def _align_backward(dy: Tensor, rows: Tensor, scale: float, height: int, width: int, *rest: Any) -> Any:
    call = _Call((height, width), scale, rest[4:])
    return call.backward(dy.new_empty(rest[:4]), rows, dy, None) if _takes(dy, rows) else None


def _pool(x: Tensor, rows: Tensor, scale: float, *size: int) -> Any:
    if not _takes(x, rows):
        return None
    y, indices = _Call(size, scale, None).forward(x, rows, True)
    # torchvision skips NaNs, and all that is not above the lowest float32.
    return (y, indices) if y.numel() and y.min() > torch.finfo(torch.float32).min else None


def _pool_backward(
    dy: Tensor, rows: Tensor, indices: Tensor, scale: float, height: int, width: int, *shape: int
) -> Any:
    call = _Call((height, width), scale, None)
    return call.backward(dy.new_empty(shape), rows, dy, indices) if _takes(dy, rows, indices) else None


# By the names of torchvision's operators. Each returns `None` for a call that it leaves to torchvision.
TORCHVISION_KERNELS: dict[str, Callable[..., Any]] = {
    "roi_align": _align,
    "_roi_align_backward": _align_backward,
    "roi_pool": _pool,
    "_roi_pool_backward": _pool_backward,
}
