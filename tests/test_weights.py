"""The weights of taps and of cells, and counts, through every front end. The Rust tests check their arithmetic."""

import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
from astropy.convolution import Gaussian2DKernel, convolve
from numpy.testing import assert_allclose, assert_array_equal
from torch_device import translated

import ndpool
import ndpool.nn
import ndpool.torch
import ndpool.xarray

rng = np.random.default_rng(0)
X = rng.random((3, 12, 14))
GAPS = np.where(rng.random(X.shape) < 0.2, np.nan, X)
LISTS, AREAS = [np.array([1.0, 2.0, 0.5]), np.array([0.0, 3.0, 1.0, 2.0])], rng.random((12, 1)).round(1)
SAME = {"stride": 1, "padding": "same"}

# A reduction and its options, for the last two axes of `X`.
CALLS = [
    ("weighted", {"axis_weights": LISTS, "stride": 2}),
    ("mean", {"axis_weights": LISTS, **SAME, "padding_mode": "reflect", "skip_nan": True}),
    ("mean", {"weights": np.outer(*LISTS), **SAME, "min_count": 5, "skip_nan": True, "empty": 0}),
    ("mean", {"weights": rng.random((3, 2, 2)), "cell_weights": AREAS + 0.1}),
    ("mean", {"axis_weights": LISTS, "cell_weights": X[0], **SAME, "padding_mode": "constant", "padding_value": 2}),
    ("mean", {"output_size": (5, 3), "bins": "area", "cell_weights": AREAS}),
    ("sum", {"kernel_size": 3, "cell_weights": AREAS, "skip_nan": True}),
    ("var", {"output_size": 1, "cell_weights": X}),
    ("std", {"footprint": np.eye(4), "cell_weights": AREAS + 0.1, **SAME, "mask": X[0] > 0.1, "empty": 0}),
    ("count", {"kernel_size": 3, **SAME, "skip_nan": True, "min_count": 9}),
    ("count", {"output_size": 1, "mask": X > 0.5}),
]
each_call = pytest.mark.parametrize(("op", "options"), [(op, own | {"axes": (1, 2)}) for op, own in CALLS])


def input_for(options):
    return GAPS if options.get("skip_nan") else X


def test_gaps_and_borders_do_not_darken_a_mean():
    x = np.array([100, 100, np.nan, 100, 100])
    for weights in {"weights": [1, 2, 1]}, {"axis_weights": [[1, 2, 1]]}, {"axis_weights": [1, 2, 1]}:
        assert ndpool.pool(x, "mean", **SAME, **weights, skip_nan=True).tolist() == [100] * 5


def test_a_mean_is_astropys_convolve():
    kernel = Gaussian2DKernel(1)
    got = ndpool.pool(GAPS[0], "mean", weights=kernel, **SAME, padding_mode="edge", skip_nan=True)
    assert_allclose(got, convolve(GAPS[0], kernel, boundary="extend"))


def test_types_of_integers():
    x = np.array([1, 2, 4, 250], np.uint8)
    for op, options, want, dtype in [
        ("weighted", {"weights": [-0.5, 2]}, [3.5, 498], "f8"),
        ("weighted", {"axis_weights": [[-0.5, 2]], "dtype": "f4"}, [3.5, 498], "f4"),
        ("mean", {"axis_weights": [[0.1, 0.3]]}, [2, 188], "u1"),
        ("sum", {"kernel_size": 2, "cell_weights": [True, False, True, True]}, [1, 254], "f8"),
        ("count", {"kernel_size": 2, "mask": x > 2}, [0, 2], "i8"),
    ]:
        assert_allclose(ndpool.pool(x, op, **options), np.array(want, dtype), atol=0.5 * (dtype == "u1"), strict=False)
        assert ndpool.pool(x, op, **options).dtype == dtype


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, torch.tensor], ids=["numpy", "dask", "torch"])
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"axis_weights": [[1, 1], [1, -2, 1]]}, ValueError, r"axis_weights for axis 2 has -2 at \[1\]"),
        ({"weights": [[1, np.nan]]}, ValueError, r"weights has NaN at \[0, 1\]"),
        ({"kernel_size": 2, "cell_weights": -np.eye(12, 14, 3)}, ValueError, r"cell_weights has -1 at \[0, 3\]"),
        ({"kernel_size": 2, "cell_weights": np.ones(12)}, ValueError, "cell_weights has shape"),
        ({"axis_weights": LISTS, "kernel_size": (4, 3)}, ValueError, r"kernel_size is \[4, 3\], but axis_weights"),
        ({"axis_weights": LISTS * 2}, ValueError, "4 lists, but there are 2 axes"),
        ({"axis_weights": [[[1]], [1]]}, ValueError, r"axis_weights\[0\] has shape \[1, 1\]"),
        ({"axis_weights": 3}, TypeError, "a list of weights for each pooled axis"),
        ({"axis_weights": LISTS, "weights": np.outer(*LISTS)}, TypeError, "not both"),
    ],
)
def test_bad_weights_are_refused_at_once(wrap, options, error, words):
    with pytest.raises(error, match=words):
        (ndpool.torch if wrap is torch.tensor else ndpool).pool(wrap(X), "mean", axes=(1, 2), **options)


