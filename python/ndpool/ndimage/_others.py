"""`medfilt2d`, and the functions that are handed a reduction: `generic_filter` and `block_reduce`."""

from typing import Any

import numpy as np

from .._general import pool
from .._takeover import SMALL, Target, require
from .._types import Array
from ._arguments import EXACT, Neighbourhood, Output, holds, largest_magnitude, read_grey, read_input
from ._calls import SCIPY, SKIMAGE

# NumPy is the faster on fewer cells than this. A call of Python for each cell always is the slower.
SMALLEST_BLOCKED = 4096

# NumPy's reductions, each with ndpool's and whether it skips NaNs.
_REDUCTIONS: dict[Any, tuple[Any, bool]] = {
    getattr(np, prefix + name): (name.removeprefix("a"), prefix == "nan")
    for prefix, names in [("", "amax amin max min sum mean median"), ("nan", "max min sum mean median")]
    for name in names.split()
}


def _read_reduction(function: Any, x: Array, cells: int) -> tuple[Any, dict[str, Any]]:
    """The reduction and the options with which windows of so many cells give the function's very bits."""
    found = next((own for theirs, own in _REDUCTIONS.items() if theirs is function), None)
    require(found, "its function is none of NumPy's max, min, sum, mean and median")
    assert found
    op, skips_nan = found
    if op in ("sum", "mean"):
        is_exact = x.dtype.kind != "f" and largest_magnitude(x) * cells <= EXACT
        require(is_exact, "its sums round, in an order that is NumPy's own")
    return op, {"skip_nan": skips_nan} | ({"median": "midpoint"} if op == "median" else {})


def as_median_filter(input: Any = None, kernel_size: Any = 3, *more: Any, **unknown: Any) -> dict[str, Any]:
    """The arguments of `median_filter` for those of `medfilt2d`, which itself hands other types to `scipy.ndimage`."""
    require(isinstance(input, np.ndarray) and input.ndim == 2 and not more and not unknown)
    require(input.dtype in ("u1", "f4", "f8"), f"the input is {input.dtype}")
    sizes = np.asarray(3 if kernel_size is None else kernel_size)
    require(sizes.dtype.kind in "iu" and sizes.shape in ((), (2,)) and (sizes > 0).all() and (sizes % 2).all())
    return {"input": input, "size": sizes.tolist(), "mode": "constant"}


def _generic_filter(
    input: Any = None, function: Any = None, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, extra_arguments: Any = (), extra_keywords: Any = None,
    *more: Any, axes: Any = None, **unknown: Any,
) -> Array:  # fmt: skip
    require(extra_arguments == () and not (extra_keywords or more or unknown) and (size is None or footprint is None))
    x = read_grey(input)
    around = Neighbourhood.read(x, size, footprint, mode, cval, origin, axes, separable=False)
    require(around.axes == sorted(around.axes) and (axes is None or list(np.ravel(axes) % x.ndim) == around.axes))
    # SciPy gets wrong what lies further out than one mirror image.
    require(all(n <= 2 * x.shape[axis] for axis, n in zip(around.axes, around.shape, strict=True)))
    op, options = _read_reduction(function, x, around.area())
    result = Output.read(output, x.shape, x.dtype)
    require(result.is_real() and not np.may_share_memory(x, result.array))
    is_own = holds(x.dtype, around.constant)
    require(is_own or op not in ("sum", "mean"))
    # C leaves open what a cast does with a number that an integer cannot hold.
    fits = is_own and op != "sum" and np.can_cast(x.dtype, result.dtype) and result.dtype.kind != "b"
    require(fits or result.dtype.kind == "f", "its results might not fit its output")
    # The function gets each window in float64.
    picks = op in ("max", "min") or (op == "median" and around.area() % 2 and not options["skip_nan"])
    return around.pool(x if picks and is_own else x.astype(np.float64), op, result, **options)


def _block_reduce(
    image: Any = None, block_size: Any = 2, func: Any = np.sum, cval: Any = 0, func_kwargs: Any = None, *more: Any,
    **unknown: Any,
) -> Array:  # fmt: skip
    require(type(image) is np.ndarray and image.dtype.isnative and not (func_kwargs or more or unknown))
    require(image.size >= SMALLEST_BLOCKED, SMALL)
    x, sizes = read_input(image), np.asarray(block_size)
    require(isinstance(block_size, (int, np.integer)) or (isinstance(block_size, tuple) and len(block_size) == x.ndim))
    require(sizes.dtype.kind in "iu" and sizes.ndim <= 1 and (sizes > 0).all())
    kernel = np.broadcast_to(sizes, x.ndim).tolist()
    op, options = _read_reduction(func, x, int(np.prod(kernel, dtype=object)))
    padding = [(0, -n % size) for n, size in zip(x.shape, kernel, strict=True)]
    if any(after for _, after in padding):
        require(isinstance(cval, (int, float, np.integer, np.floating)) and holds(x.dtype, float(cval)))
        require(cval == cval and (op in ("max", "min", "median") or abs(cval) <= largest_magnitude(x)))
        options |= {"padding": padding, "padding_mode": "constant", "padding_value": float(cval)}
    if x.dtype.kind != "f" and op in ("mean", "median"):
        require(largest_magnitude(x) <= EXACT // 2)
        options["dtype"] = np.float64
    result: Array = pool(x, op, kernel, axes=range(x.ndim), **options)
    return result


TARGETS = [
    Target(SCIPY, "scipy.ndimage", "generic_filter", "scipy.ndimage.generic_filter", _generic_filter),
    Target(SKIMAGE, "skimage.measure.block", "block_reduce", "skimage.measure.block_reduce", _block_reduce),
]
