"""What pooling layers have in common: each is one call of one of ndpool's functions."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._arrays import as_input
from .._call import WEIGHTS, Fields, Operands, Proxy, by_name
from .._types import Array
from .._vjp import vjp
from ._layer import Layer, lengths

# What a seed grows by from call to call, as in ndpool-nn: large and odd, so that nearby seeds share no draws.
_SEED_STEP = 0x9E37_79B9_7F4A_7C15


class Shape(Proxy):
    """Stands in for an array, so that a call is checked and gives the shape of its result."""

    __slots__ = ("shape",)

    def __init__(self, shape: Sequence[SupportsIndex]) -> None:
        self.shape = lengths(shape)

    def pooled(self, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> tuple[int, ...]:
        dtype = "int64" if str(by_name(fields)["op"]) == "mode" else "float32"
        plan = _native.Plan(_native.operator(fields), self.shape, [0] * len(self.shape), dtype, None)
        for name, operand in operands.as_arrays()._asdict().items():
            if name in (*WEIGHTS, "mask") and operand is not None:
                plan.expects(name, operand.shape)
        return tuple(plan.shape)


class Pooling(Layer):
    # How many calls have drawn from the seed.
    _draws = 0

    @abstractmethod
    def _pool(self, x: Any) -> Any:
        """Call the function on an array, or on what stands in for one."""

    def _is_drawing(self) -> bool:
        return False

    def _seeded(self, seed: SupportsIndex | None) -> int | None:
        """The seed of the next call."""
        if seed is None:
            return None
        first = operator.index(seed)
        if not 0 <= first < 2**64:
            raise ValueError(f"seed is {first}, but must be 0 to 2**64 - 1")
        return (first + self._draws * _SEED_STEP) % 2**64

    def forward(self, x: ArrayLike) -> Any:
        return self._forward(x)

    def _forward(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        self._cache, x = None, as_input(x)
        if self.training and x.dtype.kind not in "biu":
            result, self._cache = vjp(self._pool, x, *args, **kwargs)
        else:
            result = self._pool(x, *args, **kwargs)
        if self._is_drawing():
            self._draws += 1
        return result

    def backward(self, dy: ArrayLike) -> Array:
        pullback = self._kept()
        dx: Array = pullback(dy)
        for (name, _), total in zip(self.named_parameters(), self.gradients(), strict=True):
            wrt = "weights" if name == "weight" else name
            gradient = pullback(dy, wrt=wrt)
            total += (np.concatenate(gradient) if wrt == "axis_weights" else gradient).astype(total.dtype)
        return dx

    def gradients(self) -> list[Array]:
        # A parameter that has been replaced by one of another shape or type starts from zeros.
        known, self._gradients = self._gradients or {}, {}
        for name, parameter in self.named_parameters():
            fits = name in known and (known[name].shape, known[name].dtype) == (parameter.shape, parameter.dtype)
            self._gradients[name] = known[name] if fits else np.zeros_like(parameter)
        return list(self._gradients.values())

    def output_shape(self, shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        return tuple(self._pool(Shape(shape)))
