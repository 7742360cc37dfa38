"""Moves the pooled axes of a call last, in the array's own order, and back."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from ..._call import Spec
from .._windows import each, pooled_axes, stride_of

# The fields of a spec that may have an entry for each pooled axis.
_PER_AXIS = "kernel_size", "output_size", "stride", "padding", "dilation", "padding_mode"


class Axes:
    def __init__(self, spec: Spec, rank: int) -> None:
        self.form, self.rank, self.given = spec.form, rank, pooled_axes(spec, rank)
        self.pooled, self.end = sorted(self.given), list(range(rank - len(self.given), rank))

    def last(self, tensor: Tensor) -> Tensor:
        """It may lack leading axes."""
        tensor = self.with_rank(tensor)
        return tensor if self.pooled == self.end else tensor.movedim(self.pooled, self.end)

    def with_rank(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.dim() == self.rank else tensor[(None,) * (self.rank - tensor.dim())]

    def restored(self, y: Tensor) -> Tensor:
        if self.form == "pyramid":
            return y.movedim(y.dim() - 1, self.pooled[0])
        if self.form == "squeezed":
            return y.reshape(y.shape[: -len(self.end)])
        return y if self.pooled == self.end else y.movedim(self.end, self.pooled)

    def flat_result(self, y: Tensor) -> Tensor:
        """A result with one last axis for its windows."""
        if self.form == "pyramid":
            return y.movedim(self.pooled[0], -1)
        if self.form == "squeezed":
            return y.unsqueeze(-1)
        # Batched gradients have a rule for `reshape`, and none for `flatten`.
        y, count = self.last(y), len(self.pooled)
        return y.reshape(*y.shape[:-count], math.prod(y.shape[-count:]))

    def ordered(self, entries: Any) -> list[Any]:
        """Those of an argument that has one for each pooled axis, in their new order."""
        return [each(entries, len(self.given))[self.given.index(axis)] for axis in self.pooled]

    def kernel(self, kernel: Tensor) -> Tensor:
        """Weights or a footprint, with their axes in the new order."""
        lead = kernel.dim() - len(self.given)
        return kernel.permute(*range(lead), *self.ordered(list(range(lead, kernel.dim()))))

    def in_order(self, spec: Spec) -> Spec:
        """The spec, with its entries for the axes in their new order."""
        if self.given == self.pooled:
            return spec
        footprint = spec.footprint
        if isinstance(footprint, list):
            footprint = np.transpose(footprint, self.ordered(list(range(len(self.given))))).tolist()
        spec = spec._replace(
            stride=stride_of(spec), footprint=self.kernel(footprint) if isinstance(footprint, Tensor) else footprint
        )
        fields = {name: getattr(spec, name) for name in _PER_AXIS}
        ordered: dict[str, Any] = {name: self.ordered(value) for name, value in fields.items() if value is not None}
        return spec._replace(**ordered)
