"""Other libraries' own functions under `enable()`, and whole programs under `python -m ndpool`."""

# Each lambda is called within its turn of the loop.
# ruff: noqa: B023

import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import skimage
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from on_ndpool import THRESHOLDS, served
from skimage.filters import rank
from skimage.measure import block_reduce

import ndpool
import ndpool.ndimage
from ndpool import _report
from ndpool.ndimage._calls import FUNCTIONS

RANKS = "minimum", "maximum", "gradient", "mean", "sum", "pop", "median", "percentile", "modal", "majority"
REDUCTIONS = "max", "min", "sum", "mean", "median", "std", "var", "count"


@pytest.fixture
def report(monkeypatch):
    """No array is too small while it is being made."""
    for module, name in THRESHOLDS:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(_report, "current", _report.Report())
    return _report.current


def both(call):
    """What a call gives under `enable()`, and without it."""
    with ndpool.enabled():
        got = call()
    return got, call()


def calls_served(report):
    return sum(tally.calls for (_, reason), tally in report.tallies.items() if reason is None)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def with_gaps(rng, shape, dtype):
    x = (rng.normal(size=shape) * 40).astype(int if dtype[0] in "ui?" else float).astype(dtype)
    return np.where(rng.random(shape) < pick(rng, 0, 0.2), np.nan, x).astype(dtype) if dtype[0] == "f" else x


