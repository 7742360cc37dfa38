"""Reads SciPy's arguments. Anything unusual raises `Declined`, before any output is written."""

import math
import numbers
import warnings
from collections.abc import Sized
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .._call import Operands, Spec
from .._general import global_pool
from .._takeover import require
from .._types import Array, Op

_MODES = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
# SciPy computes in float64, and so rounds larger integers.
EXACT = 2**53
# ndpool's largest kernel.
_LARGEST_SIZE = 2**31 - 1


# Whether a call must give SciPy's very bits, as it must under `enable()`.
bit_for_bit = ContextVar("bit_for_bit", default=False)
# Whether a call has NaNs, which are to take no part.
omits_nans = ContextVar("omits_nans", default=False)


def may_differ(reason: str = "ndpool's result could differ in its last bits") -> None:
    """Comes before what SciPy would do in another way."""
    require(not bit_for_bit.get(), reason)


def integer(value: Any) -> int:
    require(isinstance(value, (int, np.integer)))
    return int(value)


def each(value: Any, count: int) -> list[Any]:
    """An argument's entry for each of `count` axes."""
    if isinstance(value, (str, int)) or not np.iterable(value):
        return [value] * count
    require(isinstance(value, Sized) and len(value) == count)
    return list(value)


def read_input(input: Any) -> Array:
    x = np.asarray(input)
    require(x.ndim and x.size, "the input has no axis or no cell")
    require(x.dtype.kind in "biu" or x.dtype.char in "fd", f"the input is {x.dtype}")
    return x


def read_grey(input: Any) -> Array:
    """An input whose values SciPy does not round."""
    x = read_input(input)
    require(x.dtype.kind == "f" or x.itemsize < 8 or largest_magnitude(x) <= EXACT)
    return x


def extremes(x: Array) -> tuple[Any, Any]:
    """The smallest cell and the largest, which are NaN if any is."""
    axes = tuple(range(x.ndim))
    return global_pool(x, "min", axes).item(), global_pool(x, "max", axes).item()


def has_nan(x: Array) -> bool:
    return x.dtype.kind == "f" and math.isnan(global_pool(x, "max", tuple(range(x.ndim))))


def limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Those of an integer type or of bool."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def holds(dtype: np.dtype[Any], value: float) -> bool:
    """Whether a type has this very number, and SciPy would not round it."""
    if dtype.kind == "f":
        return not math.isfinite(value) or (
            abs(value) <= float(np.finfo(dtype).max) and float(dtype.type(value)) == value
        )
    low, high = limits(dtype)
    return max(low, -EXACT) <= value <= min(high, EXACT) and value == int(value)


def largest_magnitude(x: Array) -> int:
    """A bound on that of an array of integers."""
    if x.itemsize < 8:
        return 1 << 8 * x.itemsize
    return max(abs(int(cell)) for cell in extremes(x))


def read_axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [integer(axis) for axis in (axes if isinstance(axes, (list, tuple, range, np.ndarray)) else [axes])]
    require(
        given and all(-rank <= axis < rank for axis in given) and len({axis % rank for axis in given}) == len(given)
    )
    return [axis % rank for axis in given]


