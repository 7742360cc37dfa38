"""Arrays that carry a mask, and masks with fewer axes than their input."""

import random

import dask
import dask.array as da
import netCDF4
import numpy as np
import pytest
import torch
import xarray as xr
from astropy.nddata import CCDData
from astropy.utils.masked import Masked
from lazy_calls import KINDS, assert_same, random_call, random_chunks
from numpy.testing import assert_allclose, assert_array_equal

import ndpool
import ndpool.nn
import ndpool.torch
import ndpool.xarray

CELLS, HIDDEN = np.array([280, 1e36, 282, 284, 1e36, 1e36]), np.array([0, 1, 0, 0, 1, 1], bool)
GAPPY, MEANS = np.ma.array(CELLS, mask=HIDDEN, fill_value=-9), [280, 283, None]


@pytest.fixture
def variable(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("time", 6)
        file.createVariable("t", "f4", ["time"])[:] = GAPPY
        yield file["t"]


def test_a_netcdf_variable(variable):
    assert ndpool.global_pool(variable, "mean", 0) == 282
    assert ndpool.pool(variable, "mean", 2).tolist() == MEANS
    assert ndpool.pool([variable, variable], "mean", (2, 2)).tolist() == [MEANS]
    assert ndpool.pool(da.from_array(variable, 3, lock=True), "mean", 2).compute().tolist() == MEANS


@pytest.mark.parametrize(
    "x",
    [GAPPY, Masked(CELLS, HIDDEN), CCDData(CELLS, mask=HIDDEN, unit="K"), list(GAPPY), [[GAPPY], (GAPPY,)]],
    ids=["numpy", "astropy", "nddata", "numbers", "nested"],
)
def test_other_carriers_of_a_mask(x):
    assert ndpool.pool(x, "mean", 2, axes=-1).reshape(-1, 3)[0].tolist() == MEANS
    assert ndpool.pyramid(x, "max", 2, axes=-1)[0].reshape(-1, 3)[0].tolist() == [280, 284, None]


def test_a_mask_that_cannot_be_honoured_is_refused():
    class Other(np.ndarray):
        mask = HIDDEN

    with pytest.raises(TypeError, match="is a Other with a mask of its own"):
        ndpool.pool(CELLS.view(Other), "mean", 2)
    with pytest.raises(TypeError, match="weights is a masked array"):
        ndpool.pool(CELLS, "weighted", 6, weights=GAPPY)
    with pytest.raises(TypeError, match="the input is a masked array"):
        ndpool.roi_align(GAPPY[None, None], [[0, 0, 4]], 2)
    with pytest.raises(TypeError, match="take no mask"):
        ndpool.spatial_pyramid_pool2d(GAPPY.reshape(1, 2, 3), [1])
    with pytest.raises(TypeError, match="a chunk is a masked array"):
        ndpool.pool(da.from_array(GAPPY, 3).map_blocks(lambda x: x, meta=CELLS[:0]), "mean", 2).compute()


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_equal_those_with_a_mask(kind):
    for seed in range(60):
        function, x, options = random_call(kind, seed)
        hidden = np.random.default_rng(seed).random(x.shape) < random.Random(seed).choice([0, 0.3, 0.98])
        joined = options | {"mask": ~hidden & (np.asarray(options.get("mask", True)) != 0)}
        masked, want = np.ma.array(x, mask=hidden), function(x, **joined)
        # Empty windows are those that follow `empty`. A variance needs more cells than its `ddof`.
        least = {"min_count": max(options["min_count"] or 1, options.get("ddof", 0) + 1)}
        zeros, ones = (function(x, **joined | least | {"empty": value}) for value in (0, 1))
        lazy = function(da.from_array(masked, random_chunks(random.Random(seed), x.shape)), **options)
        for got in function(masked, **options), dask.compute(lazy, scheduler="synchronous")[0]:
            parts = [[each] if isinstance(want, np.ndarray) else list(each) for each in (got, want, zeros, ones)]
            for index, (ours, plain, zero, one) in enumerate(zip(*parts, strict=True)):
                if index == 0 or kind == "pyramid":
                    assert isinstance(ours, np.ma.MaskedArray), seed
                    assert_array_equal(np.ma.getmaskarray(ours), (zero == 0) & (one == 1), err_msg=str(seed))
                empty = np.ma.getmaskarray(ours)
                assert_same([np.asarray(ours)[~empty]], [plain[~empty]])


def test_the_fill_value_stays_with_the_type():
    assert ndpool.pool(GAPPY, "max", 2).filled().tolist() == [280, 284, -9]


@pytest.mark.parametrize("dtype", [">i2", ">f4", "i2"])
def test_the_fill_value_of_any_byte_order_stays(dtype):
    x = np.ma.masked_equal(np.array([1, 2, -9999, -9999], dtype), -9999)
    assert ndpool.pool(x, "max", 2).filled().tolist() == [2, -9999]


def test_the_fill_value_of_netcdf_stays_through_dask(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("height", "i2", ["x"], fill_value=-9999)[:] = [1, 2, -9999, -9999]
        y = ndpool.pool(da.from_array(file["height"], 2), "max", 2).compute(scheduler="synchronous")
    assert y.filled().tolist() == [2, -9999]


def test_packed_netcdf_that_belies_its_type_is_refused(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("x", 4)
        packed = file.createVariable("rain", "i2", ["x"])
        packed.scale_factor, packed[:] = 0.1, [0.3, 0.3, 0.7, 0.7]
        lazy = da.from_array(packed, 2)
        with pytest.raises(TypeError, match="dtype float64, but its Dask array declares int16"):
            ndpool.pool(lazy, "max", 2).compute(scheduler="synchronous")
        honest = lazy.map_blocks(lambda chunk: chunk, dtype="float64")
        assert_allclose(ndpool.pool(honest, "max", 2).compute(scheduler="synchronous"), [0.3, 0.7])


@pytest.mark.parametrize("op", ["std", "var"])
def test_a_spread_of_too_few_cells_is_masked(op):
    assert_array_equal(ndpool.pool(GAPPY, op, 2, ddof=1).mask, getattr(GAPPY.reshape(3, 2), op)(1, ddof=1).mask)


def test_a_mask_inside_a_data_array():
    x = xr.DataArray(Masked(CELLS, HIDDEN), dims="time")
    assert ndpool.pool(x, "mean", 2).tolist() == MEANS
    assert_array_equal(ndpool.xarray.coarsen(x, "mean", {"time": 2}), [280, 283, np.nan])


def test_named_functions():
    x = np.ma.masked_greater(np.arange(16.0).reshape(1, 4, 4), 7)
    y, indices = ndpool.max_pool2d(x, 2, return_indices=True)
    assert (y.tolist(), indices.tolist()) == ([[[5, 7], [None, None]]], [[[5, 7], [-1, -1]]])
    assert ndpool.fractional_max_pool2d(x, 2, 2).tolist() == y.tolist()
    assert ndpool.avg_pool2d(np.ma.array(x.data), 2).tolist() == ndpool.avg_pool2d(x.data, 2).tolist()
    assert ndpool.pool(GAPPY, "mean", output_size=4, bins="area").tolist() == [280, 282, 284, None]


@pytest.mark.parametrize("wrap", [lambda a: np.ma.array(a, mask=True), lambda a: Masked(a, np.ones(3, bool))])
def test_a_masked_out(wrap):
    for x, mask in (GAPPY, None), (CELLS, ~HIDDEN):
        out = wrap(cells := np.zeros(3))
        assert ndpool.pool(x, "mean", 2, mask=mask, out=out) is out
        assert (cells[:2].tolist(), out.mask.tolist()) == (MEANS[:2], [False, False, True])
    assert not ndpool.pool(CELLS, "mean", 2, out=out).mask.any()


@pytest.mark.parametrize("wrap", [np.ma.array, Masked])
def test_a_view_as_out_masks_the_array_that_it_is_of(wrap):
    whole = wrap(np.zeros((2, 3)), mask=np.zeros((2, 3), bool))
    ndpool.pool(GAPPY, "mean", 2, out=whole[1])
    assert whole.mask.tolist() == [[False] * 3, [False, False, True]]


def test_a_view_as_out_that_would_lose_the_mask_is_refused():
    whole = np.ma.zeros((2, 3))
    with pytest.raises(ValueError, match="no mask to share"):
        ndpool.pool(GAPPY, "mean", 2, out=whole[1])
    assert not whole.any()
    ndpool.pool(GAPPY[:4], "mean", 2, out=whole[1, :2])
    assert whole[1].tolist() == [280, 283, 0]


def test_a_plain_out_and_one_that_overlaps():
    out, x = np.zeros(3), GAPPY.copy()
    y = ndpool.pool(GAPPY, "mean", 2, out=out)
    assert y.tolist() == MEANS and np.shares_memory(y, out)
    x[3] = np.nan
    ndpool.pool(x, "max", 2, 1, [(0, 1)], skip_nan=True, empty=0, out=x)
    assert x.tolist() == [280, 282, 282, None, None, None]


def test_gradients_and_layers():
    y, pullback = ndpool.vjp(ndpool.pool, GAPPY, "mean", 2)
    assert y.tolist() == MEANS and pullback(y / y).tolist() == [1, 0, 0.5, 0.5, 0, 0]
    model = ndpool.nn.Sequential(ndpool.nn.Pool("mean", 2), ndpool.nn.Pool("max", 3))
    assert model(GAPPY).tolist() == [283] and model.backward([2.0]).tolist() == [0, 0, 1, 1, 0, 0]


def test_a_masked_mask_leaves_its_masked_cells_out():
    for x in CELLS, da.from_array(CELLS, 4):
        assert_array_equal(ndpool.pool(x, "mean", 2, mask=GAPPY > 0, empty=0), [280, 283, 0])


def test_a_masked_mask_or_footprint_of_tensors():
    x = torch.from_numpy(CELLS)
    assert ndpool.torch.pool(x, "mean", 2, mask=GAPPY > 0, empty=0).tolist() == [280, 283, 0]
    for pool in ndpool.pool, ndpool.torch.pool:
        assert pool(x, "max", footprint=GAPPY > 0).tolist() == [284]


def on_tensors(x, *args, mask, **options):
    return ndpool.torch.pool(torch.from_numpy(x), *args, mask=torch.from_numpy(mask), **options)


def translated(x, *args, mask, **options):
    def call(x):
        return ndpool.torch.pool(x, *args, mask=torch.from_numpy(mask), **options)

    return torch.func.vmap(call)(torch.from_numpy(x)[None])[0]


FRONT_ENDS = [
    ndpool.pool,
    lambda x, *args, **options: ndpool.pool(np.ma.masked_less(x, 0), *args, **options).data,
    lambda x, *args, **options: ndpool.pool(da.from_array(x, 2), *args, **options),
    lambda x, *args, mask, **options: ndpool.pool(da.from_array(x, 2), *args, mask=da.from_array(mask, 3), **options),
    on_tensors,
    translated,
]


@pytest.mark.parametrize("pool", FRONT_ENDS)
def test_a_mask_and_a_footprint_of_floats(pool):
    x, flags = np.arange(16.0).reshape(4, 4), 1 - np.eye(4)
    want = ndpool.pool(x, "sum", footprint=np.tri(3) != 0, stride=1, mask=flags != 0)
    assert_array_equal(pool(x, "sum", footprint=np.tri(3), stride=1, mask=flags), want)
    with pytest.raises((ValueError, RuntimeError), match="mask"):
        np.asarray(pool(x, "sum", (2, 2), mask=flags / 2))


@pytest.mark.parametrize("pool", FRONT_ENDS)
@pytest.mark.parametrize("order", "CF")
def test_a_mask_with_fewer_axes(pool, order):
    rng = np.random.default_rng(0)
    x, land = rng.random((4, 5, 6)).copy(order), rng.random((5, 6)) < 0.7
    for axes in (0, 1), (2, 1):
        want = ndpool.pool(x, "mean", 2, axes=axes, mask=land[None])
        assert_allclose(pool(x, "mean", 2, axes=axes, mask=land), want)
    with pytest.raises(ValueError, match=r"fits both .* reshape it to \[4, 4, 1\] or \[1, 4, 4\]"):
        pool(x[:, :4, :4], "mean", 2, axes=1, mask=land[:4, :4])
