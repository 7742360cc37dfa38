"""What all layers have in common."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

from numpy.typing import ArrayLike

from .._arrays import zero_filled
from .._types import Array

_PICKLE_VERSION = 1


def lengths(shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
    result = tuple(map(operator.index, shape))
    if min(result, default=0) < 0:
        raise ValueError(f"shape {list(result)} has a negative length")
    return result


def gradient_of(shape: tuple[int, ...], dy: ArrayLike) -> Array:
    """`dy` as an array, provided that it has the shape of the result."""
    gradient = zero_filled(dy, "the gradient")
    if gradient.shape != shape:
        raise ValueError(f"the gradient has shape {list(gradient.shape)}, but the result has {list(shape)}")
    return gradient


class Layer(ABC):
    """A step of a network on NumPy arrays.

    A layer of your own defines `forward`, `backward` and `output_shape`, and if it learns, `named_parameters` and
    `gradients`.
    """

    training: bool = True

    # What the last forward pass kept, and the gradients by name. Pickles and copies have neither.
    _cache: Any = None
    _gradients: dict[str, Array] | None = None

    def __call__(self, x: ArrayLike, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(x, *args, **kwargs)

    @abstractmethod
    def forward(self, x: ArrayLike) -> Any:
        """The output. In training, the layer keeps what `backward` needs."""

    @abstractmethod
    def backward(self, dy: ArrayLike) -> Array:
        """The gradient of the last input, given that of the last output. It also adds to `gradients()`."""

    @abstractmethod
    def output_shape(self, shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        """The shape of the output for an input of this shape."""

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The arrays that are learned, each with its name."""
        return []

    def parameters(self) -> list[Array]:
        """The arrays that are learned, for an optimiser to change in place."""
        return [parameter for _, parameter in self.named_parameters()]

    def gradients(self) -> list[Array]:
        """For each parameter, the sum of its gradients since `zero_grad()`."""
        return []

    def zero_grad(self) -> None:
        """Fill the gradients with zeros."""
        for gradient in self.gradients():
            gradient.fill(0)

    def train(self, mode: bool = True) -> Self:
        """Train, as a layer does at first, or with `mode=False` evaluate."""
        self.training = mode
        return self

    def eval(self) -> Self:
        """Evaluate: `forward` keeps nothing, and stochastic pooling gives its expectation."""
        return self.train(False)

    def _kept(self) -> Any:
        if self._cache is None:
            raise RuntimeError(
                f"backward of {type(self).__name__} needs a forward of floats just before it, in train() mode"
            )
        return self._cache

    def __getstate__(self) -> dict[str, Any]:
        # The attributes' names are the format. One that is added later needs a default on its class.
        attributes = {name: value for name, value in vars(self).items() if name not in ("_cache", "_gradients")}
        return {"version": _PICKLE_VERSION, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {state['version']}, "
                f"but this release of ndpool reads up to {_PICKLE_VERSION}: upgrade it"
            )
        vars(self).update(state["attributes"])