class Output(NamedTuple):
    """The array that a result goes into: one that was given, or else a new one in C order that owns its cells."""

    array: Array

    @classmethod
    def read(cls, output: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Output":
        """`dtype` is that of the result if `output` does not say."""
        if isinstance(output, np.ndarray):
            require(output.shape == shape and output.flags.writeable)
            return cls(np.asarray(output))
        require(output is None or isinstance(output, (type, np.dtype, str)))
        return cls(np.empty(shape, dtype.newbyteorder("=") if output is None else output))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def is_real(self) -> bool:
        """Whether SciPy can write it."""
        return self.dtype.kind in "biu" or self.dtype.char in "fd"

    def keeps_order(self, dtype: np.dtype[Any]) -> bool:
        """Whether a cast from `dtype` keeps cells in order. Otherwise it matters that SciPy casts after each axis."""
        return bool(np.can_cast(dtype, self.dtype)) or dtype.kind == self.dtype.kind == "f"

    def refuse_integers(self) -> None:
        """For a result that has a NaN or an infinity."""
        if self.dtype.kind != "f":
            raise ValueError(f"the input or cval is not finite, which an output of {self.dtype} cannot hold")

    def deliver(self, result: Array) -> Array:
        if result is not self.array:
            # A float that is too large for the output becomes infinite without a word, as in SciPy.
            with np.errstate(over="ignore"):
                self.array[...] = result
        return self.array


def _box_side(size: Any) -> int:
    require(isinstance(size, (int, float, np.integer, np.floating)) and math.isfinite(size))
    return max(int(size), 1)


class Neighbourhood(NamedTuple):
    """The cells around each cell that a filter takes. Its lists have an entry for each of `axes`."""

    axes: list[int]
    shape: list[int]
    # `None` for a box.
    footprint: Array | None
    # The cells before the centre.
    before: list[int]
    modes: list[Any]
    constant: float

    @classmethod
    def read(
        cls, x: Array, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any, separable: bool
    ) -> "Neighbourhood":
        """`separable` says whether SciPy would filter a box an axis at a time."""
        pooled = read_axes(axes, x.ndim)
        require(size is not None or footprint is not None)
        if size is not None and footprint is not None:
            may_differ("it has both a size and a footprint")
            warnings.warn("ignoring size because footprint is set", stacklevel=6)
        origins = each(origin, len(pooled))
        if footprint is not None:
            footprint = np.asarray(footprint, bool)
            require(footprint.ndim == len(pooled) and footprint.any())
            shape, footprint = list(footprint.shape), None if footprint.all() else footprint
        else:
            shape = [(_box_side if separable else integer)(entry) for entry in each(size, len(pooled))]
        if separable and footprint is None:
            # SciPy skips an axis that has a size of 1 or less.
            origins = [shift if n > 1 else 0 for n, shift in zip(shape, origins, strict=True)]
        else:
            # Here it takes one mode, and the footprint's axes are in the array's order, whatever the order of `axes`.
            require(isinstance(mode, str))
            if pooled != sorted(pooled) and len(pooled) < x.ndim:
                # The origins do follow `axes`, but not the shift of an even dilation.
                require(has_nan(x) or cval != cval)
                origins = [origins[pooled.index(axis)] for axis in sorted(pooled)]
            pooled = sorted(pooled)
        before = [n // 2 + integer(shift) for n, shift in zip(shape, origins, strict=True)]
        require(all(0 <= cells < n <= _LARGEST_SIZE for cells, n in zip(before, shape, strict=True)))
        words = each(mode, len(pooled))
        require(all(isinstance(word, str) and word in _MODES for word in words) and np.ndim(cval) == 0)
        require(isinstance(np.asarray(cval).item(), numbers.Real))
        modes = [_MODES[word] for word in words]
        return cls(pooled, shape, footprint, before, modes, float(cval) if "constant" in modes else 0)

    def has_exact_constant(self, x: Array, output: Output) -> bool:
        """Whether the constant is the same in the input's type, as far as the output can tell."""
        if holds(x.dtype, self.constant):
            return True
        is_rounded_anyway = x.dtype.kind == output.dtype.kind == "f" and output.dtype.itemsize == x.itemsize
        return is_rounded_anyway and bool(abs(self.constant) <= float(np.finfo(x.dtype).max))

    def area(self) -> int:
        return math.prod(self.shape) if self.footprint is None else int(np.count_nonzero(self.footprint))

    def mirrored(self) -> "Neighbourhood":
        """That of a dilation."""
        before = [n - 1 - cells for n, cells in zip(self.shape, self.before, strict=True)]
        return self._replace(footprint=None if self.footprint is None else np.flip(self.footprint), before=before)

    def along(self, *positions: int) -> "Neighbourhood":
        """That of some axes of a box."""
        lists = self.axes, self.shape, self.before, self.modes
        axes, shape, before, modes = ([entries[position] for position in positions] for entries in lists)
        return Neighbourhood(axes, shape, None, before, modes, self.constant if "constant" in modes else 0)

    def spec(self, op: Op, **options: Any) -> Spec:
        padding = tuple((cells, n - 1 - cells) for n, cells in zip(self.shape, self.before, strict=True))
        modes, constant = self.modes, float(self.constant)
        if options.get("skip_nan") and math.isnan(constant):
            modes, constant = [None if mode == "constant" else mode for mode in modes], 0
        return Spec(
            "general", op, tuple(self.axes), tuple(self.shape), stride=1, padding=padding, footprint=self.footprint,
            padding_mode=tuple(modes), padding_value=constant, **options,
        )  # fmt: skip

    def pool(
        self, x: Array, op: Op, output: Output | None = None, operands: Operands | None = None, **options: Any
    ) -> Array:
        """A result of the input's type, in any order unless it has an `output`."""
        out = output.array if output is not None and output.dtype == x.dtype and x.dtype.isnative else None
        options = {"skip_nan": omits_nans.get()} | options
        result: Array = self.spec(op, **options).operator().forward(x, False, out, operands)
        return result if output is None else output.deliver(result)
