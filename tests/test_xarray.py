"""`ndpool.xarray` against xarray."""

import random

import astropy.units
import dask
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import ndpool
from ndpool.xarray import coarsen, rolling

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OPS = ["mean", "sum", "max", "min", "std", "var", "median", "count"]


def random_object(rng, op):
    numbers = np.random.default_rng(rng.getrandbits(32))
    sizes = {"time": rng.randint(4, 14), "y": rng.randint(4, 9), "x": rng.randint(4, 9)}

    def variable(dims):
        # xarray pads bools as objects, which only some of its reductions take.
        types = ["f8", "f8", "f4", "f4", "i2", "u1", "i8"] + ["?"] * (op in ("mean", "count"))
        dtype, shape = np.dtype(rng.choice(types)), [sizes[name] for name in dims]
        cells = (numbers.random(shape) * 9).astype(dtype) if dtype.kind != "b" else numbers.random(shape) < 0.5
        if dtype.kind == "f":
            cells[numbers.random(shape) < rng.choice([0, 0.1, 0.8])] = np.nan
        return xr.Variable(dims, cells, {"units": "K"})

    coords = {
        "time": pd.date_range("2020-01-01", periods=sizes["time"]),
        "y": ("y", np.arange(sizes["y"]) * 2, {"units": "m"}),
        "lon": (("y", "x"), numbers.random((sizes["y"], sizes["x"]))),
        "height": 2,
    }
    data = {"a": variable(rng.sample(list(sizes), 3)), "b": variable(["x", "y"]), "c": variable(["time"])}
    dataset = xr.Dataset(data, coords, {"title": "grid"})
    dims = {name: rng.randint(1, 4) for name in rng.sample(list(sizes), rng.randint(1, 2))}
    return rng.choice([dataset, dataset["a"]]), dims


def check(got, want, seed, lazy):
    assert dask.is_dask_collection(got) == lazy, seed
    got = got.compute(scheduler="synchronous")
    xr.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    # Everything but the values, and the last bits of a coordinate that Dask has averaged.
    blank = (xr.zeros_like(each).assign_coords(lon=each.lon.copy(data=want.lon.data)) for each in (got, want))
    xr.testing.assert_identical(*blank)
    types = [{name: each.dtype for name, each in xr.merge([result]).variables.items()} for result in (got, want)]
    assert types[0] == types[1], seed


def perhaps_chunked(obj, rng, lazy):
    return obj.chunk({name: rng.randint(1, size) for name, size in obj.sizes.items()}) if lazy else obj


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("op", OPS)
def test_rolling(op, lazy):
    for seed in range(12 if lazy else 60):
        rng = random.Random(f"{op} {seed}")
        obj, dims = random_object(rng, op)
        center = rng.choice([False, True, {name: rng.random() < 0.5 for name in dims}])
        window = {"center": center, "min_periods": rng.choice([None, 1, min(dims.values())])}
        # With bottleneck, xarray's types depend on `center` and on the number of dimensions.
        with xr.set_options(use_bottleneck=False):
            want = getattr(obj.rolling(dims, **window), op)()
        if isinstance(obj, xr.Dataset) and op == "count":
            # A Dataset's count holds each variable to the `min_periods` of all dimensions, unlike its other reductions.
            want = obj.copy()
            for name, each in obj.items():
                if own := {key: size for key, size in dims.items() if key in each.dims}:
                    want[name] = getattr(each.rolling(own, **window), op)()
        check(rolling(perhaps_chunked(obj, rng, lazy), op, dims, **window), want, seed, lazy)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("op", OPS)
