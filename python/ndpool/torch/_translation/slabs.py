"""Cuts a call into slabs, so that what it gathers takes little memory at any one time."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._private import can_recompute, example, is_fixed

# In bytes. No call is cut for the sake of less.
SMALLEST_BUDGET = 2 << 20
# A cut must leave no more than this share of the memory. Otherwise most of that is in the cells that slabs share.
_WORTH_A_CUT = 0.8

# For each axis, the first of a slab's results and how many it has. `None` stands for all.
Box = list[tuple[int, int] | None]


def parts_within(budget: float, counts: Sequence[int], memory: Callable[[list[int]], float]) -> list[int]:
    """How many parts to cut each axis of a result into. `memory` gives the bytes that a slab of some shape takes."""
    known = [example(count) for count in counts]
    shape = list(known)
    for axis, count in enumerate(counts):
        while is_fixed(count) and (now := memory(shape)) > max(budget, SMALLEST_BUDGET):
            halved = [(n + 1) // 2 if own == axis else n for own, n in enumerate(shape)]
            if memory(halved) > _WORTH_A_CUT * now:
                break
            shape = halved
    return [-(-count // max(n, 1)) or 1 for count, n in zip(known, shape, strict=True)]


def in_slabs(
    compute: Callable[[Sequence[Any], Box], Any],
    tensors: Sequence[Any],
    counts: Sequence[int],
    parts: list[int],
    planes: int,
) -> Any:
    """Joins the lists of results that `compute` gives for each slab, from `tensors` cut along the axes of `planes`.

    For a gradient, each slab is computed again, and so keeps nothing meanwhile.
    """
    recomputes = max(parts) > 1 and torch.is_grad_enabled() and can_recompute()

    def joined(tensors: Sequence[Any], box: Box) -> Any:
        axis = len(box)
        if axis == len(parts):
            if recomputes:
                return checkpoint(lambda: compute(tensors, box), use_reentrant=False, preserve_rng_state=False)
            return compute(tensors, box)
        if parts[axis] == 1:
            return joined(tensors, [*box, None])
        starts = [part * counts[axis] // parts[axis] for part in range(parts[axis] + 1)]
        sizes = [end - start for start, end in pairwise(starts)]
        pieces = [_pieces(own, axis, sizes) if axis < planes else [own] * len(sizes) for own in tensors]
        results = [
            joined(own, [*box, (start, size)]) for start, size, *own in zip(starts, sizes, *pieces, strict=False)
        ]
        return [torch.cat(own, axis) for own in zip(*results, strict=True)]

    return joined(tensors, [])


def _pieces(tensor: Tensor | None, axis: int, sizes: list[int]) -> Sequence[Tensor | None]:
    is_shared = tensor is None or example(tensor.shape[axis]) == 1
    return [tensor] * len(sizes) if tensor is None or is_shared else tensor.split(sizes, axis)
