"""The cells that some windows read, with their padding and their masks, and the stages that pool them."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._call import Operands, Spec
from .._private import is_known
from .._windows import counts_cells
from .lines import Line, Segments, along
from .stages import AllAxes, OneAxis, Scatters, Stage, limit

# Up to this, a float32 holds every whole number.
EXACT_SINGLE = 2**24


class Slab(NamedTuple):
    """The tensors that may differ from plane to plane. Each has the input's rank, with the pooled axes last."""

    x: Tensor
    mask: Tensor | None = None
    cell_weights: Tensor | None = None
    weights: Tensor | None = None
    samples: Tensor | None = None
    # For draws: where each window is in the whole result.
    positions: Tensor | None = None


def _both(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return a if b is None else b if a is None else a & b


def across(flags: Iterable[Tensor | None]) -> Tensor | None:
    """Where all hold, given a list of flags for each of the last axes."""
    entries = list(flags)
    placed = (None if own is None else along(own, at - len(entries)) for at, own in enumerate(entries))
    return reduce(_both, placed)


def has_one_stage(spec: Spec, slab: Slab) -> bool:
    return spec.footprint is not None or slab.weights is not None


def may_be_empty(spec: Spec, slab: Slab) -> bool:
    """Whether a window may have too few valid cells."""
    has_gaps = spec.footprint is not None or spec.has_offsets
    return has_gaps or counts_cells(spec, slab.mask) or slab.cell_weights is not None


class Windows:
    def __init__(self, spec: Spec, slab: Slab, lines: list[Line], dtype: torch.dtype, shared: Operands) -> None:
        """`dtype` is the type to work in. Of what all slabs share, `axis_weights` are a list."""
        self.spec, self.lines, self.seed, self.input_type = spec, lines, shared.seed, slab.x.dtype
        self.may_be_empty = may_be_empty(spec, slab) or (spec.op == "mean" and shared.weighs_taps())
        self.all_axes = AllAxes(lines, spec.footprint)
        # The last axis comes first, so that of equal cells the first in row-major order wins.
        dims = range(-1, -len(lines) - 1, -1)
        self.stages: list[Stage] = [self.all_axes] if has_one_stage(spec, slab) else [OneAxis(lines, d) for d in dims]
        if isinstance(lines[0], Segments):
            self.stages = [Scatters(lines[0])]
        # For each stage.
        self.tap_weights: list[Any] = [None] * len(self.stages)
        if slab.weights is not None or shared.axis_weights is not None:
            given = [slab.weights] if slab.weights is not None else shared.axis_weights[::-1]
            self.tap_weights = [own.to(dtype) for own in given]
        self.positions = slab.positions
        if self.positions is not None:
            for dim in dims:
                self.positions = self.positions.narrow(dim, lines[dim].start, lines[dim].count)

        shape = slab.x.shape[-len(lines) :]
        value = spec.padding_value if slab.x.is_floating_point() else int(spec.padding_value)
        self.cells = self._spanned(slab.x, shape, bool(value) if slab.x.dtype == torch.bool else value).to(dtype)
        valid = None if slab.mask is None else self._spanned(slab.mask, shape, True)
        if spec.skip_nan and slab.x.is_floating_point():
            valid = _both(valid, ~self.cells.isnan())
        self.cell_weights = None
        if slab.cell_weights is not None:
            self.cell_weights = self._spanned(slab.cell_weights, shape, 1).to(dtype)
            valid = _both(valid, self.cell_weights != 0)
        # `None` if all are.
        self.valid = _both(valid, across(line.inside() for line in lines))

    def _spanned(self, x: Tensor, shape: Any, constant: Any) -> Tensor:
        x = x.expand(*x.shape[: -len(shape)], *shape)
        for at, line in enumerate(self.lines):
            x = line.spanned(x, at - len(shape))
        return self._with_constant(x, constant)

    def _with_constant(self, x: Tensor, constant: Any) -> Tensor:
        copied = across(None if (own := line.constants()) is None else ~own for line in self.lines)
        return x if copied is None else x.where(copied, constant)

    def only_valid(self, values: Tensor, other: Any = 0) -> Tensor:
        return values if self.valid is None else values.where(self.valid, other)

    def read_cells(self) -> Tensor:
        """The valid cells, and 0 for others. So too for those in no window, whose NaN would spoil a gradient."""
        is_read = across(line.is_read() for line in self.lines) if self.cells.requires_grad else None
        return self.only_valid(self.cells if is_read is None else self.cells.where(is_read, 0))

    def _plane(self, dtype: torch.dtype) -> Tensor:
        return torch.ones([line.span for line in self.lines], dtype=dtype, device=self.cells.device)

    def ones(self, dtype: torch.dtype) -> Tensor:
        """1 for each valid cell, and else 0. It may lack the axes of the planes."""
        return self._plane(dtype) if self.valid is None else self._plane(dtype) * self.valid

    def weights(self) -> Tensor:
        """The weight of each valid cell, and else 0."""
        return self.ones(self.cells.dtype) if self.cell_weights is None else self.only_valid(self.cell_weights)

    @property
    def area(self) -> int:
        """The most taps of a window."""
        return math.prod(line.taps for line in self.lines)

    def shares(self, dtype: torch.dtype) -> list[Any]:
        """For each stage, the weights of its taps. Those of area bins are whole numbers if `dtype` needs that."""
        if self.spec.bins != "area":
            return self.tap_weights
        lines: list[Any] = self.lines[::-1]
        shares = [(line.shares(), line) for line in lines]
        is_float = dtype.is_floating_point
        return [own if own is None or not is_float else own.to(dtype) / line.total for own, line in shares]

    def total(self, x: Tensor, weights: list[Any] | None = None) -> Tensor:
        """`weights` has an entry for each stage."""
        if self.all_axes in self.stages and weights and weights[0] is not None:
            # Each channel may have its own.
            x = x.expand(self.cells.shape)
        for stage, own in zip(self.stages, weights or [None] * len(self.stages), strict=True):
            x = stage.total(x, own)
        return x

    def whole_total(self, x: Tensor, largest: int, weights: list[Any] | None = None) -> Tensor:
        """The exact sums of whole numbers up to `largest`, as int64. Floats are faster, if they hold them."""
        is_weighted = any(own is not None for own in weights or ())
        if is_known(self.area < EXACT_SINGLE // largest) and not is_weighted:
            return self.total(x.float()).round().long()
        return self.total(x.long(), weights)

    def counts(self) -> Tensor:
        """The valid cells of each window."""
        if self.spec.op == "mean" and self.tap_weights[0] is not None:
            dtype = self.cells.dtype
            return self.total(self.ones(dtype), [(own != 0).to(dtype) for own in self.tap_weights]).round().long()
        return self.whole_total(self.ones(torch.bool), 1)

    def padding(self, dtype: torch.dtype) -> Tensor | int:
        """The taps of padding without a mode that each window has, if its mean counts them."""
        inside = across(line.inside() for line in self.lines)
        if inside is None or not self.spec.count_include_pad:
            return 0
        padded: Any = across(line.within_padding() for line in self.lines)
        return self.whole_total(padded & ~inside, 1).to(dtype)

    def largest(self, x: Tensor) -> Tensor:
        return reduce(lambda x, stage: stage.largest(x), self.stages, x)

    def _argmax(self, keys: Tensor) -> Any:
        places = None
        for stage in self.stages:
            keys, places = stage.argmax(keys, places)
        return keys, places

    def argmax(self, keys: Tensor) -> Tensor:
        """The row-major place in the span of each window's first valid maximum, or of its last NaN."""
        lowest = limit(keys.dtype, False)
        best, places = self._argmax(self.only_valid(keys.detach(), lowest))
        if self.valid is not None or self.spec.footprint is not None:
            places = places.where(best != lowest, self._argmax(self.ones(torch.float32))[1])
        chosen: Tensor = places
        return chosen

    def at(self, x: Tensor, places: Tensor) -> Tensor:
        dims = len(self.lines)
        return x.flatten(-dims).gather(-1, places.flatten(-dims)).reshape(places.shape)

    def indices(self, places: Tensor) -> Tensor:
        """Those of the input's cells at these places of the span, and -1 for a constant."""
        indices = places.new_zeros(())
        for at, line in enumerate(self.lines):
            indices = indices * line.length + along(line.sources(), at - len(self.lines))
        return self._with_constant(indices, -1).flatten()[places]
