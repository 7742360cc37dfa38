"""The little of the geometry that must be redone in Python: where sizes are symbols, or the tensor is elsewhere."""

from typing import Any, NamedTuple

from .._call import Spec


def each(value: Any, count: int) -> list[Any]:
    """An argument's entry for each of `count` axes."""
    entries = list(value) if isinstance(value, (list, tuple)) else [value]
    return entries * count if len(entries) == 1 else entries


def pooled_axes(spec: Spec, rank: int) -> list[int]:
    return list(range(rank)) if spec.axes is None else [axis % rank for axis in each(spec.axes, 1)]


def counts_cells(spec: Spec, mask: Any) -> bool:
    """Whether some cell may not be real, or some window have too few that are."""
    return mask is not None or bool(spec.skip_nan) or spec.min_count != 1


class Sliding(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int


def sliding(spec: Spec, lengths: list[int]) -> list[Sliding]:
    """The windows of each pooled axis, for a spec that is valid."""
    axes = []
    sizes = spec.kernel_size, spec.stride or spec.kernel_size, spec.dilation or 1, spec.padding
    for n, k, s, d, padding in zip(lengths, *(each(size, len(lengths)) for size in sizes), strict=True):
        span = d * (k - 1) + 1
        if padding in ("same", "same_lower"):
            count, total = (n + s - 1) // s, max(0, (n - 1) // s * s + span - n)
            before = (total + (padding == "same_lower")) // 2
            after = total - before
        else:
            before, after = each(0 if padding == "valid" else padding, 2)
            count = (n + before + after - span + (s - 1 if spec.ceil_mode else 0)) // s + 1
            if spec.ceil_mode and (count - 1) * s - before >= n:
                count -= 1
        axes.append(Sliding(k, s, d, before, after, count))
    return axes
