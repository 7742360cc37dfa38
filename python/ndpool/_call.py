"""The one way from a Python function to the core."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ._arrays import as_array, as_lazy_input, is_dask, is_masked, zero_filled
from ._native import Operator, operator
from ._types import Bins, Method, Middle, Op, Padding, PaddingMode, Size

# The names of some of `Spec`'s fields, and then their values. Making a dict would add a third to a tiny call.
Fields = tuple[Any, ...]


class Spec(NamedTuple):
    """An operator as plain values."""

    form: str
    op: Op
    axes: Size | None
    kernel_size: Size | None = None
    output_size: Any = None
    stride: Size | None = None
    padding: Padding = 0
    dilation: Size = 1
    ceil_mode: bool = False
    bins: Bins = "cover"
    footprint: Any = None
    padding_mode: PaddingMode = None
    padding_value: float = 0
    count_include_pad: bool | None = None
    divisor_override: SupportsIndex | None = None
    p: Any = None
    eps: float | None = None
    training: bool | None = None
    median: Middle | None = None
    ddof: SupportsIndex | None = None
    q: float | None = None
    method: Method | None = None
    skip_nan: bool = False
    min_count: SupportsIndex | None = None
    empty: float | None = None

    def fields(self) -> Fields:
        return self._fields, *self

    def operator(self) -> Operator:
        return operator(self.fields())


def by_name(fields: Fields) -> dict[str, Any]:
    return dict(zip(fields[0], fields[1:], strict=True))


# Those that say where windows lie.
WINDOW_FIELDS = Spec._fields[Spec._fields.index("axes") : Spec._fields.index("count_include_pad")]


class Operands(NamedTuple):
    """What only some calls have beside their input."""

    dtype: Any = None
    weights: Any = None
    seed: SupportsIndex | None = None
    samples: Any = None
    indices: Any = None
    mask: Any = None

    def as_arrays(self) -> "Operands":
        operands = self
        for name in "weights", "samples", "indices", "mask":
            value = getattr(self, name)
            if value is not None and type(value) is not np.ndarray:
                operands = operands._replace(**{name: (zero_filled if name == "mask" else as_array)(value, name)})
        return operands


NO_OPERANDS = Operands()
# Pools an input, given the fields, `return_indices`, `out` and the operands.
Run = Callable[[Any, Fields, bool, Any, Operands], Any]


class Proxy(ABC):
    """Stands in for an input, and takes over each call that it is passed to."""

    __slots__ = ()

    @abstractmethod
    def pooled(self, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any: ...


def call(x: Any, fields: Fields, return_indices: bool, out: Any, operands: Operands | None = None) -> Any:
    if type(x) is np.ndarray and (out is None or type(out) is np.ndarray):
        return operator(fields).forward(x, return_indices, out, operands and operands.as_arrays())
    if isinstance(x, Proxy):
        return x.pooled(fields, return_indices, out, operands or NO_OPERANDS)

    return under_masks(_run, as_lazy_input(x), fields, return_indices, out, operands or NO_OPERANDS)


def _run(x: Any, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
    if not is_dask(x):
        return operator(fields).forward(x, return_indices, out, operands.as_arrays())
    from ._dask import lazy_pool

    return lazy_pool(x, Spec(**by_name(fields)), return_indices, out, operands)


def under_masks(run: Run, x: Any, fields: Fields, return_indices: bool, out: Any, operands: Operands) -> Any:
    """Calls `run`, which takes plain arrays, also where `x` or `out` is a masked one."""
    if not (is_masked(x) or is_masked(out) or hasattr(out, "unmasked")):
        return run(x, fields, return_indices, out, operands)
    from ._masked import pool_masked

    return pool_masked(run, x, Spec(**by_name(fields)), return_indices, out, operands)
