"""Rolling windows and blocks."""

import datetime
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from .._offsets import Closed, rolling_offsets
from .._types import Op
from ._call import FLOATS_ONLY, Call, Labelled, Sizes, cells_in_a_window, counted, is_bounds, pooled, with_nan

Boundary = Literal["exact", "trim", "pad"]

# The reductions that xarray's `coarsen` has for times.
_OF_TIMES = ("max", "min", "mean")
_SPANS = str, datetime.timedelta, np.timedelta64, pd.DateOffset


def rolling(
    obj: Labelled,
    op: Op,
    dim: Sizes,
    *,
    center: bool | Mapping[Any, bool] = False,
    min_periods: int | None = None,
    closed: Closed | None = None,
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    **options: Any,
) -> Labelled:
    """`obj.rolling(dim, center=center, min_periods=min_periods).op()`, for any reduction of `ndpool.pool`.

    Args:
        obj: A DataArray or a Dataset. A variable is pooled along those of the dimensions that it has.
        op: The reduction. The result is a float, but a "mode" keeps its integers if it is given an `empty` to stand
            for NaN.
        dim: The size of the window along each dimension, such as `{"time": 30}`. Or the time that it spans along one,
            as in pandas, such as `{"time": "7D"}`.
        center: Whether a label is at the centre of its window, and not at its end: for all dimensions, or by name.
        min_periods: The values that a window needs, by default all, or for a span one. One with fewer gives NaN.
        closed: For a span: which of its ends belong to a window, by default the "right".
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
    call = Call.read(obj, op, dim, keep_attrs, skipna, options)
    spans = _offsets_of_span(obj, dim, center, closed)
    # xarray checks the arguments.
    obj.rolling(dict.fromkeys(dim, 1) if spans else call.dim, min_periods, center)

    def of_numbers(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
        own = spans or sliding(sizes, center)
        least = min_periods or (1 if spans else cells_in_a_window(op, sizes, options))
        return rolled(variable, op, sizes, own | {"min_count": least} | options)

    def of_times(name: Hashable, variable: xr.Variable, sizes: Sizes) -> Any:
        # The labels stay, and so do their bounds.
        return variable.copy().data if is_bounds(name, obj) else None

    return call.for_each_variable(obj, of_numbers, of_times, obj.coords, keeps_encoding=False)


def _offsets_of_span(obj: Any, dim: Sizes, center: Any, closed: Closed | None) -> dict[str, Any]:
    """The option for windows that span a time, or none if they have a size."""
    if not any(isinstance(size, _SPANS) for size in dim.values()):
        if closed is not None:
            raise TypeError('closed is for a window that spans a time, such as "7D"')
        return {}
    name, *others = dim
    if others:
        raise ValueError(f"dim is {dict(dim)}, but a window that spans a time can have no other dimension")
    if name not in obj.indexes:
        raise KeyError(f"{name!r} has no coordinate, so a window along it cannot span {dim[name]}")
    center = center.get(name, False) if isinstance(center, Mapping) else center
    return {"offsets": rolling_offsets(obj.indexes[name], dim[name], center=center, closed=closed or "right")}


def sliding(sizes: Sizes, center: Any) -> dict[str, Any]:
    centred = center if isinstance(center, Mapping) else dict.fromkeys(sizes, center)
    return {
        "stride": 1,
        "padding": [(n // 2, (n - 1) // 2) if centred.get(name) else (n - 1, 0) for name, n in sizes.items()],
    }


def rolled(variable: xr.Variable, op: str, sizes: Sizes, options: dict[str, Any]) -> Any:
    if op == "count" or (op == "mode" and "empty" not in options):
        # Integers have no NaN, so they are made floats afterwards.
        counts = counted(variable, sizes, options | {"min_count": None})
        values = counts if op == "count" else pooled(variable, op, sizes, options | {"empty": 0})
        return np.where(counts >= options["min_count"], values, np.nan)
    if variable.dtype.kind in "biu" and op != "mode":
        variable = variable.astype(np.float64 if op in ("sum", "mean") else with_nan(variable))
    return pooled(variable, op, sizes, options)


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
    call = Call.read(obj, op, dim, keep_attrs, skipna, options)
    boundaries = boundary if isinstance(boundary, Mapping) else dict.fromkeys(dim, boundary)
    # xarray does the coordinates, and checks the arguments. A variable along each dimension has it check them all.
    labels = obj.coords.to_dataset().assign({(name,): (name, np.zeros(size)) for name, size in obj.sizes.items()})
    coords = labels.coarsen(call.dim, boundary=boundary).mean(keep_attrs=call.keeps_attrs).coords  # type: ignore[arg-type]

    def of_numbers(variable: xr.Variable, sizes: Sizes, options: dict[str, Any]) -> Any:
        return coarsened(variable, op, sizes, boundaries, options)

    def of_times(name: Hashable, variable: xr.Variable, sizes: Sizes) -> Any:
        if op not in _OF_TIMES and not is_bounds(name, obj):
            return None
        return variable.coarsen(sizes, op if op in _OF_TIMES else "mean", boundary).data

    return call.for_each_variable(obj, of_numbers, of_times, coords, keeps_encoding=True)


def coarsened(
    variable: xr.Variable, op: str, sizes: Sizes, boundaries: Mapping[Any, str], options: dict[str, Any]
) -> Any:
    after = {name: -variable.sizes[name] % size for name, size in sizes.items()}
    trimmed = [name for name in sizes if after[name] and boundaries[name] == "trim"]
    pads = any(after[name] and name not in trimmed for name in sizes)
    # `pool` needs a window, so where no block is whole, one is padded and then dropped.
    too_short = [name for name in trimmed if variable.sizes[name] < sizes[name]]
    kept = tuple(slice(0 if name in too_short else None) for name in variable.dims)
    after |= {name: 0 for name in trimmed if name not in too_short}
    own: dict[str, Any] = {"padding": [(0, cells) for cells in after.values()]}
    if op == "count":
        return counted(variable, sizes, own | options)[kept]
    if variable.dtype.kind in "biu" and op != "mode":
        real = with_nan(variable) if pads else np.float64
        may_be_nan = pads or ("min_count" in options and "empty" not in options)
        if op in FLOATS_ONLY or (op in ("max", "min") and (may_be_nan or "mask" in options)):
            variable = variable.astype(real)
        elif may_be_nan or op not in ("max", "min", "sum"):
            own["dtype"] = real
    return pooled(variable, op, sizes, own | options)[kept]
