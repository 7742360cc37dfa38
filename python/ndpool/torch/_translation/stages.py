"""A stage pools one axis of a span, or all of them at once.

Where it can, it sums and takes maxima with PyTorch's pooling and convolution, or by shifts. Those need no memory for
each tap. Anything else gathers the taps.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .lines import Line, Segments, Sliding, along


def limit(dtype: torch.dtype, highest: bool) -> Any:
    if dtype.is_floating_point:
        return math.inf if highest else -math.inf
    return torch.iinfo(dtype).max if highest else torch.iinfo(dtype).min


class Stage(ABC):
    # All the pooled axes, which are a tensor's last.
    lines: list[Line]
    # Where gathered taps lie.
    dim: int

    @abstractmethod
    def taps(self, x: Tensor, fill: Any) -> Tensor:
        """The cells of each window. `fill` stands for those that it lacks."""

    @abstractmethod
    def total(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The sum of each window."""

    @abstractmethod
    def largest(self, x: Tensor) -> Tensor:
        """The maximum of each window. Its gradient is of no use."""

    @abstractmethod
    def argmax(self, x: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        """The first maximum or the last NaN, and its row-major place in the span. `places` are the last stage's."""

    def _best_tap(self, x: Tensor) -> tuple[Tensor, Tensor]:
        taps = self.taps(x, limit(x.dtype, False))
        best, tap = taps.max(self.dim)
        if x.is_floating_point():
            last_nan = taps.shape[self.dim] - 1 - taps.isnan().flip(self.dim).byte().argmax(self.dim)
            tap = torch.where(best.isnan(), last_nan, tap)
        return best, tap


def _convolves(x: Tensor, lines: list[Line]) -> bool:
    """Autocast would lower the precision."""
    autocast = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
    return x.is_floating_point() and len(lines) <= 3 and not autocast


def _convolved(x: Tensor, weights: Tensor, strides: list[int], dilations: list[int]) -> Tensor:
    """`weights` end in the kernel's axes. Before those, they may have one for the channels."""
    dims = len(strides)
    planes, kernel = x.shape[:-dims], weights.shape[-dims:]
    channels = int(math.prod(planes[-1:]))
    batch = x.reshape(math.prod(planes[:-1]), channels, *x.shape[-dims:])
    weights = weights.reshape(-1, 1, *kernel).expand(channels, 1, *kernel)
    y: Tensor = getattr(F, f"conv{dims}d")(batch, weights, None, strides, 0, dilations, channels)
    return y.reshape(*planes, *y.shape[2:])


class OneAxis(Stage):
    """Its weights are one list for all windows, or a list for each."""

    def __init__(self, lines: list[Line], dim: int) -> None:
        self.lines, self.dim, self.line = lines, dim, lines[dim]

    def taps(self, x: Tensor, fill: Any) -> Tensor:
        cells, members = self.line.gathered(x, self.dim), self.line.members()
        return cells if members is None else cells.where(along(members, self.dim), fill)

    def _slides(self, x: Tensor) -> bool:
        """PyTorch's pooling would tie a program to the value of a symbol."""
        line = self.line
        return isinstance(line, Sliding) and x.is_floating_point() and isinstance(line.taps * line.stride, int)

    def _pooled(self, function: Any, x: Tensor) -> list[Tensor]:
        """Runs a 2-D pooling function, which gets images and a way to make a pair of a size. It returns a list."""
        before, after = x.shape[: self.dim], x.shape[x.dim() + self.dim + 1 :]
        if after:
            results = function(x.reshape(math.prod(before), 1, x.shape[self.dim], math.prod(after)), lambda n: (n, 1))
        else:
            images = x.reshape(math.prod(before[:-1]), 1, math.prod(before[-1:]), x.shape[-1])
            results = function(images, lambda n: (1, n))
        return [y.reshape(*before, self.line.count, *after) for y in results]

    def total(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        line: Any = self.line
        # The exporters to ONNX drop a divisor.
        if self._slides(x) and weights is None and line.dilation == 1 and not torch.onnx.is_in_onnx_export():
            return self._pooled(lambda x, of: [F.avg_pool2d(x, of(line.taps), of(line.stride), divisor_override=1)], x)[
                0
            ]
        if self._slides(x) and _convolves(x, self.lines):
            weights = x.new_ones(line.taps) if weights is None else weights
            dims = range(-len(self.lines), 0)
            kernel, *steps = ([n if dim == self.dim else 1 for dim in dims] for n in (-1, line.stride, line.dilation))
            return _convolved(x, weights.reshape(kernel), *steps)
        cells = self.taps(x, 0)
        return (cells if weights is None else cells * along(weights, self.dim)).sum(self.dim)

    def _max_pool(self, x: Tensor, indices: bool) -> list[Tensor]:
        line: Any = self.line

        def pool(images: Tensor, of: Any) -> Any:
            pool: Any = F.max_pool2d_with_indices if indices else F.max_pool2d
            y = pool(images, of(line.taps), of(line.stride), 0, of(line.dilation))
            if not indices:
                return [y]
            return y[0], y[1] % images.shape[-1] if self.dim == -1 else y[1] // images.shape[-1]

        return self._pooled(pool, x)

    def largest(self, x: Tensor) -> Tensor:
        return self._max_pool(x, False)[0] if self._slides(x) else self.taps(x, limit(x.dtype, False)).amax(self.dim)

    def argmax(self, x: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        # ONNX has its own rules for indices.
        if self._slides(x) and not torch.onnx.is_in_onnx_export():
            best, place = self._max_pool(x, True)
        else:
            best, tap = self._best_tap(x)
            place = along(self.line.starts(), self.dim) + tap * self.line.dilation
        if places is None:
            return best, place
        inner = math.prod(line.span for line in self.lines[self.dim + 1 :])
        return best, place * inner + places.gather(self.dim, place)


class AllAxes(Stage):
    """Its weights have the input's rank. A footprint is a tensor, or nested lists if its values are known."""

    dim = -1

    def __init__(self, lines: list[Line], footprint: Any) -> None:
        self.lines, self.footprint = lines, footprint

    def _members(self) -> Tensor | None:
        if self.footprint is not None:
            return torch.as_tensor(self.footprint, device=self.lines[0].device).flatten() != 0
        dims, members = len(self.lines), None
        for at, line in enumerate(self.lines):
            if (own := line.members()) is not None:
                shape = [1] * 2 * dims
                shape[at], shape[dims + at] = own.shape
                members = own.reshape(shape) if members is None else members & own.reshape(shape)
        if members is None:
            return None
        return members.expand(*members.shape[:dims], *(line.taps for line in self.lines)).flatten(-dims)

    def taps(self, x: Tensor, fill: Any) -> Tensor:
        dims = len(self.lines)
        for at, line in enumerate(self.lines):
            x = line.gathered(x, at - dims)
        lead = x.dim() - 2 * dims
        cells = x.permute(*range(lead), *range(lead, x.dim(), 2), *range(lead + 1, x.dim(), 2)).flatten(-dims)
        members = self._members()
        return cells if members is None else cells.where(members, fill)

    def _shifts(self, x: Tensor, fill: Any) -> Iterator[tuple[tuple[int, ...], Tensor]]:
        """Each tap, and its cell in every window."""
        lines: list[Any] = self.lines
        is_listed = isinstance(self.footprint, list)
        for tap in itertools.product(*(range(line.taps) for line in lines)):
            if is_listed and not reduce(lambda entries, at: entries[at], tap, self.footprint):
                continue
            cells = x
            for at, line in enumerate(lines):
                cells = line.shifted(cells, at - len(lines), tap[at])
            yield tap, cells if is_listed or self.footprint is None else cells.where(self.footprint[tap] != 0, fill)

    def total(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        lines: list[Any] = self.lines
        if weights is None:
            # Not a convolution, in which a NaN under a hole would spread.
            return reduce(torch.add, (cells for _, cells in self._shifts(x, 0)))
        if self.footprint is None and _convolves(x, lines):
            return _convolved(x, weights, [line.stride for line in lines], [line.dilation for line in lines])
        products = (cells * _at_tap(weights, tap) for tap, cells in self._shifts(x, 0))
        return reduce(torch.add, products)

    def largest(self, x: Tensor) -> Tensor:
        return reduce(torch.maximum, (cells for _, cells in self._shifts(x, limit(x.dtype, False))))

    def argmax(self, x: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        best, tap = self._best_tap(x)
        places, inner = torch.zeros_like(tap), 1
        for dim in range(-1, -len(self.lines) - 1, -1):
            line = self.lines[dim]
            places = places + (along(line.starts(), dim) + tap % line.taps * line.dilation) * inner
            tap, inner = tap // line.taps, inner * line.span
        return best, places


class Scatters(OneAxis):
    """Sends each cell to its segment."""

    def __init__(self, line: Segments) -> None:
        super().__init__([line], -1)
        self.owners = line.owners()

    def _room(self, x: Tensor, fill: Any) -> Tensor:
        return x.new_full([*x.shape[:-1], self.line.count + 2], fill)

    def _largest_of_owners(self, x: Tensor) -> Tensor:
        return self._room(x, limit(x.dtype, False)).scatter_reduce(-1, self.owners.expand(x.shape), x, "amax")

    def total(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return self._room(x, 0).scatter_add(-1, self.owners.expand(x.shape), x)[..., 1:-1]

    def largest(self, x: Tensor) -> Tensor:
        return self._largest_of_owners(x)[..., 1:-1]

    def argmax(self, x: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        best, cells = self._largest_of_owners(x), self.line.places()
        # The first maximum has the highest merit, unless a NaN has a positive one.
        merit = torch.where(x == best.index_select(-1, self.owners), -cells, -self.line.length)
        merit = self.largest(merit.where(~x.isnan(), cells + 1)).clamp(min=1 - self.line.length)
        return best[..., 1:-1], torch.where(merit > 0, merit - 1, -merit)


def _at_tap(weights: Tensor, tap: Any) -> Tensor:
    index: Any = ..., *(slice(at, at + 1) for at in tap)
    return weights[index]
