"""SciPy's grey and binary morphology. An erosion is a minimum, and a dilation a maximum over the mirror image."""

from typing import Any, Literal

import numpy as np
import scipy.ndimage
from numpy.typing import ArrayLike

from .._takeover import require
from .._types import Array, NanPolicy
from ._arguments import Neighbourhood, Output, integer, read_axes, read_input
from ._calls import like_scipy
from ._filters import read_filter

_Step = Literal["min", "max"]


def _in_turn(x: Array, around: Neighbourhood, result: Output | None, *steps: _Step) -> Array:
    """Erodes for each "min", and dilates for each "max"."""
    for number, op in enumerate(steps, 1):
        x = (around if op == "min" else around.mirrored()).pool(x, op, result if number == len(steps) else None)
    return x


def _read_grey(
    input: ArrayLike, size: Any, footprint: Any, structure: Any, output: Any, *rest: Any
) -> tuple[Array, Neighbourhood, Output]:
    """`rest` is `mode`, `cval`, `origin` and `axes`."""
    if structure is not None:
        heights = np.asarray(structure)
        require(heights.dtype.kind in "biuf" and not heights.any(), "its structure is not flat")
        require(heights.ndim == np.ndim(input))
        footprint = np.ones(heights.shape, bool) if footprint is None else footprint
        require(np.shape(footprint) == heights.shape)
    return read_filter(input, output, size, footprint, *rest, separable=structure is None)


def _difference(larger: Array, smaller: Array, out: Array) -> Array:
    result: Array = (np.bitwise_xor if out.dtype == bool else np.subtract)(larger, smaller, out=out)
    return result


@like_scipy
def grey_erosion(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The minimum over the footprint."""
    return _in_turn(*_read_grey(input, size, footprint, structure, output, mode, cval, origin, axes), "min")


@like_scipy
def grey_dilation(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The maximum over the footprint's mirror image."""
    return _in_turn(*_read_grey(input, size, footprint, structure, output, mode, cval, origin, axes), "max")


@like_scipy
def grey_opening(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """An erosion and then a dilation, which removes small bright features."""
    return _in_turn(*_read_grey(input, size, footprint, structure, output, mode, cval, origin, axes), "min", "max")


@like_scipy
def grey_closing(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """A dilation and then an erosion, which fills small dark features."""
    return _in_turn(*_read_grey(input, size, footprint, structure, output, mode, cval, origin, axes), "max", "min")


@like_scipy
def morphological_gradient(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The dilation less the erosion, which outlines edges."""
    # SciPy ignores an output that is only a type, and refuses bools.
    output = output if isinstance(output, np.ndarray) else None
    x, around, result = _read_grey(input, size, footprint, structure, output, mode, cval, origin, axes)
    require(result.dtype.kind != "b")
    dilated, eroded = _in_turn(x, around, None, "max"), _in_turn(x, around, result, "min")
    return _difference(dilated, eroded, eroded)


@like_scipy
def white_tophat(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The input less its opening: its small bright features."""
    x, around, result = _read_grey(input, size, footprint, structure, output, mode, cval, origin, axes)
    opened = _in_turn(x, around, result, "min", "max")
    return _difference(x, opened, opened)


@like_scipy
def black_tophat(
    input: ArrayLike, size: Any = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The closing less the input: its small dark features."""
    x, around, result = _read_grey(input, size, footprint, structure, output, mode, cval, origin, axes)
    closed = _in_turn(x, around, result, "max", "min")
    return _difference(closed, x, closed)


def _binary(
    steps: list[_Step], input: ArrayLike, structure: Any, iterations: Any, mask: Any, output: Any, border_value: Any,
    origin: Any, axes: Any,
) -> Array:  # fmt: skip
    x = read_input(input)
    require(mask is None and integer(iterations) >= 1 and isinstance(border_value, int) and border_value in (0, 1))
    if structure is None:
        structure = scipy.ndimage.generate_binary_structure(len(read_axes(axes, x.ndim)), 1)
    around = Neighbourhood.read(x, None, structure, "constant", border_value, origin, axes, separable=False)
    result = Output.read(output if isinstance(output, np.ndarray) else None, x.shape, np.dtype(bool))
    require(result.is_real())
    return _in_turn(x.astype(bool, copy=False), around, result, *(op for op in steps for _ in range(iterations)))


@like_scipy
def binary_erosion(
    input: ArrayLike, structure: ArrayLike | None = None, iterations: int = 1, mask: ArrayLike | None = None,
    output: Any = None, border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Array:  # fmt: skip
    """True where all cells under the structure are."""
    return _binary(["min"], input, structure, iterations, mask, output, border_value, origin, axes)


@like_scipy
def binary_dilation(
    input: ArrayLike, structure: ArrayLike | None = None, iterations: int = 1, mask: ArrayLike | None = None,
    output: Any = None, border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Array:  # fmt: skip
    """True where any cell under the structure's mirror image is."""
    return _binary(["max"], input, structure, iterations, mask, output, border_value, origin, axes)


@like_scipy
def binary_opening(
    input: ArrayLike, structure: ArrayLike | None = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: ArrayLike | None = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Array:  # fmt: skip
    """An erosion and then a dilation, which removes small objects."""
    return _binary(["min", "max"], input, structure, iterations, mask, output, border_value, origin, axes)


@like_scipy
def binary_closing(
    input: ArrayLike, structure: ArrayLike | None = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: ArrayLike | None = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Array:  # fmt: skip
    """A dilation and then an erosion, which fills small holes."""
    return _binary(["max", "min"], input, structure, iterations, mask, output, border_value, origin, axes)
