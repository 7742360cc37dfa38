"""The little of the geometry that must be redone in Python: where sizes are symbols, or the tensor is elsewhere."""

from typing import Any, NamedTuple, cast

import torch

from .._call import Spec


def each(value: Any, count: int) -> list[Any]:
    """An argument's entry for each of `count` axes."""
    entries = list(value) if isinstance(value, (list, tuple)) else [value]
    return entries * count if len(entries) == 1 else entries


def larger(a: Any, b: Any) -> int:
    """`max` of sizes that may be symbols, which stand in for integers."""
    return cast(int, torch.sym_max(a, b))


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
    adaptive = spec.kernel_size is None and spec.form != "pyramid"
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

    @property
    def span(self) -> int:
        """The cells from the start of the first window to the end of the last, padding included."""
        return (self.windows - 1) * self.stride + self.dilation * (self.kernel - 1) + 1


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
                count = torch.sym_min(count, (n + before - 1) // s + 1)
        axes.append(Sliding(k, s, d, before, after, count))
    return axes


def stride_of(spec: Spec) -> Any:
    return spec.kernel_size if spec.stride is None or each(spec.stride, 1) == [] else spec.stride
