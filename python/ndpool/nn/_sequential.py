"""A chain of layers."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Self, SupportsIndex

from numpy.typing import ArrayLike

from .._arrays import as_input
from .._types import Array
from ._layer import Layer, gradient_of, lengths


class Sequential(Layer):
    """Layers that each take the output of the one before. It can be indexed and iterated over."""

    def __init__(self, *layers: Layer) -> None:
        for index, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                raise TypeError(f"layer {index} is a {type(layer).__name__}, but must be an ndpool.nn.Layer")
        self.layers = layers
        leaves = list(self._leaves())
        if len(set(map(id, leaves))) < len(leaves):
            raise ValueError("a layer appears twice, but keeps only its last forward pass: make one for each place")

    def _leaves(self) -> Iterator[Layer]:
        for layer in self.layers:
            yield from layer._leaves() if isinstance(layer, Sequential) else [layer]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __getitem__(self, index: int) -> Layer:
        return self.layers[index]

    def forward(self, x: ArrayLike) -> Any:
        self._cache = None
        y: Any = as_input(x)
        for index, layer in enumerate(self.layers):
            if isinstance(y, tuple):
                raise TypeError(f"layer {index - 1} returns indices, which only the last layer of a Sequential may")
            y = layer(y)
        if self.training:
            self._cache = (y[0] if isinstance(y, tuple) else y).shape
        return y

    def backward(self, dy: ArrayLike) -> Array:
        gradient = gradient_of(self._kept(), dy)
        for layer in reversed(self.layers):
            gradient = layer.backward(gradient)
        return gradient

    def output_shape(self, shape: Sequence[SupportsIndex]) -> tuple[int, ...]:
        result = lengths(shape)
        for layer in self.layers:
            result = layer.output_shape(result)
        return result

    def named_parameters(self) -> list[tuple[str, Array]]:
        return [
            (f"{index}.{name}", parameter)
            for index, layer in enumerate(self.layers)
            for name, parameter in layer.named_parameters()
        ]

    def gradients(self) -> list[Array]:
        return [gradient for layer in self.layers for gradient in layer.gradients()]

    def zero_grad(self) -> None:
        for layer in self.layers:
            layer.zero_grad()

    def train(self, mode: bool = True) -> Self:
        for layer in self.layers:
            layer.train(mode)
        return super().train(mode)

    def __repr__(self) -> str:
        lines = "".join(textwrap.indent(f"{layer!r},\n", "    ") for layer in self.layers)
        return f"{type(self).__name__}(\n{lines})" if lines else f"{type(self).__name__}()"
