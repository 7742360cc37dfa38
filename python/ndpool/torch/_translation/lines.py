"""The windows along one axis. A `dim` counts from the end, so it names the same axis of tensors that are broadcast."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._call import Spec
from .._private import demand, is_known, largest_entry
from .._windows import each, larger, sliding, smaller, window_counts


def along(tensor: Tensor, dim: int) -> Tensor:
    """Moves the last axis of a tensor to `dim`, by adding axes after it."""
    return tensor[(..., *[None] * (-dim - 1))]


@dataclass(frozen=True, kw_only=True)
class Line(ABC):
    """`count` windows from `start` on. What they read is their *span*: cells of the axis, and perhaps its padding."""

    length: int
    count: int
    # Those of the longest window.
    taps: int
    device: torch.device
    dilation: int = 1
    start: int = 0
    is_cut: bool = False
    # Whether a part of its windows spans fewer cells.
    narrows: ClassVar[bool] = True

    def part(self, start: int, count: int) -> Self:
        return replace(self, start=start, count=count, is_cut=True)

    @property
    def first(self) -> int:
        """Where on the axis the span begins."""
        return 0

    @property
    def span(self) -> int:
        return self.length

    @abstractmethod
    def starts(self) -> Tensor:
        """Where in the span each window begins."""

    def members(self) -> Tensor | None:
        """For each window and tap, whether it has that one. `None` if all have all."""
        return None

    def shares(self) -> Tensor | None:
        """For area bins: how much of its cell each tap has, in whole numbers."""
        return None

    def spanned(self, x: Tensor, dim: int) -> Tensor:
        """Padding that copies no cell may hold anything."""
        return x.narrow(dim, self.first, self.span) if self.is_cut and self.narrows else x

    def places(self) -> Tensor:
        """Where on the axis each cell of the span lies."""
        return torch.arange(self.span, device=self.device) + self.first

    def sources(self) -> Tensor:
        """The cell that each one of the span holds."""
        return self.places()

    def constants(self) -> Tensor | None:
        """Where the span holds the constant of a padding mode."""
        return None

    def inside(self) -> Tensor | None:
        """Where the span takes part. `None` if it does everywhere."""
        return None

    def within_padding(self) -> Tensor:
        """All of the span, but for what `ceil_mode` adds."""
        return torch.ones(self.span, dtype=torch.bool, device=self.device)

    def is_read(self) -> Tensor | None:
        """Where in the span some window has a tap. `None` if that is everywhere."""
        return None

    def table(self) -> Tensor:
        """Where in the span each tap of each window lies."""
        places = self.starts()[..., None] + torch.arange(self.taps, device=self.device) * self.dilation
        return places if self.members() is None else places.clamp(max=self.span - 1)

    def gathered(self, x: Tensor, dim: int) -> Tensor:
        """With the windows just before `dim`, and their taps along it."""
        return _split(x.index_select(dim, self.table().flatten()), dim, self.count, self.taps)

    def _numbers(self) -> Tensor:
        return torch.arange(self.count, device=self.device) + self.start


def _split(x: Tensor, dim: int, *sizes: int) -> Tensor:
    # The older exporter to ONNX gets `unflatten` wrong for sizes that vary.
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[x.dim() + dim + 1 :])


class Whole(Line):
    def starts(self) -> Tensor:
        return self._numbers()

    def gathered(self, x: Tensor, dim: int) -> Tensor:
        return x.unsqueeze(dim - 1)


@dataclass(frozen=True, kw_only=True)
class Sliding(Line):
    stride: int
    before: int = 0
    after: int = 0
    mode: str | None = None
    ceil_mode: bool = False

    @property
    def first(self) -> int:
        return self.start * self.stride - self.before

    @property
    def span(self) -> int:
        return (self.count - 1) * self.stride + self.dilation * (self.taps - 1) + 1

    def _is_padded(self) -> bool:
        return not (is_known(self.before == 0) and is_known(self.after == 0))

    def _overhangs(self) -> bool:
        return self.ceil_mode and not is_known(self.first + self.span <= self.length + self.after)

    def starts(self) -> Tensor:
        return torch.arange(self.count, device=self.device) * self.stride

    def spanned(self, x: Tensor, dim: int) -> Tensor:
        first, span = self.first, self.span
        if is_known(first >= 0) and is_known(first + span <= self.length):
            return x.narrow(dim, first, span)
        # `pad` is faster, but cannot crop its own padding.
        if self.is_cut or self.mode not in (None, "constant") or is_known(self.before >= self.taps):
            return x.index_select(dim, self.sources())
        return F.pad(x, [0, 0] * (-dim - 1) + [self.before, span - self.before - self.length])

    def sources(self) -> Tensor:
        places, n = self.places(), self.length
        if self.mode == "wrap":
            return places % n
        if self.mode not in ("reflect", "symmetric"):
            return places.clamp(min=0).clamp(max=n - 1)
        period = 2 * n if self.mode == "symmetric" else larger(2 * n - 2, 1)
        # ONNX cannot yet be told to divide by a symbol, unless that is in a tensor.
        places = places % (places.new_zeros(()) + period)
        return torch.minimum(places, period - int(self.mode == "symmetric") - places)

    def _is_real(self) -> Tensor:
        places = self.places()
        return (places >= 0) & (places < self.length)

    def constants(self) -> Tensor | None:
        return ~self._is_real() if self.mode == "constant" and self._is_padded() else None

    def inside(self) -> Tensor | None:
        if self.mode is None and self._is_padded():
            return self._is_real()
        return self.within_padding() if self._overhangs() else None

    def within_padding(self) -> Tensor:
        return self.places() < self.length + self.after

    def is_read(self) -> Tensor | None:
        if is_known(self.stride <= self.taps) and is_known(self.dilation == 1):
            return None
        places = self.table().flatten()
        return places.new_zeros(self.span).scatter(0, places, torch.ones_like(places)) > 0

    def shifted(self, x: Tensor, dim: int, tap: int) -> Tensor:
        """One tap of each window."""
        start = tap * self.dilation
        taken = slice(start, start + (self.count - 1) * self.stride + 1, self.stride)
        index: Any = ..., taken, *[slice(None)] * (-dim - 1)
        return x[index]

    def gathered(self, x: Tensor, dim: int) -> Tensor:
        tiles = is_known(self.stride == self.taps) and is_known(self.dilation == 1)
        return _split(x, dim, self.count, self.taps) if tiles else super().gathered(x, dim)


@dataclass(frozen=True, kw_only=True)
class Bins(Line):
    rule: str
    # The bins of the whole axis.
    total: int

    def _start_of(self, number: Any) -> Any:
        n, m = self.length, larger(self.total, 1)
        return number * (n // m) if self.rule == "block" else number * n // m

    @property
    def first(self) -> int:
        return self._start_of(self.start) if self.is_cut else 0

    @property
    def span(self) -> int:
        end = self._start_of(self.start + self.count - 1) + self.taps
        return smaller(end, self.length) - self.first if self.is_cut else self.length

    def starts(self) -> Tensor:
        starts: Tensor = self._start_of(self._numbers()) - self.first
        return starts

    def _cells(self) -> Tensor:
        return self.starts()[:, None] + self.first + torch.arange(self.taps, device=self.device)

    def members(self) -> Tensor:
        n, m, following = self.length, larger(self.total, 1), self._numbers() + 1
        if self.rule == "block":
            ends = torch.where(following == m, n, self._start_of(following))
        elif self.rule == "partition":
            ends = torch.maximum(self._start_of(following), self._start_of(following - 1) + 1)
        else:
            ends = (following * n + m - 1) // m
        return self._cells() < ends[:, None]

    def shares(self) -> Tensor | None:
        """A whole cell is `total`."""
        if self.rule != "area":
            return None
        n, m, number, cells = self.length, self.total, self._numbers()[:, None], self._cells()
        return (torch.minimum((cells + 1) * m, (number + 1) * n) - torch.maximum(cells * m, number * n)).clamp(min=0)


@dataclass(frozen=True, kw_only=True)
class Fractional(Line):
    total: int
    # One for each plane, with axes of length 1 as far as this line's.
    samples: Tensor
    narrows = False

    def starts(self) -> Tensor:
        """Each step rounds in the samples' type."""
        number, u, last = self._numbers(), self.samples, self.length - self.taps
        alpha = (torch.zeros_like(u) + last) / (torch.zeros_like(u) + larger(self.total - 1, 1))
        starts = (((number + u) * alpha).floor() - (u * alpha).floor()).long().clamp(max=last)
        return torch.where(number == self.total - 1, last, starts)

    def gathered(self, x: Tensor, dim: int) -> Tensor:
        places = along(self.table().flatten(-2), dim)
        shape = list(x.shape)
        shape[dim] = places.shape[dim]
        return _split(x.gather(dim, places.expand(shape)), dim, self.count, self.taps)


