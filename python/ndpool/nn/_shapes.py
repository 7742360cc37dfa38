"""The layers that change only an array's shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .._arrays import as_input
from .._types import Array, Size
from ._layer import Layer, gradient_of, lengths


class _Reshaping(Layer):
    def forward(self, x: ArrayLike) -> Any:
        self._cache, x = None, as_input(x)
        y = x.reshape(self.output_shape(x.shape))
        if self.training:
            self._cache = x.shape, y.shape
        return y

    def backward(self, dy: ArrayLike) -> Array:
        before, after = self._kept()
        dx: Array = gradient_of(after, dy).reshape(before)
        return dx


@dataclass(eq=False)
class Flatten(_Reshaping):
    """Merges the axes from `start_dim` to `end_dim`, both included. It gives a view where the memory order allows."""

    start_dim: int = 1
    end_dim: int = -1

    def output_shape(self, shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        sizes = lengths(shape) or (1,)
        start = normalize_axis_index(self.start_dim, len(sizes), "start_dim")
        end = normalize_axis_index(self.end_dim, len(sizes), "end_dim")
        if start > end:
            raise ValueError(f"start_dim {self.start_dim} comes after end_dim {self.end_dim} in shape {list(sizes)}")
        return *sizes[:start], math.prod(sizes[start : end + 1]), *sizes[end + 1 :]


@dataclass(eq=False)
class Reshape(_Reshaping):
    """Gives an array the whole of `shape`, as a view where the memory order allows.

    One length, such as the batch's, may be -1 for whatever is left.
    """

    shape: Size

    def output_shape(self, shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        # One cell, repeated, takes any shape without a copy.
        return tuple(np.broadcast_to(False, lengths(shape)).reshape(self.shape).shape)
