"""Tasks that make, merge and finish the core's partial states, for windows that no task holds whole.

Kernels and factors here have an entry for every axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._native import States, Whole
from .._types import Array
from .graph import Cut
from .request import Beside, Request


@dataclass(frozen=True)
class Merger:
    """What the tasks of one request need. Unlike the core's own objects, it can be pickled."""

    request: Request
    masked: bool
    # The type of the weights of cells, if there are any.
    cell_weights: np.dtype[Any] | None

    @classmethod
    def of(cls, request: Request, beside: Beside) -> "Merger":
        return cls(request, beside.mask is not None, None if beside.cell_weights is None else beside.cell_weights.dtype)

    def _states(self) -> States:
        request = self.request
        whole = Whole(request.spec.operator(), request.shape, request.dtype, request.result_dtype)
        return States(whole, self.masked, self.cell_weights, request.return_indices)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._states().dtype

    def of_cells(self, kernel: Sequence[int], place: Sequence[Cut], cells: Array, mask: Any, weights: Any) -> Array:
        return self._states().of_cells(cells, mask, weights, [cut.cells[0] for cut in place], kernel)

    def merged(self, factor: Sequence[int], place: Sequence[Cut], states: Array) -> Array:
        return self._states().merge(states, factor, None, True)[0]

    def finished(
        self, factor: Sequence[int], kernel: Sequence[int], keep: bool, place: Sequence[Cut], states: Array
    ) -> list[Array]:
        """The results of the merged states, whose windows have this kernel in the source.

        Their indices follow if the request has any, and then the merged states if it is to `keep` them.
        """
        finish = self.request.result_dtype, kernel, [cut.windows for cut in place]
        return self._states().merge(states, factor, finish, keep)