def test_coarsen(op, lazy):
    for seed in range(12 if lazy else 60):
        rng = random.Random(f"{op} {seed}")
        obj, dims = random_object(rng, op)
        boundary = rng.choice(["exact", "trim", "pad", {name: rng.choice(["trim", "pad"]) for name in dims}])
        if boundary == "exact":
            obj = obj.isel({name: slice(obj.sizes[name] // size * size) for name, size in dims.items()})
        want = getattr(obj.coarsen(dims, boundary=boundary), op)()
        check(coarsen(perhaps_chunked(obj, rng, lazy), op, dims, boundary=boundary), want, seed, lazy)


GRID = xr.DataArray(
    np.random.default_rng(0).random((6, 4, 4)), {"y": [10, 20, 30, 40]}, ("time", "y", "x"), "t", {"units": "K"}
)


def test_options_and_other_reductions():
    blocks = GRID.coarsen(time=3).construct(time=("time", "step"))
    assert_allclose(coarsen(GRID, "quantile", {"time": 3}, q=0.2), blocks.quantile(0.2, "step"))
    assert_allclose(coarsen(GRID, "std", {"time": 3}, ddof=1), blocks.std("step", ddof=1))
    assert_allclose(coarsen(GRID, "weighted", {"time": 3}, weights=[1, 0, 2]), blocks[:, 0] + 2 * blocks[:, 2])
    around = GRID.pad(x=1, mode="wrap").rolling(x=3, center=True).mean()[..., 1:-1]
    assert_allclose(rolling(GRID, "mean", {"x": 3}, center=True, padding_mode="wrap"), around)
    labels = xr.DataArray([1, 2, 2, 5, 5], dims="x")
    assert coarsen(labels, "mode", {"x": 3}, boundary="pad").values.tolist() == [2, 5]
    assert_array_equal(rolling(labels, "mode", {"x": 3}), [np.nan, np.nan, 2, 2, 5])
    with xr.set_options(keep_attrs=False):
        assert coarsen(GRID, "max", {"x": 2}).attrs == {}


@pytest.mark.parametrize("boundary", ["trim", "pad"])
def test_a_block_that_is_longer_than_its_dimension(boundary):
    want = GRID.coarsen(time=9, boundary=boundary).max()
    xr.testing.assert_identical(coarsen(GRID, "max", {"time": 9}, boundary=boundary), want)


@pytest.mark.parametrize("chunks", [None, 3])
@pytest.mark.parametrize("op", ["mean", "max", "count"])
def test_a_mask_is_aligned_by_name(op, chunks):
    land = (GRID[0] > 0.4).T.isel(y=slice(None, None, -1))
    grid = GRID if chunks is None else GRID.chunk(chunks)
    hidden = GRID.where(land.sortby("y"))
    want = getattr(hidden.coarsen(x=3, y=2, boundary="trim"), op)()
    xr.testing.assert_allclose(coarsen(grid, op, {"x": 3, "y": 2}, boundary="trim", mask=land), want)
    want = getattr(hidden.rolling(y=2, min_periods=1), op)()
    xr.testing.assert_allclose(rolling(grid, op, {"y": 2}, min_periods=1, mask=land.chunk(1)), want)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: coarsen(GRID, "mean", {"x": 3}), ValueError, "size 4 with window 3"),
        (lambda: coarsen(GRID, "mean", {"z": 2}), ValueError, "not found"),
        (lambda: rolling(GRID, "mean", {"z": 2}), KeyError, "not found"),
        (lambda: rolling(GRID, "mean", {"x": 2}, stride=2), TypeError, "stride is not an option"),
        (lambda: rolling(GRID, "mean", {"x": 2}, mask=GRID.values > 0), TypeError, "must be a DataArray"),
        (lambda: rolling(GRID, "mean", {"x": 2}, mask=GRID[:, 1:] > 0), ValueError, "lacks 1 of the data's labels"),
        (lambda: rolling(GRID[0], "mean", {"x": 2}, mask=GRID > 0), ValueError, "has the dimension 'time'"),
        (lambda: rolling(GRID.astype(str), "max", {"x": 2}), TypeError, "t holds <U"),
        (lambda: coarsen(xr.DataTree(GRID.to_dataset()), "max", {"x": 2}), TypeError, "call map_over_datasets"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("chunks", [None, 1])
def test_a_sum_of_too_few_values_is_nan(chunks):
    rain = xr.DataArray([np.nan, np.nan, 1, np.nan], dims="time")
    rain = rain.chunk(chunks) if chunks else rain
    assert_array_equal(coarsen(rain, "sum", {"time": 2}, min_count=2), [np.nan, np.nan])
    assert_array_equal(coarsen(rain, "sum", {"time": 2}), [0, 1])
    assert_array_equal(
        coarsen(rain.notnull().astype(int), "sum", {"time": 3}, boundary="pad", min_count=2), [1, np.nan]
    )


def climate():
    """As a file that follows the CF conventions is opened."""
    days = pd.date_range("2020-01-01", periods=7).values
    bounds = np.stack([days[:-1], days[1:]], 1)
    variables = {"t": GRID.copy(), "time_bnds": (("time", "side"), bounds), "height": GRID[0].copy()}
    dataset = xr.Dataset(variables, {"time": ("time", days[:-1], {"bounds": "time_bnds"}), "crs": 0}, {"title": "grid"})
    for name in "t", "height", "time", "y":
        dataset[name].encoding = {"grid_mapping": "crs", "scale_factor": 0.01}
    return dataset


def encodings(obj):
    variables = obj.variables if isinstance(obj, xr.Dataset) else {None: obj, **obj.coords}
    return {name: variable.encoding for name, variable in variables.items()}


@pytest.mark.parametrize("function", [rolling, coarsen])
@pytest.mark.parametrize("obj", [climate().drop_vars("time_bnds"), climate().t], ids=["Dataset", "DataArray"])
@pytest.mark.parametrize("keep_attrs", [None, True, False])
def test_metadata_stay_as_in_xarray(function, obj, keep_attrs):
    want = getattr(obj, function.__name__)(time=2).max(keep_attrs=keep_attrs)
    got = function(obj, "max", {"time": 2}, keep_attrs=keep_attrs)
    xr.testing.assert_identical(got, want)
    assert encodings(got) == encodings(want)


@pytest.mark.parametrize("function", [rolling, coarsen])
def test_a_result_shares_no_variable_with_its_input(function):
    dataset = climate()
    result = function(dataset, "mean", {"time": 2})
    result["height"].values[:] = -1
    result["height"].attrs["units"] = result["height"].encoding["grid_mapping"] = "other"
    xr.testing.assert_identical(dataset, climate())
    assert encodings(dataset) == encodings(climate())


def test_the_bounds_of_times():
    dataset = climate()
    xr.testing.assert_allclose(coarsen(dataset, "mean", {"time": 2}), dataset.coarsen(time=2).mean())
    assert coarsen(dataset, "sum", {"time": 2}).time_bnds.equals(dataset.coarsen(time=2).mean().time_bnds)
    assert rolling(dataset, "mean", {"time": 2}).time_bnds.equals(dataset.time_bnds)


@pytest.mark.parametrize("metres", [pint.Quantity(GRID.values, "m"), GRID.values * astropy.units.m])
def test_units_stay(metres):
    x = xr.DataArray(metres, dims=GRID.dims)
    for op in "mean", "var":
        got, want = coarsen(x, op, {"time": 6}).data, getattr(np, op)(metres, axis=0, keepdims=True)
        assert hasattr(got, "to") and np.allclose(got, want, atol=0)


def test_skipna_and_options_that_are_none():
    gappy = GRID.where(GRID > 0.2)
    for skipna in None, True, False:
        want = gappy.coarsen(time=2).reduce(np.mean if skipna is False else np.nanmean)
        xr.testing.assert_allclose(coarsen(gappy, "mean", {"time": 2}, skipna=skipna, min_count=None, mask=None), want)
    assert rolling(GRID, "std", {"x": np.int8(2)}, ddof=None, footprint=None).equals(rolling(GRID, "std", {"x": 2}))


def test_pool_keeps_a_lazy_data_array_lazy():
    def compute(*_, **__):
        raise AssertionError("it was computed")

    with dask.config.set(scheduler=compute):
        lazy = ndpool.pool(GRID.chunk(2), "max", 2, axes=0), ndpool.pyramid(GRID.chunk(2), "max", 2, axes=0)[0]
    for y in lazy:
        assert_array_equal(y.compute(), ndpool.pool(GRID, "max", 2, axes=0))
