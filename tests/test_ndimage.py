"""`ndpool.ndimage` against SciPy, and `enable()` under SciPy's own tests and scikit-image."""

import contextvars
import inspect
import random
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import median_filter as imported_earlier
from skimage import data, feature, filters, morphology, segmentation

import ndpool.ndimage
from ndpool import _takeover
from ndpool._native import override_choices
from ndpool._takeover import Declined
from ndpool.ndimage import _exact, _override
from ndpool.ndimage._arguments import bit_for_bit
from ndpool.ndimage._calls import FUNCTIONS

PHOTO = data.camera()[100:320, 150:350]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-mirror", "grid-wrap"]


def ran_on_ndpool(call):
    """A result, and the loops that ndpool's kernels ran for it."""
    override_choices([], [])
    return call(), override_choices([], [])


def random_call(name, rng):
    numbers, rank = np.random.default_rng(rng.getrandbits(32)), rng.choice([1, 2, 2, 3])
    shape = [rng.choice([1, 2, 5, rng.randint(1, (300, 70, 14)[rank - 1])]) for _ in range(rank)]
    dtype = rng.choice(["?", "u1", "i1", "u2", "i4", "u8", "i8", "f4", "f8", ">f4"])
    x = numbers.integers(0 if "u" in dtype else -100, 100, shape) * numbers.random(shape).round(dtype[-2:-1] == "f")
    x = (x * (1.1 if "f" in dtype else 1)).astype(dtype, order=rng.choice("CF"))
    parameters, options = inspect.signature(FUNCTIONS[name]).parameters, {}
    axes = rng.sample(range(rank), rng.randint(1, rank)) if rng.random() < 0.4 else None
    sizes = [rng.choice([1, 2, 3, 3, 4, 5, 9]) for _ in axes or shape]
    origins = [rng.randint(-(size // 2), (size - 1) // 2) * (rng.random() < 0.5) for size in sizes]
    footprint = numbers.random(sizes) < 0.7
    if name.startswith(_override._SUMS) and "size" not in parameters:
        options |= linear_options(parameters, rng, numbers, rank, axes, origins, sizes)
    elif "axis" in parameters:
        options |= {"size": sizes[0], "axis": rng.randrange(-rank, rank), "origin": origins[0]}
    elif "iterations" in parameters:
        options |= {"iterations": rng.choice([1, 1, 2, 3]), "border_value": rng.randint(0, 1), "axes": axes}
        options |= rng.choice([{}, {"structure": footprint, "origin": origins}])
    else:
        window = {"footprint": footprint} if "footprint" in parameters and rng.random() < 0.6 else {"size": sizes}
        options |= window | {"origin": origins, "axes": axes}
    if "mode" in parameters:
        options |= {"mode": rng.choice(MODES), "cval": rng.choice([0, 1, 1, 0.1 if "sigma" in parameters else 0])}
    if "rank" in parameters:
        options["rank"] = rng.randint(-2, 2)
    if "percentile" in parameters:
        options["percentile"] = rng.choice([0, 10, 37.5, -20, 100])
    outputs = [None, None, None, np.float64, np.float32, np.zeros(shape, x.dtype), np.zeros(shape, "f8")]
    return x, options, rng.choice(outputs)


def linear_options(parameters, rng, numbers, rank, axes, origins, sizes):
    weights = numbers.normal(size=sizes if "axes" in parameters else sizes[0]).round(rng.choice([0, 17]))
    # SciPy has other loops for halves that mirror each other, or all but do.
    weights = rng.choice([weights, weights + np.flip(weights), weights - np.flip(weights) + 1e-16])
    along_axes = "axes" in parameters and rng.random() < 0.5
    sigmas = [rng.choice([0, 0.4, 1, 2.5, 6]) for _ in sizes] if along_axes else rng.uniform(0.3, 4)
    options = {"weights": weights, "axis": rng.randrange(-rank, rank), "axes": axes, "sigma": sigmas}
    options |= {"origin": origins if "axes" in parameters else origins[0], "order": rng.choice([0, 0, 1, 2, 3])}
    options |= {"truncate": rng.choice([4, 1.5]), "radius": rng.choice([None, None, 0, 3])}
    if "kwargs" in parameters and len(sizes) < rank:
        options["sigma"] = 1.5
    return {name: value for name, value in options.items() if name in parameters}


def reference(name, x, options, output):
    """SciPy's result, by its general methods. Its shortcuts for iterations and 1-D ranks fail on some calls."""
    function = getattr(scipy.ndimage, name)
    if name.startswith("binary"):
        return function(x, **options, output=output, brute_force=True)
    if x.ndim == 1 and name in ("median_filter", "rank_filter", "percentile_filter"):
        return function(
            x[None], **options | {"axes": 1}, output=output[None] if isinstance(output, np.ndarray) else output
        )[0]
    return function(x, **options, output=output)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("exactly", [False, True], ids=["direct", "enabled"])
def test_random_calls_give_scipys_results(name, exactly):
    served, context = 0, contextvars.copy_context()
    context.run(bit_for_bit.set, exactly)
    for seed in range(250):
        x, options, output = random_call(name, random.Random(f"{name} {seed}"))
        own = output.copy() if isinstance(output, np.ndarray) else output
        try:
            got = context.run(FUNCTIONS[name], x, **options, output=own)
        except Declined:
            continue
        want, why = reference(name, x, options, output), f"seed {seed}"
        assert (got.dtype, got.flags.c_contiguous, got is own) == (want.dtype, True, isinstance(own, np.ndarray)), why
        assert got.flags.owndata, why
        if name.startswith("uniform") and want.dtype.kind == "f" and not exactly:
            assert_allclose(got, want, atol=1e-5 if want.itemsize == 4 else 1e-12, err_msg=why)
        else:
            assert_array_equal(got, want, err_msg=why)
            assert not name.startswith(_override._SUMS) or got.tobytes() == want.tobytes(), why
        served += 1
    assert served > {"correlate": 80, "convolve": 80}.get(name, 50 if exactly and name.startswith("uniform") else 150)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f4", "f8"])
@pytest.mark.parametrize("shape", [(300, 700), (30, 90, 110), (200, 300, 3), (5, 4, 3000)])
@pytest.mark.parametrize("forced", [[], ["Slabs"], ["Borders", "GatheredStrips"], ["Transpose"]], ids=str)
def test_large_linear_filters_have_scipys_bits(shape, dtype, forced):
    rng = random.Random(f"{shape} {dtype} {forced}")
    x = (np.random.default_rng(0).random(shape) * 250).astype(dtype)
    x[:3] = 0
    if x.dtype.kind == "f":
        x[-1, -2] = [np.nan, np.inf][dtype == "f4"]
    mode = {"mode": rng.choice(MODES[:5]), "cval": rng.choice([0, 0, 7])}
    for name, options in [
        ("gaussian_filter", {"sigma": [rng.choice([1, 3, 9]) for _ in shape], "order": rng.randint(0, 2)}),
        ("sobel", {"axis": rng.randrange(x.ndim)}),
        ("uniform_filter", {"size": rng.choice([4, 7])}),
        ("correlate", {"weights": np.random.default_rng(0).normal(size=[3] * x.ndim).round(1)}),
    ]:
        want = getattr(scipy.ndimage, name)(x, **options, **mode)
        with ndpool.ndimage.enabled():
            override_choices(forced, [])
            got, loops = getattr(scipy.ndimage, name)(x, **options, **mode), override_choices([], [])
        assert_array_equal(got, want, strict=True)
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))
        assert loops or not _exact._sums_alike("weighted") or not _exact._wraps_alike(x.dtype) or name[0] == "u"


def test_a_scipy_that_rounds_otherwise_keeps_its_calls(monkeypatch):
    def fused(cells, weights, output):
        return correlate1d(cells, weights, output=output) * (1 + 2**-52)

    correlate1d = scipy.ndimage.correlate1d
    monkeypatch.setattr(scipy.ndimage, "correlate1d", fused)
    monkeypatch.setattr(_exact, "_sums_alike", _exact._sums_alike.__wrapped__)
    context = contextvars.copy_context()
    context.run(bit_for_bit.set, True)
    with pytest.raises(Declined):
        context.run(FUNCTIONS["gaussian_filter"], PHOTO / 255, 2)
    assert_allclose(FUNCTIONS["gaussian_filter"](PHOTO / 255, 2), scipy.ndimage.gaussian_filter(PHOTO / 255, 2))


def test_any_other_name_is_scipys():
    from ndpool.ndimage import label

    assert label is scipy.ndimage.label and "zoom" in dir(ndpool.ndimage) and not hasattr(ndpool.ndimage, "blur")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (ndpool.ndimage, scipy.ndimage))
    assert [(p.name, p.kind, p.default) for p in ours.values() if p.name != "nan_policy"] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize("mode", ["wrap", "mirror", "constant"])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0), (1,)])
