"""Multiscale pyramids of tensors."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from .. import _pyramid
from .._call import BROADCAST
from .._native import pyramid_kernels
from .._threads import threads
from ._calls import has_own_functions
from ._functions import pool
from ._private import is_plain
from ._run import type_name

_NOT_OPTIONS = (
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "ceil_mode",
    "output_size",
    "bins",
    "footprint",
    "offsets",
    "padding_mode",
    "padding_value",
    "return_indices",
    "out",
    "weights",
    "axis_weights",
)


def pyramid(x: Tensor, op: Any, factor: Any, levels: Any = None, *, axes: Any = None, **options: Any) -> list[Tensor]:
    """`ndpool.pyramid` on a tensor, with autograd.

    Each level pools `x` anew if a gradient is wanted, on a GPU, under a compiler, and for bfloat16.

    Examples:
        >>> [tuple(level.shape) for level in ndpool.torch.pyramid(torch.rand(3, 8, 8), "mean", 2, axes=(1, 2))]
        [(3, 4, 4), (3, 2, 2), (3, 1, 1)]
    """
    if type(x) is not Tensor and has_own_functions(x):
        recorded: list[Tensor] = handle_torch_function(pyramid, (x,), x, op, factor, levels, axes=axes, **options)
        return recorded
    for name in _NOT_OPTIONS:
        if name in options:
            raise TypeError(f"pyramid() got an unexpected keyword argument {name!r}")
    dtype, beside = options.get("dtype"), {name: options[name] for name in BROADCAST if options.get(name) is not None}
    # Draws must come from PyTorch's generator.
    if op != "stochastic" and _numpy_can_stand_in([x, *beside.values()], dtype):
        options |= {name: own.detach().numpy() for name, own in beside.items()} | {"dtype": dtype and type_name(dtype)}
        with threads(torch.get_num_threads()):
            arrays = _pyramid.pyramid(x.detach().numpy(), op, factor, levels, axes=axes, **options)
        return [torch.from_numpy(array) for array in arrays]
    pooled, kernels = _kernels(_integers(x.shape), op, factor, levels, axes)
    return [pool(x, op, _integers(kernel), ceil_mode=True, axes=_integers(pooled), **options) for kernel in kernels]


def _integers(sizes: Any) -> list[int]:
    """Sizes that a compiler takes for plain constants."""
    return [operator.index(size) for size in sizes]


def _numpy_can_stand_in(tensors: list[Any], dtype: Any) -> bool:
    if not all(isinstance(each, Tensor) for each in tensors) or not is_plain(*tensors):
        return False
    learns = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    floats = [each for each in (*(own.dtype for own in tensors), dtype) if getattr(each, "is_floating_point", False)]
    return not learns and all(each in (torch.float16, torch.float32, torch.float64) for each in floats)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _kernels(*arguments: Any) -> Any:
    axes, kernels = pyramid_kernels(*arguments)
    return tuple(axes), tuple(map(tuple, kernels))
