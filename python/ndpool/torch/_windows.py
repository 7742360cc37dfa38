"""The little of the geometry that must be redone in Python: where sizes are symbols, or the tensor is elsewhere."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch

from .._call import Spec


def each(value: Any, count: int) -> list[Any]:
    """An argument's entry for each of `count` axes."""
    entries = list(value) if isinstance(value, (list, tuple)) else [value]
    return entries * count if len(entries) == 1 else entries


def larger(a: Any, b: Any) -> int:
    """`max` of sizes that may be symbols, which stand in for integers."""
    return cast(int, torch.maximum(*map(torch.as_tensor, (a, b))) if _are_traced(a, b) else torch.sym_max(a, b))


def smaller(a: Any, b: Any) -> int:
    return cast(int, torch.minimum(*map(torch.as_tensor, (a, b))) if _are_traced(a, b) else torch.sym_min(a, b))


def _are_traced(*sizes: Any) -> bool:
    """Under `torch.jit.trace`, which the older exporter to ONNX uses, sizes are tensors."""
    return any(isinstance(size, torch.Tensor) for size in sizes)


def pooled_axes(spec: Spec, rank: int) -> list[int]:
    return list(range(rank)) if spec.axes is None else [axis % rank for axis in each(spec.axes, 1)]


def counts_cells(spec: Spec, mask: Any) -> bool:
    """Whether some cell may not be real, or some window have too few that are."""
    return mask is not None or bool(spec.skip_nan) or needs_several(spec)


def needs_several(spec: Spec) -> bool:
    """Whether a window needs more than one valid cell."""
    return spec.min_count not in (None, 1)


def is_global(spec: Spec) -> bool:
    """Whether each plane is one window."""
    adaptive = spec.kernel_size is None and spec.form != "pyramid" and not spec.has_offsets
    return adaptive and all(type(size) is int and size == 1 for size in each(spec.output_size, 1))


def is_namesake(spec: Spec) -> bool:
    """Whether it is a function that PyTorch has too, with the channels where PyTorch has them."""
    shared = spec.form not in ("general", "squeezed", "pyramid") and spec.op in ("max", "mean", "lp")
    return shared and each(spec.axes, 1)[-1] == -1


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
    sizes = spec.kernel_size, stride_of(spec), spec.dilation, spec.padding
    for n, k, s, d, padding in zip(lengths, *(each(size, len(lengths)) for size in sizes), strict=True):
        extent = d * (k - 1) + 1
        if isinstance(padding, str) and padding != "valid":
            count, total = (n + s - 1) // s, larger(0, (n - 1) // s * s + extent - n)
            before = (total + int(padding == "same_lower")) // 2
            after = total - before
        else:
            before, after = each(0 if isinstance(padding, str) else padding, 2)
            count = (n + before + after - extent + (s - 1 if spec.ceil_mode else 0)) // s + 1
            if spec.ceil_mode:
                count = smaller(count, (n + before - 1) // s + 1)
        axes.append(Sliding(k, s, d, before, after, count))
    return axes


def stride_of(spec: Spec) -> Any:
    return spec.kernel_size if spec.stride is None or each(spec.stride, 1) == [] else spec.stride


def window_counts(spec: Spec, lengths: list[int]) -> list[int]:
    """For pooled axes of these lengths."""
    sizes = zip(lengths, each(spec.output_size, len(lengths)), strict=True)
    if spec.form == "fractional_ratio":
        return [larger(1, (n * ratio).long() if _are_traced(n) else torch.sym_int(n * ratio)) for n, ratio in sizes]
    if spec.form == "fractional" or spec.kernel_size is None:
        return [n if m is None else m for n, m in sizes]
    return [axis.windows for axis in sliding(spec, lengths)]


def unpooled_lengths(spec: Spec, counts: list[int], channels_first: bool) -> list[int]:
    dims = len(counts)
    if spec.output_size is not None:
        size = each(spec.output_size, dims)
        return size[-dims:] if channels_first or len(size) == dims else size[-dims - 1 : -1]
    lengths, sizes = [], (spec.kernel_size, stride_of(spec), spec.dilation, spec.padding)
    for m, k, s, d, padding in zip(counts, *(each(entry, dims) for entry in sizes), strict=True):
        same = isinstance(padding, str) and padding != "valid"
        removed = 0 if isinstance(padding, str) else sum(each(padding, 2))
        lengths.append(m * s if same else (m - 1) * s + d * (k - 1) + 1 - removed)
    return lengths


def result_shape(spec: Spec, shape: Sequence[int]) -> list[int]:
    pooled = pooled_axes(spec, len(shape))
    lengths = [shape[axis] for axis in pooled]
    if spec.form in ("squeezed", "pyramid"):
        planes = [n for axis, n in enumerate(shape) if axis not in pooled]
        bins = [sum(level ** len(pooled) for level in each(spec.output_size, 1))] if spec.form == "pyramid" else []
        return planes[: min(pooled)] + bins + planes[min(pooled) :]
    is_last = max(pooled) == len(shape) - 1
    counts = unpooled_lengths(spec, lengths, is_last) if spec.form == "unpool" else window_counts(spec, lengths)
    return [counts[pooled.index(axis)] if axis in pooled else n for axis, n in enumerate(shape)]
