"""Reads SciPy's arguments. Anything unusual raises `ForScipy`, before any output is written."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, SupportsIndex

import numpy as np
import scipy.ndimage

from .._call import Spec
from .._general import global_pool
from .._types import Array, Op

_P = ParamSpec("_P")

_MODES = {
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "wrap",
}
# SciPy computes in float64, and so rounds larger integers.
EXACT = 2**53
# ndpool's largest kernel.
_LARGEST_SIZE = 2**31 - 1


class ForScipy(Exception):
    """The call is no pooling, or has an argument that SciPy should judge."""


def require(condition: Any) -> None:
    if not condition:
        raise ForScipy


# By name, each function without its way back to SciPy.
FUNCTIONS: dict[str, Callable[..., Array]] = {}


def like_scipy(function: Callable[_P, Array]) -> Callable[_P, Array]:
    """Makes a function hand what it cannot do to its namesake in SciPy."""
    name = function.__name__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def public(*args: _P.args, **kwargs: _P.kwargs) -> Array:
        try:
            return function(*args, **kwargs)
        except ForScipy:
            pass
        result: Array = getattr(scipy.ndimage, name)(*args, **kwargs)
        return result

    public.__module__ = "ndpool.ndimage"
    public.__doc__ = f"{function.__doc__}\n\nThe arguments and the result are those of `scipy.ndimage.{name}`."
    return public


def integer(value: Any) -> int:
    require(isinstance(value, (int, np.integer)))
    return int(value)


def each(value: Any, count: int) -> list[Any]:
    """An argument's entry for each of `count` axes."""
    if isinstance(value, (str, int)) or not np.iterable(value):
        return [value] * count
    require(isinstance(value, (list, tuple, np.ndarray)) and len(value) == count)
    return list(value)


def read_input(input: Any) -> Array:
    x = np.asarray(input)
    require(x.ndim and x.size and (x.dtype.kind in "biu" or x.dtype.char in "fd"))
    return x


def read_grey(input: Any) -> Array:
    """An input whose values SciPy does not round."""
    x = read_input(input)
    require(x.dtype.kind == "f" or x.itemsize < 8 or largest_magnitude(x) <= EXACT)
    return x


def largest_magnitude(x: Array) -> int:
    """A bound on that of an array of integers."""
    if x.itemsize < 8:
        return 1 << 8 * x.itemsize
    axes = tuple(range(x.ndim))
    return max(int(global_pool(x, "max", axes)), -int(global_pool(x, "min", axes)))


def read_axes(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [integer(axis) for axis in (axes if isinstance(axes, (list, tuple, range, np.ndarray)) else [axes])]
    require(
        given and all(-rank <= axis < rank for axis in given) and len({axis % rank for axis in given}) == len(given)
    )
    return [axis % rank for axis in given]


class Output(NamedTuple):
    """Where a result goes: into an array that was given, or else a new one in C order."""

    dtype: np.dtype[Any]
    array: Array | None = None

    @classmethod
    def read(cls, output: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Output":
        """It must hold every value of `dtype`, since SciPy's own casts come between its axes."""
        if output is None:
            return cls(dtype.newbyteorder("="))
        if type(output) is np.ndarray:
            require(output.shape == shape and output.flags.writeable)
            own = cls(output.dtype, output)
        else:
            require(isinstance(output, (type, np.dtype)))
            own = cls(np.dtype(output))
        require((own.dtype.kind in "biu" or own.dtype.char in "fd") and np.can_cast(dtype, own.dtype))
        return own

    def out(self, dtype: np.dtype[Any]) -> Array | None:
        """The array, if a result of this type can go straight into it."""
        return self.array if self.dtype == dtype and dtype.isnative else None

    def deliver(self, result: Array) -> Array:
        if self.array is None:
            return np.asarray(result, self.dtype, order="C")
        if result is not self.array:
            self.array[...] = result
        return self.array


class Neighbourhood(NamedTuple):
    """The cells around each cell that a filter takes. Its lists have an entry for each of `axes`."""

    axes: list[int]
    shape: list[int]
    # `None` for a box.
    footprint: Array | None
    # The cells before the centre.
    before: list[int]
    modes: list[Any]
    constant: Any

    @classmethod
    def read(
        cls, x: Array, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any, separable: bool
    ) -> "Neighbourhood":
        """`separable` says whether SciPy would filter a box an axis at a time."""
        pooled = read_axes(axes, x.ndim)
        require((size is None) != (footprint is None))
        if footprint is None:
            shape = [integer(entry) for entry in each(size, len(pooled))]
        else:
            footprint = np.asarray(footprint, bool)
            require(footprint.ndim == len(pooled) and footprint.any())
            shape, footprint = list(footprint.shape), None if footprint.all() else footprint
        # Otherwise SciPy takes one mode, and ignores the order of the axes in some arguments.
        require((separable and footprint is None) or (isinstance(mode, str) and pooled == sorted(pooled)))
        before = [n // 2 + integer(shift) for n, shift in zip(shape, each(origin, len(pooled)), strict=True)]
        require(all(0 <= cells < n <= _LARGEST_SIZE for cells, n in zip(before, shape, strict=True)))
        modes = each(mode, len(pooled))
        require(all(isinstance(word, str) and word in _MODES for word in modes) and isinstance(cval, numbers.Real))
        return cls(
            pooled, shape, footprint, before, [_MODES[word] for word in modes], cval if "constant" in modes else 0
        )

    def check_constant(self, x: Array, output: Output) -> None:
        """Requires a constant that is the same in the input's type, as far as the output can tell."""
        value = self.constant
        if value == 0:
            return
        if x.dtype.kind == "f":
            require(math.isinf(value) or abs(value) <= np.finfo(x.dtype).max)
            require(output.dtype.itemsize == x.itemsize or float(x.dtype.type(value)) == value)
        else:
            low, high = (0, 1) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            require(max(low, -EXACT) <= value <= min(high, EXACT) and value == int(value))

    def area(self) -> int:
        return math.prod(self.shape) if self.footprint is None else int(np.count_nonzero(self.footprint))

    def mirrored(self) -> "Neighbourhood":
        """That of a dilation."""
        before = [n - 1 - cells for n, cells in zip(self.shape, self.before, strict=True)]
        return self._replace(footprint=None if self.footprint is None else np.flip(self.footprint), before=before)

    def along(self, position: SupportsIndex) -> "Neighbourhood":
        """That of one axis of a box."""
        axis, size, before, mode = (entries[position] for entries in (self.axes, self.shape, self.before, self.modes))
        return Neighbourhood([axis], [size], None, [before], [mode], self.constant if mode == "constant" else 0)

    def spec(self, op: Op, **options: Any) -> Spec:
        padding = tuple((cells, n - 1 - cells) for n, cells in zip(self.shape, self.before, strict=True))
        return Spec(
            "general", op, tuple(self.axes), tuple(self.shape), stride=1, padding=padding, footprint=self.footprint,
            padding_mode=tuple(self.modes), padding_value=float(self.constant), **options,
        )  # fmt: skip

    def pool(self, x: Array, op: Op, output: Output | None = None, **options: Any) -> Array:
        """A result of the input's type, in any order unless it has an `output`."""
        out = None if output is None else output.out(x.dtype)
        result: Array = self.spec(op, **options).operator().forward(x, False, out, None)
        return result if output is None else output.deliver(result)
