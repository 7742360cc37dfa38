"""`pyramid` on a Dask array."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array as Lazy

from .._call import Operands, Spec
from .._levels import Kernels, in_memory
from .._native import Whole
from .._types import Array
from .cuts import WindowTooLargeError, comfortable_cells, largest_chunk, share_out, spans
from .expressions import as_graph, like
from .graph import Cut, Cuts, chunks_of, for_each_cut
from .pool import lazy_pool
from .request import Beside, Request, read, resolve
from .states import Merger

# The cells of a chunk that is worth a file of its own.
_USEFUL = 64**3
# A chunk's own levels end once a result covers this many cells. Further ones would leave a task next to nothing.
_SMALL = 512
# Partial states that cover this many cells each cost little beside the source.
_FEW = 64
# Up to this many chunks of a level are merged into one of the next.
_FAN_IN = 27


def lazy_pyramid(source: Any, spec: Spec, kernels: Kernels, operands: Operands) -> list[Any]:
    x = as_graph(source)
    request, whole, beside = read(x, spec, False, operands)
    if whole.mergeable and x.size and kernels:
        levels = _in_one_pass(x, beside, request, kernels)
    else:
        levels = _each_from_the_source(x, spec, kernels, operands._replace(**beside._asdict()))
    return [like(source, _in_useful_chunks(level, x)) for level in levels]


def _each_from_the_source(x: Lazy, spec: Spec, kernels: Kernels, operands: Operands) -> list[Lazy]:
    levels: list[Lazy] = []
    for kernel in kernels:
        try:
            levels.append(lazy_pool(x, spec._replace(kernel_size=tuple(kernel)), False, None, operands))
        except WindowTooLargeError as error:
            advice = f"pass levels={len(levels)} or fewer" if levels else "pass a smaller factor"
            raise ValueError(f"level {len(levels) + 1} of the pyramid is too coarse, so {advice}: {error}") from None
    return levels


def _in_useful_chunks(level: Lazy, x: Lazy) -> Lazy:
    """Joins neighbouring chunks, which shrink with each level, until they are worth storing or like the source's."""
    while 0 < math.prod(cells := largest_chunk(level)) < _USEFUL:
        limits = zip(cells, largest_chunk(x), level.shape, strict=True)
        joined = [2 * own if own < min(source, length) else own for own, source, length in limits]
        if joined == cells:
            break
        cuts = [[Cut(span, span) for span in spans(n, step)] for n, step in zip(level.shape, joined, strict=True)]
        level = for_each_cut("join", _box, cuts, level).array(chunks_of(cuts), level.dtype)
    return level


def _box(place: Sequence[Cut], cells: Array) -> Array:
    return cells


def _in_one_pass(x: Lazy, beside: Beside, request: Request, kernels: Kernels) -> list[Lazy]:
    """A task makes the first levels of its own box, and hands on the partial states of the last, for the rest."""
    spec, operands = request.spec, request.operands
    axes: Any = spec.axes
    sizes = [[kernel[axes.index(axis)] if axis in axes else 1 for axis in range(x.ndim)] for kernel in kernels]
    depth = _own_levels(x, sizes)
    merger = Merger.of(request, beside)

    cuts = share_out(x, resolve(x, spec._replace(kernel_size=kernels[depth - 1]), operands.dtype))
    head = partial(_first_levels, merger, kernels[:depth], sizes[depth - 1] if depth < len(sizes) else None)
    results = for_each_cut("pyramid", head, cuts, x, *beside)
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
    mask: Array | None,
    weights: Array | None,
) -> list[Array]:
    levels = in_memory(
        cells, merger.request.spec, kernels, merger.request.operands._replace(mask=mask, cell_weights=weights)
    )
    return levels if handed_on is None else [*levels, merger.of_cells(handed_on, place, cells, mask, weights)]
