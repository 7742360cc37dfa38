"""Jobs on images, volumes and series, against the library that specialises in each, on one thread."""

from functools import partial

import bottleneck
import cv2
import numpy as np
import scipy.stats
import skimage.data
import tinybrain
import torch
from common import WARM_HEAP, race, restart_with

import ndpool

rng = np.random.default_rng(0)


def blocks(volume, factor):
    """The cells of each window of the first two axes, along a last axis."""
    height, width, depth = volume.shape
    cut = volume.reshape(height // factor, factor, width // factor, factor, depth)
    return cut.transpose(0, 2, 4, 1, 3).reshape(height // factor, width // factor, depth, -1)


def volumes():
    """tinybrain rounds down and breaks ties otherwise, so these are checked against NumPy and SciPy."""
    image = np.asfortranarray(rng.integers(0, 256, (1024, 1024, 32), np.uint8))
    ours = partial(ndpool.pyramid, image, "mean", 2, 4, axes=(0, 1))
    for level, got in enumerate(ours(), 1):
        np.testing.assert_array_equal(got, blocks(image, 2**level).mean(-1).round())
    yield (
        "mean pyramid, 4 levels, u8",
        "tinybrain",
        ours,
        partial(tinybrain.downsample_with_averaging, image, (2, 2, 1), 4),
    )

    # Segments of about ten cells across, with edges that are on no grid.
    coarse = rng.integers(1, 2**60, (56, 56, 32), np.uint64)
    rows, columns = (np.cumsum(rng.random(512) < 0.1) % 56 for _ in range(2))
    labels = np.asfortranarray(coarse[rows][:, columns])
    ours = partial(ndpool.pool, labels, "mode", 2, axes=(0, 1))
    distinct, codes = np.unique(labels, return_inverse=True)
    np.testing.assert_array_equal(ours(), distinct[scipy.stats.mode(blocks(codes, 2), -1).mode])
    yield "label mode, u64", "tinybrain", ours, partial(tinybrain.downsample_segmentation, labels, (2, 2, 1))


def images():
    photo = np.tile(skimage.data.camera(), (4, 4))
    for size in 3, 7, 15, 31, 101:
        ours = partial(ndpool.pool, photo, "max", (size, size), 1, "same")
        theirs = partial(cv2.dilate, photo, np.ones((size, size), np.uint8))
        np.testing.assert_array_equal(ours(), theirs())
        yield f"dilation {size}, u8", "OpenCV", ours, theirs
    for size in 3, 5, 15:
        ours, theirs = (
            partial(ndpool.pool, photo, "median", (size, size), 1, "same"),
            partial(cv2.medianBlur, photo, size),
        )
        # OpenCV repeats the border.
        inside = (slice(size // 2, -(size // 2)),) * 2
        np.testing.assert_array_equal(ours()[inside], theirs()[inside])
        yield f"median {size}, u8", "OpenCV", ours, theirs


def series():
    x, window = rng.standard_normal(1_000_000), 100
    x[rng.random(x.size) < 0.05] = np.nan
    for op in "mean", "max":
        ours = partial(ndpool.pool, x, op, window, 1, [(window - 1, 0)], skip_nan=True)
        theirs = partial(getattr(bottleneck, f"move_{op}"), x, window, min_count=1)
        np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
        yield f"rolling {op} with NaNs, f64", "bottleneck", ours, theirs


def embeddings():
    x = torch.randn(64, 256, 768)
    mask = (torch.arange(256) < torch.randint(16, 257, (64, 1)))[..., None]
    # A product of matrices is several times as fast as the usual `(x * mask).sum(1)`.
    mean = lambda: (mask.float().mT @ x)[:, 0] / mask.sum(1)
    for op, theirs in ("mean", mean), ("max", lambda: x.masked_fill(~mask, -torch.inf).amax(1)):
        ours = partial(ndpool.global_pool, x.numpy(), op, 1, mask=mask.numpy())
        np.testing.assert_allclose(ours(), theirs(), atol=1e-5)
        yield f"masked {op} of embeddings, f32", "PyTorch", ours, theirs


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    for set_threads in ndpool.set_num_threads, torch.set_num_threads, cv2.setNumThreads:
        set_threads(1)
    race(volumes, images, series, embeddings)
