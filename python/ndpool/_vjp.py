"""Gradients of calls on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import as_input, zero_filled
from ._call import Fields, Operands, Proxy, under_masks
from ._native import operator
from ._types import Array


class Saved(Protocol):
    """What a call keeps for its gradients."""

    @property
    def kernel_size(self) -> Sequence[int]: ...
    def has(self, wrt: str) -> bool: ...
    def backward(self, dy: Array, wrt: str) -> Array: ...


class Traced(Proxy):
    """An array that remembers the calls that led to it."""

    __slots__ = ("calls", "value")

    def __init__(self, value: Array, calls: tuple[Saved, ...] = ()) -> None:
        self.value = value
        self.calls = calls

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def pooled(self, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
        calls = list(self.calls)

        def run(x: Array, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
            result, saved = operator(fields).forward_saving(x, return_indices, out, operands.as_arrays())
            calls.append(saved)
            return result

        result = under_masks(run, self.value, fields, return_indices, out, operands)
        return (Traced(result[0], tuple(calls)), result[1]) if return_indices else Traced(result, tuple(calls))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("vjp follows its input only through ndpool's functions, as their first argument")


class Pullback:
    """Turns the gradient of a result into that of an operand."""

    def __init__(self, calls: tuple[Saved, ...]) -> None:
        self._calls = calls

    @overload
    def __call__(self, dy: ArrayLike, wrt: Literal["input", "weights", "cell_weights", "p"] = "input") -> Array: ...
    @overload
    def __call__(self, dy: ArrayLike, wrt: Literal["axis_weights"]) -> list[Array]: ...
    def __call__(self, dy: ArrayLike, wrt: str = "input") -> Any:
        """The gradient of the input, of some weights, or of GeM's `p` (a float64 array with no axes)."""
        owners = [place for place, saved in enumerate(self._calls) if saved.has(wrt)]
        if len(owners) > 1 and wrt != "input":
            raise ValueError(f"wrt={wrt!r} is ambiguous: {len(owners)} of the function's calls have one")
        # With no owner, the first call explains why it has no such gradient.
        owner, *later = self._calls[min(owners, default=0) :]
        gradient = zero_filled(dy, "the gradient")
        for saved in reversed(later):
            gradient = saved.backward(gradient, "input")
        gradient = owner.backward(gradient, wrt)
        return np.split(gradient, np.cumsum(owner.kernel_size[:-1], dtype=int)) if wrt == "axis_weights" else gradient


def vjp(function: Callable[..., Any], x: ArrayLike, /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
    """Call `function(x, *args, **kwargs)`, and return its result with a function that gives its gradients.

    `function` is one of ndpool's, or passes `x` through several. `pullback(dy)` is the gradient of `x`, and
    `pullback(dy, wrt=name)` that of "weights", "axis_weights" (a list), "cell_weights", or GeM's exponent "p".

    A gradient that needs `x` again keeps a copy, so `x` may be changed afterwards.

    Examples:
        >>> y, pullback = ndpool.vjp(ndpool.pool, np.array([1.0, 5.0, 4.0, 2.0]), "max", 2)
        >>> y.tolist(), pullback([10.0, 20.0]).tolist()
        ([5.0, 4.0], [0.0, 10.0, 20.0, 0.0])
    """
    result = function(Traced(as_input(x)), *args, **kwargs)
    traced, *rest = result if isinstance(result, tuple) else (result,)
    if not isinstance(traced, Traced) or not traced.calls:
        raise TypeError("the function of a vjp must return what one of ndpool's functions made of its input")
    return (traced.value, *rest) if rest else traced.value, Pullback(traced.calls)
