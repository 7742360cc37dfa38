"""The operators `ndpool::pool` and `ndpool::pool_backward`, through which PyTorch's compilers and autograd see a call.

All that is not a tensor travels as one JSON `recipe`: `[spec, result's dtype, seed]`. Exported programs store it, so
every form of it must stay readable. The spec is an object with the fields of `Spec` that do not have their default.
"""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import optimization_hint

from .._call import Spec
from .._native import Operator, Plan
from ._run import conformed, empty, is_unwatched, make_plan, ordered_samples, run
from ._windows import counts_cells, each, pooled_axes, sliding

# What the second result of `pool` holds.
NOTHING, INDICES, SAVED = range(3)

_library = torch.library.Library("ndpool", "DEF")
_library.define(
    "pool(Tensor x, Tensor? weights, Tensor? p, Tensor? random, Tensor? indices, Tensor? mask, str recipe, int picks)"
    " -> (Tensor, Tensor)",
    tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag],
)
_library.define(
    "pool_backward(Tensor dy, Tensor? x, Tensor? weights, Tensor? p, Tensor? picks, Tensor? mask, str recipe,"
    " bool saved, str wrt, SymInt[] shape, SymInt[] strides, ScalarType dtype) -> Tensor",
    tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag],
)
pool = torch.ops.ndpool.pool.default
pool_backward = torch.ops.ndpool.pool_backward.default


# In version 0.1 the spec was a list of these fields.
_LISTED_FIELDS = (
    "form", "op", "axes", "kernel_size", "output_size", "stride", "padding", "dilation", "ceil_mode", "bins",
    "count_include_pad", "divisor_override", "p", "eps", "training", "median", "skip_nan", "min_count", "empty",
)  # fmt: skip


class Recipe(NamedTuple):
    spec: Spec
    dtype: str | None
    seed: int | None
    operator: Operator


def write_recipe(values: Sequence[Any], dtype: str | None, seed: int | None) -> str:
    """`values` are those of a `Spec`."""
    # By their text, since `True == 1`.
    given = {
        name: value
        for name, value in zip(Spec._fields, values, strict=True)
        if repr(value) != repr(Spec._field_defaults.get(name, ...))
    }
    return json.dumps([given, dtype, seed])


@lru_cache(256)
def read_recipe(recipe: str) -> Recipe:
    fields, dtype, seed = json.loads(recipe)
    spec = Spec(**(fields if isinstance(fields, dict) else dict(zip(_LISTED_FIELDS, fields, strict=True))))
    return Recipe(spec, dtype, seed, spec.operator())