def test_means_of_integers_in_many_slabs(mode, axes):
    x = np.random.default_rng(0).integers(-30000, 30000, (700, 600), "i2")
    options = {"size": 7, "mode": mode, "axes": axes, "origin": 1}
    assert_array_equal(ndpool.ndimage.uniform_filter(x, **options), scipy.ndimage.uniform_filter(x, **options))


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("grey_erosion", PHOTO, {"structure": [[0, 1, 0]]}),
        ("binary_dilation", PHOTO > 200, {"mask": PHOTO > 100, "iterations": 3}),
        ("binary_erosion", PHOTO > 100, {"iterations": 0}),
        ("minimum_filter", PHOTO, {"size": 3, "mode": "constant", "cval": 0.5}),
        ("maximum_filter", PHOTO + np.int64(2**60), {"size": 3}),
    ],
)
def test_what_is_no_pooling_goes_to_scipy(name, x, options):
    assert_array_equal(getattr(ndpool.ndimage, name)(x, **options), getattr(scipy.ndimage, name)(x, **options))


@pytest.mark.parametrize("options", [{}, {"size": 3, "mode": "edge"}, {"size": 3, "origin": 2}, {"size": (3, 3, 3)}])
def test_errors_are_scipys(options):
    with pytest.raises(Exception) as theirs:
        scipy.ndimage.median_filter(PHOTO, **options)
    with pytest.raises(theirs.type) as ours:
        ndpool.ndimage.median_filter(PHOTO, **options)
    assert str(ours.value) == str(theirs.value)


