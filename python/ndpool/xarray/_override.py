"""Makes xarray's own rolling, coarsening and resampling run on ndpool."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray as xr

from .._arrays import is_dask
from .._takeover import SMALL, Library, Takeover, Target, require
from ._call import pooled, with_nan
from ._resample import OF_XARRAY, of_bins, resampled
from ._windows import coarsened, rolled, sliding

_XARRAY = Library("xarray", (2025, 12), (2026, 12))
# xarray is as fast on fewer cells than this.
SMALLEST = 16384
# In resampling, each bin takes it as long as so many cells do.
_CELLS_FOR_A_BIN = 1024


def _require_numbers(variable: xr.Variable, kinds: str = "iuf") -> None:
    dtype = variable.dtype
    is_known = isinstance(dtype, np.dtype) and dtype.kind in kinds and dtype.char not in "eg" and dtype.isnative
    require(is_known, f"the data is {dtype}")
    require(variable.size, SMALL)
    data: Any = variable.data
    require(type(data._meta if is_dask(data) else data) is np.ndarray, "the data is neither NumPy's nor Dask's")


def _name(function: Any) -> str:
    """That of one of xarray's own reductions."""
    own = xr.core.duck_array_ops
    return next((name for name in OF_XARRAY if function is getattr(own, name) or function == name), "reduce")


def _windows(rolling: Any) -> tuple[xr.Variable, dict[Any, int], dict[str, Any]]:
    variable = rolling.obj.variable
    require(variable.size >= SMALLEST, SMALL)
    sizes = dict(zip(rolling.dim, rolling.window, strict=True))
    require(all(isinstance(n, (int, np.integer)) and n <= variable.sizes[name] for name, n in sizes.items()))
    return variable, sizes, sliding(sizes, dict(zip(rolling.dim, rolling.center, strict=True)))


def _labelled(obj: xr.DataArray, data: Any, keep_attrs: bool | None) -> xr.DataArray:
    return xr.DataArray(xr.Variable(obj.dims, data, obj.attrs if keep_attrs else None), obj.coords, name=obj.name)


def _rolling_op(*_: Any, array_agg_func: Any, rolling_agg_func: Any, **__: Any) -> str:
    return "mean" if rolling_agg_func else _name(array_agg_func)


def _rolling(
    rolling: Any, *, array_agg_func: Any, bottleneck_move_func: Any, numbagg_move_func: Any, rolling_agg_func: Any,
    keep_attrs: bool, fillna: Any, sliding_window_view_kwargs: Any, **options: Any,
) -> xr.DataArray:  # fmt: skip
    op = _rolling_op(array_agg_func=array_agg_func, rolling_agg_func=rolling_agg_func)
    require(op in OF_XARRAY, "ndpool has no such reduction")
    require(options.keys() <= ({"ddof"} if op in ("std", "var") else set()) and _is_count(options.get("ddof", 0)))
    variable, sizes, windows = _windows(rolling)
    _require_numbers(variable)
    require(rolling.min_periods <= np.prod(rolling.window))
    # What xarray makes of integers and of `ddof` depends on the library that it would use.
    settings = xr.get_options()
    by_numbagg = numbagg_move_func and settings["use_numbagg"] and len(sizes) == 1
    require(not by_numbagg or (variable.dtype.kind == "f" and not options), "it runs on numbagg")
    if bottleneck_move_func and settings["use_bottleneck"] and len(sizes) == 1:
        require(not options.get("ddof"), "it runs on bottleneck, which ignores ddof")
        if variable.dtype.kind != "f":
            variable = variable.astype(with_nan(variable) if rolling.center[0] else np.float64)
    data = rolled(variable, op, sizes, windows | options | {"min_count": rolling.min_periods})
    return _labelled(rolling.obj, data, keep_attrs)


def _counts(rolling: Any, keep_attrs: bool | None) -> xr.DataArray:
    variable, sizes, windows = _windows(rolling)
    _require_numbers(variable, "biufmM")
    # This also leaves the attributes of coordinates as xarray would.
    present = rolling.obj.notnull(keep_attrs=keep_attrs)
    return _labelled(present, pooled(present.variable, "sum", sizes, windows), keep_attrs)


