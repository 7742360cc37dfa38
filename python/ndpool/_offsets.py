"""Windows of unequal length."""

import datetime
import math
import numbers
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import as_array
from ._types import Indices
from ._weights import shape_of

Closed = Literal["right", "left", "both", "neither"]


def count_windows(offsets: Any, **other_sizes: Any) -> Any:
    for name, size in other_sizes.items():
        if size is not None:
            raise TypeError(f"give offsets or {name}, not both")
    shape = [len(offsets)] if isinstance(offsets, range) else shape_of(offsets)
    if len(shape) == 1:
        if isinstance(shape[0], int) and shape[0] == 0:
            raise ValueError("offsets is empty, but must have one entry more than there are windows")
        return shape[0] - 1
    if len(shape) != 2 or shape[1] != 2:
        raise ValueError(
            f"offsets has shape {shape}, but must be a list of bounds, or have a start and a stop in each row"
        )
    return shape[0]


def rolling_offsets(coordinates: ArrayLike, span: Any, *, center: bool = False, closed: Closed = "right") -> Indices:
    """The `offsets` of a window for each coordinate that spans some time or distance, as in pandas' `rolling(span)`.

    Args:
        coordinates: Sorted numbers or times, which may repeat: an array, or an index or a Series of pandas.
        span: A number for numbers. For times it is a timedelta, or a string such as "7D", which pandas reads.
        center: Whether a window goes half the span each way. By default it ends at its own row.
        closed: Which ends of a window belong to it: "right", "left", "both" or "neither".

    Returns:
        A row of a start and a stop for each coordinate.

    Examples:
        >>> seconds, rain = [0, 1, 2, 10], np.array([1.0, 2.0, 4.0, 8.0])
        >>> ndpool.pool(rain, "sum", offsets=ndpool.rolling_offsets(seconds, 2)).tolist()
        [1.0, 3.0, 6.0, 8.0]
    """
    values = _read_coordinates(coordinates)
    if values.dtype.kind in "mM":
        # NaT is the lowest integer, so any but a first is out of order. It deserves its own words all the same.
        ticks = values.view(np.int64)
        if len(ticks) and ticks.min() == np.iinfo(np.int64).min:
            raise ValueError(f"coordinates[{ticks.argmin()}] is NaT, so it lies in no window")
        values, span = ticks, _in_ticks(span, values.dtype)
    elif isinstance(span, (bool, np.timedelta64)) or not isinstance(span, numbers.Real):
        raise TypeError(f"span is {span!r}, but must be a number, since the coordinates are {values.dtype}")
    if not span > 0:
        raise ValueError(f"span is {span}, but must be above 0")
    if values.dtype.kind == "f":
        return _native.rolling_offsets(np.ascontiguousarray(values, np.float64), float(span), bool(center), closed)
    values = np.ascontiguousarray(values, np.uint64 if values.dtype.kind == "u" else np.int64)
    span = min(span, int(np.iinfo(values.dtype).max))
    if span != math.floor(span):
        # No coordinate can lie on the far end of such a window. This whole span, with that end open, has the same.
        span = 2 * math.floor(span / 2) + 1 if center else math.floor(span) + 1
        closed = {"both": "right", "left": "neither"}.get(closed, closed)  # type: ignore[assignment]
    return _native.rolling_offsets(values, int(span), bool(center), closed)


def _read_coordinates(coordinates: Any) -> Any:
    if getattr(getattr(coordinates, "dtype", None), "tz", None) is not None:
        # NumPy has no time zones. This is in UTC.
        coordinates = coordinates.array.tz_convert(None)
    values = as_array(coordinates, "coordinates")
    if values.dtype == object and hasattr(coordinates, "asi8"):
        # xarray's index of cftime's dates, whose calendars NumPy lacks.
        values = coordinates.asi8.view("m8[us]")
    if values.ndim != 1:
        raise ValueError(f"coordinates has shape {list(values.shape)}, but must have one axis")
    if values.dtype.kind not in "iufmM":
        raise TypeError(f"coordinates has dtype {values.dtype}, but must hold numbers, datetime64 or timedelta64")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _in_ticks(span: Any, dtype: Any) -> Fraction:
    """A span of time in the unit of the coordinates, exactly."""
    if isinstance(span, str):
        from pandas.tseries.frequencies import to_offset

        span = np.timedelta64(to_offset(span).nanos, "ns")
    elif hasattr(span, "nanos"):
        span = np.timedelta64(span.nanos, "ns")
    elif isinstance(span, datetime.timedelta):
        span = span.to_timedelta64() if hasattr(span, "to_timedelta64") else np.timedelta64(span)
    if not isinstance(span, np.timedelta64) or np.datetime_data(span.dtype)[0] == "generic":
        raise TypeError(
            f'span is {span!r}, but must be a timedelta or a string such as "7D", since the coordinates are times'
        )
    unit, count = np.datetime_data(dtype)
    tick = np.timedelta64(count, unit)  # type: ignore[call-overload]
    common = np.promote_types(span.dtype, tick.dtype)
    return Fraction(int(span.astype(common).astype(np.int64)), int(tick.astype(common).astype(np.int64)))
