"""The one way from a Python function to the core."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ._arrays import as_array, as_lazy_input, is_dask, is_masked, zero_filled
from ._native import Operator, Whole, operator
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
    # Whether offsets say where the windows lie. `output_size` is then their number.
    has_offsets: bool = False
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
    # Whether the call has `cell_weights`, which make a float of a sum of integers.
    weighs_cells: bool = False
    # Whether the result has the very bits of `scipy.ndimage`.
    as_scipy: bool = False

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
    # A tuple with a list for each axis, or else one array of them all, as the core takes them.
    axis_weights: Any = None
    cell_weights: Any = None
    offsets: Any = None

    def as_arrays(self) -> "Operands":
        operands = self
        for name in "weights", "samples", "indices", "offsets", *BROADCAST:
            value = getattr(self, name)
            if value is not None and type(value) is not np.ndarray:
                operands = operands._replace(**{name: (zero_filled if name in BROADCAST else as_array)(value, name)})
        if isinstance(self.axis_weights, tuple):
            lists = [as_array(own, "axis_weights") for own in self.axis_weights]
            operands = operands._replace(axis_weights=np.concatenate(lists))
        return operands

    def weighs_taps(self) -> bool:
        return self.weights is not None or self.axis_weights is not None


def operands_if_any(*given: Any) -> Operands | None:
    for each in given:
        if each is not None:
            return Operands(*given)
    return None


NO_OPERANDS = Operands()
# Those that have an entry for each cell. Where they are masked arrays, a masked entry counts as 0.
BROADCAST = "mask", "cell_weights"
WEIGHTS = "weights", "axis_weights", "cell_weights"
# Pools an input, given the fields, `return_indices`, `out` and the operands.
Run = Callable[[Any, Fields, bool, Any, Operands], Any]


def check_operands(whole: Whole, operands: Operands) -> None:
    """Refuses weights, offsets and masks for their shapes and types. Broadcast ones are arrays, perhaps lazy."""
    given = Operands(weights=operands.weights, axis_weights=operands.axis_weights, offsets=operands.offsets)
    arrays = given.as_arrays()._asdict()
    arrays |= {name: getattr(operands, name) for name in BROADCAST}
    whole.check({name: (array.shape, array.dtype) for name, array in arrays.items() if array is not None})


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
