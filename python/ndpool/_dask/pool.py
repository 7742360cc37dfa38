"""`pool`, `global_pool` and the named functions on a Dask array."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array as Lazy
from dask.array.wrap import zeros

from .._call import Operands, Spec
from .._native import Whole, part_operator
from .._types import Array
from .cuts import ByOffsets, comfortable_cells, largest_chunk, share_out, spans
from .expressions import as_graph, like
from .graph import Cut, Results, chunks_of, for_each_cut
from .request import Beside, Request, read
from .states import Merger

# The most partial states that one task of a tree merges.
_FAN_IN = 16


def lazy_pool(source: Any, spec: Spec, return_indices: bool, out: Any, operands: Operands) -> Any:
    if out is not None:
        raise TypeError("out cannot be used with a Dask array, whose result is lazy: write it with dask.array.store")
    x = as_graph(source)
    request, whole, beside = read(x, spec, return_indices, operands)
    dtypes = [request.result_dtype, np.dtype(np.int64)] if return_indices else [request.result_dtype]
    if 0 in whole.shape:
        arrays = [zeros(whole.shape, dtype=dtype, chunks=-1) for dtype in dtypes]
    else:
        results, chunks = (_tree if _is_tree(x, spec, whole) else _parts)(x, beside, request, whole)
        arrays = [results.array(chunks, dtype, item if return_indices else None) for item, dtype in enumerate(dtypes)]
    if spec.form == "squeezed":
        arrays = [array[tuple(0 if axis in whole.axes else slice(None) for axis in range(x.ndim))] for array in arrays]
    arrays = [like(source, array) for array in arrays]
    return tuple(arrays) if return_indices else arrays[0]


def _parts(x: Lazy, beside: Beside, request: Request, whole: Whole) -> tuple[Results, list[list[int]]]:
    """Each task gathers the cells of its windows."""
    offsets = request.operands.offsets
    cuts = share_out(x, whole if offsets is None else ByOffsets(whole, offsets, x.shape))
    return for_each_cut("pool", partial(_pool_part, request), cuts, x, *beside), chunks_of(cuts)


def _pool_part(request: Request, place: Sequence[Cut], cells: Array, mask: Any, cell_weights: Any) -> Any:
    operands = request.operands._replace(mask=mask, cell_weights=cell_weights)
    if request.weights_axis is not None:
        operands = operands._replace(weights=operands.weights[slice(*place[request.weights_axis].cells)])
    shape, first = list(request.shape), 0
    if operands.offsets is not None:
        # Only its offsets say where a part lies along this axis.
        axis = request.axes[0]
        shape[axis], first = cells.shape[axis], place[axis].cells[0]
        operands = operands._replace(offsets=operands.offsets[slice(*place[axis].windows)] - first)
    part = part_operator(request.spec.operator(), shape, [cut.windows for cut in place])
    results = part.forward(cells, request.return_indices, None, operands)
    return (
        (results[0], np.where(results[1] < 0, -1, results[1] + first)) if request.return_indices and first else results
    )


def _is_tree(x: Lazy, spec: Spec, whole: Whole) -> bool:
    """Whether each axis is kept or has one bin, and some bin lies in several chunks."""
    counts = whole.shape
    if not whole.mergeable or spec.output_size is None or spec.has_offsets:
        return False
    is_global = all(count in (1, length) for count, length in zip(counts, x.shape, strict=True))
    return is_global and any(count == 1 and chunks > 1 for count, chunks in zip(counts, x.numblocks, strict=True))


def _tree(x: Lazy, beside: Beside, request: Request, whole: Whole) -> tuple[Results, list[list[int]]]:
    """Each chunk gives partial states of its own, and those are merged a few at a time."""
    reduced = [count == 1 for count in whole.shape]
    merger = Merger.of(request, beside)
    lengths = [length if is_reduced else 1 for length, is_reduced in zip(x.shape, reduced, strict=True)]

    def cut(array: Lazy, cells: Sequence[int]) -> list[list[Cut]]:
        """A task has one window of so many cells on a reduced axis, and so many windows of one on any other."""
        return [
            [Cut((at, at + 1) if is_reduced else span, span) for at, span in enumerate(spans(length, step))]
            for length, step, is_reduced in zip(array.shape, cells, reduced, strict=True)
        ]

    def kernel(cuts: list[list[Cut]]) -> list[int]:
        return [cuts[axis][0].cells[1] if reduced[axis] else 1 for axis in range(x.ndim)]

    cuts = cut(x, largest_chunk(x))
    results = for_each_cut("states", partial(merger.of_cells, kernel(cuts)), cuts, x, *beside)
    while True:
        array = results.array(chunks_of(cuts), merger.dtype)
        room = min(comfortable_cells(array) // math.prod(largest_chunk(array)), _FAN_IN)
        cells = largest_chunk(array)
        for axis in reversed([axis for axis in range(x.ndim) if reduced[axis]]):
            cells[axis] = min(room, array.shape[axis])
            room //= cells[axis]
        cuts = cut(array, cells)
        if chunks_of(cuts) == [[1] if reduced[axis] else list(array.chunks[axis]) for axis in range(x.ndim)]:
            finish = partial(_results, merger, kernel(cuts), lengths)
            return for_each_cut("pool", finish, cuts, array), chunks_of(cuts)
        results = for_each_cut("merge", partial(merger.merged, kernel(cuts)), cuts, array)


def _results(merger: Merger, factor: list[int], kernel: list[int], place: Sequence[Cut], states: Array) -> Any:
    results = merger.finished(factor, kernel, False, place, states)
    return results if merger.request.return_indices else results[0]