def test_a_nan_fills_just_its_windows_but_stays_with_scipy_under_enable():
    x = PHOTO.astype("f4")
    x[50, 50] = np.nan
    assert (
        np.isnan(ndpool.ndimage.uniform_filter(x, 3)).sum() == np.isnan(ndpool.ndimage.median_filter(x, 3)).sum() == 9
    )
    want = scipy.ndimage.uniform_filter(x, 3), scipy.ndimage.median_filter(x, 3)
    with ndpool.ndimage.enabled():
        assert_array_equal((scipy.ndimage.uniform_filter(x, 3), scipy.ndimage.median_filter(x, 3)), want)


@pytest.mark.parametrize("name", ["uniform_filter", "maximum_filter", "median_filter"])
@pytest.mark.parametrize(
    "options",
    [
        {"output": np.float32},
        {"mode": "grid-wrap"},
        {"mode": "grid-constant"},
        {"mode": "grid-mirror"},
        {"mode": "constant", "cval": np.nan},
        {"axes": (1, 0)},
        {"size": np.int8(3)},
    ],
)
def test_no_option_lets_a_nan_spread(name, options):
    x = PHOTO / 255
    x[50, 50] = np.nan
    y = getattr(ndpool.ndimage, name)(x, **{"size": 3} | options)
    assert np.isnan(y[1:-1, 1:-1]).sum() == 9 and np.isnan(y[0]).all() == ("cval" in options)


