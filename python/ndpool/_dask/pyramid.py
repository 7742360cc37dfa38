"""`pyramid` on a Dask array."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array as Lazy

from .._call import Operands, Spec
from .._levels import Kernels, in_memory, level_by_level
from .._native import Whole
from .._types import Array
from .cuts import comfortable_cells, largest_chunk, share_out
from .graph import Cut, Cuts, chunks_of, for_each_cut
from .request import read, resolve
from .states import Merger

# A chunk's own levels end once a result covers this many cells. Further ones would have uselessly small chunks.
_SMALL = 512
# Partial states that cover this many cells each cost little beside the source.
_FEW = 64
# Up to this many chunks of a level are merged into one of the next.
_FAN_IN = 27


def lazy_pyramid(x: Lazy, spec: Spec, kernels: Kernels, operands: Operands) -> list[Any]:
    """A task makes the first levels of its own box, and hands on the partial states of the last, for the rest."""
    request, whole, mask = read(x, spec, False, operands)
    if not whole.mergeable or x.size == 0 or not kernels:
        return level_by_level(x, spec, kernels, operands._replace(mask=mask))
    axes: Any = spec.axes
    sizes = [[kernel[axes.index(axis)] if axis in axes else 1 for axis in range(x.ndim)] for kernel in kernels]
    depth = _own_levels(x, sizes)
    merger = Merger(request, mask is not None)

    cuts = share_out(x, resolve(x, spec._replace(kernel_size=kernels[depth - 1]), operands.dtype))
    head = partial(_first_levels, merger, kernels[:depth], sizes[depth - 1] if depth < len(sizes) else None)
    results = for_each_cut("pyramid", head, cuts, x, mask)
    levels = [results.array(_shrunk(cuts, sizes[level]), request.result_dtype, level) for level in range(depth)]
    item = depth
    for before, kernel in zip(sizes[depth - 1 :], sizes[depth:], strict=False):
        states = results.array(chunks_of(cuts), merger.dtype, item)
        factor = [-(-size // earlier) for size, earlier in zip(kernel, before, strict=True)]
        merging = Spec("general", "max", None, kernel_size=factor, ceil_mode=True).operator()
        cells = [
            chunk * (each if math.prod(factor) <= _FAN_IN else 1)
            for chunk, each in zip(largest_chunk(states), factor, strict=True)
        ]
        cuts = share_out(states, Whole(merging, states.shape, np.dtype(bool), None), cells)
        results, item = for_each_cut("pyramid", partial(merger.finished, factor, kernel, True), cuts, states), 1
        levels.append(results.array(chunks_of(cuts), request.result_dtype, 0))
    return levels


def _own_levels(x: Lazy, kernels: Kernels) -> int:
    """How many levels to make straight from the source: if it can be, without moving a cell to another chunk."""
    wanted = next((level for level, kernel in enumerate(kernels, 1) if math.prod(kernel) >= _SMALL), len(kernels))
    split = [(axis, chunk) for axis, chunk in enumerate(largest_chunk(x)) if x.numblocks[axis] > 1]
    for level in range(wanted, 0, -1):
        kernel = kernels[level - 1]
        if all(chunk % kernel[axis] == 0 for axis, chunk in split) and (level == wanted or math.prod(kernel) >= _FEW):
            return level
    fitting = sum(math.prod(map(max, kernel, largest_chunk(x))) <= comfortable_cells(x) for kernel in kernels[:wanted])
    return max(fitting, 1)


def _shrunk(cuts: Cuts, kernel: Sequence[int]) -> list[list[int]]:
    return [[-((start - end) // size) for _, (start, end) in axis] for axis, size in zip(cuts, kernel, strict=True)]


def _first_levels(
    merger: Merger,
    kernels: Kernels,
    handed_on: list[int] | None,
    place: Sequence[Cut],
    cells: Array,
    mask: Array | None = None,
) -> list[Array]:
    levels = in_memory(cells, merger.request.spec, kernels, merger.request.operands._replace(mask=mask))
    return levels if handed_on is None else [*levels, merger.of_cells(handed_on, place, cells, mask)]
