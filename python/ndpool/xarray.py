"""xarray's `rolling` and `coarsen` on ndpool, with xarray's own results. Dask-backed variables stay lazy."""

import math
import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr

from ._arrays import as_input, is_dask, zero_filled
from ._call import BROADCAST
from ._general import pool
from ._help import shorten_signatures
from ._types import Op
from ._weights import read_axis_weights

__all__ = ["coarsen", "rolling"]

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)
Boundary = Literal["exact", "trim", "pad"]
Sizes = Mapping[Any, int]

_FLOATS_ONLY = ("lp", "gem", "weighted", "stochastic")
# The reductions that xarray's `coarsen` has for times.
_OF_TIMES = ("max", "min", "mean")
# These would move the windows away from their coordinates, or need a second result.
_NOT_OPTIONS = (
    "kernel_size", "stride", "padding", "dilation", "ceil_mode", "output_size", "axes", "return_indices", "out",
)  # fmt: skip


def rolling(
    obj: Labelled,
    op: Op,
    dim: Sizes,
    *,
    center: bool | Mapping[Any, bool] = False,
    min_periods: int | None = None,
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    **options: Any,
) -> Labelled:
    """`obj.rolling(dim, center=center, min_periods=min_periods).op()`, for any reduction of `ndpool.pool`.

    Args:
        obj: A DataArray or a Dataset. A variable is pooled along those of the dimensions that it has.
        op: The reduction. The result is a float, but a "mode" keeps its integers if it is given an `empty` to stand
            for NaN.
        dim: The size of the window along each dimension, such as `{"time": 30}`.
        center: Whether a label is at the centre of its window, and not at its end: for all dimensions, or by name.
        min_periods: The values that a window needs, by default all. One with fewer gives NaN.
        keep_attrs: Whether the result has the attributes, by default as xarray's options say.
        skipna: Whether NaNs are skipped, as they are by default.
        options: Those of `ndpool.pool`, such as `ddof`, `q` or `padding_mode`. A `mask` and `cell_weights` are
            DataArrays, and are aligned by name. The axes of `weights` and `footprint`, and the lists of `axis_weights`,
            are in the order of `dim`.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0, np.nan, 8.0], dims="time")
        >>> ndpool.xarray.rolling(rain, "mean", {"time": 2}, min_periods=1).values.tolist()
        [1.0, 2.0, 3.0, 8.0]
    """
    call = _Call.read(obj, op, dim, keep_attrs, skipna, options)
    # xarray checks the arguments.
    obj.rolling(call.dim, min_periods, center)

    def of_numbers(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
        centred = center if isinstance(center, Mapping) else dict.fromkeys(sizes, center)
        padding = [(n // 2, (n - 1) // 2) if centred.get(name) else (n - 1, 0) for name, n in sizes.items()]
        cells = _cells_in_a_window(op, sizes, options)
        own = {"stride": 1, "padding": padding, "min_count": min_periods or cells} | options
        if op == "count" or (op == "mode" and "empty" not in options):
            # Integers have no NaN, so they are made floats afterwards.
            counts = _count(variable, sizes, own | {"min_count": None})
            values = counts if op == "count" else _pool(variable, op, sizes, own | {"empty": 0})
            return np.where(counts >= own["min_count"], values, np.nan)
        if variable.dtype.kind in "biu" and op != "mode":
            variable = variable.astype(np.float64 if op in ("sum", "mean") else _with_nan(variable))
        return _pool(variable, op, sizes, own)

    def of_times(name: Hashable, variable: xr.Variable, sizes: Sizes) -> Any:
        # The labels stay, and so do their bounds.
        return variable.copy().data if _is_bounds(name, obj) else None

    return call.for_each_variable(obj, of_numbers, of_times, obj.coords, keeps_encoding=False)


def coarsen(
    obj: Labelled,
    op: Op,
    dim: Sizes,
    *,
    boundary: Boundary | Mapping[Any, Boundary] = "exact",
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    **options: Any,
) -> Labelled:
    """`obj.coarsen(dim, boundary=boundary).op()`, for any reduction of `ndpool.pool`.

    Args:
        obj: A DataArray or a Dataset. A variable is pooled along those of the dimensions that it has.
        op: The reduction. A coordinate gets the mean of its labels.
        dim: The size of a block along each dimension, such as `{"lat": 4, "lon": 4}`.
        boundary: Whether a last block that is cut short is an error ("exact"), dropped ("trim") or kept ("pad"):
            for all dimensions, or by name.
        keep_attrs: As for `rolling`.
        skipna: As for `rolling`.
        options: As for `rolling`.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0, np.nan, 8.0], dims="time")
        >>> ndpool.xarray.coarsen(rain, "sum", {"time": 2}).values.tolist()
        [4.0, 8.0]
    """
    call = _Call.read(obj, op, dim, keep_attrs, skipna, options)
    boundaries = boundary if isinstance(boundary, Mapping) else dict.fromkeys(dim, boundary)
    # xarray does the coordinates, and checks the arguments. A variable along each dimension has it check them all.
    labels = obj.coords.to_dataset().assign({(name,): (name, np.zeros(size)) for name, size in obj.sizes.items()})
    coords = labels.coarsen(call.dim, boundary=boundary).mean(keep_attrs=call.keeps_attrs).coords  # type: ignore[arg-type]

    def of_numbers(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
        after = {name: -variable.sizes[name] % size for name, size in sizes.items()}
        trimmed = [name for name in sizes if after[name] and boundaries[name] == "trim"]
        pads = any(after[name] and name not in trimmed for name in sizes)
        # `pool` needs a window, so where no block is whole, one is padded and then dropped.
        too_short = [name for name in trimmed if variable.sizes[name] < sizes[name]]
        kept = tuple(slice(0 if name in too_short else None) for name in variable.dims)
        after |= {name: 0 for name in trimmed if name not in too_short}
        own: dict[str, Any] = {"padding": [(0, cells) for cells in after.values()]}
        if op == "count":
            return _count(variable, sizes, own | options)[kept]
        if variable.dtype.kind in "biu" and op != "mode":
            real = _with_nan(variable) if pads else np.float64
            may_be_nan = pads or ("min_count" in options and "empty" not in options)
            if op in _FLOATS_ONLY or (op in ("max", "min") and (may_be_nan or "mask" in options)):
                variable = variable.astype(real)
            elif may_be_nan or op not in ("max", "min", "sum"):
                own["dtype"] = real
        return _pool(variable, op, sizes, own | options)[kept]

    def of_times(name: Hashable, variable: xr.Variable, sizes: Sizes) -> Any:
        if op not in _OF_TIMES and not _is_bounds(name, obj):
            return None
        return variable.coarsen(sizes, op if op in _OF_TIMES else "mean", boundary).data

    return call.for_each_variable(obj, of_numbers, of_times, coords, keeps_encoding=True)


@dataclass(frozen=True)
class _Call:
    """The arguments that `rolling` and `coarsen` share."""

    op: str
    dim: Sizes
    keeps_attrs: bool
    # The mask and the weights of cells, if they are given, with the data's labels.
    aligned: dict[str, xr.Variable]
    # The other options for `pool`.
    options: dict[str, Any]

    @classmethod
    def read(cls, obj: Any, op: str, dim: Sizes, keep_attrs: bool | None, skipna: bool | None, given: Any) -> "_Call":
        if not isinstance(obj, (xr.DataArray, xr.Dataset)):
            hint = ": call map_over_datasets on it" if isinstance(obj, xr.DataTree) else ""
            raise TypeError(f"obj must be a DataArray or a Dataset, not {type(obj).__name__}{hint}")
        options = {name: value for name, value in ({"skip_nan": skipna} | given).items() if value is not None}
        if refused := [name for name in _NOT_OPTIONS if name in options]:
            raise TypeError(f"{refused[0]} is not an option of ndpool.xarray: call ndpool.pool on the array's .data")
        aligned = {name: _aligned(name, options.pop(name), obj) for name in BROADCAST if name in options}
        keeps_attrs = xr.get_options()["keep_attrs"] is not False if keep_attrs is None else keep_attrs
        sizes = {name: operator.index(size) for name, size in dim.items()}
        if "axis_weights" in options:
            lists, _ = read_axis_weights(options["axis_weights"], list(sizes), list(sizes.values()))
            options["axis_weights"] = dict(zip(sizes, lists, strict=True))
        return cls(op, sizes, keeps_attrs, aligned, options)

    def options_for(self, variable: xr.Variable, sizes: Sizes) -> dict[str, Any]:
        options = dict(self.options)
        if "axis_weights" in options:
            options["axis_weights"] = [options["axis_weights"][name] for name in sizes]
        # In a Dataset, they are for the variables that have all their dimensions.
        for name, own in self.aligned.items():
            if set(own.dims) <= set(variable.dims):
                options[name] = (own if variable.chunks else own.compute()).set_dims(variable.dims).data
        return options

    def for_each_variable(
        self,
        obj: Labelled,
        of_numbers: Callable[[xr.Variable, Sizes, dict[str, Any]], Any],
        of_times: Callable[[Hashable, xr.Variable, Sizes], Any],
        coords: Any,
        keeps_encoding: bool,
    ) -> Labelled:
        """Labels what the functions make of each variable's data. `of_times` gives `None` for one that it refuses.

        As in xarray, a variable that is not pooled keeps its encoding, and the others of a Dataset `keeps_encoding`.
        """

        def labelled(name: Hashable, variable: xr.Variable) -> xr.Variable:
            sizes = {key: size for key, size in self.dim.items() if key in variable.dims}
            if not sizes:
                data = variable.copy().data
            elif variable.dtype.kind in "mMOSU" and self.op != "count":
                data = None if variable.dtype.kind in "SU" else of_times(name, variable, sizes)
                if data is None:
                    raise TypeError(f"{name or 'the array'} holds {variable.dtype}, which has no {self.op} here")
            else:
                plain, with_unit = _without_unit(variable, self.op)
                data = with_unit(of_numbers(plain, sizes, self.options_for(plain, sizes)))
            encoding = variable.encoding if keeps_encoding or not sizes else None
            return xr.Variable(variable.dims, data, variable.attrs if self.keeps_attrs else None, encoding)

        if isinstance(obj, xr.DataArray):
            return xr.DataArray(labelled(obj.name, obj.variable), coords, name=obj.name)
        variables = {name: labelled(name, array.variable) for name, array in obj.data_vars.items()}
        return xr.Dataset(variables, coords, obj.attrs if self.keeps_attrs else None)


def _is_bounds(name: Hashable, obj: Any) -> bool:
    """Whether a variable holds the bounds of a coordinate, by the CF conventions or by its name."""
    named = [(label.attrs | label.encoding).get("bounds") for label in obj.coords.variables.values()]
    return (name is not None and name in named) or str(name).endswith(("_bnds", "_bounds"))


def _without_unit(variable: xr.Variable, op: str) -> tuple[xr.Variable, Callable[[Any], Any]]:
    """A variable of plain numbers, with NaN for any that are masked, and what gives a result its unit.

    Units are those of pint's quantities or of astropy's.
    """
    data: Any = variable.data
    unit_name, cells_name = ("units", "magnitude") if hasattr(data, "magnitude") else ("unit", "value")
    unit = getattr(data, unit_name, None)
    cells = data if unit is None else getattr(data, cells_name)
    plain = xr.Variable(variable.dims, cells if is_dask(cells) else as_input(cells))
    if unit is None or op == "count":
        return plain, lambda result: result
    # The library knows best what the reduction does to a unit, such as to degrees Celsius.
    quantity = type(getattr(data, "unmasked", data))
    probe = getattr(np, op if op in ("sum", "var", "std") else "max")(quantity(np.ones(2), unit))
    return plain, lambda result: quantity(result, getattr(probe, unit_name))


def _with_nan(variable: xr.Variable) -> Any:
    """The float that xarray makes of integers or bools, to pad them with NaN."""
    return np.float32 if variable.dtype.itemsize <= 2 and variable.dtype.kind != "b" else np.float64


def _aligned(option: str, array: Any, obj: Any) -> xr.Variable:
    """A mask or the weights of cells with the labels of `obj`, in their order. It must have them all."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(f"{option} must be a DataArray, so that its dimensions have names, not {type(array).__name__}")
    if extra := [name for name in array.dims if name not in obj.dims]:
        raise ValueError(f"{option} has the dimension {extra[0]!r}, but the data has only {tuple(obj.dims)}")
    for name in set(array.dims) & set(array.indexes) & set(obj.indexes):
        if len(missing := obj.indexes[name].difference(array.indexes[name])):
            raise ValueError(
                f"{option} lacks {len(missing)} of the data's labels along {name!r}, such as {missing[0]!r}"
            )
    array = array if array.chunks else array.copy(data=zero_filled(array, option))
    aligned: xr.Variable = xr.align(obj, array, join="left", copy=False)[1].variable
    return aligned


def _cells_in_a_window(op: str, sizes: Sizes, options: dict[str, Any]) -> int:
    """Those of a whole window. In a mean, a tap of weight 0 has none."""
    if "footprint" in options:
        return int(np.count_nonzero(zero_filled(options["footprint"], "footprint")))
    if op == "mean" and "axis_weights" in options:
        return max(math.prod(int(np.count_nonzero(own)) for own in options["axis_weights"]), 1)
    if op == "mean" and "weights" in options:
        return max(int(np.count_nonzero(options["weights"], tuple(range(-len(sizes), 0))).min()), 1)
    return math.prod(sizes.values())


def _pool(variable: xr.Variable, op: Any, sizes: Sizes, options: dict[str, Any]) -> Any:
    defaults: dict[str, Any] = {"skip_nan": True} | ({"median": "midpoint"} if op == "median" else {})
    return pool(variable.data, op, list(sizes.values()), axes=variable.get_axis_num(list(sizes)), **defaults | options)


def _count(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
    """Unlike the "count" of `pool`, it takes times too, and a window with too few values has none."""
    if "constant" in options.get("padding_mode", ()):
        options = options | {"padding_value": int(not math.isnan(options.get("padding_value", 0)))}
    if options.get("min_count") is not None:
        options = ({} if "empty" in options else {"dtype": np.float64}) | options
    return _pool(variable.notnull(), "sum", sizes, options)


shorten_signatures(globals())
