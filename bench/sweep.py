"""Seeded random calls, to find cliffs that the race does not have. `sweep.py [CALLS] [FIRST SEED] [THREADS]`.

Each is timed beside PyTorch, NumPy or SciPy, beside itself with a kernel one smaller, and on special values beside
ordinary ones. Then come the walks of `steps.py`.
"""

import math
import statistics
import sys

import numpy as np
import steps
import torch
from common import WARM_HEAP, geomean, measure, restart_with
from sweep_calls import draw

import ndpool

# How many times as long as each of these a call may take.
LIMITS = {"its peer": 1.5, "a kernel one smaller": 8, "ordinary data": 8}


def contest(call):
    """ndpool's time, and that over each time of `LIMITS` that the call has."""
    x = call.input(call.special)
    peer, ours = call.peer(x), call.ours(x)
    if call.has_oracle:
        want = call.peer(x.double() if x.is_floating_point() else x)() if call.rounds else peer()
        tolerance = 2e-2 if x.dtype == torch.float16 else 1e-3
        np.testing.assert_allclose(ours(), want, rtol=tolerance, atol=tolerance, err_msg=str(call))
    others = {"its peer": peer}
    if smaller := call.smaller():
        others["a kernel one smaller"] = smaller.ours(x)
    if call.special:
        others["ordinary data"] = call.ours(call.input(None))
    own, times = math.inf, dict.fromkeys(others, math.inf)
    # A close call is timed again, since noise only ever adds time.
    for _ in range(5):
        own = min(own, measure(ours, 0.01))
        times = {name: min(times[name], measure(run, 0.01)) for name, run in others.items()}
        if all(own < times[name] * LIMITS[name] / 1.5 for name in times):
            break
    return own, {name: own / time for name, time in times.items()}


if __name__ == "__main__":
    # PyTorch's idle threads would otherwise spin into ndpool's turn.
    restart_with(WARM_HEAP | {"GOMP_SPINCOUNT": "100000"})
    count, first_seed, threads = map(int, [*sys.argv[1:], *["1000", "0", "2"][len(sys.argv) - 1 :]])
    torch.set_num_threads(threads)
    ndpool.set_num_threads(threads)
    np.seterr(all="ignore")
    results = [(call, *contest(call)) for call in map(draw, range(first_seed, first_seed + count))]
    failed = False
    for name, limit in LIMITS.items():
        ranked = sorted(
            ((ratios[name], own, str(call)) for call, own, ratios in results if name in ratios), reverse=True
        )
        ratios = [ratio for ratio, *_ in ranked]
        over = sum(ratio > limit for ratio in ratios)
        print(f"Over {name}: geomean {geomean(ratios):.2f}, median {statistics.median(ratios):.2f}.", end=" ")
        print(f"{over} of {len(ratios)} calls are above {limit}.")
        for ratio, own, call in ranked[: over + 5]:
            print(f"{ratio:8.2f}{own:9.0f} µs {call}")
        failed |= over > 0
    sys.exit(steps.report() > 0 or failed)
