"""xarray's `rolling` and `coarsen` on ndpool, with xarray's own results. Dask-backed variables stay lazy."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr

from ._general import pool
from ._help import shorten_signatures
from ._types import Op

__all__ = ["coarsen", "rolling"]

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)
Boundary = Literal["exact", "trim", "pad"]
Sizes = Mapping[Any, int]
_Pooler = Callable[[xr.Variable, Sizes, xr.Variable | None], Any]

_FLOATS_ONLY = ("lp", "gem", "weighted", "stochastic")
# These would move the windows away from their coordinates, or need a second result.
_NOT_OPTIONS = (
    "kernel_size", "stride", "padding", "dilation", "ceil_mode", "output_size", "axes", "return_indices", "out",
)  # fmt: skip


def rolling(
    obj: Labelled,
    op: Op | Literal["count"],
    dim: Sizes,
    *,
    center: bool | Mapping[Any, bool] = False,
    min_periods: int | None = None,
    **options: Any,
) -> Labelled:
    """`obj.rolling(dim, center=center, min_periods=min_periods).op()`, for any reduction of `ndpool.pool` or "count".

    Args:
        obj: A DataArray or a Dataset. A variable is pooled along those of the dimensions that it has.
        op: The reduction. NaNs are skipped, and the result is a float. A "mode" keeps its integers if it is given an
            `empty` to stand for NaN.
        dim: The size of the window along each dimension, such as `{"time": 30}`.
        center: Whether a label is at the centre of its window, and not at its end: for all dimensions, or by name.
        min_periods: The values that a window needs, by default all. One with fewer gives NaN.
        options: Those of `ndpool.pool`, such as `ddof`, `q` or `padding_mode`. A `mask` that is a DataArray is aligned
            by name. The axes of `weights` and `footprint` are in the order of `dim`.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0, np.nan, 8.0], dims="time")
        >>> ndpool.xarray.rolling(rain, "mean", {"time": 2}, min_periods=1).values.tolist()
        [1.0, 2.0, 3.0, 8.0]
    """
    # xarray checks the arguments.
    obj.rolling(dim, min_periods, center)

    def pooled(variable: xr.Variable, sizes: Sizes, mask: xr.Variable | None) -> Any:
        centred = center if isinstance(center, Mapping) else dict.fromkeys(sizes, center)
        padding = [(n // 2, (n - 1) // 2) if centred.get(name) else (n - 1, 0) for name, n in sizes.items()]
        cells = np.count_nonzero(options["footprint"]) if "footprint" in options else math.prod(sizes.values())
        own = {"stride": 1, "padding": padding, "min_count": min_periods or cells}
        if op == "count" or (op == "mode" and "empty" not in options):
            # Integers have no NaN, so they are made floats afterwards.
            counts = _count(variable, sizes, mask, own | options | {"min_count": 1})
            values = counts if op == "count" else _pool(variable, op, sizes, mask, own | options)
            return np.where(counts >= (own | options)["min_count"], values, np.nan)
        if op == "mode":
            return _pool(variable, op, sizes, mask, own | options)
        if variable.dtype.kind in "biu":
            variable = variable.astype(np.float64 if op in ("sum", "mean") else _with_nan(variable))
        return _pool(variable, op, sizes, mask, own | {"empty": np.nan} | options)

    return _for_each_variable(obj, pooled, dim, options, obj.coords)


def coarsen(
    obj: Labelled,
    op: Op | Literal["count"],
    dim: Sizes,
    *,
    boundary: Boundary | Mapping[Any, Boundary] = "exact",
    **options: Any,
) -> Labelled:
    """`obj.coarsen(dim, boundary=boundary).op()`, for any reduction of `ndpool.pool` or "count".

    Args:
        obj: A DataArray or a Dataset. A variable is pooled along those of the dimensions that it has.
        op: The reduction. NaNs are skipped, and a coordinate gets the mean of its labels.
        dim: The size of a block along each dimension, such as `{"lat": 4, "lon": 4}`.
        boundary: Whether a last block that is cut short is an error ("exact"), dropped ("trim") or kept ("pad"):
            for all dimensions, or by name.
        options: As for `rolling`.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0, np.nan, 8.0], dims="time")
        >>> ndpool.xarray.coarsen(rain, "sum", {"time": 2}).values.tolist()
        [4.0, 8.0]
    """
    boundaries = boundary if isinstance(boundary, Mapping) else dict.fromkeys(dim, boundary)
    # xarray does the coordinates, and checks the arguments. A variable along each dimension has it check them all.
    labels = obj.coords.to_dataset().assign({(name,): (name, np.zeros(size)) for name, size in obj.sizes.items()})
    coords = labels.coarsen(dim, boundary=boundary).mean().coords  # type: ignore[arg-type]

    def pooled(variable: xr.Variable, sizes: Sizes, mask: xr.Variable | None) -> Any:
        after = {name: -variable.sizes[name] % size for name, size in sizes.items()}
        trimmed = [name for name in sizes if after[name] and boundaries[name] == "trim"]
        kept = tuple(slice(-1 if name in trimmed else None) for name in variable.dims)
        pads = any(after[name] and name not in trimmed for name in sizes)
        own: dict[str, Any] = {"padding": [(0, cells) for cells in after.values()]}
        if op == "count":
            return _count(variable, sizes, mask, own | options)[kept]
        if variable.dtype.kind in "biu" and op != "mode":
            real = _with_nan(variable) if pads else np.float64
            if op in _FLOATS_ONLY or (op in ("max", "min") and (pads or mask is not None)):
                variable = variable.astype(real)
            elif pads or op not in ("max", "min", "sum"):
                own["dtype"] = real
        return _pool(variable, op, sizes, mask, own | options)[kept]

    return _for_each_variable(obj, pooled, dim, options, coords)


def _for_each_variable(obj: Labelled, pooled: _Pooler, dim: Sizes, options: dict[str, Any], coords: Any) -> Labelled:
    """Takes the mask out of `options`, and labels what `pooled` makes of each variable."""
    if refused := [name for name in _NOT_OPTIONS if name in options]:
        raise TypeError(f"{refused[0]} is not an option of ndpool.xarray: call ndpool.pool on the array's .data")
    mask, keeps_attrs = options.pop("mask", None), xr.get_options()["keep_attrs"] is not False
    if isinstance(mask, xr.DataArray):
        mask = _aligned(mask, obj)
    elif mask is not None:
        raise TypeError(f"mask must be a DataArray, so that its dimensions have names, not {type(mask).__name__}")

    def labelled(name: Hashable, variable: xr.Variable) -> xr.Variable:
        sizes, data = {key: size for key, size in dim.items() if key in variable.dims}, variable.data
        if sizes and variable.dtype.kind in "mMOSU":
            raise TypeError(f"{name or 'the array'} holds {variable.dtype}, but only numbers and bools are pooled")
        if sizes:
            # A Dataset's mask is for the variables that have all its dimensions.
            data = pooled(variable, sizes, mask if mask is not None and set(mask.dims) <= set(variable.dims) else None)
        return xr.Variable(variable.dims, data, variable.attrs if keeps_attrs else None)

    if isinstance(obj, xr.DataArray):
        return xr.DataArray(labelled(obj.name, obj.variable), coords, name=obj.name)
    variables = {name: labelled(name, array.variable) for name, array in obj.data_vars.items()}
    return xr.Dataset(variables, coords, obj.attrs if keeps_attrs else None)


def _with_nan(variable: xr.Variable) -> Any:
    """The float that xarray makes of integers or bools, to pad them with NaN."""
    return np.float32 if variable.dtype.itemsize <= 2 and variable.dtype.kind != "b" else np.float64


def _aligned(mask: xr.DataArray, obj: Labelled) -> xr.Variable:
    """The mask with the labels of `obj`, in their order. It must have them all."""
    if extra := [name for name in mask.dims if name not in obj.dims]:
        raise ValueError(f"mask has the dimension {extra[0]!r}, but the data has only {tuple(obj.dims)}")
    for name in set(mask.dims) & set(mask.indexes) & set(obj.indexes):
        if len(missing := obj.indexes[name].difference(mask.indexes[name])):
            raise ValueError(f"mask lacks {len(missing)} of the data's labels along {name!r}, such as {missing[0]!r}")
    return xr.align(obj, mask, join="left", copy=False)[1].variable


def _pool(variable: xr.Variable, op: Any, sizes: Sizes, mask: xr.Variable | None, options: dict[str, Any]) -> Any:
    defaults: dict[str, Any] = {"skip_nan": True} | ({"median": "midpoint"} if op == "median" else {})
    if mask is not None:
        defaults["mask"] = mask.set_dims(variable.dims).data if variable.chunks else mask.set_dims(variable.dims).values
    return pool(variable.data, op, list(sizes.values()), axes=variable.get_axis_num(list(sizes)), **defaults | options)


def _count(variable: xr.Variable, sizes: Sizes, mask: xr.Variable | None, options: dict[str, Any]) -> Any:
    if "padding_mode" in options and "constant" in options["padding_mode"]:
        options = options | {"padding_value": int(not math.isnan(options.get("padding_value", 0)))}
    return _pool(variable.notnull(), "sum", sizes, mask, options)


shorten_signatures(globals())
