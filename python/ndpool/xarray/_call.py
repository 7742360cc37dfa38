"""What all calls share: their options, and how a variable is pooled and labelled."""

import math
import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from .._arrays import as_input, is_dask, zero_filled
from .._call import BROADCAST
from .._general import pool
from .._weights import read_axis_weights

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)
Sizes = Mapping[Any, Any]

FLOATS_ONLY = ("lp", "gem", "weighted", "stochastic")
# These would move the windows away from their coordinates, or need a second result.
_NOT_OPTIONS = (
    "kernel_size", "stride", "padding", "dilation", "ceil_mode", "output_size", "axes", "return_indices", "out",
    "offsets",
)  # fmt: skip


@dataclass(frozen=True)
class Call:
    """The arguments that all functions share."""

    op: str
    dim: Sizes
    keeps_attrs: bool
    # The mask and the weights of cells, if they are given, with the data's labels.
    aligned: dict[str, xr.Variable]
    # The other options for `pool`.
    options: dict[str, Any]

    @classmethod
    def read(cls, obj: Any, op: str, dim: Sizes, keep_attrs: bool | None, skipna: bool | None, given: Any) -> "Call":
        if not isinstance(obj, (xr.DataArray, xr.Dataset)):
            hint = ": call map_over_datasets on it" if isinstance(obj, xr.DataTree) else ""
            raise TypeError(f"obj must be a DataArray or a Dataset, not {type(obj).__name__}{hint}")
        options = {name: value for name, value in ({"skip_nan": skipna} | given).items() if value is not None}
        if refused := [name for name in _NOT_OPTIONS if name in options]:
            raise TypeError(f"{refused[0]} is not an option of ndpool.xarray: call ndpool.pool on the array's .data")
        aligned = {name: _aligned(name, options.pop(name), obj) for name in BROADCAST if name in options}
        keeps_attrs = xr.get_options()["keep_attrs"] is not False if keep_attrs is None else keep_attrs
        sizes = {name: operator.index(size) if hasattr(size, "__index__") else size for name, size in dim.items()}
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
                plain, with_unit = without_unit(variable, self.op)
                data = with_unit(of_numbers(plain, sizes, self.options_for(plain, sizes)))
            encoding = variable.encoding if keeps_encoding or not sizes else None
            return xr.Variable(variable.dims, data, variable.attrs if self.keeps_attrs else None, encoding)

        if isinstance(obj, xr.DataArray):
            return xr.DataArray(labelled(obj.name, obj.variable), coords, name=obj.name)
        variables = {name: labelled(name, array.variable) for name, array in obj.data_vars.items()}
        return xr.Dataset(variables, coords, obj.attrs if self.keeps_attrs else None)


def is_bounds(name: Hashable, obj: Any) -> bool:
    """Whether a variable holds the bounds of a coordinate, by the CF conventions or by its name."""
    named = [(label.attrs | label.encoding).get("bounds") for label in obj.coords.variables.values()]
    return (name is not None and name in named) or str(name).endswith(("_bnds", "_bounds"))


def without_unit(variable: xr.Variable, op: str) -> tuple[xr.Variable, Callable[[Any], Any]]:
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


def with_nan(variable: xr.Variable) -> Any:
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


def cells_in_a_window(op: str, sizes: Sizes, options: dict[str, Any]) -> int:
    """Those of a whole window. In a mean, a tap of weight 0 has none."""
    if "footprint" in options:
        return int(np.count_nonzero(zero_filled(options["footprint"], "footprint")))
    if op == "mean" and "axis_weights" in options:
        return max(math.prod(int(np.count_nonzero(own)) for own in options["axis_weights"]), 1)
    if op == "mean" and "weights" in options:
        return max(int(np.count_nonzero(options["weights"], tuple(range(-len(sizes), 0))).min()), 1)
    return math.prod(sizes.values())


def pooled(variable: xr.Variable, op: Any, sizes: Sizes, options: dict[str, Any]) -> Any:
    defaults: dict[str, Any] = {"skip_nan": True} | ({"median": "midpoint"} if op == "median" else {})
    kernel = None if "offsets" in options else list(sizes.values())
    return pool(variable.data, op, kernel, axes=variable.get_axis_num(list(sizes)), **defaults | options)


def counted(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
    """Unlike the "count" of `pool`, it takes times too, and a window with too few values has none."""
    if "constant" in options.get("padding_mode", ()):
        options = options | {"padding_value": int(not math.isnan(options.get("padding_value", 0)))}
    if options.get("min_count") is not None:
        options = ({} if "empty" in options else {"dtype": np.float64}) | options
    return pooled(variable.notnull(), "sum", sizes, options)
