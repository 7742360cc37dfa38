"""Maxima, minima, sums and means of windows that no task holds whole.

A *tally* is what is known of some cells of a window, as a record. Tallies merge, exactly for integers, and only the
last is rounded. Kernels and factors here have an entry for every axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._call import call
from .._general import pool
from .._types import Array, Op
from .graph import Cut
from .request import Request, side_by_side

MERGEABLE = "max", "min", "sum", "mean"
# No sum of float64 cells overflows once it is divided by this.
_SHRINK = 2**62


@dataclass(frozen=True)
class Tallies:
    """The tallies of one request.

    Their fields are `value`, and where they are needed: `count` of real cells, `index` of an extreme, `rough`, the
    sum in floats that tells how often an integer `value` has wrapped, and `shrunk`, the sum over `_SHRINK`, which
    stands in for a float `value` that has overflowed.
    """

    request: Request
    axes: Sequence[int]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, request: Request, axes: Sequence[int], masked: bool) -> "Tallies":
        op, source = request.spec.op, request.dtype
        exact = request.result_dtype.kind in "biu"
        total = np.float64 if not exact else np.uint64 if source.kind == "u" else np.int64
        fields: list[tuple[str, Any]] = [("value", request.result_dtype if op in ("max", "min") else total)]
        if masked or request.spec.skip_nan:
            fields.append(("count", np.int64))
        if request.return_indices:
            fields.append(("index", np.int64))
        if op == "mean" and exact and math.prod(request.shape[axis] for axis in axes) << 8 * source.itemsize >= 1 << 63:
            fields.append(("rough", np.float64))
        if op == "mean" and source.kind == "f" and source.itemsize == 8:
            fields.append(("shrunk", np.float64))
        return cls(request, axes, np.dtype(fields, align=True))

    def _has(self, field: str) -> bool:
        return field in (self.dtype.names or ())

    @property
    def _op(self) -> Op:
        return "sum" if self.request.spec.op == "mean" else self.request.spec.op

    def _pool(self, x: Array, op: Op, kernel: Sequence[int], **options: Any) -> Any:
        return pool(x, op, [kernel[axis] for axis in self.axes], ceil_mode=True, axes=self.axes, **options)

    def _record(self, **fields: Any) -> Array:
        tally = np.empty_like(fields["value"], self.dtype)
        for name, field in fields.items():
            tally[name] = field
        return tally

    def of_cells(self, kernel: Sequence[int], place: Sequence[Cut], cells: Array, mask: Array | None = None) -> Array:
        real = {"mask": mask, "skip_nan": self.request.spec.skip_nan}
        if self.request.return_indices:
            value, index = self._pool(cells, self._op, kernel, return_indices=True, **real)
            fields = {"value": value, "index": self._in_whole(index, place)}
        elif self._has("shrunk"):
            # Unlike a sum, a mean does not overflow on the way, so it is NaN only if the cells make it so.
            over = partial(self._pool, cells, "mean", kernel, empty=0, **real)
            value = over(divisor_override=1)
            with np.errstate(under="ignore"):
                shrunk = over(divisor_override=_SHRINK) if np.isinf(value).any() else value / _SHRINK
            fields = {"value": value, "shrunk": shrunk}
        else:
            fields = {"value": self._pool(cells, self._op, kernel, dtype=self.dtype["value"], **real)}
        if self._has("count"):
            kept = np.ones((1,) * cells.ndim, bool) if mask is None else mask != 0
            kept = kept & (cells == cells) if real["skip_nan"] else kept
            fields["count"] = self._pool(np.broadcast_to(kept, cells.shape), "sum", kernel)
        if self._has("rough"):
            fields["rough"] = self._pool(cells, "sum", kernel, dtype=np.float64, **real)
        return self._record(**fields)

    def _in_whole(self, index: Array, place: Sequence[Cut]) -> Array:
        """Indices into a box as indices into the whole array. Those of empty windows are never used."""
        spans = [place[axis].cells for axis in self.axes]
        local = np.unravel_index(np.maximum(index, 0).ravel(), [end - start for start, end in spans])
        cell = tuple(at + start for at, (start, _) in zip(local, spans, strict=True))
        return np.reshape(np.ravel_multi_index(cell, [self.request.shape[axis] for axis in self.axes]), index.shape)

    def merged(self, factor: Sequence[int], place: Sequence[Cut], tally: Array) -> Array:
        real = tally["count"] > 0 if self._has("count") else None
        fields = {"value": self._pool(tally["value"], self._op, factor, mask=real)}
        sums = filter(self._has, ("count", "rough", "shrunk"))
        fields |= {name: self._pool(tally[name], "sum", factor) for name in sums}
        if self._has("index"):
            # Only global windows have indices, so the winners broadcast. The first of equals wins, and the last NaN.
            real, value = np.ones(tally.shape, bool) if real is None else real, tally["value"]
            first = self._pool(tally["index"], "min", factor, mask=real & (value == fields["value"]), empty=-1)
            fields["index"] = np.maximum(
                first, self._pool(tally["index"], "max", factor, mask=real & (value != value), empty=-1)
            )
        return self._record(**fields)

    def finished(self, kernel: Sequence[int], place: Sequence[Cut], tally: Array) -> Any:
        """The results of tallies of whole windows, which have this kernel in the source."""
        spec, value = self.request.spec, tally["value"]
        count = tally["count"] if self._has("count") else self._cells(kernel, place)
        if spec.op == "mean":
            divisor = np.maximum(count, 1) if spec.divisor_override is None else int(spec.divisor_override)
            value = self._quotient(tally, divisor) if value.dtype.kind == "f" else self._nearest(tally, divisor)
        # Windows of one cell leave the last rounding, and what `empty` means, to the core.
        enough = count >= int(spec.min_count)
        last = side_by_side(spec, self.axes, 1)._replace(divisor_override=None, skip_nan=False, min_count=1)
        result = call(
            value, last, False, None, self.request.operands._replace(dtype=self.request.result_dtype, mask=enough)
        )
        return (result, np.where(enough, tally["index"], -1)) if self._has("index") else result

    def _cells(self, kernel: Sequence[int], place: Sequence[Cut]) -> Array:
        """How many cells each window has. Axes along which that does not change have length 1."""
        count = np.ones((1,) * len(place), np.int64)
        for axis, (size, cut, length) in enumerate(zip(kernel, place, self.request.shape, strict=True)):
            sizes = np.minimum(length - np.arange(*cut.windows) * size, size)
            sizes = sizes[:1] if sizes[0] == sizes[-1] else sizes
            count = count * sizes.reshape(-1, *[1] * (len(place) - 1 - axis))
        return count

    def _quotient(self, tally: Array, divisor: Any) -> Array:
        """The float means."""
        mean: Array = tally["value"] / divisor
        if not self._has("shrunk") or np.isfinite(mean).all():
            return mean
        with np.errstate(over="ignore", under="ignore"):
            mended = tally["shrunk"] / divisor * _SHRINK
        if self.request.spec.divisor_override is None:
            # Only rounding can take a mean of finite cells past the largest float.
            mended = np.where(np.isfinite(tally["shrunk"]), np.nan_to_num(mended), mended)
        return np.where(np.isfinite(mean), mean, mended)

    def _nearest(self, tally: Array, divisor: Any) -> Array:
        """The integer means: to the nearest, halves to even, and saturated."""
        dtype = self.request.result_dtype
        if self._has("rough") or np.min(divisor) < 0:
            total, divisor = tally["value"].astype(object), np.asarray(divisor, object)
            if self._has("rough"):
                total += np.rint((tally["rough"] - tally["value"]) / 2.0**64).astype(np.int64).astype(object) << 64
            total, divisor = total * np.sign(divisor), abs(divisor)
        else:
            total = tally["value"].astype(np.int64)
        floor, rest = total // divisor, total % divisor
        mean = floor + (rest + floor % 2 > divisor - rest)
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(np.clip(mean, least, most), dtype)
