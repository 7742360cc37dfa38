"""Shares out an array's windows among tasks, so that the results have regular chunks."""

import math
from collections.abc import Sequence

import dask
from dask.array.core import Array as Lazy
from dask.utils import format_bytes, parse_bytes

from .._native import Whole
from .._types import Array
from .graph import Cut, Cuts

# A task must hold each of its windows whole, and workers have a few gigabytes for each task.
MAX_WINDOW_BYTES = 1 << 30


class WindowTooLargeError(ValueError):
    pass


class ByOffsets:
    """Stands in for a `Whole` whose offsets are known. They have a row for each window."""

    def __init__(self, whole: Whole, offsets: Array, lengths: Sequence[int]) -> None:
        self.shape, self._whole, self._offsets = whole.shape, whole, offsets
        self._axis, self._length = whole.axes[0], lengths[whole.axes[0]]

    def cells_with_halo(self, axis: int, start: int, end: int) -> tuple[int, int]:
        if axis != self._axis:
            return self._whole.cells_with_halo(axis, start, end)
        # An axis without a cell cannot be pooled.
        first = min(int(self._offsets[start, 0]), self._length - 1)
        return first, max(int(self._offsets[end - 1, 1]), first + 1)

    def windows_in(self, axis: int, cells: int) -> int:
        return self._whole.windows_in(axis, cells)

    def overlap(self, axis: int) -> int:
        """The cells that a window usually shares with the next."""
        return int((self._offsets[:-1, 1] - self._offsets[1:, 0]).mean()) if axis == self._axis else 0

    def most_cells(self, axis: int, windows: int) -> int:
        """Those of any so many neighbouring windows."""
        starts, stops = self._offsets.T
        return (
            max(int((stops[windows - 1 :] - starts[: len(starts) - windows + 1]).max()), 1)
            if axis == self._axis
            else windows
        )


def largest_chunk(array: Lazy) -> list[int]:
    return [int(max(sizes)) for sizes in array.chunks]


def comfortable_cells(array: Lazy) -> int:
    """How many of an array's cells one task may well take."""
    usual: int = parse_bytes(dask.config.get("array.chunk-size")) // array.itemsize
    return max(2 * math.prod(largest_chunk(array)), usual)


def share_out(array: Lazy, whole: Whole | ByOffsets, cells: Sequence[int] | None = None) -> Cuts:
    """Cuts that advance by about `cells` along each axis, by default a chunk, unless that makes a task too large."""
    counts = whole.shape
    steps = [whole.windows_in(axis, each) for axis, each in enumerate(cells or largest_chunk(array))]

    def cells_of(axis: int, windows: int) -> int:
        if isinstance(whole, ByOffsets):
            return whole.most_cells(axis, windows)
        # In the middle, where padding shortens them least.
        first = (counts[axis] - windows) // 2
        start, end = whole.cells_with_halo(axis, first, first + windows)
        return end - start

    def box() -> int:
        return math.prod(cells_of(axis, step) for axis, step in enumerate(steps))

    def halving_leaves(axis: int) -> float:
        return cells_of(axis, -(-steps[axis] // 2)) / cells_of(axis, steps[axis])

    for axis in (axis for axis, count in enumerate(counts) if count > 1):
        # Over chunks that are shorter than the windows' overlap, tasks would mostly gather what their neighbours do.
        overlap = whole.overlap(axis) if isinstance(whole, ByOffsets) else 2 * cells_of(axis, 1) - cells_of(axis, 2)
        while steps[axis] < counts[axis] and cells_of(axis, steps[axis]) < 2 * overlap:
            steps[axis] = min(2 * steps[axis], counts[axis])

    most = max(MAX_WINDOW_BYTES // array.itemsize, math.prod(largest_chunk(array)))
    window = [cells_of(axis, 1) for axis in range(array.ndim)]
    if math.prod(window) > most:
        raise WindowTooLargeError(
            f"a window spans {window} cells, or {format_bytes(math.prod(window) * array.itemsize)}, but on a Dask "
            f"array one task must hold it, and the limit is {format_bytes(MAX_WINDOW_BYTES)}; only global_pool and "
            "pyramid with max, min, sum, mean, var, std or count take larger ones"
        )
    comfortable = min(comfortable_cells(array), most)
    while box() > comfortable and max(steps) > 1:
        axis = min((axis for axis, step in enumerate(steps) if step > 1), key=halving_leaves)
        # Where windows overlap much, smaller tasks would each need nearly the same cells.
        if halving_leaves(axis) > 0.75 and box() <= most:
            break
        steps[axis] = -(-steps[axis] // 2)
    return [
        [Cut(windows, whole.cells_with_halo(axis, *windows)) for windows in spans(count, step)]
        for axis, (count, step) in enumerate(zip(counts, steps, strict=True))
    ]


def spans(length: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, length)) for start in range(0, length, step)]
