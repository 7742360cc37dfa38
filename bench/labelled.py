"""`ndpool.xarray` against xarray with bottleneck, and a long window over short Dask chunks against better ones."""

from functools import partial

import bottleneck
import dask.array as da
import numpy as np
import xarray as xr
from common import WARM_HEAP, race, restart_with

import ndpool
import ndpool.xarray


def grids():
    cells = np.random.default_rng(0).standard_normal((365, 180, 360), np.float32)
    cells[cells > 2] = np.nan
    coords = {"time": xr.date_range("2020", periods=365), "lat": np.arange(180.0), "lon": np.arange(360.0)}
    grid = xr.DataArray(cells, coords)
    for name, dim, options in [
        ("coarsen", {"lat": 4, "lon": 4}, {}),
        ("coarsen", {"time": 5}, {}),
        ("rolling", {"time": 30}, {"min_periods": 15}),
        ("rolling", {"lon": 9}, {"min_periods": 1, "center": True}),
    ]:
        for op in "mean", "max":
            ours = partial(getattr(ndpool.xarray, name), grid, op, dim, **options)

            def theirs():
                # Its rolling is far faster with bottleneck, and its coarsening is faster without.
                with xr.set_options(use_bottleneck=name == "rolling"):
                    return getattr(getattr(grid, name)(dim, **options), op)()

            xr.testing.assert_allclose(ours(), theirs(), atol=1e-4)
            yield f"{name} {op}, {' '.join(f'{key} {size}' for key, size in dim.items())}", "xarray", ours, theirs


def short_chunks():
    days = da.from_array(np.random.default_rng(0).random((730, 90, 180)), (1, -1, -1)).persist()
    mean = lambda x: ndpool.pool(x, "mean", 365, 1, axes=0).compute()
    yield "365-day mean, a day a chunk", "rechunked", partial(mean, days), lambda: mean(days.rechunk(-1))
    yield "365-day mean, a day a chunk", "one chunk", partial(mean, days), partial(mean, days.rechunk(-1).persist())


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    ndpool.set_num_threads(1)
    print(f"xarray {xr.__version__}, bottleneck {bottleneck.__version__}")
    race(grids)
    race(short_chunks)
