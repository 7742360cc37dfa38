"""Resampling to bins of time. xarray finds the bins, and shows on one row what a result looks like."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray.groupers import TimeResampler

from .._types import Op
from ._call import FLOATS_ONLY, Call, Labelled, Sizes, counted, pooled, without_unit

# The reductions that xarray has too, with the same options.
OF_XARRAY = "count", "max", "min", "sum", "mean", "median", "std", "var"


def resample(
    obj: Labelled,
    op: Op,
    dim: Sizes,
    *,
    closed: Any = None,
    label: Any = None,
    offset: Any = None,
    origin: Any = "start_day",
    keep_attrs: bool | None = None,
    skipna: bool | None = None,
    **options: Any,
) -> Labelled:
    """`obj.resample(dim, closed=closed, ...).op()`, for any reduction of `ndpool.pool` but "weighted".

    Args:
        obj: A DataArray or a Dataset.
        op: The reduction. A bin that has no rows gives NaN, whatever it is.
        dim: One dimension with its new frequency, such as `{"time": "MS"}` for months.
        closed: As in xarray, and so are `label`, `offset` and `origin`.
        keep_attrs: As for `rolling`.
        skipna: As for `rolling`.
        options: As for `rolling`.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0, 8.0], {"time": xr.date_range("2020-01-30", periods=3)})
        >>> ndpool.xarray.resample(rain, "sum", {"time": "MS"}).values.tolist()
        [4.0, 8.0]
    """
    call = Call.read(obj, op, dim, keep_attrs, skipna, options)
    if len(dim) != 1 or not set(dim) <= set(obj.dims):
        raise ValueError(f"dim is {dict(dim)}, but must name one of the dimensions {tuple(obj.dims)}")
    ((name, frequency),) = dim.items()
    resampler = TimeResampler(frequency, closed=closed, label=label, origin=origin, offset=offset)
    bins = resampler.factorize(obj[name])

    def by_xarray(part: Any, frequency: Any, skipna: bool | None) -> Any:
        method = getattr(part.resample({name: frequency}), op if op in OF_XARRAY else "mean")
        return method(keep_attrs=call.keeps_attrs, **{} if op == "count" else {"skipna": skipna})

    def reduced(array: xr.DataArray, offsets: Any) -> xr.Variable:
        if array.dtype.kind not in "biuf":
            whole: xr.DataArray = by_xarray(array, resampler, skipna)
            return whole.reindex({name: bins.unique_coord.data}).variable
        plain, with_unit = without_unit(array.variable, op)
        return xr.Variable(array.dims, with_unit(of_bins(plain, op, name, offsets, call.options_for(plain, dim))))

    return resampled(obj, name, bins, by_xarray, reduced)


def of_bins(variable: xr.Variable, op: str, dim: Hashable, offsets: Any, options: dict[str, Any]) -> Any:
    options = options | {"offsets": offsets}
    if op == "count":
        return counted(variable, {dim: None}, options)
    if variable.dtype.kind in "biu" and op != "mode":
        may_be_nan = "empty" not in options and ("min_count" in options or ("mask" in options and op != "sum"))
        if op in FLOATS_ONLY or (may_be_nan and op in ("max", "min")):
            variable = variable.astype(np.float64)
        elif may_be_nan or op not in ("max", "min", "sum"):
            options = {"dtype": np.float64} | options
    return pooled(variable, op, {dim: None}, options)


def resampled(
    obj: Labelled,
    dim: Hashable,
    bins: Any,
    by_xarray: Callable[[Any, str, bool], Any],
    reduced: Callable[[xr.DataArray, Any], xr.Variable],
) -> Labelled:
    """The result for `bins`, which are xarray's encoded groups.

    `by_xarray(sample, frequency, skipna)` shows what it looks like, and `reduced(array, offsets)` gives its values.
    """
    offsets = np.array([rows.indices(obj.sizes[dim])[:2] for rows in bins.group_indices])
    # Bins that are closed on the right may give one row an empty neighbour, and skipping its NaNs may cause warnings.
    sample = by_xarray(obj.isel({dim: slice(1)}), "D", False)
    # Any variable that lacks the dimension is repeated along it.
    result = sample.isel({dim: np.zeros(len(offsets), int)}) if dim in sample.dims else sample
    labels = sample[dim].variable
    result = result.assign_coords({dim: xr.Variable(dim, bins.unique_coord.data, labels.attrs, labels.encoding)})

    def filled(like: xr.DataArray, array: xr.DataArray) -> xr.DataArray:
        return like.copy(deep=False, data=reduced(array, offsets).transpose(*like.dims).data)

    if isinstance(obj, xr.DataArray):
        result = filled(result, obj)
    else:
        own = [name for name in result.data_vars if dim in obj[name].dims]
        result = result.assign({name: filled(result[name], obj[name]).variable for name in own})
    whole: Labelled = (
        result if len(offsets) == len(bins.full_index) else result.reindex({dim: bins.full_index.rename(dim)})
    )
    return whole
