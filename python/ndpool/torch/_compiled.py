"""ndpool's kernels under `torch.compile`, as one operator that the compiler does not look into.

Exporters never see it. All of a call that is no tensor is in a JSON *recipe*, so that the compiler's caches stay
valid in another process. Sizes that are symbols are passed beside that.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._run import conformed, type_name

# A kernel takes tensors by name, and returns a list of them.
Kernel = Callable[..., Sequence[Any]]
_MAKERS: dict[str, Callable[..., Kernel]] = {}


class Like(NamedTuple):
    """What a tensor is like."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Like":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @classmethod
    def dense(cls, shape: Sequence[int], like: Sequence[int], dtype: torch.dtype) -> "Like":
        """With its axes in the order of the strides `like`."""
        order = sorted(range(len(shape)), key=lambda axis: -like[axis])
        strides = [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
        return cls(tuple(shape), tuple(strides), dtype)

    def empty(self, device: str = "cpu") -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def maker(function: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Marks a function that makes a kernel out of plain values."""
    _MAKERS[function.__name__] = function
    return function


def opaque(make: Callable[..., Kernel], options: Any, tensors: Mapping[str, Any], results: Sequence[Like]) -> Any:
    """Has a compiled program call `make(*options)(**tensors)`, whose results are like these."""
    given, sizes = {name: own for name, own in tensors.items() if own is not None}, []

    def written(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return {"dtype": type_name(value)}
        sizes.append(value)
        return {"size": len(sizes) - 1}

    recipe = json.dumps([make.__name__, options, list(given), results], default=written)
    return torch.ops.ndpool.kernel(list(given.values()), recipe, sizes)


def _read(recipe: str, sizes: Sequence[int]) -> Any:
    return json.loads(
        recipe, object_hook=lambda own: sizes[own["size"]] if "size" in own else getattr(torch, own["dtype"])
    )


@lru_cache(256)
def _made(recipe: str, *sizes: int) -> tuple[Kernel, list[str], list[Like]]:
    name, options, names, results = _read(recipe, sizes)
    return (
        _MAKERS[name](*options),
        names,
        [Like(tuple(shape), tuple(strides), dtype) for shape, strides, dtype in results],
    )


def _run(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    kernel, names, likes = _made(recipe, *sizes)
    results = zip(kernel(**dict(zip(names, tensors, strict=True))), likes, strict=False)
    return [y if (y.shape, y.stride(), y.dtype) == like else conformed("the result", y, *like) for y, like in results]


def _fake(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    return [Like(*like).empty() for like in _read(recipe, sizes)[-1]]


_library = torch.library.Library("ndpool", "FRAGMENT")
_library.define(
    "kernel(Tensor[] tensors, str recipe, SymInt[] sizes) -> Tensor[]", tags=[torch.Tag.needs_exact_strides]
)
_library.impl("kernel", _run, "CPU")
torch.library.register_fake("ndpool::kernel", _fake, lib=_library)
