"""SciPy's linear filters. One that goes an axis at a time is a single call with `axis_weights`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.typing import ArrayLike

from .._call import Operands
from .._takeover import require
from .._types import Array, NanPolicy
from ._arguments import Neighbourhood, Output, each, integer, read_axes, read_input
from ._calls import like_scipy
from ._exact import as_scipy

# SciPy's own weights, since others might differ in their last bit.
_gaussian_kernel = getattr(scipy.ndimage._filters, "_gaussian_kernel1d", None)
# It leaves out an axis whose sigma is no larger.
_SMALLEST_SIGMA = 1e-15


def _read_weights(weights: ArrayLike) -> Array:
    array = np.asarray(weights)
    require(array.size and array.dtype.kind in "biuf")
    return array.astype(np.float64)


def _separable(
    input: ArrayLike, kernels: Sequence[Any], axes: Sequence[Any], output: Any, mode: Any, cval: Any, origin: Any = 0
) -> Array:
    x, lists = read_input(input), [_read_weights(own) for own in kernels]
    require(all(own.ndim == 1 and 0 <= len(own) // 2 + integer(origin) < len(own) for own in lists))
    around = Neighbourhood.read(x, list(map(len, lists)), None, mode, cval, origin, axes, separable=True)
    result = Output.read(output, x.shape, x.dtype)
    return as_scipy(x, around, result, Operands(axis_weights=np.concatenate(lists)), lists)


def _dense(input: ArrayLike, weights: ArrayLike, output: Any, *window: Any, mirrored: bool) -> Array:
    """`window` is `mode`, `cval`, `origin` and `axes`."""
    x, kernel = read_input(input), _read_weights(weights)
    mode, cval, origin, axes = window
    around = Neighbourhood.read(x, None, np.ones(kernel.shape, bool), mode, cval, origin, axes, separable=False)
    # SciPy has no such modes here, and gets wrong what lies further out than one mirror image.
    require(mode not in ("grid-wrap", "grid-constant"))
    require(all(n <= 2 * x.shape[axis] for axis, n in zip(around.axes, around.shape, strict=True)))
    around, kernel = (around.mirrored(), np.flip(kernel)) if mirrored else (around, kernel)
    return as_scipy(x, around, Output.read(output, x.shape, x.dtype), Operands(weights=kernel), [kernel])


@like_scipy
def correlate(
    input: ArrayLike, weights: ArrayLike, output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0,
    *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The weighted sum around each cell."""
    return _dense(input, weights, output, mode, cval, origin, axes, mirrored=False)


@like_scipy
def convolve(
    input: ArrayLike, weights: ArrayLike, output: Any = None, mode: Any = "reflect", cval: float = 0.0, origin: Any = 0,
    *, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The sum around each cell, weighted by the kernel's mirror image."""
    return _dense(input, weights, output, mode, cval, origin, axes, mirrored=True)


@like_scipy
def correlate1d(
    input: ArrayLike, weights: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The weighted sum around each cell, along one axis."""
    return _separable(input, [weights], [axis], output, [mode], cval, origin)


@like_scipy
def convolve1d(
    input: ArrayLike, weights: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    origin: Any = 0, *, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The sum around each cell along one axis, weighted by the kernel's mirror image."""
    kernel = _read_weights(weights)
    return _separable(input, [np.flip(kernel)], [axis], output, [mode], cval, kernel.size % 2 - 1 - integer(origin))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating)) and bool(np.isfinite(value))


def _bell(sigma: Any, order: Any, truncate: Any, radius: Any) -> Any:
    require(_gaussian_kernel and _is_number(sigma) and sigma > 0 and _is_number(truncate) and integer(order) >= 0)
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    require(integer(radius) >= 0)
    return _gaussian_kernel and _gaussian_kernel(sigma, order, radius)[::-1]


