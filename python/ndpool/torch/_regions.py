"""RoI align and RoI pool on tensors: as functions and modules, and in place of torchvision's kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import _regions
from .._native import Regions
from .._types import Size
from ._calls import not_a_tensor
from ._private import example, is_plain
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
        return Regions(*self).shape(type_name(x.dtype), *([int(example(n)) for n in each.shape] for each in (x, rows)))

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


class _PoolRegions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, rows: Tensor) -> Tensor:
        y, indices = call.forward(x, rows, True)
        ctx.save_for_backward(rows, indices)
        ctx.call, ctx.like = call, torch.empty_like(x, device="meta")
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        (rows, indices), like = ctx.saved_tensors, ctx.like
        if not torch.is_grad_enabled() and is_plain(dy, rows, indices):
            return None, ctx.call.backward(torch.empty_like(like, device="cpu"), rows, dy, indices), None
        # This gradient is differentiated again, or transformed. It is the same for any input.
        differentiable, x = torch.is_grad_enabled(), torch.zeros_like(like, device="cpu", requires_grad=True)
        with torch.enable_grad():
            y = translated_regions(x, rows, list(dy.shape[2:]), *ctx.call[1:], indices=indices, differentiable=True)
        return None, torch.autograd.grad(y, x, dy, create_graph=differentiable)[0], None


def _rows(boxes: Any, x: Tensor) -> Tensor:
    if isinstance(boxes, Tensor):
        return boxes.to(x.device)
    if not all(isinstance(entry, Tensor) for entry in boxes):
        raise TypeError("boxes must be a tensor, or a list with one for each image")
    rows = [x.new_empty(0, max(2 * x.dim() - 3, 1), dtype=torch.float32)]
    for number, entry in enumerate(boxes):
        _regions.check_boxes_of_image(number, [example(n) for n in entry.shape], x.dim())
        if entry.dim() == 2:
            own = entry.to(x.device, torch.promote_types(entry.dtype, torch.float32))
            rows.append(torch.cat([torch.full_like(own[:, :1], number), own], 1))
    return torch.cat(rows[1:] or rows)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _pooled(x: Tensor, boxes: Any, output_size: Any, spatial_scale: Any, sampling: Any) -> Any:
    def constant(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return tuple(map(constant, value))
        return {torch.SymInt: int, torch.SymFloat: float}.get(type(value), lambda same: same)(value)

    call, rows = _Call(*constant((output_size, spatial_scale, sampling))), _rows(boxes, x).detach()
    if not is_plain(x, rows):
        return translated_regions(x, rows, call.shape(x, rows)[2:], *call[1:])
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
    if not isinstance(input, Tensor):
        return not_a_tensor(roi_align, input, input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    return _pooled(input, boxes, output_size, spatial_scale, (sampling_ratio, aligned))


def roi_pool(input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Size, spatial_scale: float = 1.0) -> Any:
    """`ndpool.roi_pool` on tensors, with the gradient of `input`.

    Examples:
        >>> image, boxes = torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 3, 1]])
        >>> ndpool.torch.roi_pool(image, boxes, (1, 2)).tolist()
        [[[[5.0, 7.0]]]]
    """
    if not isinstance(input, Tensor):
        return not_a_tensor(roi_pool, input, input, boxes, output_size, spatial_scale)
    return _pooled(input, boxes, output_size, spatial_scale, None)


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
