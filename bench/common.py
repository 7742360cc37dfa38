"""What the benchmarks share: their cases, their inputs and their clock."""

import math
import os
import re
import statistics
import sys
import time
import timeit
import tomllib
from pathlib import Path

# Makes glibc reuse freed memory, so that a benchmark times kernels and not page faults.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}
# A call that takes more microseconds than this is timed once.
SLOW = 500_000


def restart_with(variables):
    """Starts this script again with these variables, unless it has them."""
    if not variables.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | variables)


def rows(only):
    for name, case in tomllib.loads(Path(__file__).with_name("workloads.toml").read_text()).items():
        for layout in ["first", "last"] if case["shape"][1] > 1 else ["first"]:
            for mode in ["fwd", "train"] if case.get("train") else ["fwd"]:
                key = f"{name}/{layout}/{mode}"
                if re.search(only, key):
                    yield key, case, layout, mode


def make_input(case, layout):
    import torch

    torch.manual_seed(0)
    dtype = getattr(torch, case.get("dtype", "float32"))
    shape = case["shape"]
    x = torch.randn(shape).to(dtype) if dtype.is_floating_point else torch.randint(0, 127, shape, dtype=dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "last" else x


def arguments(case):
    import torch

    args = dict(case["args"])
    if case["op"].startswith("fractional"):
        torch.manual_seed(1)
        args["_random_samples"] = torch.rand(*case["shape"][:2], len(case["shape"]) - 2)
    return args


def first(result):
    return result[0] if isinstance(result, (tuple, list)) else result


def as_numpy(x):
    import ml_dtypes
    import torch

    return x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()


def measure(run, seconds=0.25):
    first = timeit.timeit(run, number=1) * 1e6
    if first > SLOW:
        return first
    times, stop = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def race(*groups):
    """Prints a line for each job. Each group yields a job's name, its peer's name, ndpool's call and the peer's."""
    print(f"{'':46}{'peer µs':>9}{'ndpool µs':>11}{'ratio':>7}")
    ratios = []
    for name, peer, ours, theirs in (job for group in groups for job in group()):
        their_time, own_time = best_of([theirs, ours])
        ratios.append(their_time / own_time)
        print(f"{name:33}{peer:13}{their_time:9.0f}{own_time:11.0f}{ratios[-1]:7.2f}", flush=True)
    print(f"geomean {geomean(ratios):.2f}, worst {min(ratios):.2f}")


def best_of(runs, rounds=6):
    """The lowest median of each function. They take turns, so that a slow spell of the machine hits them all."""
    best = [math.inf] * len(runs)
    for _ in range(rounds):
        best = [
            time if SLOW < time < math.inf else min(time, measure(run, 0.08))
            for time, run in zip(best, runs, strict=True)
        ]
    return best


def geomean(values):
    return statistics.geometric_mean(values) if values else float("nan")


def fastest(peers):
    """The name and the call of the fastest of some peers. One that is not installed is `None`."""
    present = {name: run for name, run in peers.items() if run}
    return min(present.items(), key=lambda peer: measure(peer[1], 0.05)) if len(present) > 1 else present.popitem()
