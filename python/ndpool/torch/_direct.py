"""The short way for a call that has been seen before, on one plain tensor of floats.

Pooling pushes the interpreter out of the cache, so that the general way costs as much as pooling a few megabytes does.
"""

from typing import Any

import torch
from torch import Tensor

from ._operators import SAVED, picks_type, plan_of, pool_backward, read_recipe, spread, spreads
from ._run import conformed, empty, is_unwatched, run


class Direct:
    """All that a call needs to know, given a recipe and its input's shape, strides and type."""

    def __init__(self, recipe: str, x: Tensor) -> None:
        self.recipe, self.input, self.dtype = recipe, (x.shape, x.stride(), x.dtype), x.dtype
        self.plan = plan = plan_of(recipe, None, *self.input)
        self.result, self.gradient = (tuple(plan.shape), tuple(plan.strides)), (x.shape, tuple(plan.gradient_strides))
        self.picks_type, self.needs_input = picks_type(plan, SAVED), plan.needs_input
        self.spreads = spreads(read_recipe(recipe).spec, None)

    def __call__(self, x: Tensor) -> Any:
        return _Direct.apply(x, self) if x.requires_grad and torch.is_grad_enabled() else self.forward(x, None)

    def forward(self, x: Tensor, picks: Tensor | None) -> Tensor:
        return run(self.plan, None, empty(*self.result, self.dtype), x, picks, saved=True)

    def backward(self, dy: Tensor, x: Tensor | None, picks: Tensor | None) -> Any:
        if self.spreads:
            return spread(dy, read_recipe(self.recipe).spec, self.input[0])
        # Hooks on saved tensors may have moved them.
        moved = (x is not None and (x.shape, x.stride(), x.dtype) != self.input) or (
            picks is not None and (picks.shape, picks.stride(), picks.dtype) != (*self.result, self.picks_type)
        )
        if moved or torch.is_grad_enabled() or not is_unwatched(dy, x, picks):
            return pool_backward(dy, x, None, None, picks, None, self.recipe, True, "input", *self.input)
        if (dy.shape, dy.stride()) != self.result or dy.dtype != self.dtype:
            dy = conformed("the gradient", dy, *self.result, self.dtype)
        return run(self.plan, "input", empty(*self.gradient, self.dtype), x, picks, dy, saved=True)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Direct) -> Tensor:
        picks = empty(*call.result, call.picks_type) if call.picks_type else None
        ctx.save_for_backward(x if call.needs_input else None, picks)
        ctx.call = call
        return call.forward(x, picks)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return ctx.call.backward(dy, *ctx.saved_tensors), None
