"""Masked arrays, in memory or as Dask's chunks. Their mask joins the call's, and an empty window's result is masked."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._arrays import is_dask, is_masked, unlabelled, zero_filled
from ._call import BROADCAST, WINDOW_FIELDS, Operands, Run, Spec, call, check_operands
from ._native import Plan, Whole, check_flags


class Unmasked:
    """A call on an array that may be masked, as one on a plain array.

    Unless the result `has_mask`, an empty window of integers is an error, as in any other call.
    """

    def __init__(self, x: Any, spec: Spec, operands: Operands, has_mask: bool = True) -> None:
        self.data, self.spec = _map(np.ma.getdata, x, x.dtype), spec
        self._fill_value = _own_fill_value(x)
        given = {name: _lazy_or_filled(x, operands, name) for name in BROADCAST if getattr(operands, name) is not None}
        # Before NumPy broadcasts them, which would hide a wrong or an ambiguous shape.
        check_operands(Whole(spec.operator(), x.shape, x.dtype, None), operands._replace(**given))
        mask = _map(_is_nonzero, given["mask"], bool) if "mask" in given else None
        if is_masked(x) and (is_dask(x) or np.ma.is_masked(x)):
            kept = _map(_is_kept, x, bool)
            mask = kept if mask is None else kept & mask
        self.operands = operands._replace(mask=mask)
        if "cell_weights" in given:
            weighs = _map(_weighs, given["cell_weights"], bool)
            mask = weighs if mask is None else weighs & mask
        self._weighs_taps = spec.op == "mean" and operands.weighs_taps()
        # The valid cells that a window needs in order to have a result.
        self._least = max(operator.index(spec.min_count or 1), operator.index(spec.ddof or 0) + 1)
        # Which cells are real, if a window can lack them. It is settled now, since `out` may overwrite the input.
        self.real = mask
        if spec.op == "count":
            self.real = None
        elif spec.skip_nan:
            self.real = _map(_is_number, self.data, bool) & (True if mask is None else mask)
        elif mask is not None or self._least > 1 or spec.footprint is not None or spec.has_offsets or self._weighs_taps:
            self.real = mask if is_dask(x) else np.broadcast_to(True if mask is None else mask, x.shape)
        if has_mask and self.real is not None and spec.empty is None and _gives_integers(x, spec, operands):
            # The mask will hide it.
            self.spec = spec._replace(empty=0)

    def counting(self) -> Spec:
        """The operator that makes of `real` what `masked` needs."""
        spec = self.spec
        windows = {name: getattr(spec, name) for name in WINDOW_FIELDS}
        if "constant" in (spec.padding_mode or ()):
            windows["padding_value"] = int(not spec.skip_nan or _is_number(spec.padding_value))
        if spec.bins == "area":
            windows["bins"] = "cover"
        return Spec(spec.form, "max", empty=0, **windows) if self._least == 1 else Spec(spec.form, "sum", **windows)

    def counts(self) -> Any:
        """What `masked` needs, for the call's own windows."""
        if self.real is None or not self._weighs_taps:
            operands = Operands(offsets=self.operands.offsets)
            return None if self.real is None else call(self.real, self.counting().fields(), False, None, operands)
        # Only the same mean knows which cells have a weight: that of ones is 1, unless its window is empty.
        spec = self.counting()._replace(op="mean", min_count=self.spec.min_count, empty=0)
        operands = Operands(np.float32, self.operands.weights, mask=self.real, axis_weights=self.operands.axis_weights)
        return (call(self.real, spec.fields(), False, None, operands) > 0) * self._least

    def masked(self, result: Any, counts: Any) -> Any:
        wrap = partial(_masked, self._least, _in_type(self._fill_value, result.dtype))
        if not is_dask(result):
            return wrap(result, counts)
        counts = None if counts is None else counts.rechunk(result.chunks)
        return result.map_blocks(wrap, counts, dtype=result.dtype, meta=wrap(result._meta, None))