def test_a_lazy_weight_is_refused_by_its_place_in_the_whole():
    weights = da.from_array(np.where(np.arange(14) == 9, -1.0, 1), 4)
    for window in {"kernel_size": 2}, {"output_size": 1}:
        with pytest.raises(ValueError, match=r"-1 at \[0, 0, 9\]"):
            ndpool.pool(da.from_array(X, 4), "mean", axes=2, cell_weights=weights, **window).compute()


@each_call
def test_dask_gives_the_same(op, options):
    lazy = options | {name: da.from_array(own, 7) for name, own in options.items() if name == "cell_weights"}
    x = input_for(options)
    got = ndpool.pool(da.from_array(x, (2, 5, 4)), op, **lazy)
    assert_allclose(got.compute(), ndpool.pool(x, op, **options), strict=True)


@pytest.mark.parametrize("op", ["sum", "mean", "std", "count"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, (2, 4, 6)), np.ma.masked_invalid])
def test_pyramids(op, wrap):
    options = {"axes": (1, 2), "skip_nan": True} | ({} if op == "count" else {"cell_weights": AREAS + 0.1})
    for level, got in enumerate(ndpool.pyramid(wrap(GAPS), op, 2, **options)):
        assert_allclose(got, ndpool.pool(GAPS, op, 2 << level, ceil_mode=True, **options), atol=1e-12)


def test_a_masked_array_is_masked_where_no_cell_has_a_weight():
    x = np.ma.masked_equal(np.array([1, 0, 5, 0, 0, 9], np.int16), 0)
    for array in x, da.from_array(x, 4):

        def pooled(op, **options):
            return np.ma.array(da.compute(ndpool.pool(array, op, **options))[0]).tolist()  # noqa: B023

        assert pooled("mean", axis_weights=[0, 1]) == [None, None, 9]
        assert pooled("mean", weights=[3, 1], stride=1, min_count=1) == [1, 5, 5, None, 9]
        assert pooled("sum", kernel_size=2, cell_weights=np.ma.masked_equal([2, 1, 7, 1, 1, 1], 7)) == [2, None, 9]
        assert pooled("count", kernel_size=3) == [2, 1]


def as_tensors(options):
    def learned(weights):
        return torch.tensor(weights, requires_grad=True)

    given = {name: learned(own) for name, own in options.items() if name in ("weights", "cell_weights")}
    given |= {"axis_weights": list(map(learned, options["axis_weights"]))} if "axis_weights" in options else {}
    return options | given, {name: own if isinstance(own, list) else [own] for name, own in given.items()}


