"""What the benchmarks share: their cases, their inputs and their clock."""

import os
import re
import statistics
import sys
import time
import tomllib
from pathlib import Path

# Makes glibc reuse freed memory, so that a benchmark times kernels and not page faults.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 33)}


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
    run()
    times, stop = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def best_of(runs, rounds=6):
    """The lowest median of each function. They take turns, so that a slow spell of the machine hits them all."""
    return [min(times) for times in zip(*([measure(run, 0.08) for run in runs] for _ in range(rounds)), strict=True)]


def geomean(values):
    return statistics.geometric_mean(values) if values else float("nan")
