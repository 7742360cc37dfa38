from collections.abc import Sequence
from typing import Any, SupportsIndex, final

from ._call import Operands
from ._types import Array

VERSION: str

@final
class Operator:
    def __new__(cls, *spec: Any) -> Operator: ...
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

def operator(spec: tuple[Any, ...]) -> Operator: ...
def use_torch_threads(address: int) -> None: ...
def set_num_threads(n: SupportsIndex) -> None: ...
def get_num_threads() -> int: ...
def simd_level() -> str: ...