def plan_of(recipe: str, p: float | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Plan:
    spec, result, _, operator = read_recipe(recipe)
    return make_plan(operator if p is None else spec._replace(p=p).operator(), shape, strides, dtype, result)


def picks_type(plan: Plan, picks: int) -> torch.dtype | None:
    return torch.int64 if picks == INDICES else {1: torch.uint8, 8: torch.int64}.get(plan.saved_size) if picks else None


def _pool(
    x: Tensor,
    weights: Tensor | None,
    p: Tensor | None,
    random: Tensor | None,
    indices: Tensor | None,
    mask: Tensor | None,
    recipe: str,
    picks: int,
) -> tuple[Tensor, Tensor]:
    spec, _, seed, _ = read_recipe(recipe)
    plan = plan_of(recipe, None if p is None else p.item(), x.shape, x.stride(), x.dtype)
    shape, strides, kind, samples = plan.shape, plan.strides, picks_type(plan, picks), None
    if random is not None and spec.op == "stochastic":
        seed = int(random)
    elif random is not None:
        pooled = pooled_axes(spec, x.dim())
        samples = ordered_samples(random, [*(n for axis, n in enumerate(x.shape) if axis not in pooled), len(pooled)])
    chosen = None if kind is None else empty(shape, strides, kind)
    if indices is not None:
        indices = conformed("indices", indices, x.shape, plan.gradient_strides, torch.int64)
    y, used = empty(shape, strides, getattr(torch, plan.dtype)), chosen if indices is None else indices
    saved = picks == SAVED and indices is None
    run(plan, None, y, x, used, saved=saved, weights=weights, seed=seed, samples=samples, mask=mask)
    return y, x.new_empty(0, dtype=torch.uint8) if chosen is None else chosen


def _pool_backward(
    dy: Tensor,
    x: Tensor | None,
    weights: Tensor | None,
    p: Tensor | None,
    picks: Tensor | None,
    mask: Tensor | None,
    recipe: str,
    saved: bool,
    wrt: str,
    shape: list[int],
    strides: list[int],
    dtype: torch.dtype,
) -> Tensor:
    plan = plan_of(recipe, None if p is None else p.item(), tuple(shape), tuple(strides), dtype)
    if plan.needs_input:
        if x is None:
            raise TypeError("this gradient needs the forward pass's input")
        if (x.shape, x.stride(), x.dtype) != (tuple(shape), tuple(strides), dtype):
            # A hook on saved tensors has moved it.
            plan = plan_of(recipe, None if p is None else p.item(), tuple(shape), tuple(plan.gradient_strides), dtype)
            x = conformed("the input", x, shape, plan.gradient_strides, dtype)
    dy = conformed("the gradient", dy, plan.shape, plan.strides, getattr(torch, plan.dtype))
    if picks is not None and read_recipe(recipe).spec.form == "unpool":
        picks = conformed("indices", picks, shape, plan.gradient_strides, torch.int64)
    elif picks is not None:
        kind = picks_type(plan, SAVED if saved else INDICES)
        picks = None if kind is None else conformed("picks", picks, plan.shape, plan.strides, kind)
    gradient = _gradient_like(wrt, weights, shape, plan.gradient_strides, dtype)
    return run(plan, wrt, gradient, x, picks, dy, saved=saved, weights=weights, mask=mask)


def _gradient_like(
    wrt: str, weights: Tensor | None, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> Tensor:
    if wrt == "input":
        return empty(shape, strides, dtype)
    if wrt == "weights" and weights is not None:
        return torch.empty(weights.shape, dtype=dtype, device="cpu")
    return torch.empty((), dtype=torch.float64, device="cpu")


def _hints(sizes: Sequence[int]) -> tuple[int, ...]:
    """Example values of sizes that may be symbols, which do not tie a compiled program to them."""
    return tuple(map(optimization_hint, sizes))


def _dense_like(shape: Sequence[int], example: Sequence[int], example_shape: Sequence[int]) -> list[int]:
    """Dense strides for a symbolic shape, with the axes in the order of an example's strides."""
    strides = list(example)
    stride: Any = 1
    for axis in sorted(range(len(shape)), key=lambda axis: (example[axis], example_shape[axis] > 1)):
        strides[axis], stride = stride, stride * torch.sym_max(shape[axis], 1)
    return strides


def _fake_pool(x: Tensor, weights: Any, p: Any, random: Any, indices: Any, mask: Any, recipe: str, picks: int) -> Any:
    spec = read_recipe(recipe).spec
    plan = plan_of(recipe, None, _hints(x.shape), _hints(x.stride()), x.dtype)
    pooled, shape = pooled_axes(spec, x.dim()), list[Any](x.shape)
    lengths = [shape[axis] for axis in pooled]
    regular = spec.form in ("named", "general", "squeezed")
    if regular and spec.kernel_size is not None:
        counts = [axis.windows for axis in sliding(spec, lengths)]
    elif regular and not (picks == SAVED and plan.saved_size):
        counts = [n if m is None else m for n, m in zip(lengths, each(spec.output_size, len(pooled)), strict=True)]
    else:
        # These results depend on the pooled lengths in ways that have no formula here, so the lengths become constants.
        counts = [int(n) for n in lengths]
    for axis, count in zip(pooled, counts, strict=True):
        shape[axis] = count if regular or spec.form == "pyramid" else plan.shape[axis]
    if spec.form in ("squeezed", "pyramid"):
        shape = [n for axis, n in enumerate(shape) if axis not in pooled]
        if spec.form == "pyramid":
            shape.insert(min(pooled), plan.shape[min(pooled)])

    strides, kind = _dense_like(shape, plan.strides, plan.shape), picks_type(plan, picks)
    y = x.new_empty_strided(shape, strides, dtype=getattr(torch, plan.dtype))
    return y, x.new_empty(0, dtype=torch.uint8) if kind is None else torch.empty_like(y, dtype=kind)


def _fake_pool_backward(
    dy: Tensor, x: Any, weights: Any, p: Any, picks: Any, mask: Any, recipe: str, saved: bool, *of: Any
) -> Any:
    wrt, shape, strides, dtype = of
    plan = plan_of(recipe, None, _hints(shape), _hints(strides), dtype)
    return _gradient_like(wrt, weights, shape, _dense_like(shape, plan.gradient_strides, _hints(shape)), dtype)


def call_pool(*args: Any) -> Any:
    """`pool`, without the dispatcher where that would only cost time: as much as pooling a megabyte takes."""
    tensors = args[:6]
    if not is_unwatched(*tensors):
        return pool(*args)
    learns = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)
    return _Pool.apply(*args) if learns else _pool(*args)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Any, p: Any, random: Any, indices: Any, mask: Any, recipe: str, asked: int
    ) -> Any:
        spec = read_recipe(recipe).spec
        # Indices have one type at any shape, which a compiler needs where the size of a window follows the shape.
        picks = asked or (INDICES if spec.op in ("max", "min") and spec.kernel_size is None else SAVED)
        if is_unwatched(x, weights, p, random, indices, mask):
            y, chosen = _pool(x, weights, p, random, indices, mask, recipe, picks)
        else:
            with torch._C._AutoDispatchBelowAutograd():
                y, chosen = pool(x, weights, p, random, indices, mask, recipe, picks)
        needs_input = plan_of(recipe, None, _hints(x.shape), _hints(x.stride()), x.dtype).needs_input
        ctx.save_for_backward(x if needs_input else None, weights, p, chosen if indices is None else indices, mask)
        ctx.recipe, ctx.saved, ctx.input = recipe, picks == SAVED and indices is None, (x.shape, x.stride(), x.dtype)
        second = chosen if asked else x.new_empty(0, dtype=torch.uint8)
        ctx.mark_non_differentiable(second)
        ctx.set_materialize_grads(False)
        return y, second

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, _: Any) -> Any:
        spec, saved = read_recipe(ctx.recipe).spec, ctx.saved_tensors
        if dy is None:
            return (None,) * 8
        if spreads(spec, saved[-1]):
            return spread(dy, spec, ctx.input[0]), *(None,) * 7
        backward: Any = _pool_backward if not torch.is_grad_enabled() and is_unwatched(dy, *saved) else pool_backward
        gradients = [
            backward(dy, *saved, ctx.recipe, ctx.saved, wrt, *ctx.input) if needed else None
            for wrt, needed in zip(("input", "weights", "p"), ctx.needs_input_grad, strict=False)
        ]
        if gradients[2] is not None:
            gradients[2] = gradients[2].reshape(saved[2].shape)
        return *gradients, *(None,) * 5


