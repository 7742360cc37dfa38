"""Filters on one thread: against the fastest other tool for each, and the costs of padding modes and of memory."""

import subprocess
import sys
from functools import partial

import bottleneck
import cv2
import intel
import numpy as np
import pandas as pd
import scipy.ndimage
import skimage
from common import WARM_HEAP, best_of, fastest, geomean, race, restart_with
from skimage.morphology import ball, disk

import ndpool
import ndpool.ndimage

rng = np.random.default_rng(0)
OF_IPP = {"median_filter": "Median", "maximum_filter": "Max", "uniform_filter": "Box"}
MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def scene(shape, dtype):
    """A photograph with noise. In a volume, it drifts from plane to plane."""
    photo = skimage.transform.resize(skimage.data.camera(), shape[-2:])
    clean = photo if len(shape) == 2 else np.stack([np.roll(photo, z, 1) for z in range(shape[0])])
    cells = (clean + 0.02 * rng.standard_normal(shape)).clip(0, 1)
    return cells > 0.5 if dtype == "?" else (cells * (1 if dtype[0] == "f" else np.iinfo(dtype).max)).astype(dtype)


def morphology(kind, footprint):
    return "OpenCV", lambda x: cv2.morphologyEx(x, kind, footprint, borderType=cv2.BORDER_REPLICATE)


def median(size):
    return "OpenCV", lambda x: cv2.medianBlur(x, size)


# A name, the input, SciPy's function with its arguments, and a faster tool if there is one.
FILTERS = [
    ("median 3, u16", (1024, 1024), "u2", "median_filter", {"size": 3}, median(3)),
    ("median 3, f32", (1024, 1024), "f4", "median_filter", {"size": 3}, median(3)),
    ("median 5, f32", (1024, 1024), "f4", "median_filter", {"size": 5}, median(5)),
    ("median 7, f32", (1024, 1024), "f4", "median_filter", {"size": 7}, None),
    ("median 15, u8", (1024, 1024), "u1", "median_filter", {"size": 15}, median(15)),
    ("median 21, u16", (512, 512), "u2", "median_filter", {"size": 21}, None),
    ("median 3x3x3, f32", (64, 128, 128), "f4", "median_filter", {"size": 3}, None),
    ("median, disk 5, u8", (1024, 1024), "u1", "median_filter", {"footprint": disk(5)},
     ("scikit-image", lambda x: skimage.filters.rank.median(x, disk(5)))),
    ("10th percentile 11, f32", (1024, 1024), "f4", "percentile_filter", {"percentile": 10, "size": 11}, None),
    ("maximum 9, f32", (2048, 2048), "f4", "maximum_filter", {"size": 9},
     morphology(cv2.MORPH_DILATE, np.ones((9, 9), "u1"))),
    ("dilation, disk 3, u8", (2048, 2048), "u1", "grey_dilation", {"footprint": disk(3)},
     morphology(cv2.MORPH_DILATE, disk(3))),
    ("top-hat, disk 15, u16", (1024, 1024), "u2", "white_tophat", {"footprint": disk(15)},
     morphology(cv2.MORPH_TOPHAT, disk(15))),
    ("dilation, ball 3, u16", (64, 256, 256), "u2", "grey_dilation", {"footprint": ball(3)}, None),
    ("binary opening, 3-D cross", (64, 256, 256), "?", "binary_opening", {"structure": ball(1)}, None),
    ("binary opening 5", (2048, 2048), "?", "binary_opening", {"structure": np.ones((5, 5))},
     ("OpenCV", lambda x: cv2.morphologyEx(x.view("u1"), cv2.MORPH_OPEN, np.ones((5, 5), "u1")))),
    ("Gaussian 3, f64", (1024, 1024), "f8", "gaussian_filter", {"sigma": 3}, None),
    ("Sobel, f32", (2048, 2048), "f4", "sobel", {}, None),
    ("box blur 15, f32", (2048, 2048), "f4", "uniform_filter", {"size": 15},
     ("OpenCV", lambda x: cv2.blur(x, (15, 15), borderType=cv2.BORDER_REPLICATE))),
]  # fmt: skip


def filters():
    for name, shape, dtype, function, options, faster in FILTERS:
        x, mode = scene(shape, dtype), {} if dtype == "?" else {"mode": "nearest"}
        ours, scipys = (
            partial(getattr(module, function), x, **options, **mode) for module in (ndpool.ndimage, scipy.ndimage)
        )
        np.testing.assert_allclose(ours(), scipys(), atol=1e-6 if function == "uniform_filter" else 0)
        peers = {faster[0]: partial(faster[1], x)} if faster else {"SciPy": scipys}
        if function in OF_IPP and "size" in options:
            peers["IPP"] = intel.square_filter(OF_IPP[function], x, options["size"])
        peer, theirs = fastest(peers)
        yield name, peer, ours, theirs


