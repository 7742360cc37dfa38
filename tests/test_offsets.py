"""Windows of unequal length, against slices, pandas, xarray and PyTorch."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close
from torch_device import translated

import ndpool
import ndpool.torch as P
import ndpool.xarray

OPS = {
    "max": {"return_indices": True}, "min": {}, "sum": {}, "mean": {}, "count": {}, "var": {"ddof": 1}, "std": {},
    "median": {"median": "midpoint"}, "quantile": {"q": 0.3}, "lp": {"p": 3}, "gem": {}, "stochastic": {},
}  # fmt: skip


def random_call(seed):
    """An array with gaps, its pooled axis, and offsets of either form."""
    rng = np.random.default_rng(seed)
    shape = [int(rng.choice([1, 3, 20])) for _ in range(rng.integers(1, 4))]
    axis = int(rng.integers(len(shape)))
    shape[axis] = n = int(rng.choice([1, 7, 60, 200]))
    edges = np.sort(rng.integers(0, n + 1, rng.integers(2, 25)))
    pairs = np.column_stack([edges, np.maximum.accumulate(np.minimum(edges + rng.integers(0, 30, len(edges)), n))])
    return np.where(rng.random(shape) < 0.1, np.nan, rng.normal(size=shape)), axis, pairs if seed % 2 else edges


def as_pairs(offsets):
    return offsets if offsets.ndim == 2 else np.column_stack([offsets[:-1], offsets[1:]])


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("op", OPS)
def test_each_window_is_its_slice(op):
    for seed in range(30):
        x, axis, offsets = random_call(seed)
        got = ndpool.pool(x, op, offsets=offsets, axes=axis, skip_nan=True, **OPS[op])
        for window, (start, stop) in enumerate(as_pairs(offsets)):
            cells = x.take(range(start, stop), axis) if stop > start else np.nan * x.take([0], axis)
            want = ndpool.global_pool(cells, op, axis, skip_nan=True, **OPS[op])
            assert_allclose(first(got).take(window, axis), first(want), atol=1e-12)
            if op == "max":
                assert_array_equal(got[1].take(window, axis), np.where(want[1] < 0, -1, want[1] + start))


@pytest.mark.parametrize("op", [*OPS, "draw"])
def test_dask_and_torch_give_the_same(op, monkeypatch):
    op, options = ("stochastic", {"training": True, "seed": 3}) if op == "draw" else (op, OPS[op])
    for seed in range(12):
        monkeypatch.setattr("ndpool.torch._translation.slabs.SMALLEST_BUDGET", 1e9 if seed % 3 else 2000)
        x, axis, offsets = random_call(seed)
        own = {"offsets": offsets, "axes": axis, "skip_nan": True} | options
        want = ndpool.pool(x, op, **own)
        lazy = ndpool.pool(da.from_array(x, 13), op, **own)
        assert_allclose(da.compute(lazy, scheduler="sync")[0], want, atol=1e-12)
        for pool in P.pool, translated(P.pool):
            tensor = torch.tensor(x, requires_grad=op != "count")
            got = pool(tensor, op, **own)
            assert_close(got, torch.utils._pytree.tree_map(torch.tensor, want), equal_nan=True)
            if op != "count":
                dy = np.isfinite(first(want)) * 1.5
                gradient = torch.autograd.grad(first(got), tensor, torch.tensor(dy))[0]
                assert_allclose(gradient, ndpool.vjp(ndpool.pool, x, op, **own)[1](dy), atol=1e-9)


@pytest.mark.parametrize("op", ["max", "min", "sum", "mean"])
def test_against_segment_reduce_also_compiled_once(op):
    torch._dynamo.reset()
    pool = lambda x, offsets: P.pool(x, op, offsets=offsets, axes=0)  # noqa: E731
    compiled = torch.compile(pool, fullgraph=True, dynamic=True, backend="aot_eager")
    for seed in range(6):
        torch.manual_seed(seed)
        offsets = torch.cat([torch.zeros(1, dtype=torch.int32), torch.randint(1, 9, (20 + seed,)).cumsum(0).int()])
        x = torch.randn(int(offsets[-1]), 5, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=seed > 0):
            results = [torch.segment_reduce(x, op, offsets=offsets), pool(x, offsets), compiled(x, offsets)]
        want, *got = [(y, torch.autograd.grad(y.square().sum(), x)) for y in results]
        assert_close(got, [want] * 2)


@pytest.mark.parametrize("axes", [1, (1, 2)])
@pytest.mark.parametrize("op", ["max", "mean", "std"])
def test_a_jagged_tensor_is_pooled_by_its_offsets(op, axes):
    rows = [torch.randn(length, 4, 3, requires_grad=True) for length in (3, 1, 6)]
    nested = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
    options = {"keepdims": op == "std", "return_indices": op == "max"}
    got, each = (
        P.global_pool(nested, op, axes, **options),
        [P.global_pool(own[None], op, axes, **options) for own in rows],
    )
    want = tuple(map(torch.cat, zip(*each, strict=True))) if op == "max" else torch.cat(each)
    assert_close(got, want)
    assert_close(*(torch.autograd.grad(first(y).sum(), rows) for y in (got, want)))
    with pytest.raises(ValueError, match="ragged axis"):
        P.global_pool(nested, op, 2)


def test_a_masked_array_and_weights_of_cells():
    x = np.ma.masked_equal([1, 3, -9, 5, -9], -9)
    assert ndpool.pool(x, "max", offsets=[0, 2, 2, 4, 5]).tolist() == [3, None, 5, None]
    assert ndpool.pool([1.0, 3, 5], "mean", offsets=range(0, 3, 2), cell_weights=[3, 1, 9]).tolist() == [1.5]


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"offsets": [0, 3, 2]}, ValueError, r"offsets\[2\] is 2"),
        ({"offsets": [0, 9]}, ValueError, r"offsets\[1\] is 9"),
        ({"offsets": [0.0, 2.0]}, TypeError, "must hold integers"),
        ({"offsets": [[0, 1, 2]]}, ValueError, "a start and a stop"),
        ({"offsets": []}, ValueError, "one entry more"),
        ({"offsets": [0, 2], "kernel_size": 2}, TypeError, "not both"),
        ({"offsets": [0, 2], "stride": 2}, ValueError, "stride is for sliding"),
        ({"offsets": [0, 2], "axes": (0, 1)}, ValueError, "one axis"),
    ],
)
def test_bad_offsets(wrap, options, error, words):
    with pytest.raises(error, match=words):
        ndpool.pool(wrap(np.ones((4, 4))), "sum", **{"axes": 0} | options)


@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
@pytest.mark.parametrize("center", [False, True])
def test_against_pandas_rolling(center, closed):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        seconds = rng.integers(0, rng.choice([2, 4, 30]), rng.integers(1, 120)).cumsum()
        index = pd.to_datetime(seconds, unit="s", utc=seed % 2 == 0).as_unit("ns")
        series, span = pd.Series(rng.normal(size=len(index)), index), rng.choice([1, 2, 3, 10, 45, 2.5, 0.5])
        ms, options = f"{int(1000 * span)}ms", {"center": center, "closed": closed}
        offsets = ndpool.rolling_offsets(index, ms, **options)
        for op in "mean", "max", "std", "median":
            want = getattr(series.rolling(ms, **options), op)(**{"ddof": 0} if op == "std" else {})
            own = {"median": "midpoint"} if op == "median" else {}
            assert_allclose(ndpool.pool(series, op, offsets=offsets, **own), want, atol=1e-6)
        for coordinates in seconds, seconds.astype(np.uint16), 1.0 * seconds:
            assert_array_equal(ndpool.rolling_offsets(coordinates, span, **options), offsets)
        assert_array_equal(ndpool.rolling_offsets(seconds.astype("M8[s]"), pd.Timedelta(ms), **options), offsets)


@pytest.mark.parametrize(
    ("coordinates", "span", "error", "words"),
    [
        ([0, 2, 1], 1, ValueError, r"coordinates\[2\] is below"),
        ([0, np.nan], 1, ValueError, r"coordinates\[1\] is NaN"),
        (np.array(["2020", "NaT"], "M8[D]"), "1D", ValueError, r"coordinates\[1\] is NaT"),
        (np.array(["2020"], "M8[D]"), 7, TypeError, "timedelta"),
        (np.array(["2020"], "M8[D]"), "1MS", ValueError, "non-fixed"),
        ([0, 1], "7D", TypeError, "must be a number"),
        ([0, 1], 0, ValueError, "above 0"),
    ],
)
def test_bad_coordinates(coordinates, span, error, words):
    with pytest.raises(error, match=words):
        ndpool.rolling_offsets(coordinates, span)


def weather(seed, calendar="standard"):
    """Some months lack all their days."""
    rng = np.random.default_rng(seed)
    days = xr.date_range("2001-01-20", periods=200, calendar=calendar)
    days = days[(rng.random(200) < 0.8) & ((np.arange(200) // 70 != 1) | (seed % 2 == 0))]
    heat = np.where(rng.random((3, len(days))) < 0.2, np.nan, rng.normal(size=(3, len(days)))).astype(np.float32)
    variables = {"heat": (("x", "time"), heat, {"units": "K"}), "hits": ("time", rng.integers(0, 9, len(days)))}
    coords = {"time": ("time", days, {"axis": "T"}), "x": [1, 2, 3], "run": 7, "day": ("time", np.arange(len(days)))}
    return xr.Dataset(variables | {"height": ("x", [5, 6, 7])}, coords, {"title": "weather"})


@pytest.mark.filterwarnings("ignore:Degrees of freedom", "ignore:All-NaN")
@pytest.mark.parametrize("op", ["mean", "sum", "max", "min", "std", "var", "median", "count"])
@pytest.mark.parametrize("seed", range(4))
def test_against_xarray_resample(op, seed):
    data = weather(seed, "noleap" if seed > 1 else "standard")
    for frequency, options in ("MS", {}), ("10D", {"closed": "right", "label": "right"}):
        for obj in data, data.heat:
            with xr.set_options(use_flox=False):
                want = getattr(obj.resample(time=frequency, **options), op)()
                got, lazy = (
                    ndpool.xarray.resample(own, op, {"time": frequency}, **options) for own in (obj, obj.chunk(time=17))
                )
            assert lazy.__dask_graph__()
            for result in got, lazy.compute():
                xr.testing.assert_allclose(result, want, atol=1e-6)
                xr.testing.assert_identical(xr.zeros_like(result), xr.zeros_like(want))
                assert getattr(result, "dtypes", None) == getattr(want, "dtypes", None)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("op", ["mean", "max", "count"])
def test_xarray_rolls_by_a_span(op, calendar):
    table = weather(1).heat.T.to_pandas()
    want = getattr(table.rolling("7D", min_periods=2, center=True), op)()
    for heat in weather(1, calendar).heat, weather(1, calendar).heat.chunk(time=5):
        got = ndpool.xarray.rolling(heat, op, {"time": "7D"}, min_periods=2, center=True)
        assert bool(got.chunks) == bool(heat.chunks)
        assert_allclose(got.T, want if op != "count" else want.where(want >= 2), atol=1e-6)
