"""Windows of unequal length on one thread, beside pandas, xarray and PyTorch."""

from functools import partial

import numpy as np
import pandas as pd
import torch
import xarray as xr
from common import WARM_HEAP, fastest, race, restart_with

import ndpool
import ndpool.torch
import ndpool.xarray

rng = np.random.default_rng(0)


def by_time():
    """Finding the windows is part of the job."""
    times = pd.to_datetime(rng.exponential(1e9, 2_000_000).cumsum().astype(int))
    series = pd.Series(rng.standard_normal(len(times)), times)

    def ours(op, options):
        return ndpool.pool(series, op, offsets=ndpool.rolling_offsets(times, "100s"), **options)

    for op, options in ("mean", {}), ("max", {}), ("std", {"ddof": 1}), ("median", {"median": "midpoint"}):
        theirs = getattr(series.rolling("100s"), op)
        np.testing.assert_allclose(ours(op, options), theirs(), atol=1e-7)
        yield f"{op} over 100 s, 2 million rows", "pandas", partial(ours, op, options), theirs


def months():
    days = xr.date_range("2001", "2010-12-31")
    heat = xr.DataArray(rng.random((len(days), 48, 96), "f4"), {"time": days}, ("time", "y", "x"))
    ours, theirs = (
        partial(ndpool.xarray.resample, heat, "mean", {"time": "MS"}),
        lambda: heat.resample(time="MS").mean(),
    )
    xr.testing.assert_allclose(ours(), theirs())
    yield "monthly means, 10 years", "xarray", ours, theirs


def segments():
    nodes = torch.randn(250_000, 64)
    offsets = torch.from_numpy(np.unique([0, *rng.integers(0, len(nodes), 10_000), len(nodes)]))
    for op in "mean", "max":
        ours = partial(ndpool.torch.pool, nodes, op, offsets=offsets, axes=0)
        reduce = partial(torch.segment_reduce, nodes, op, offsets=offsets)
        bag = partial(torch.nn.functional.embedding_bag, torch.arange(len(nodes)), nodes, offsets[:-1], mode=op)
        torch.testing.assert_close(ours(), reduce())
        yield f"{op} of 10,000 graphs' nodes", "PyTorch", ours, fastest({"reduce": reduce, "bag": bag})[1]


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    ndpool.set_num_threads(1)
    torch.set_num_threads(1)
    # flox would make xarray's resampling slower here.
    with xr.set_options(use_flox=False):
        race(by_time, months, segments)
