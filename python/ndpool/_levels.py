"""The levels of a pyramid, given the kernel of each: the cells of the source that one result covers."""

from collections.abc import Sequence
from typing import Any

from ._call import Operands, Spec, call
from ._native import one_pass_pyramid
from ._types import Array

Kernels = Sequence[Sequence[int]]


def level_by_level(x: Any, spec: Spec, kernels: Kernels, operands: Operands) -> list[Any]:
    return [call(x, spec._replace(kernel_size=tuple(kernel)).fields(), False, None, operands) for kernel in kernels]


def in_memory(x: Array, spec: Spec, kernels: Kernels, operands: Operands) -> list[Array]:
    operands = operands.as_arrays()
    levels = one_pass_pyramid(spec.operator(), x, kernels, operands)
    return level_by_level(x, spec, kernels, operands) if levels is None else levels