def test_a_mean_of_f32_is_added_in_f64():
    flat = np.full((200, 200), 0.1, "f4")
    for size in 3, 5, 31:
        assert_array_equal(ndpool.ndimage.uniform_filter(flat, size), flat)


def test_a_mean_of_complex_numbers():
    x = PHOTO + 1j * PHOTO[::-1]
    assert_allclose(ndpool.ndimage.uniform_filter(x, 3), scipy.ndimage.uniform_filter(x, 3))


def test_enable_changes_no_bit_of_a_local_deviation():
    def deviation(x):
        with np.errstate(invalid="ignore"):
            return np.sqrt(scipy.ndimage.uniform_filter(x * x, 5) - scipy.ndimage.uniform_filter(x, 5) ** 2)

    page = data.page().astype("f4") / 255
    want = deviation(page), scipy.ndimage.uniform_filter(data.page(), 5, np.float32)
    with ndpool.ndimage.enabled():
        assert_array_equal((deviation(page), scipy.ndimage.uniform_filter(data.page(), 5, np.float32)), want)


def test_a_small_integer_is_a_rank_or_a_size():
    want = scipy.ndimage.rank_filter(PHOTO, -100, 13)
    assert_array_equal(ndpool.ndimage.rank_filter(PHOTO, np.int8(-100), np.int8(13)), want)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_switch_that_stops_halfway_leaves_nothing_patched(error, monkeypatch):
    def codes():
        return [getattr(scipy.ndimage, name).__code__ for name in FUNCTIONS]

    def failing(target, original):
        if target.path == list(FUNCTIONS)[5]:
            raise error
        return dispatcher(target, original)

    before, dispatcher = codes(), _takeover._dispatcher
    monkeypatch.setattr(_takeover, "_dispatcher", failing)
    with pytest.raises(error):
        ndpool.ndimage.enable()
    assert codes() == before and not ndpool.ndimage.is_enabled()
    monkeypatch.undo()
    with ndpool.ndimage.enabled():
        assert ran_on_ndpool(lambda: scipy.ndimage.median_filter(PHOTO, 3))[1]
    assert codes() == before


@pytest.mark.parametrize("shape", [(2000, 2000), (4_000_000,), (100, 200, 200)])
@pytest.mark.parametrize("name", ["uniform_filter", "median_filter", "maximum_filter"])
def test_no_copy_of_the_input_is_made(name, shape):
    x = np.zeros(shape, "u1")
    tracemalloc.start()
    getattr(ndpool.ndimage, name)(x, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes <= peak < 1.25 * x.nbytes


def test_enable_reaches_earlier_imports_and_can_be_undone():
    signature = inspect.signature(imported_earlier)
    with ndpool.ndimage.enabled():
        with ndpool.ndimage.enabled():
            assert ndpool.ndimage.is_enabled()
        assert "SortingNetwork" in ran_on_ndpool(lambda: imported_earlier(PHOTO, 3))[1]
        assert not ran_on_ndpool(lambda: imported_earlier(PHOTO[:4, :4], 3))[1]
        assert inspect.signature(imported_earlier) == signature
    assert not ndpool.ndimage.is_enabled() and not ran_on_ndpool(lambda: imported_earlier(PHOTO, 3))[1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: morphology.white_tophat(PHOTO.astype("u2") * 257, morphology.disk(7)),
        lambda: morphology.opening(PHOTO / 255, morphology.disk(7)),
        lambda: filters.median(PHOTO.astype("u2") * 257, morphology.disk(7)),
        lambda: segmentation.find_boundaries(PHOTO.astype(int) // 40),
        lambda: feature.peak_local_max(PHOTO, min_distance=5),
        lambda: feature.canny(data.checkerboard()),
        lambda: filters.sato(PHOTO),
    ],
)
def test_scikit_image_gives_the_same_results(call):
    want = call()
    with ndpool.ndimage.enabled():
        got, loops = ran_on_ndpool(call)
    assert any(word in loops for word in ("Chords", "Pad", "Stencil", "Blocks", "Shuffled", "VanHerk", "WeighTable"))
    assert_array_equal(got, want)
