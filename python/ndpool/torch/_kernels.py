"""The first of the two ways: ndpool's kernels, for plain tensors on the CPU, with their gradients."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._call import NO_OPERANDS, WEIGHTS, Operands, Spec
from ._private import is_plain
from ._run import conformed, empty, format_of, has_strides, make_plan, ordered_samples, run
from ._translation import picked_gradient, translated
from ._windows import counts_cells, is_global, is_namesake, pooled_axes

# The operands that a backward pass reads beside the input, and those of them that get a gradient.
_LEARNED = (*WEIGHTS, "p")
_OTHERS = (*_LEARNED, "mask", "offsets")


def _given(operands: Mapping[str, Any]) -> dict[str, Tensor]:
    """The weights, the mask and the offsets that there are."""
    return {name: operands[name] for name in (*WEIGHTS, "mask", "offsets") if operands.get(name) is not None}


class Call:
    """All that a call needs to know, given its arguments and its input's shape, strides and type.

    Pooling pushes the interpreter out of the cache, so that working this out costs as much as pooling megabytes does.
    """

    def __init__(self, spec: Spec, x: Tensor, dtype: torch.dtype | None, return_indices: bool) -> None:
        # The shape, the strides and the type of the input and of its gradient, and the first two of the result.
        self.input: tuple[Any, Any, torch.dtype]
        self.gradient: tuple[Any, Any, torch.dtype]
        self.result: tuple[Any, Any]
        self.spec, self.input, self.return_indices = spec, (x.shape, x.stride(), x.dtype), return_indices
        self.operator = (spec._replace(p=spec.p.item()) if isinstance(spec.p, Tensor) else spec).operator()
        self.plan = plan = make_plan(self.operator, *self.input, dtype)
        self.result, self.dtype = (tuple(plan.shape), tuple(plan.strides)), getattr(torch, plan.dtype)
        self.gradient, self.needs_input = (x.shape, tuple(plan.gradient_strides), x.dtype), plan.needs_input
        self.picks_type = torch.int64 if return_indices else {1: torch.uint8, 8: torch.int64}.get(plan.saved_size)
        self.spreads = spec.op in ("sum", "mean") and is_global(spec) and not counts_cells(spec, None)
        self.strides = _pytorch_strides(spec, x, plan.shape, return_indices) if is_namesake(spec) else None
        if self.strides and has_strides(torch.empty_strided(*self.result, device="meta"), self.strides):
            self.strides = None

    def __call__(self, x: Tensor, operands: Operands = NO_OPERANDS) -> Any:
        if operands is NO_OPERANDS:
            if x.requires_grad and torch.is_grad_enabled():
                return _Pool.apply(self, operands, x)
        elif torch.is_grad_enabled():
            p = self.spec.p if isinstance(self.spec.p, Tensor) else None
            learned = x, *(getattr(operands, name) for name in WEIGHTS), p
            if any(tensor is not None and tensor.requires_grad for tensor in learned):
                return _Pool.apply(self, operands, *learned)
        return self.returned(*self.forward(x, operands, self.return_indices))

    def forward(self, x: Tensor, operands: Operands, with_picks: bool) -> tuple[Tensor, Tensor | None]:
        """The result, and what says where its gradient goes: picks, or the indices of unpooling."""
        y, saved = empty(*self.result, self.dtype), not self.return_indices
        picks = empty(*self.result, self.picks_type) if with_picks and self.picks_type else None
        if operands is NO_OPERANDS:
            return run(self.plan, None, y, x, picks, saved=saved), picks
        seed, samples, indices, others = operands.seed, operands.samples, operands.indices, _given(operands._asdict())
        if indices is not None:
            picks, saved = conformed("indices", indices, *self.gradient[:2], torch.int64), False
        if samples is not None:
            pooled = pooled_axes(self.spec, x.dim())
            planes = [n for axis, n in enumerate(x.shape) if axis not in pooled]
            samples = ordered_samples(samples, [*planes, len(pooled)])
        drawn: Any = int(seed) if isinstance(seed, Tensor) else seed
        return run(self.plan, None, y, x, picks, saved=saved, others=others, seed=drawn, samples=samples), picks

    def returned(self, y: Tensor, picks: Any) -> Any:
        if self.strides:
            y = empty(y.shape, self.strides, y.dtype).copy_(y)
            picks = self.return_indices and empty(y.shape, self.strides, torch.int64).copy_(picks)
        return (y, picks) if self.return_indices else y

    def takes(self, *tensors: Tensor | None) -> bool:
        """Whether a backward pass can run on these."""
        return is_plain(*tensors)

    def backward(self, wrt: str, dy: Tensor, x: Any, picks: Any, others: Mapping[str, Any]) -> Tensor:
        plan, saved = self.plan, not self.return_indices
        # Hooks on saved tensors may have moved them.
        if x is not None and (x.shape, x.stride(), x.dtype) != self.input:
            x = empty(*self.gradient).copy_(x)
            plan = make_plan(self.operator, *self.gradient, None if self.dtype == x.dtype else self.dtype)
        if self.spec.form == "unpool":
            picks, saved = conformed("indices", picks, *self.gradient[:2], torch.int64), False
        elif picks is not None and (picks.shape, picks.stride(), picks.dtype) != (*self.result, self.picks_type):
            picks = conformed("picks", picks, *self.result, self.picks_type or picks.dtype)
        if (dy.shape, dy.stride()) != self.result or dy.dtype != self.dtype:
            dy = conformed("the gradient", dy, *self.result, self.dtype)
        if wrt == "input":
            gradient = empty(*self.gradient)
        elif wrt == "p":
            gradient = empty((), (), torch.float64)
        else:
            gradient = empty(others[wrt].shape, plan.expects(wrt, others[wrt].shape)[1], self.input[2])
        return run(plan, wrt, gradient, x, picks, dy, saved=saved, others=_given(others) if others else others)

    def spread(self, dy: Tensor) -> Any:
        """The gradient of a global sum or mean, as a view that takes no memory."""
        spec, shape = self.spec, self.input[0]
        pooled = pooled_axes(spec, len(shape))
        divisor: Any = (spec.divisor_override or math.prod(shape[axis] for axis in pooled)) if spec.op == "mean" else 1
        return (dy / divisor).reshape([1 if axis in pooled else n for axis, n in enumerate(shape)]).expand(shape)

    def translated_backward(self, needed: Any, dy: Tensor, x: Any, picks: Any, others: Mapping[str, Any]) -> Any:
        """The gradients in PyTorch's own operators, for those that are differentiated again or transformed."""
        shape, _, dtype = self.input
        unpools, differentiable = self.spec.form == "unpool", torch.is_grad_enabled()
        if x is None and picks is not None and not unpools:
            taps = self.plan.tap_strides() if picks.dtype == torch.uint8 else None
            return picked_gradient(self.spec, shape, dy, picks, taps), *[None] * (len(needed) - 1)
        with torch.enable_grad():
            # A gradient that does not read the input is the same for any.
            x = torch.zeros(shape, dtype=dtype, device="cpu", requires_grad=True) if x is None else x
            # These views keep apart operands that were computed from each other.
            learned = [None if each is None else each.view_as(each) for each in (x, *map(others.get, _LEARNED))]
            x, weights, axis_weights, cell_weights, p = learned
            asked, indices = self.dtype if self.dtype != dtype else None, picks if unpools else None
            operands = Operands(
                asked,
                weights,
                None,
                None,
                indices,
                others.get("mask"),
                axis_weights,
                cell_weights,
                others.get("offsets"),
            )
            y = translated(self.spec if p is None else self.spec._replace(p=p), x, False, operands)
        wanted: list[Any] = [tensor for tensor, need in zip(learned, needed, strict=False) if need]
        gradients = iter(torch.autograd.grad(y, wanted, dy, create_graph=differentiable))
        return [next(gradients) if need else None for need in needed]


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, operands: Operands, x: Tensor, *learned: Any) -> Any:
        y, picks = call.forward(x, operands, True)
        needs_input = call.needs_input or any(weights is not None for weights in learned[: len(WEIGHTS)])
        ctx.save_for_backward(
            x if needs_input else None, picks, *((*learned, operands.mask, operands.offsets) if learned else ())
        )
        ctx.call = call
        if call.return_indices:
            ctx.set_materialize_grads(False)
        return call.returned(y, picks)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> Any:
        call, needed = ctx.call, ctx.needs_input_grad[2:]
        x, picks, *rest = saved = ctx.saved_tensors
        others = {name: tensor for name, tensor in zip(_OTHERS, rest, strict=False) if tensor is not None}
        if dy is None:
            return (None,) * len(ctx.needs_input_grad)
        if call.spreads and not others:
            return None, None, call.spread(dy), *[None] * (len(needed) - 1)
        if torch.is_grad_enabled() or not call.takes(dy, *saved):
            return None, None, *call.translated_backward(needed, dy, x, picks, others)
        gradients = [call.backward("input", dy, x, picks, others) if needed[0] else None]
        for name, need in zip(_LEARNED, needed[1:], strict=False):
            gradients.append(call.backward(name, dy, x, picks, others).reshape(others[name].shape) if need else None)
        return None, None, *gradients


def _pytorch_strides(spec: Spec, x: Tensor, shape: list[int], return_indices: bool) -> tuple[int, ...]:
    """Those that PyTorch's function of the same name gives a result of this shape."""
    dims, slides = len(pooled_axes(spec, x.dim())), spec.form == "named" and spec.kernel_size is not None
    if dims == 1:
        learns = x.requires_grad and torch.is_grad_enabled()
        keeps = spec.form == "named" and (spec.op != "max" or not slides or return_indices or learns)
    else:
        keeps = not spec.form.startswith("fractional") if dims == 2 else slides and spec.op == "max"
    batch = x.detach().unsqueeze(2) if dims == 1 else x
    if keeps and x.dim() == dims + 2 and format_of(batch.shape, batch.stride()) != torch.contiguous_format:
        return torch.empty(shape[0], *shape[2:], shape[1], device="meta").movedim(-1, 1).stride()
    return torch.empty(shape, device="meta").stride()
