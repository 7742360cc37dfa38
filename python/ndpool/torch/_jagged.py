"""Global pooling of a jagged nested tensor, as that of its values by its offsets."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._call import BROADCAST, Fields, Operands, by_name
from ._private import ragged_axis
from ._windows import each


def pooled_jagged(pool: Callable[..., Any], fields: Fields, x: Any, return_indices: bool, operands: Operands) -> Any:
    """`pool` takes the fields, a dense tensor, `return_indices` and the operands."""
    named = by_name(fields)
    if x.layout != torch.jagged or named.get("kernel_size") is not None or named["output_size"] != 1:
        raise TypeError("of nested tensors, only those with layout=torch.jagged can be pooled, and only by global_pool")
    ragged, given = ragged_axis(x), each(named["axes"], 1)
    axes = sorted({axis % x.dim() for axis in given if -x.dim() <= axis < x.dim()})
    if len(axes) != len(given) or ragged not in axes or 0 in axes or (return_indices and axes[0] != ragged):
        raise ValueError(
            f"axes is {given}, but for this nested tensor must have its ragged axis, {ragged}, and not its batch axis. "
            "For indices, the ragged axis must be the first of them"
        )
    # In the values, which have no batch axis, the ragged axis goes first and takes in the other pooled ones.
    order = [ragged - 1, *(axis - 1 for axis in axes if axis != ragged)]
    values = x.values()

    def flat(tensor: Tensor) -> Tensor:
        return tensor.expand(values.shape).movedim(order, list(range(len(order)))).flatten(0, len(order) - 1)

    for name in BROADCAST:
        if (own := getattr(operands, name)) is not None:
            if not getattr(own, "is_nested", False):
                raise TypeError(f"{name} must be a nested tensor with the offsets of the input")
            operands = operands._replace(**{name: flat(own.values())})
    offsets, lengths, each_row = x.offsets(), x.lengths(), math.prod(values.shape[axis] for axis in order[1:])
    starts = offsets[:-1] * each_row
    offsets = (offsets if lengths is None else torch.stack([offsets[:-1], offsets[:-1] + lengths], 1)) * each_row
    form = named["form"]
    named |= {"form": "general", "axes": 0, "output_size": starts.shape[0], "has_offsets": True}
    results = pool(
        (tuple(named), *named.values()), flat(values), return_indices, tuple(operands._replace(offsets=offsets))
    )
    if return_indices:
        y, indices = results
        results = y, torch.where(indices < 0, -1, indices - starts.reshape(-1, *[1] * (y.dim() - 1)))
    shaped = []
    for y in results if return_indices else [results]:
        for axis in axes if form == "general" else []:
            y = y.unsqueeze(axis)
        shaped.append(y)
    return tuple(shaped) if return_indices else shaped[0]
