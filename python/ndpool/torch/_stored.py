"""The operators `ndpool::pool` and `ndpool::pool_backward`, which programs that version 0.1 exported call.

All that is not a tensor is in one JSON `recipe`: `[spec, result's dtype, seed]`.
"""

import json
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._call import Operands, Spec
from ._calls import pooled
from ._kernels import Call

# The spec is a list of these.
_FIELDS = (
    "form", "op", "axes", "kernel_size", "output_size", "stride", "padding", "dilation", "ceil_mode", "bins",
    "count_include_pad", "divisor_override", "p", "eps", "training", "median", "skip_nan", "min_count", "empty",
)  # fmt: skip
# What the second result of `pool` holds, if anything: indices, or picks for `pool_backward`.
_INDICES, _SAVED = 1, 2


@lru_cache(256)
def _read(recipe: str) -> tuple[Spec, torch.dtype | None, int | None]:
    values, dtype, seed = json.loads(recipe)
    spec = Spec(**dict(zip(_FIELDS, values, strict=True)))
    return spec._replace(min_count=None) if spec.min_count == 1 else spec, dtype and getattr(torch, dtype), seed


def _pooled_as_exported(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> Any:
    """A program keeps its results, and the types that its later operators expect, though defaults have changed."""
    is_whole = not (operands.dtype or x.dtype).is_floating_point
    if spec.empty is None and spec.form != "unpool" and (is_whole or spec.op == "sum"):
        spec = spec._replace(empty=0)
    if is_whole and x.dtype == torch.bool and spec.op == "mean":
        return pooled(spec, x.byte(), False, operands._replace(dtype=None)).bool()
    return pooled(spec, x, return_indices, operands)


def _pool(x: Tensor, weights: Any, p: Any, random: Any, indices: Any, mask: Any, recipe: str, picks: int) -> Any:
    spec, dtype, seed = _read(recipe)
    spec = spec if p is None else spec._replace(p=p)
    seed, samples = (random, None) if random is not None and spec.op == "stochastic" else (seed, random)
    operands, nothing = Operands(dtype, weights, seed, samples, indices, mask), x.new_empty(0, dtype=torch.uint8)
    if picks == _SAVED:
        y, chosen = Call(spec, x, dtype, False).forward(x, operands, True)
        return y, nothing if chosen is None or indices is not None else chosen
    result = _pooled_as_exported(spec, x, picks == _INDICES, operands)
    return result if picks == _INDICES else (result, nothing)


def _pool_backward(
    dy: Tensor, x: Any, weights: Any, p: Any, picks: Any, mask: Any, recipe: str, saved: bool, wrt: str, *of: Any
) -> Tensor:
    (spec, result_type, _), (shape, strides, dtype) = _read(recipe), of
    like = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    call = Call(spec if p is None else spec._replace(p=p), like, result_type, not saved and spec.form != "unpool")
    return call.backward(
        wrt, dy, x, picks if call.picks_type or spec.form == "unpool" else None, {"weights": weights, "mask": mask}
    )


_library = torch.library.Library("ndpool", "DEF")
_library.define(
    "pool(Tensor x, Tensor? weights, Tensor? p, Tensor? random, Tensor? indices, Tensor? mask, str recipe, int picks)"
    " -> (Tensor, Tensor)"
)
_library.define(
    "pool_backward(Tensor dy, Tensor? x, Tensor? weights, Tensor? p, Tensor? picks, Tensor? mask, str recipe,"
    " bool saved, str wrt, SymInt[] shape, SymInt[] strides, ScalarType dtype) -> Tensor"
)
_library.impl("pool", _pool, "CompositeImplicitAutograd")
_library.impl("pool_backward", _pool_backward, "CPU")