@pytest.mark.filterwarnings("ignore:Bad rank filter performance")
@pytest.mark.parametrize("name", RANKS)
def test_rank_filters_have_scikit_images_bits(name, report):
    for seed in range(120):
        rng = np.random.default_rng(seed)
        dims = 2 if name == "percentile" else pick(rng, 2, 2, 3)
        shape, sides = rng.integers(1, 120 // dims**2, dims), rng.integers(1, 36 // dims**2, dims)
        image = rng.integers(0, pick(rng, 4, 256, 3000), shape).astype(pick(rng, "u1", "u2"))
        footprint = rng.random(sides) < pick(rng, 0.5, 1)
        options = {"mask": pick(rng, None, rng.random(shape) < 0.6)}
        shifts = ["shift_y", "shift_x"] if dims == 2 else ["shift_x", "shift_y", "shift_z"]
        options |= {shift: int(rng.integers(n)) - n // 2 for shift, n in zip(shifts, sides, strict=True) if seed % 2}
        options |= {"p0": pick(rng, 0, 1, 0.5, 0.25, 0.1, rng.random())} if name == "percentile" else {}
        out = pick(rng, None, None, "u1", "u2", "f4", "f8")
        got, want = both(lambda: getattr(rank, name)(image, footprint, out=out and np.empty(shape, out), **options))
        assert_array_equal(got, want, strict=True, err_msg=f"seed {seed}")
    assert calls_served(report) > 100


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("name", ["max", "amin", "sum", "mean", "median", "nanmax", "nanmean", "nanmedian"])
def test_numpys_reductions_keep_their_bits(name, report):
    function = getattr(np, name)
    for seed in range(150):
        rng = np.random.default_rng(seed)
        shape = rng.integers(2, 9, rng.integers(1, 4))
        x = with_gaps(rng, shape, pick(rng, "?", "u1", "i2", "i4", "i8", "f4", "f8"))
        sizes, cval = tuple(rng.integers(1, 5, x.ndim).tolist()), pick(rng, 0, 0, 1, 2.5)
        got, want = both(lambda: block_reduce(x, sizes, function, cval))
        assert_array_equal(got, want, strict=True, err_msg=f"seed {seed}")
        window = pick(rng, {"size": sizes}, {"footprint": rng.random(sizes) < 0.8})
        mode = pick(rng, "reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant")
        options = window | {"mode": mode, "cval": cval, "output": pick(rng, None, "f4", "f8"), "origin": 0}
        if np.any(window.get("footprint", True)):
            got, want = both(lambda: scipy.ndimage.generic_filter(x, function, **options))
            assert_array_equal(got, want, strict=True, err_msg=f"seed {seed}")
    assert min(report.tallies[own, None].calls for own in served(report)) > 40 and len(served(report)) == 2


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_medfilt2d_keeps_its_bits(dtype, report):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, sizes = with_gaps(rng, rng.integers(9, 40, 2), dtype), pick(rng, 3, None, 5, (1, 7), [9, 3])
        assert_array_equal(*both(lambda: scipy.signal.medfilt2d(x, sizes)), strict=True)
    assert calls_served(report) > 10


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("mode", ["reflect", "constant"])
@pytest.mark.parametrize(
    ("name", "options", "reduce"),
    [
        ("maximum_filter", {"size": 3}, np.nanmax),
        ("grey_erosion", {"size": 3}, np.nanmin),
        ("median_filter", {"size": 3}, lambda cells: np.nanquantile(cells, 0.5, method="higher")),
        ("percentile_filter", {"percentile": 30, "size": 3}, lambda x: np.sort(x)[int(0.3 * np.isfinite(x).sum())]),
        ("uniform_filter", {"size": 3}, np.nanmean),
        ("correlate", {"weights": np.full((3, 3), 2)}, lambda cells: 18 * np.nanmean(cells)),
        ("gaussian_filter", {"sigma": 1e9, "radius": 1}, np.nanmean),
        ("sobel", {}, None),
    ],
)
def test_nans_can_be_omitted(name, options, reduce, mode):
    x = np.random.default_rng(0).normal(size=(20, 30))
    x[x > 0.8] = x[5:9, 5:9] = np.nan
    edges = {"mode": mode, "cval": np.nan}
    want = scipy.ndimage.generic_filter(x, reduce, 3, **edges) if reduce else scipy.ndimage.sobel(x, **edges)
    assert_allclose(getattr(ndpool.ndimage, name)(x, **options, **edges, nan_policy="omit"), want, atol=1e-12)
    with ndpool.enabled(nan_policy="omit"):
        assert_allclose(getattr(scipy.ndimage, name)(x, **options, **edges), want, atol=1e-12)
        with ndpool.ndimage.enabled(nan_policy="propagate"):
            spread = getattr(scipy.ndimage, name)(x, **options, **edges)
        assert_allclose(getattr(scipy.ndimage, name)(x, **options, **edges), want, atol=1e-12)
    assert_array_equal(np.isnan(spread), np.isnan(scipy.ndimage.generic_filter(x, np.max, 3, **edges)))


def test_a_nan_policy_changes_no_bit_without_nans_and_is_never_ignored():
    x = np.random.default_rng(0).normal(size=(300, 300))
    want = scipy.ndimage.uniform_filter(x, 5)
    with ndpool.enabled(nan_policy="omit"):
        assert_array_equal(scipy.ndimage.uniform_filter(x, 5), want)
    x[3, 3] = np.nan
    with pytest.raises(ValueError, match="structure is not flat"):
        ndpool.ndimage.grey_erosion(x, structure=np.ones((3, 3)), nan_policy="omit")
    for call in ndpool.enable, lambda **policy: ndpool.ndimage.median_filter(x, 3, **policy):
        with pytest.raises(ValueError, match="nan_policy is 'raise'"):
            call(nan_policy="raise")
    assert not ndpool.is_enabled()


def assert_as_xarray(got, want):
    xr.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-2)
    xr.testing.assert_identical(xr.zeros_like(got), xr.zeros_like(want))
    for ours, theirs in zip(
        *((own if isinstance(own, xr.Dataset) else own.to_dataset()).variables.values() for own in (got, want)),
        strict=True,
    ):
        assert (ours.dtype, ours.encoding, ours.chunks is None) == (
            theirs.dtype,
            theirs.encoding,
            theirs.chunks is None,
        )


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty", "ignore:Degrees of", "ignore:invalid value")
@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("kind", ["rolling", "coarsen", "resample"])
def test_xarrays_methods_keep_their_results(kind, op, report):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        days = xr.date_range("2001", periods=90, calendar="noleap" if seed % 2 and kind != "coarsen" else "standard")
        days = days[pick(rng, np.arange(90), np.r_[:30, 60:90])]
        coords = {"time": ("time", days, {"axis": "T"}), "x": ("x", np.arange(6.0), {"units": "m"}), "run": 7}
        cells = with_gaps(rng, (6, len(days)), pick(rng, "f4", "f8", "f8", "u1", "i4"))
        obj = xr.DataArray(cells, coords, ("x", "time"), "heat", {"units": "K"}).assign_coords(
            day=lambda a: a.time.dt.day
        )
        obj.encoding, obj.time.encoding = {"zlib": True}, {"units": "days since 2000-01-01"}
        obj = obj.chunk(time=30) if seed % 4 == 0 and op != "median" else obj
        obj = pick(rng, obj, obj.T, obj.to_dataset().assign(height=obj.x * 2).assign_attrs(title="weather"))
        sizes = pick(rng, {"time": 4}, {"time": 7}, {"time": 3, "x": 2})
        options = pick(rng, {}, {}, {"keep_attrs": False}) | (
            pick(rng, {}, {"ddof": 1}) if op in ("std", "var") else {}
        )
        options |= pick(rng, {}, {"skipna": False}) if kind != "rolling" and op != "count" else {}
        if kind == "coarsen" and options.keys() - {"keep_attrs"}:
            # Some releases of xarray take these only for a variable.
            plain = xr.Variable(("x", "time"), cells)
            assert_as_xarray(*both(lambda: xr.DataArray(plain.coarsen(sizes, op, "trim", **options), name="heat")))
            continue
        windows = {
            "rolling": {"center": bool(rng.integers(2)), "min_periods": pick(rng, None, 2)} | sizes,
            "coarsen": {"boundary": pick(rng, "trim", "pad"), "side": pick(rng, "left", "left", "right")} | sizes,
            "resample": {"time": pick(rng, "MS", "10D")},
        }[kind]
        with xr.set_options(use_bottleneck=seed % 3 > 0, use_flox=seed % 5 == 1):
            assert_as_xarray(*both(lambda: getattr(getattr(obj, kind)(**windows), op)(**options)))
    assert report.tallies[f"xarray {kind}.{op}", None].calls >= 15


@pytest.mark.parametrize(
    ("modules", "chosen", "expected"),
    [
        (
            [f"scipy.ndimage.tests.test_{name}" for name in ("filters", "morphology")],
            [],
            [f"scipy.ndimage.{name}" for name in FUNCTIONS],
        ),
        (
            [f"xarray.tests.test_{name}" for name in ("rolling", "coarsen", "groupby")],
            # That one counts the calls of a method of xarray's own.
            ["-k", "(rolling or coarsen or resample) and not test_dask_da_resample_median"],
            [f"xarray {kind}.{op}" for kind in ("rolling", "coarsen", "resample") for op in ("mean", "sum")],
        ),
    ],
    ids=["scipy", "xarray"],
)
def test_the_librarys_own_tests_pass(modules, chosen, expected):
    plugins = ["-p", "on_ndpool", "-p", "no:cacheprovider"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *plugins, "-m", "not slow", *chosen, "--pyargs", *modules],
        cwd=Path(scipy.__file__).parents[1],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent), "EXPECTED": ",".join(expected)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:]


