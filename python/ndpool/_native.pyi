from collections.abc import Sequence
from typing import Any, SupportsIndex, final

import numpy as np

from ._call import Fields, Operands
from ._types import Array

__all__ = [
    "VERSION",
    "Operator",
    "Plan",
    "Regions",
    "Saved",
    "States",
    "Whole",
    "check_flags",
    "choices",
    "get_num_threads",
    "one_pass_pyramid",
    "operator",
    "override_choices",
    "override_threads",
    "part_operator",
    "pyramid_kernels",
    "rolling_offsets",
    "set_num_threads",
    "simd_level",
    "use_torch_threads",
]

VERSION: str

@final
class Operator:
    def forward(self, x: Array, return_indices: bool, out: Array | None, operands: Operands | None, /) -> Any: ...
    def forward_saving(
        self, x: Array, return_indices: bool, out: Array | None, operands: Operands | None, /
    ) -> tuple[Any, Saved]: ...

@final
class Saved:
    kernel_size: list[int]
    def has(self, wrt: str) -> bool: ...
    def backward(self, dy: Array, wrt: str) -> Array: ...

@final
class Plan:
    shape: list[int]
    strides: list[int]
    dtype: str
    gradient_strides: list[int]
    saved_size: int
    needs_input: bool
    def __new__(
        cls, operator: Operator, shape: Sequence[int], strides: Sequence[int], input_type: str, result_type: str | None
    ) -> Plan: ...
    def tap_strides(self) -> list[tuple[int, int]]: ...
    def expects(self, name: str, shape: Sequence[int]) -> tuple[str, list[int]]: ...
    def run(
        self,
        threads: int,
        wrt: str | None,
        arrays: dict[str, int | tuple[int, Sequence[int], str]],
        seed: int | None = None,
        samples: tuple[int, int, bool] | None = None,
        /,
    ) -> None: ...

_Batch = tuple[int, Sequence[int]]

@final
class Regions:
    def __new__(
        cls, output_size: Any, spatial_scale: float, sampling: tuple[SupportsIndex, bool] | None
    ) -> Regions: ...
    def shape(self, input_type: str, input: Sequence[int], boxes: Sequence[int]) -> list[int]: ...
    def run(
        self,
        threads: int | None,
        input_type: str,
        shape: Sequence[int],
        boxes: Array,
        backward: bool,
        arrays: tuple[_Batch, _Batch, _Batch | None],
    ) -> None: ...

@final
class Whole:
    shape: list[int]
    axes: list[int]
    mergeable: bool
    def __new__(
        cls, operator: Operator, shape: Sequence[int], dtype: np.dtype[Any], asked: np.dtype[Any] | None
    ) -> Whole: ...
    def weights_are_per_channel(self, shape: Sequence[int]) -> bool: ...
    def check(self, operands: dict[str, tuple[Sequence[int], np.dtype[Any]]]) -> None: ...
    def cells_with_halo(self, axis: int, start: int, end: int) -> tuple[int, int]: ...
    def windows_in(self, axis: int, cells: int) -> int: ...

@final
class States:
    dtype: np.dtype[Any]
    def __new__(cls, whole: Whole, masked: bool, cell_weights: np.dtype[Any] | None, with_indices: bool) -> States: ...
    def of_cells(
        self, cells: Array, mask: Array | None, cell_weights: Array | None, origin: Sequence[int], kernel: Sequence[int]
    ) -> Array: ...
    def merge(
        self,
        records: Array,
        factor: Sequence[int],
        finish: tuple[np.dtype[Any], Sequence[int], Sequence[tuple[int, int]]] | None,
        keep: bool,
    ) -> list[Array]: ...

def check_flags(name: str, array: Array) -> None: ...
def choices() -> list[str]: ...
def override_choices(forced: Sequence[str], disabled: Sequence[str]) -> str: ...
def part_operator(whole: Operator, shape: Sequence[int], windows: Sequence[tuple[int, int]]) -> Operator: ...
def override_threads(threads: int | None) -> int | None: ...
def pyramid_kernels(
    shape: Sequence[int], op: str, factor: Any, levels: SupportsIndex | None, axes: Any
) -> tuple[list[int], list[list[int]]]: ...
def one_pass_pyramid(
    operator: Operator, x: Array, kernels: Sequence[Sequence[int]], operands: Operands
) -> list[Array] | None: ...
def operator(fields: Fields) -> Operator: ...
def rolling_offsets(coordinates: Array, span: float, center: bool, closed: str) -> Array: ...
def use_torch_threads(address: int) -> None: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def get_num_threads() -> int: ...
def simd_level() -> str: ...