def spreads(spec: Spec, mask: Tensor | None) -> bool:
    """Whether all cells of a plane have the same gradient."""
    whole = spec.form != "pyramid" and set(each(spec.output_size, 1)) == {1}
    return spec.op in ("sum", "mean") and whole and not counts_cells(spec, mask)


def spread(dy: Tensor, spec: Spec, shape: Sequence[int]) -> Any:
    """The gradient of a global sum or mean, as a view that takes no memory."""
    pooled = pooled_axes(spec, len(shape))
    divisor: Any = (spec.divisor_override or math.prod(shape[axis] for axis in pooled)) if spec.op == "mean" else 1
    return (dy / divisor).reshape([1 if axis in pooled else n for axis, n in enumerate(shape)]).expand(shape)


class _PoolBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return pool_backward(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise NotImplementedError(
            "ndpool.torch has no double backward: use PyTorch's pooling with ndpool.torch.enable()"
        )


def _with_autograd(operator: Any, function: type[torch.autograd.Function]) -> None:
    def kernel(*args: Any) -> Any:
        tensors = [argument for argument in args if isinstance(argument, Tensor)]
        # Left to itself, PyTorch would drop the tangents without a word.
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError(
                "ndpool.torch has no forward-mode gradients: use PyTorch's pooling with ndpool.torch.enable()"
            )
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return function.apply(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*args)

    _library.impl(operator, kernel, "Autograd")


_library.impl(pool, _pool, "CPU")
_library.impl(pool_backward, _pool_backward, "CPU")
torch.library.register_fake(pool, _fake_pool, lib=_library)
torch.library.register_fake(pool_backward, _fake_pool_backward, lib=_library)
_with_autograd(pool, _Pool)
_with_autograd(pool_backward, _PoolBackward)