def test_an_unknown_version_is_left_alone(report, monkeypatch):
    monkeypatch.setattr(skimage, "__version__", "2.0.0")
    both(lambda: rank.median(np.zeros((9, 9), "u1")))
    assert not report.tallies and "skimage was left alone: ndpool does not know its version 2.0.0" in str(report)


def test_a_block_leaves_each_switch_as_it_was():
    with ndpool.ndimage.enabled():
        with ndpool.enabled():
            assert ndpool.is_enabled() and ndpool.xarray.is_enabled()
        assert ndpool.ndimage.is_enabled() and not ndpool.xarray.is_enabled() and not ndpool.is_enabled()
    ndpool.xarray.enable()
    ndpool.disable()
    assert not ndpool.xarray.is_enabled()


def test_threads_may_switch_while_others_filter(report):
    image, footprint = np.random.default_rng(0).integers(0, 255, (40, 40), "u1"), np.ones((3, 3), bool)
    want, done, wrong = rank.median(image, footprint), threading.Event(), []

    def filter_on():
        while not done.is_set():
            try:
                assert_array_equal(rank.median(image, footprint), want)
                assert_array_equal(scipy.ndimage.median_filter(image, 3)[1:-1, 1:-1], want[1:-1, 1:-1])
            except Exception as error:
                wrong.append(error)

    threads = [threading.Thread(target=filter_on) for _ in range(2)]
    for thread in threads:
        thread.start()
    for turn in itertools.count():
        with ndpool.enabled():
            done.wait(0.001)
        if turn > 50 and calls_served(report):
            break
    done.set()
    for thread in threads:
        thread.join()
    assert not wrong


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("imports", ["skimage.filters.rank, xarray", "ndpool.ndimage, ndpool.xarray", "torch"])
def test_enable_imports_nothing_and_reaches_later_imports(imports):
    run = python(
        "-c",
        f"""
import sys, ndpool
ndpool.enable()
assert not {{"scipy", "skimage", "xarray", "torch", "dask"}} & sys.modules.keys()
import {imports}
for name in ["torch"] if "torch" in sys.modules else ["ndimage", "xarray"]:
    assert getattr(ndpool, name).is_enabled()
assert not any("ndpool" in type(getattr(own, "__loader__", None)).__module__ for own in list(sys.modules.values()))
""",
    )
    assert run.returncode == 0, run.stderr


PROGRAM = """
import pickle, sys, helper
import numpy as np
from skimage.measure import block_reduce
from scipy.ndimage import maximum_filter
class Own: pass
x = np.ones((200, 200))
maximum_filter(x, 3), maximum_filter(x * np.nan, 3), block_reduce(x, 2, np.max)
print(__name__, sys.argv[1:], type(pickle.loads(pickle.dumps(Own()))) is Own)
sys.exit(3)
"""


@pytest.mark.parametrize("by_module", [False, True])
def test_the_runner_runs_a_program_as_python_does(by_module, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helper.py").touch()
    command = [*(["-m", "program"] if by_module else [tmp_path / "program.py"]), "--report", "-m", "--", "a b"]
    run = python("-m", "ndpool", "--report", *command, cwd=tmp_path if by_module else None)
    assert (run.returncode, run.stdout) == (3, "__main__ ['--report', '-m', '--', 'a b'] True\n"), run.stderr
    rows = {(row[0], row[1], row[3]) for row in (line.split(maxsplit=3) for line in run.stderr.splitlines()[1:])}
    assert rows == {
        ("scipy.ndimage.maximum_filter", "1", "ndpool"),
        ("skimage.measure.block_reduce", "1", "ndpool"),
        ("scipy.ndimage.maximum_filter", "1", "left to the library: the input has NaNs, and there is no nan_policy"),
    }


def test_the_runner_names_what_is_missing():
    assert "there is no file 'absent.py'" in python("-m", "ndpool", "absent.py").stderr