def _is_count(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and bool(value >= 0)


def _options(op: str, variable: xr.Variable, given: dict[str, Any]) -> dict[str, Any]:
    """Those of `pool` for those of one of xarray's reductions."""
    own = {name: value for name, value in given.items() if value is not None}
    skips = bool(own.pop("skipna", True)) if op != "count" else True
    require(
        own.keys() <= {{"sum": "min_count", "std": "ddof", "var": "ddof"}.get(op)} and all(map(_is_count, own.values()))
    )
    require("min_count" not in own or (own["min_count"] and skips and variable.dtype.kind == "f"))
    return own if op == "count" else own | {"skip_nan": skips}


def _coarsen(
    variable: xr.Variable, windows: Any, func: Any, boundary: Any = "exact", side: Any = "left",
    keep_attrs: bool | None = None, **given: Any,
) -> xr.Variable:  # fmt: skip
    op, sizes = _name(func), {name: n for name, n in windows.items() if name in variable.dims}
    require(sizes and type(variable) is xr.Variable and variable.size >= SMALLEST, SMALL)
    require(op in OF_XARRAY, "ndpool has no such reduction")
    _require_numbers(variable, "biuf")
    merges_planes = (
        op in ("max", "min") and not variable.chunks and variable.ndim > 1 and (*sizes,) == variable.dims[:1]
    )
    require(not merges_planes, "NumPy is as fast along the outermost dimension")
    options = _options(op, variable, given)
    boundaries, sides = (own if isinstance(own, Mapping) else dict.fromkeys(sizes, own) for own in (boundary, side))
    for name, size in sizes.items():
        require(_is_count(size) and 0 < size <= variable.sizes[name] and name in sides)
        is_whole, how = variable.sizes[name] % size == 0, boundaries.get(name)
        # xarray pads with NaNs, which makes objects of bools.
        pads = how == "pad" and options.get("skip_nan", True) and variable.dtype.kind != "b"
        require(how in ("exact", "trim", "pad") if is_whole else sides[name] == "left" and (pads or how == "trim"))
    keeps_attrs = xr.get_options()["keep_attrs"] is not False if keep_attrs is None else keep_attrs
    data = coarsened(variable, op, sizes, boundaries, options)
    return xr.Variable(variable.dims, data, variable.attrs if keeps_attrs else None, variable.encoding)


def _resample(op: str, groups: Any, dim: Any = None, *, keep_attrs: bool | None = None, **given: Any) -> Any:
    obj, name, bins = groups._obj, groups._dim, groups.encoded
    require((dim is None or dim == name) and name in obj.dims and obj.sizes[name])
    require(all(isinstance(rows, slice) for rows in bins.group_indices) and len(groups.groupers) == 1)
    arrays = [obj] if isinstance(obj, xr.DataArray) else [own for own in obj.data_vars.values() if name in own.dims]
    work = sum(own.size + len(bins.group_indices) * _CELLS_FOR_A_BIN for own in arrays)
    require(arrays and work >= SMALLEST, SMALL)
    require(len(bins.group_indices) > 1, "there is one bin, which must equal the reduction of the whole dimension")
    for array in arrays:
        _require_numbers(array.variable)
        _options(op, array.variable, given)
    if xr.get_options()["use_flox"] and find_spec("flox"):
        require(len(bins.group_indices) == len(bins.full_index), "some bins are empty, which flox fills in its own way")
    require(
        isinstance(obj, xr.DataArray) or len(arrays) == len(obj.data_vars) or op in ("max", "min", "mean", "median")
    )

    def by_xarray(sample: Any, frequency: str, skipna: bool) -> Any:
        own = sample.resample({name: frequency}, restore_coord_dims=groups._restore_coord_dims)
        return getattr(own, op)(keep_attrs=keep_attrs, **{} if op == "count" else {"skipna": skipna})

    def reduced(array: xr.DataArray, offsets: Any) -> xr.Variable:
        return xr.Variable(array.dims, of_bins(array.variable, op, name, offsets, _options(op, array.variable, given)))

    return resampled(obj, name, bins, by_xarray, reduced)


def _rolling_label(*args: Any, **kwargs: Any) -> str:
    return f"xarray rolling.{_rolling_op(*args, **kwargs)}"


def _coarsen_label(variable: Any, windows: Any, func: Any, *args: Any, **kwargs: Any) -> str:
    return f"xarray coarsen.{_name(func)}"


def _targets() -> Iterator[Target]:
    rolling = partial(Target, _XARRAY, "xarray.computation.rolling")
    yield rolling("DataArrayRolling._array_reduce", "xarray rolling", _rolling, _rolling_label)
    yield rolling("DataArrayRolling._counts", "xarray rolling.count", _counts)
    yield Target(_XARRAY, "xarray", "Variable.coarsen", "xarray coarsen", _coarsen, _coarsen_label)
    for kind, op in itertools.product(["DataArray", "Dataset"], OF_XARRAY):
        path = f"core._aggregations.{kind}ResampleAggregations.{op}"
        yield Target(_XARRAY, "xarray", path, f"xarray resample.{op}", partial(_resample, op))


switch = Takeover(_targets())


def enable() -> None:
    """Make the reductions of xarray's `rolling`, `coarsen` and `resample` run on ndpool, in the whole process.

    Results are xarray's, up to the rounding of floats. Calls that ndpool cannot match, or would do more slowly, stay
    with xarray.
    """
    switch.set(True)


def disable() -> None:
    """Give those methods their own code back."""
    switch.set(False)


def is_enabled() -> bool:
    """Whether those methods run on ndpool."""
    return bool(switch.state)


def enabled() -> AbstractContextManager[None]:
    """`enable()` within a `with` block. When the last open block ends, things are as they were before the first."""
    return switch.block()