@each_call
@pytest.mark.parametrize("translates", [False, True], ids=["kernels", "translated"])
def test_torch_gives_the_same_results_and_gradients(op, options, translates):
    array, (given, learned) = input_for(options), as_tensors(options)
    x = torch.tensor(array, requires_grad=True)
    y = (translated(ndpool.torch.pool) if translates else ndpool.torch.pool)(x, op, **given)
    assert_allclose(y.detach().numpy(), ndpool.pool(array, op, **options), atol=1e-12, strict=True)
    assert y.requires_grad == (op != "count")
    if op != "count":
        dy = rng.random(y.shape)
        y.backward(torch.tensor(dy))
        pullback = ndpool.vjp(ndpool.pool, array, op, **options)[1]
        assert_allclose(x.grad, pullback(dy), atol=1e-9)
        for name, tensors in learned.items():
            want = pullback(dy, wrt=name)
            for tensor, own in zip(tensors, want if name == "axis_weights" else [want], strict=True):
                assert_allclose(tensor.grad, own, atol=1e-9)


def test_a_layer_learns_every_kind_of_weight():
    options = {"axes": (1, 2), "axis_weights": LISTS, "cell_weights": AREAS + 0.1}
    layer = pickle.loads(pickle.dumps(ndpool.nn.Pool("mean", **options)))
    y, pullback = ndpool.vjp(ndpool.pool, X, "mean", **options)
    assert_array_equal(layer(X), y)
    assert layer.output_shape(X.shape) == y.shape
    assert_array_equal(layer.backward(y), pullback(y))
    assert [name for name, _ in layer.named_parameters()] == ["axis_weights", "cell_weights"]
    assert_array_equal(layer.gradients()[0], np.concatenate(pullback(y, wrt="axis_weights")))
    assert_array_equal(layer.gradients()[1], pullback(y, wrt="cell_weights"))


@pytest.mark.parametrize("chunks", [None, 5])
def test_xarray_aligns_the_weights_of_cells_by_name(chunks):
    air = xr.DataArray(GAPS, {"time": range(3), "lat": np.arange(12.0), "lon": range(14)})
    area = np.cos(air.lat / 10)
    got = ndpool.xarray.coarsen(
        air.chunk(chunks) if chunks else air, "mean", {"lon": 7, "lat": 4}, cell_weights=area[::-1]
    )
    assert_allclose(got[:, 1, 1], air[:, 4:8, 7:].weighted(area).mean(["lat", "lon"]))
    with pytest.raises(TypeError, match="cell_weights must be a DataArray"):
        ndpool.xarray.coarsen(air, "mean", {"lat": 4}, cell_weights=area.values)


def test_xarray_weighs_each_variable_along_its_own_dimensions():
    data = xr.Dataset({"grid": (("lat", "lon"), X[0]), "row": ("lon", X[0, 0])})
    got = ndpool.xarray.rolling(data, "mean", {"lon": 4, "lat": 3}, axis_weights=LISTS[::-1])
    assert_allclose(got.grid[2:, 3:], ndpool.pool(X[0], "mean", axis_weights=LISTS, stride=1))
    assert_allclose(got.row[3:], ndpool.pool(X[0, 0], "mean", axis_weights=LISTS[1], stride=1))
    assert got.row.isnull().values.tolist()[:3] == [True, True, False]


MEMORY = """
import resource, numpy as np, ndpool, ndpool.ndimage
x, bell = np.ones({}, "f4"), np.hanning({})
out = x + 1
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
{}
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / x.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the units of ru_maxrss differ")
@pytest.mark.parametrize(("shape", "taps"), [((4000, 4000), 9), ((4000, 4000), 101), ((256, 256, 256), 41)])
@pytest.mark.parametrize(
    "call",
    [
        "ndpool.pool(x, 'mean', stride=1, padding='same', axis_weights=[bell] * x.ndim, skip_nan=True, out=out)",
        "ndpool.pool(x, 'mean', stride=1, padding='same', axis_weights=[bell] * x.ndim, out=out)",
        "ndpool.ndimage.gaussian_filter(x, len(bell) / 8, output=out, mode='constant')",
    ],
)
def test_memory_stays_under_a_quarter_of_the_input(shape, taps, call):
    # A process of its own inherits no peak from this one if a shell stands between.
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, MEMORY.format(shape, taps, call)]
    assert float(subprocess.run(command, capture_output=True, check=True).stdout) < 0.25
