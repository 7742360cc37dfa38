"""Graphs in which each task takes a box of some arrays, wherever the edges of their chunks lie."""

import itertools
import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array as Lazy
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from .._arrays import as_array
from .._threads import threads
from .._types import Array

Span = tuple[int, int]
Index = tuple[int, ...]


class Cut(NamedTuple):
    """A task's share of one axis: the start and the end of its results, and of the cells that they need."""

    windows: Span
    cells: Span


Cuts = Sequence[Sequence[Cut]]


class Grid(Layer):
    """A task for each index of a grid. Each is made only when it is asked for, so any graph builds at once."""

    has_legacy_tasks = False

    def __init__(self, name: str, shape: Sequence[int], task: Callable[[Any, Index], Task]) -> None:
        super().__init__()
        self.name, self.shape, self.task = name, shape, task

    def __contains__(self, key: object) -> bool:
        if not (isinstance(key, tuple) and len(key) == len(self.shape) + 1 and key[0] == self.name):
            return False
        return all(0 <= at < count for at, count in zip(key[1:], self.shape, strict=True))

    def __getitem__(self, key: Any) -> Task:
        if key not in self:
            raise KeyError(key)
        return self.task(key, key[1:])

    def __iter__(self) -> Iterator[Any]:
        return itertools.product([self.name], *map(range, self.shape))

    def __len__(self) -> int:
        return math.prod(self.shape)

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> set[Any]:
        return set(self)

    def cull(self, keys: set[Any], all_hlg_keys: Collection[Any]) -> tuple[Layer, dict[Any, set[Any]]]:
        tasks = {key: self.task(key, key[1:]) for key in keys if key in self}
        needs = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, annotations=self.annotations), needs


class Piece(NamedTuple):
    """Along one axis, some cells of a chunk. `None` stands for all."""

    chunk: int
    cells: Span | None


class Boxes:
    """The boxes of one array that the tasks take.

    What a box needs of a chunk is cut out by a task of its own, so that only that travels between workers.
    """

    def __init__(self, array: Lazy, spans: Sequence[Sequence[Span]]) -> None:
        self.source, self.name = array.name, f"piece-{tokenize(array.name, spans)}"
        self.dtype = array.dtype
        # For each axis: its distinct pieces, and which of them make up each span.
        self.pieces: list[list[Piece]] = []
        self.spans: list[list[list[int]]] = []
        for chunks, wanted in zip(array.chunks, spans, strict=True):
            edges = [0, *itertools.accumulate(chunks)]
            known: dict[Piece, int] = {}
            self.spans.append(
                [[known.setdefault(each, len(known)) for each in _pieces(edges, span)] for span in wanted]
            )
            self.pieces.append(list(known))

    def layer(self) -> Grid | None:
        if all(piece.cells is None for pieces in self.pieces for piece in pieces):
            return None
        return Grid(self.name, [len(pieces) for pieces in self.pieces], self._cut_out)

    def _pieces_at(self, index: Index) -> tuple[Index, tuple[Span | None, ...]]:
        chunk, cells = zip(*map(operator.getitem, self.pieces, index), strict=True)
        return chunk, cells

    def _cut_out(self, key: Any, index: Index) -> Task:
        chunk, cells = self._pieces_at(index)
        return Task(key, _copy, TaskRef((self.source, *chunk)), cells)

    def _piece(self, index: Index) -> TaskRef:
        chunk, cells = self._pieces_at(index)
        return TaskRef((self.name, *index) if any(cells) else (self.source, *chunk))

    def box(self, index: Index) -> Task | TaskRef:
        along = [spans[at] for spans, at in zip(self.spans, index, strict=True)]
        pieces = [self._piece(each) for each in itertools.product(*along)]
        return pieces[0] if len(pieces) == 1 else Task(None, _join, tuple(map(len, along)), *pieces)


def _pieces(edges: list[int], span: Span) -> Iterator[Piece]:
    start, end = span
    if end > edges[-1]:
        # The axis wraps.
        yield from itertools.chain(_pieces(edges, (start, edges[-1])), _pieces(edges, (0, end - edges[-1])))
        return
    for chunk in range(bisect_right(edges, start) - 1, bisect_left(edges, end)):
        first, length = edges[chunk], edges[chunk + 1] - edges[chunk]
        cells = max(start - first, 0), min(end - first, length)
        if length:
            yield Piece(chunk, None if cells == (0, length) else cells)


