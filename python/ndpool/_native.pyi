from collections.abc import Sequence
from typing import Any, SupportsIndex, final

import numpy as np

from ._call import Operands
from ._types import Array, Bins, Middle, Op, Padding, Size

__all__ = [
    "VERSION",
    "Operator",
    "Plan",
    "Saved",
    "Whole",
    "get_num_threads",
    "one_pass_pyramid",
    "operator",
    "override_threads",
    "part_operator",
    "pyramid_kernels",
    "set_num_threads",
    "simd_level",
    "use_torch_threads",
]

VERSION: str

@final
class Operator:
    def __new__(
        cls,
        form: str,
        op: Op,
        axes: Size | None,
        kernel_size: Size | None,
        output_size: Any,
        stride: Size | None,
        padding: Padding,
        dilation: Size,
        ceil_mode: bool,
        bins: Bins,
        count_include_pad: bool | None = None,
        divisor_override: SupportsIndex | None = None,
        p: Any = None,
        eps: float | None = None,
        training: bool | None = None,
        median: Middle | None = None,
        skip_nan: bool | None = None,
        min_count: SupportsIndex | None = None,
        empty: float | None = None,
        /,
    ) -> Operator: ...
    def forward(self, x: Array, return_indices: bool, out: Array | None, operands: Operands | None, /) -> Any: ...
    def forward_saving(
        self, x: Array, return_indices: bool, out: Array | None, operands: Operands | None, /
    ) -> tuple[Any, Saved]: ...
    def explain(self, x: Array, return_indices: bool) -> str: ...

@final
class Saved:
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
    def check_weights_shape(self, shape: Sequence[int]) -> None: ...
    def mask_strides(self, shape: Sequence[int]) -> list[int]: ...
    def run(
        self,
        threads: int,
        wrt: str | None,
        input: int,
        output: int,
        indices: int | None,
        saved: int | None,
        upstream: int = 0,
        weights: tuple[int, int] | None = None,
        seed: int | None = None,
        samples: tuple[int, int, bool] | None = None,
        mask: tuple[int, Sequence[int]] | None = None,
        /,
    ) -> None: ...

@final
class Whole:
    shape: list[int]
    axes: list[int]
    def __new__(
        cls, operator: Operator, shape: Sequence[int], dtype: np.dtype[Any], asked: np.dtype[Any] | None
    ) -> Whole: ...
    def weights_are_per_channel(self, shape: Sequence[int] | None) -> bool: ...
    def check_mask_shape(self, shape: Sequence[int]) -> None: ...
    def reach(self, axis: int, start: int, end: int) -> tuple[int, int]: ...
    def windows_in(self, axis: int, cells: int) -> int: ...

def part_operator(whole: Operator, shape: Sequence[int], windows: Sequence[tuple[int, int]]) -> Operator: ...
def override_threads(threads: int | None) -> int | None: ...
def pyramid_kernels(
    shape: Sequence[int], op: str, factor: Any, levels: SupportsIndex | None, axes: Any
) -> tuple[list[int], list[list[int]]]: ...
def one_pass_pyramid(
    operator: Operator, x: Array, kernels: Sequence[Sequence[int]], operands: Operands
) -> list[Array] | None: ...
def operator(spec: tuple[Any, ...]) -> Operator: ...
def use_torch_threads(address: int) -> None: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def get_num_threads() -> int: ...
def simd_level() -> str: ...