@dataclass(frozen=True, kw_only=True)
class Ranges(Line):
    """Windows by offsets."""

    # A row of a start and a stop for each window of the whole axis.
    bounds: Tensor
    narrows = False

    def _own(self) -> Tensor:
        return self.bounds.narrow(0, self.start, self.count) if self.is_cut else self.bounds

    def starts(self) -> Tensor:
        # An empty window may start at the end.
        return self._own()[:, 0].clamp(max=self.length - 1)

    def members(self) -> Tensor:
        own = self._own()
        return torch.arange(self.taps, device=self.device) < own[:, 1:] - own[:, :1]


class Segments(Ranges):
    """Those that lie side by side, for a reduction that can scatter each cell to its window. `taps` is only a bound."""

    def owners(self) -> Tensor:
        """The window of each cell, counted from 1. Cells before the first have 0, and those after the last one more."""
        own = self._own()
        edges = torch.cat([own[:1, 0], own[:, 1]])
        return edges.new_zeros(self.length + 1).scatter_add(0, edges, torch.ones_like(edges)).cumsum(0)[:-1]


def line_of_offsets(op: str, offsets: Tensor, length: int) -> Line:
    offsets = offsets.long()
    bounds = offsets if offsets.dim() == 2 else torch.stack([offsets[:-1], offsets[1:]], 1)
    demand(
        (bounds >= 0) & (bounds <= length) & (bounds[:, :1] <= bounds[:, 1:]), "offsets must lie in the axis, in order"
    )
    demand(bounds[:-1] <= bounds[1:], "offsets must never fall")
    bounds, count = bounds.clamp(min=0).clamp(max=length), bounds.shape[0]
    if offsets.dim() == 1 and op in ("max", "min", "sum", "mean", "count"):
        return Segments(length=length, count=count, taps=length, device=offsets.device, bounds=bounds)
    taps = largest_entry(bounds[:, 1] - bounds[:, 0], length, length // larger(count, 1) + 1)
    return Ranges(length=length, count=count, taps=taps, device=offsets.device, bounds=bounds)


def lines_of(spec: Spec, lengths: list[int], device: torch.device, samples: Tensor | None = None) -> list[Line]:
    """For pooled axes of these lengths. `samples` have the input's rank, and end in an entry for each of those."""
    counts, dims = window_counts(spec, lengths), len(lengths)
    if samples is not None:
        rank, sizes = samples.dim(), zip(lengths, each(spec.kernel_size, dims), counts, strict=True)
        placed = [samples[..., at].reshape(*samples.shape[: rank - dims], *[1] * (at + 1)) for at in range(dims)]
        return [
            Fractional(length=n, count=m, taps=k, device=device, total=m, samples=u)
            for (n, k, m), u in zip(sizes, placed, strict=True)
        ]
    if spec.kernel_size is None:
        return [_adaptive(n, m, spec.bins, device) for n, m in zip(lengths, counts, strict=True)]
    axes = zip(lengths, sliding(spec, lengths), each(spec.padding_mode, dims), strict=True)
    return [
        Sliding(
            length=n, count=own.windows, taps=own.kernel, device=device, dilation=own.dilation, stride=own.stride,
            before=own.before, after=own.after, mode=mode, ceil_mode=bool(spec.ceil_mode),
        )
        for n, own, mode in axes
    ]  # fmt: skip


def _adaptive(n: int, m: int, rule: str, device: torch.device) -> Line:
    size = n // larger(m, 1)
    if is_known(m == 1):
        return Whole(length=n, count=1, taps=n, device=device)
    if isinstance(size, int) and size * m == n:
        return Sliding(length=n, count=m, taps=size, device=device, stride=size)
    taps = {"block": n - (m - 1) * size, "partition": size + 1}.get(rule, size + 2)
    return Bins(length=n, count=m, taps=taps, device=device, rule=rule, total=m)
