"""Masked arrays, in memory or as Dask's chunks. Their mask joins the call's, and an empty window's result is masked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._arrays import is_dask, is_masked, zero_filled
from ._call import WINDOW_FIELDS, Operands, Run, Spec, call
from ._native import Whole


class Unmasked:
    """A call on an array that may be masked, as one on a plain array."""

    def __init__(self, x: Any, spec: Spec, operands: Operands) -> None:
        self.data, self.spec = _map(np.ma.getdata, x, x.dtype), spec
        self._source = x._meta if is_dask(x) else x
        mask = operands.mask
        if mask is not None:
            mask = mask if is_dask(mask) and is_dask(x) else zero_filled(mask, "mask")
            # Before NumPy broadcasts it, which would hide a wrong or an ambiguous shape.
            Whole(spec.operator(), x.shape, x.dtype, None).check_mask(mask.shape, mask.dtype)
            mask = _map(_is_nonzero, mask, bool)
        if is_masked(x) and (is_dask(x) or np.ma.is_masked(x)):
            kept = _map(_is_kept, x, bool)
            mask = kept if mask is None else kept & mask
        self.operands = operands._replace(mask=mask)
        # Which cells are real, if a window can lack them. It is settled now, since `out` may overwrite the input.
        self.real = mask
        if spec.skip_nan:
            self.real = _map(_is_number, self.data, bool) & (True if mask is None else mask)
        elif mask is not None or spec.min_count != 1 or spec.footprint is not None:
            self.real = mask if is_dask(x) else np.broadcast_to(True if mask is None else mask, x.shape)

    def counting(self) -> Spec:
        """The operator that makes of `real` what `masked` needs."""
        spec = self.spec
        windows = {name: getattr(spec, name) for name in WINDOW_FIELDS}
        if "constant" in (spec.padding_mode or ()):
            windows["padding_value"] = int(not spec.skip_nan or _is_number(spec.padding_value))
        if spec.bins == "area":
            windows["bins"] = "cover"
        return Spec(spec.form, "max" if spec.min_count == 1 else "sum", **windows)

    def masked(self, result: Any, counts: Any) -> Any:
        same_type = result.dtype == self._source.dtype
        wrap = partial(_masked, self.spec.min_count, getattr(self._source, "fill_value", None) if same_type else None)
        if not is_dask(result):
            return wrap(result, counts)
        meta = np.ma.MaskedArray(result._meta)
        return result.map_blocks(wrap, counts.rechunk(result.chunks), dtype=result.dtype, meta=meta)


def pool_masked(run: Run, x: Any, spec: Spec, return_indices: bool, out: Any, operands: Operands) -> Any:
    plain = Unmasked(x, spec, operands)
    # A second call would draw other windows, so here it is the index that tells which are empty.
    by_index = spec.form.startswith("fractional")
    plain_out = np.ma.getdata(out) if is_masked(out) else getattr(out, "unmasked", out)
    results = run(plain.data, True if by_index else return_indices, plain_out, plain.operands)
    result, indices = results if isinstance(results, tuple) else (results, None)
    if by_index:
        counts = indices >= 0
    else:
        counts = None if plain.real is None else call(plain.real, plain.counting().fields(), False, None)
    result = plain.masked(result, counts)
    if plain_out is not out:
        out.mask = np.ma.getmaskarray(result)
        result = out
    return (result, indices) if return_indices else result


def _map(function: Callable[[Any], Any], array: Any, dtype: Any) -> Any:
    if not is_dask(array):
        return function(array)
    return array.map_blocks(function, dtype=dtype, meta=np.empty((0,) * array.ndim, dtype))


def _is_kept(array: Any) -> Any:
    return ~np.ma.getmaskarray(array)


def _is_nonzero(mask: Any) -> Any:
    return np.ma.filled(mask, 0).astype(bool, copy=False)


def _is_number(cells: Any) -> Any:
    return cells == cells


def _masked(min_count: Any, fill_value: Any, result: Any, counts: Any) -> Any:
    return np.ma.MaskedArray(result, np.ma.nomask if counts is None else counts < min_count, fill_value=fill_value)