@like_scipy
def gaussian_filter1d(
    input: ArrayLike, sigma: float, axis: int = -1, order: int = 0, output: Any = None, mode: Any = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """A Gaussian blur or one of its derivatives, along one axis."""
    return _separable(input, [_bell(sigma, order, truncate, radius)], [axis], output, [mode], cval)


@like_scipy
def gaussian_filter(
    input: ArrayLike, sigma: Any, order: Any = 0, output: Any = None, mode: Any = "reflect", cval: float = 0.0,
    truncate: float = 4.0, *, radius: Any = None, axes: Any = None, nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """A Gaussian blur, or one of its derivatives."""
    x = read_input(input)
    given = read_axes(axes, x.ndim)
    sigmas, orders, modes, radii = (each(value, len(given)) for value in (sigma, order, mode, radius))
    require(all(map(_is_number, sigmas)))
    blurred = [at for at, own in enumerate(sigmas) if own > _SMALLEST_SIGMA]
    kernels = [_bell(sigmas[at], orders[at], truncate, radii[at]) for at in blurred]
    return _separable(x, kernels, [given[at] for at in blurred], output, [modes[at] for at in blurred], cval)


def _edges(smoothing: list[int], input: ArrayLike, axis: int, output: Any, mode: Any, cval: float) -> Array:
    """A difference along `axis`, which is then smoothed along the others."""
    x = read_input(input)
    (first,), modes = read_axes([axis], x.ndim), each(mode, x.ndim)
    axes = sorted(range(x.ndim), key=lambda own: own != first)
    return _separable(x, [[-1, 0, 1]] + [smoothing] * (x.ndim - 1), axes, output, [modes[own] for own in axes], cval)


@like_scipy
def sobel(
    input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The difference along one axis, smoothed along the others by `[1, 2, 1]`."""
    return _edges([1, 2, 1], input, axis, output, mode, cval)


@like_scipy
def prewitt(
    input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The difference along one axis, smoothed along the others by `[1, 1, 1]`."""
    return _edges([1, 1, 1], input, axis, output, mode, cval)


@like_scipy
def laplace(
    input: ArrayLike, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:  # fmt: skip
    """The sum of the second differences along each axis."""

    def difference(cells: Array, *rest: Any) -> Array:
        return correlate1d(cells, [1, -2, 1], *rest)

    result: Array = scipy.ndimage.generic_laplace(input, difference, output, mode, cval, axes=axes)
    return result


def _of_derivatives(join: Any, order: int, x: Array, sigma: Any, *rest: Any, axes: Any, **options: Any) -> Array:
    """Has SciPy `join` a Gaussian derivative along each axis. `rest` is `output`, `mode` and `cval`."""

    def derivative(cells: Array, axis: int, *rest: Any) -> Array:
        return gaussian_filter(cells, sigma, [order * (own == axis) for own in range(x.ndim)], *rest, **options)

    result: Array = join(x, derivative, *rest, axes=axes)
    return result


@like_scipy
def gaussian_laplace(
    input: ArrayLike, sigma: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate", **kwargs: Any,
) -> Array:  # fmt: skip
    """The sum of the second Gaussian derivatives along each axis."""
    x = read_input(input)
    given = read_axes(axes, x.ndim)
    sigmas = each(sigma, len(given))
    if len(given) < x.ndim:
        sigmas = [sigmas[given.index(axis)] if axis in given else 0 for axis in range(x.ndim)]
    return _of_derivatives(scipy.ndimage.generic_laplace, 2, x, sigmas, output, mode, cval, axes=axes, **kwargs)


@like_scipy
def gaussian_gradient_magnitude(
    input: ArrayLike, sigma: Any, output: Any = None, mode: Any = "reflect", cval: float = 0.0, *, axes: Any = None,
    nan_policy: NanPolicy = "propagate", **kwargs: Any,
) -> Array:  # fmt: skip
    """The length of the vector of Gaussian derivatives."""
    join = scipy.ndimage.generic_gradient_magnitude
    return _of_derivatives(join, 1, read_input(input), sigma, output, mode, cval, axes=axes, **kwargs)