def _copy(chunk: Any, cells: Sequence[Span | None]) -> Array:
    # A view would keep its whole chunk in memory, unknown to Dask.
    return as_array(chunk, "a chunk")[tuple(slice(*span or [None]) for span in cells)].copy("K")


def _join(shape: Index, *pieces: Any) -> Array:
    nested: list[Any] = [as_array(piece, "a chunk") for piece in pieces]
    for count in reversed(shape[1:]):
        nested = [nested[start : start + count] for start in range(0, len(nested), count)]
    return np.block(nested)


@dataclass(frozen=True)
class Results:
    """A layer with a task for each combination of cuts, and the graph beneath it."""

    name: str
    graph: HighLevelGraph

    def array(self, chunks: Sequence[Sequence[int]], dtype: np.dtype[Any], item: int | None = None) -> Lazy:
        """What the tasks return, or one item of that."""
        name, graph = self.name, self.graph
        if item is not None:
            name = f"getitem-{tokenize(self.name, item)}"
            layer = Grid(name, [len(each) for each in chunks], partial(_item_task, self.name, item))
            graph = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {self.name}})
        return Lazy(graph, name, tuple(map(tuple, chunks)), meta=np.empty((0,) * len(chunks), dtype))


def _item_task(source: str, item: int, key: Any, index: Index) -> Task:
    return Task(key, operator.getitem, TaskRef((source, *index)), item)


def for_each_cut(label: str, function: Callable[..., Any], cuts: Cuts, *arrays: Lazy | None) -> Results:
    """Calls `function(cut of each axis, *boxes)`. Arrays are broadcast where their length is 1; `None` stays so."""
    present = [array for array in arrays if array is not None]
    name = f"{label}-{tokenize(function, cuts, [None if array is None else array.name for array in arrays])}"
    below = HighLevelGraph.merge(*(array.dask for array in present))
    layers, dependencies = dict(below.layers), {**below.dependencies, name: set()}
    inputs: list[Boxes | None] = []
    for array in arrays:
        if array is None:
            inputs.append(None)
            continue
        spans = [[cut.cells if n > 1 else (0, 1) for cut in axis] for axis, n in zip(cuts, array.shape, strict=True)]
        inputs.append(boxes := Boxes(array, spans))
        dependencies[name] |= set(array.__dask_layers__())
        if (pieces := boxes.layer()) is not None:
            layers[pieces.name], dependencies[pieces.name] = pieces, set(array.__dask_layers__())
            dependencies[name].add(pieces.name)
    layers[name] = Grid(name, [len(axis) for axis in cuts], partial(_box_task, function, cuts, inputs))
    return Results(name, HighLevelGraph(layers, dependencies))


def _box_task(function: Callable[..., Any], cuts: Cuts, inputs: Sequence[Boxes | None], key: Any, index: Index) -> Task:
    place = tuple(map(operator.getitem, cuts, index))
    return Task(
        key, _run, function, place, [own and own.dtype for own in inputs], *(own and own.box(index) for own in inputs)
    )


def _run(function: Callable[..., Any], place: Sequence[Cut], dtypes: Sequence[Any], *boxes: Any) -> Any:
    # Dask already runs a task on each core.
    with threads(1):
        return function(
            place, *(box if box is None else _checked(box, dtype) for box, dtype in zip(boxes, dtypes, strict=True))
        )


def _checked(box: Any, declared: np.dtype[Any]) -> Array:
    """A box as an array. The results of one of another type would be cast, unseen, to the type that was declared."""
    array = as_array(box, "a chunk")
    if not np.can_cast(array.dtype, declared, "equiv"):
        raise TypeError(
            f"a chunk has dtype {array.dtype}, but its Dask array declares {declared}. A packed netCDF variable "
            f"does that: open it with xarray, or call map_blocks(lambda chunk: chunk, dtype='{array.dtype}') first"
        )
    return array


def chunks_of(cuts: Cuts) -> list[list[int]]:
    return [[end - start for (start, end), _ in axis] for axis in cuts]
