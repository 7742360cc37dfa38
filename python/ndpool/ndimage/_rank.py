"""The kernels of `skimage.filters.rank`. scikit-image's own Python reads the arguments, and hands them to these."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._call import Operands, Spec
from .._takeover import SMALL, Target, require
from .._types import Array
from ._calls import SKIMAGE

# scikit-image is the faster for fewer cells than this.
SMALLEST = 1024

# By name, what they make of a function that pools the windows of the call.
_KERNELS: dict[str, Callable[..., Array]] = {
    "minimum": lambda pool: pool("min"),
    "maximum": lambda pool: pool("max"),
    "gradient": lambda pool: np.subtract(largest := pool("max"), pool("min"), out=largest),
    "sum": lambda pool: pool("sum"),
    "pop": lambda pool: pool("count"),
    "median": lambda pool: pool("median", median="upper"),
    "modal": lambda pool: pool("mode"),
    "majority": lambda pool: pool("mode"),
}


def _kernel(
    name: str, image: Array, footprint: Array, *, mask: Array | None, out: Array, n_bins: int, shift_x: Any,
    shift_y: Any, shift_z: Any = None, p0: Any = None, p1: Any = None,
) -> None:  # fmt: skip
    require(image.size and image.size >= SMALLEST, SMALL)
    shifts = [shift_y, shift_x] if image.ndim == 2 else [shift_x, shift_y, shift_z]
    require(all(isinstance(shift, (int, np.integer)) and -128 <= shift < 128 for shift in shifts))
    before = [n // 2 + int(shift) for n, shift in zip(footprint.shape, shifts, strict=True)]
    require(footprint.any() and all(0 <= cells < n for cells, n in zip(before, footprint.shape, strict=True)))
    require(out.shape == (*image.shape, 1) and out.dtype in ("u1", "u2", "f4", "f8") and out.flags.carray)
    require(not np.may_share_memory(out, image) and image.dtype.isnative)
    require(mask is None or (mask.shape == image.shape and not np.may_share_memory(out, mask)))
    # In 3-D there always is one.
    mask = None if mask is None or mask.all() else mask
    padding = tuple((cells, n - 1 - cells) for n, cells in zip(footprint.shape, before, strict=True))
    window: dict[str, Any] = {"stride": 1, "padding": padding, "footprint": None if footprint.all() else footprint > 0}

    def pool(op: Any, dtype: Any = None, **options: Any) -> Array:
        empty = None if op in ("sum", "count") else 0
        spec = Spec("general", op, tuple(range(image.ndim)), footprint.shape, empty=empty, **window, **options)
        result: Array = spec.operator().forward(image, False, None, Operands(dtype, mask=mask))
        return result

    if name == "percentile":
        require(isinstance(p0, (int, float, np.integer, np.floating)) and 0 <= p0 <= 1)
        result = pool("quantile", q=float(p0), method="lower", as_scipy=True)
    elif name == "mean":
        # Its cast to integers truncates. Of such sums, no quotient in float32 rounds to an integer that it is not.
        is_short = out.dtype.kind == "u" and n_bins * footprint.size < 2**22
        result = pool("mean", np.dtype(np.float32 if is_short else np.float64))
        result = result.astype(image.dtype) if out.dtype.kind == "u" and out.itemsize < image.itemsize else result
    else:
        result = _KERNELS[name](pool)
    np.copyto(out[..., 0], result, "unsafe")


def _target(name: str, path: str) -> Target:
    return Target(SKIMAGE, "skimage.filters.rank", path, f"skimage.filters.rank.{name}", partial(_kernel, name))


TARGETS = [
    *(_target(name, f"generic_cy._{name}{dims}") for name in [*_KERNELS, "mean"] for dims in ("", "_3D")),
    _target("percentile", "percentile_cy._percentile"),
]
