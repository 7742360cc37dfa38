"""Has the core judge a call whose sizes may be symbols, by examples of them."""

import math
from typing import Any

import torch
from torch import Tensor

from .._call import WEIGHTS, Operands, Spec
from ._private import example
from ._run import make_plan


def _example(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_example(entry) for entry in value]
    return example(value) if isinstance(value, (torch.SymInt, Tensor)) else value


def example_shape(tensor: Tensor) -> list[int]:
    return [example(n) for n in tensor.shape]


def _ones(shape: list[int]) -> Any:
    return [_ones(shape[1:])] * shape[0] if shape else True


def example_spec(spec: Spec) -> Spec:
    """With plain values in place of its symbols and its tensors."""
    if isinstance(spec.p, Tensor):
        spec = spec._replace(p=2)
    if isinstance(spec.footprint, Tensor):
        spec = spec._replace(footprint=_ones(example_shape(spec.footprint)))
    return Spec(*map(_example, spec))


def check(spec: Spec, x: Tensor, return_indices: bool, operands: Operands) -> torch.dtype:
    """Refuses what the kernels would, as far as shapes and types tell. Returns the type of the result."""
    shape = example_shape(x)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    plan = make_plan(example_spec(spec).operator(), shape, strides, x.dtype, operands.dtype)
    for name in *WEIGHTS, "mask", "offsets":
        if (tensor := getattr(operands, name)) is not None:
            plan.expects(name, example_shape(tensor))
    if return_indices and spec.op not in ("max", "min"):
        raise TypeError(f"return_indices is an option of max and min, not of {spec.op}")
    if spec.op == "weighted" and not operands.weighs_taps():
        raise TypeError("weighted pooling needs weights or axis_weights")
    if operands.weights is not None and operands.axis_weights is not None:
        raise TypeError("give weights or axis_weights, not both")
    if operands.indices is not None and example_shape(operands.indices) != shape:
        raise ValueError(f"indices has shape {list(operands.indices.shape)}, but must have {list(x.shape)}")
    dtype: torch.dtype = getattr(torch, plan.dtype)
    return dtype