def pool_masked(run: Run, x: Any, spec: Spec, return_indices: bool, out: Any, operands: Operands) -> Any:
    plain_out = np.ma.getdata(out) if is_masked(out) else getattr(out, "unmasked", out)
    out_has_mask = plain_out is not out
    plain = Unmasked(x, spec, operands, has_mask=out is None or out_has_mask)
    # Such an `out` is written last, once it is known that no mask would be lost.
    is_delayed = out_has_mask and _cannot_pass_on_a_mask(out)
    # A second call would draw other windows, so here it is the index that tells which are empty.
    by_index = spec.form.startswith("fractional")
    written = np.empty_like(plain_out) if is_delayed else plain_out
    results = run(plain.data, plain.spec.fields(), True if by_index else return_indices, written, plain.operands)
    result, indices = results if isinstance(results, tuple) else (results, None)
    result = plain.masked(result, indices >= 0 if by_index else plain.counts())
    if is_delayed:
        if np.ma.is_masked(result):
            raise ValueError(
                "out is a view of a larger array that has no mask to share, so its empty windows would not be masked "
                "there: make that array with a mask of its own shape, as mask=False does"
            )
        plain_out[...] = written
    elif is_masked(out):
        out.mask = np.ma.getmaskarray(result)
    elif out_has_mask:
        _set_astropy_mask(out, np.ma.getmaskarray(result))
    result = out if out_has_mask else result
    return (result, indices) if return_indices else result


def _lazy_or_filled(x: Any, operands: Operands, name: str) -> Any:
    value = unlabelled(getattr(operands, name)) if is_dask(x) else getattr(operands, name)
    return value if is_dask(value) and is_dask(x) else zero_filled(value, name)


def _has_full_mask(out: Any) -> bool:
    return isinstance(out.mask, np.ndarray) and out.mask.shape == out.shape and out.mask.flags.writeable


def _cannot_pass_on_a_mask(out: Any) -> bool:
    whole = out
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return not _has_full_mask(out) and whole.nbytes > out.nbytes


def _set_astropy_mask(out: Any, mask: Any) -> None:
    # In place if it can be, since a view would else get a mask apart from its array's.
    if _has_full_mask(out):
        out.mask[...] = mask
    else:
        out.mask = mask


def _gives_integers(x: Any, spec: Spec, operands: Operands) -> bool:
    if x.dtype.kind not in "biu" or (operands.dtype is not None and np.dtype(operands.dtype).kind not in "biu"):
        return False
    return "float" not in Plan(spec.operator(), x.shape, [0] * x.ndim, x.dtype.name, None).dtype


def _own_fill_value(x: Any) -> Any:
    """That of a masked array, unless it is NumPy's default, which may not even fit the type."""
    if not is_masked(x):
        return None
    value = (x._meta if is_dask(x) else x).fill_value
    if value != np.ma.MaskedArray(np.empty(0, x.dtype)).fill_value:
        return value
    if not is_dask(x):
        return None
    from ._dask import stored_fill_value

    return stored_fill_value(x)


def _in_type(value: Any, dtype: Any) -> Any:
    """The number in another type, or `None` if that cannot hold it."""
    with np.errstate(all="ignore"):
        cast = None if value is None else np.array(value).astype(dtype)[()]
    return cast if cast == value or (value != value and cast != cast) else None


def _map(function: Callable[[Any], Any], array: Any, dtype: Any) -> Any:
    if not is_dask(array):
        return function(array)
    return array.map_blocks(function, dtype=dtype, meta=np.empty((0,) * array.ndim, dtype))


def _is_kept(array: Any) -> Any:
    return ~np.ma.getmaskarray(array)


def _is_nonzero(mask: Any) -> Any:
    flags = np.ma.filled(mask, 0)
    check_flags("mask", flags)
    return flags.astype(bool, copy=False)


def _weighs(weights: Any) -> Any:
    return np.ma.filled(weights, 0) != 0


def _is_number(cells: Any) -> Any:
    return cells == cells


def _masked(least: int, fill_value: Any, result: Any, counts: Any) -> Any:
    return np.ma.MaskedArray(result, np.ma.nomask if counts is None else counts < least, fill_value=fill_value)
