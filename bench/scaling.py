"""How time depends on the number of threads, and on the size of the input."""

import os
from functools import partial

import numpy as np
from common import WARM_HEAP, best_of, restart_with

import ndpool

# Each fits in the last level of cache.
JOBS = [
    ("max 3x3, many planes", (8, 480, 14, 14), partial(ndpool.max_pool2d, kernel_size=3, stride=1, padding=1)),
    ("max 13x13, many planes", (4, 512, 19, 19), partial(ndpool.max_pool2d, kernel_size=13, stride=1, padding=6)),
    ("mean 31x31, one plane", (1, 1, 1000, 1000), partial(ndpool.avg_pool2d, kernel_size=31, stride=1, padding=15)),
    ("max 9x9, one plane", (1, 1, 1000, 1000), partial(ndpool.max_pool2d, kernel_size=9, stride=1, padding=4)),
]


def on_threads(threads, function, x):
    ndpool.set_num_threads(threads)
    return function(x)


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    rng, cores = np.random.default_rng(0), len(os.sched_getaffinity(0))
    counts = 1, cores, 8 * cores
    print(f"{'µs':26}" + "".join(f"{f'{count} threads':>12}" for count in counts) + f"{'speed-up':>10}{'excess':>8}")
    for name, shape, function in JOBS:
        x = rng.standard_normal(shape, np.float32)
        times = best_of([partial(on_threads, count, function, x) for count in counts], 5)
        ratios = f"{times[0] / times[1]:10.2f}{times[2] / times[1] - 1:8.0%}"
        print(f"{name:26}" + "".join(f"{time:12.0f}" for time in times) + ratios)

    ndpool.set_num_threads(cores)
    print(f"\n{'ms':26}{'100 MB':>12}{'1 GB':>12}{'ratio':>10}")
    for name, shape, function in JOBS[::2]:
        batch = round(1e8 / 4 / np.prod(shape[1:]))
        large = np.tile(rng.standard_normal((batch, *shape[1:]), np.float32), (10, 1, 1, 1))
        small_time, large_time = best_of([partial(function, large[:batch]), partial(function, large)])
        print(f"{name:26}{small_time / 1e3:12.1f}{large_time / 1e3:12.1f}{large_time / small_time:10.1f}")
