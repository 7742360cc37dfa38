"""Seeded random calls against PyTorch, to find shapes that the race does not have. `sweep.py [CALLS] [FIRST SEED]`."""

import math
import random
import statistics
import sys
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from common import WARM_HEAP, geomean, measure, restart_with

import ndpool

MOST_CELLS = 4_000_000
# Of all windows together, so that PyTorch is done in a fraction of a second.
MOST_TAPS = 40_000_000


def spread(rng, least, most):
    """An integer whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(least), math.log(max(least, most)))))


def random_call(rng):
    dims, channels = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 3, 24, 64, 2048])
    room = MOST_CELLS // channels
    lengths = [spread(rng, 4, min(2000, room ** (1 / dims))) for _ in range(dims)]
    shape = [spread(rng, 1, min(32, room // math.prod(lengths))), channels, *lengths]
    kind = rng.choice(["max", "max", "avg", "avg", "adaptive_max", "adaptive_avg"])
    dtypes = ["float32"] * 3 + ["float64", "float16"] + ["uint8"] * (kind == "max" and dims == 2)
    if kind.startswith("adaptive"):
        args = {"output_size": [rng.choice([1, spread(rng, 1, n), spread(rng, 1, n), n + n // 2]) for n in lengths]}
        return f"{kind}_pool{dims}d", shape, rng.choice(dtypes), args, math.prod(shape)
    kernel = [rng.choice([2, 3, 3, spread(rng, 2, n), spread(rng, 2, n), n]) for n in lengths]
    stride = [rng.choice([1, 2, k, spread(rng, 1, k + 1)]) for k in kernel]
    args = {"kernel_size": kernel, "stride": stride, "padding": [rng.choice([0, k // 2]) for k in kernel]}
    args["ceil_mode"] = rng.random() < 0.3
    if kind == "max" and rng.random() < 0.25:
        args["dilation"] = [2 if 2 * k <= n else 1 for k, n in zip(kernel, lengths, strict=True)]
    taps = math.prod(shape[:2]) * math.prod(
        ((n + 2 * p - k) // s + 1) * k for n, k, s, p in zip(lengths, kernel, stride, args["padding"], strict=True)
    )
    return f"{kind}_pool{dims}d", shape, rng.choice(dtypes), args, taps


def contest(seed):
    """What is called, and the times of PyTorch and ndpool. `None` if PyTorch would refuse it or take too long."""
    rng = random.Random(seed)
    name, shape, dtype, args, taps = random_call(rng)
    layout, nans = rng.choice(["first", "last"]), dtype != "uint8" and rng.random() < 0.2
    if taps > MOST_TAPS:
        return None
    torch.manual_seed(seed)
    x = (torch.rand(shape) * 200).to(getattr(torch, dtype))
    if nans:
        x[torch.rand(shape) < 0.01] = torch.nan
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "last" else x
    runs = partial(getattr(F, name), x, **args), partial(getattr(ndpool, name), x.numpy(), **args)
    try:
        runs[0]()
    except RuntimeError:
        return None
    want = getattr(F, name)(x.double(), **args)
    np.testing.assert_allclose(runs[1](), want, rtol=1e-3, atol=1e-4, err_msg=f"seed {seed}")
    times = [math.inf] * 2
    # A close call is timed again, since noise only ever adds time.
    for _ in range(5):
        times = [min(best, measure(run, 0.01)) for best, run in zip(times, runs, strict=True)]
        if times[0] > 1.2 * times[1]:
            break
    return f"{seed:4} {name} {shape} {dtype} {layout}{' NaN' * nans} {args}", *times


if __name__ == "__main__":
    # PyTorch's idle threads would otherwise spin into ndpool's turn.
    restart_with(WARM_HEAP | {"GOMP_SPINCOUNT": "100000"})
    calls, first_seed = map(int, [*sys.argv[1:], *["400", "0"][len(sys.argv) - 1 :]])
    results = filter(None, map(contest, range(first_seed, sys.maxsize)))
    ranked = sorted((theirs / ours, ours, call) for _, (call, theirs, ours) in zip(range(calls), results, strict=False))
    for ratio, ours, call in ranked[:25]:
        print(f"{ratio:6.2f}{ours:9.0f} µs {call}")
    ratios = [ratio for ratio, *_ in ranked]
    slower = sum(ratio < 1 / 1.1 for ratio in ratios)
    print(f"PyTorch over ndpool: geomean {geomean(ratios):.1f}, median {statistics.median(ratios):.1f}")
    print(f"{slower} of {calls} calls are more than 10% slower than PyTorch")