def statistics():
    x = scene((1024, 1024), "f4")
    ours = partial(ndpool.pool, x, "std", (11, 11), 1, "same", padding_mode="reflect")
    theirs = lambda: cv2.sqrt(cv2.sqrBoxFilter(x, -1, (11, 11)) - cv2.blur(x, (11, 11)) ** 2)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    yield "standard deviation 11, f32", "OpenCV", ours, theirs

    bell = cv2.getGaussianKernel(25, 3).ravel()
    ours = partial(
        ndpool.pool, x, "weighted", axis_weights=[bell, bell], stride=1, padding="same", padding_mode="reflect"
    )
    theirs = partial(cv2.GaussianBlur, x, (25, 25), 3)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
    yield "Gaussian 3 by `pool`, f32", "OpenCV", ours, theirs

    series = rng.standard_normal((200, 20_000))
    series[rng.random(series.shape) < 0.05] = np.nan
    ours = partial(ndpool.pool, series, "std", 50, 1, [(49, 0)], axes=1, skip_nan=True)
    theirs = partial(bottleneck.move_std, series, 50, min_count=1)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
    yield "rolling std with NaNs, f64", "bottleneck", ours, theirs

    long = series[:50].reshape(20, -1)
    ours = partial(ndpool.pool, long, "quantile", 100, 1, [(99, 0)], axes=1, skip_nan=True, q=0.9)
    theirs = lambda: pd.DataFrame(long.T).rolling(100, min_periods=1).quantile(0.9)
    np.testing.assert_allclose(ours().T, theirs())
    yield "rolling quantile with NaNs, f64", "pandas", ours, theirs


def series():
    x = rng.standard_normal(1_000_000)
    for op, window in ("median", 9), ("median", 31), ("std", 1000), ("std", 86_400):
        options = {"median": "midpoint"} if op == "median" else {}
        ours = partial(ndpool.pool, x, op, window, 1, [(window - 1, 0)], **options)
        peers = {"bottleneck": partial(getattr(bottleneck, f"move_{op}"), x, window, min_count=1)}
        np.testing.assert_allclose(ours(), peers["bottleneck"](), atol=1e-9)
        peer, theirs = fastest(peers | {"IPP": op == "median" and intel.rolling_median(x, window)})
        yield f"rolling {op} {window}, f64", peer, ours, theirs


def wide_medians():
    """No packaged tool is fast on disks or wider types, so each stands beside OpenCV's square of bytes."""
    photo = scene((1024, 1024), "u1")
    for name, dtype, footprint in [
        ("square 51, u8", "u1", np.ones((51, 51))), ("square 183, u8", "u1", np.ones((183, 183))),
        ("disk 12, u16", "u2", disk(12)), ("disk 25, f32", "f4", disk(25)), ("disk 50, u16", "u2", disk(50)),
    ]:  # fmt: skip
        x, side = scene(photo.shape, dtype), len(footprint)
        ours = partial(ndpool.pool, x, "median", footprint=footprint, stride=1, padding="same", padding_mode="edge")
        assert ours()[side // 2, side // 2] == np.median(x[:side, :side][footprint > 0])
        yield f"median, {name}", "OpenCV", ours, partial(cv2.medianBlur, photo, side)


def padding_modes():
    print(f"\n{'2048x2048':20}{'no mode, µs':>12}" + "".join(f"{mode:>11}" for mode in MODES))
    ratios = []
    for op, size, dtype in [
        ("max", 3, "u1"), ("max", 3, "f4"), ("max", 9, "u2"), ("max", 31, "f4"), ("mean", 3, "f4"), ("mean", 5, "u1"),
        ("mean", 15, "f4"), ("median", 3, "u1"), ("median", 5, "f4"), ("std", 11, "f4"),
    ]:  # fmt: skip
        call = partial(ndpool.pool, scene((2048, 2048), dtype), op, (size, size), 1, "same")
        plain, *times = best_of([partial(call, padding_mode=mode) for mode in (None, *MODES)], 4)
        ratios += [time / plain for time in times]
        print(f"{f'{op} {size}, {dtype}':20}{plain:12.0f}" + "".join(f"{time / plain:11.2f}" for time in times))
    print(f"geomean {geomean(ratios):.2f}, worst {max(ratios):.2f}")


MEMORY = """
import resource, numpy as np, ndpool, ndpool.ndimage as nd
ndpool.set_num_threads(1)
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
x, round = np.random.default_rng(0).integers(0, 2**16, (6000, 6000), "u2"), np.hypot(*np.mgrid[-7:8, -7:8]) <= 7
out = x + 1
before = peak()
nd.{}, output=out)
print(f"{{(peak() - before) / x.nbytes:.1%}}")
"""


def memory():
    print("\nmemory beyond the result, as a share of 72 MB of input")
    for call in [
        "maximum_filter(x, 31", "grey_erosion(x, footprint=round", "median_filter(x, 7",
        "median_filter(x, footprint=round", "uniform_filter(x, 15, mode='wrap'",
    ]:  # fmt: skip
        print(f"{call + ')':44}", end="", flush=True)
        # A process of its own inherits no peak from this one if a shell stands between.
        subprocess.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, MEMORY.format(call)], check=True)


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    ndpool.set_num_threads(1)
    cv2.setNumThreads(1)
    race(filters, statistics, series)
    race(wide_medians)
    padding_modes()
    memory()
