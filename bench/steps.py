"""Walks each size, radius and axis length through its range, and finds the steps in time. `steps.py [PATTERN]`.

`sweep.py` runs it too. It fails if a call takes more than `LIMIT` times as long as its neighbour, on either side.
"""

import itertools
import math
import re
import sys
import time
from functools import cache, partial

import numpy as np
from common import WARM_HEAP, restart_with

import ndpool

LIMIT = 2.5
TYPES = "?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"
IMAGE, VOLUME, SERIES = (384, 384), (40, 48, 64), (150_000,)
MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def ladder(first, last):
    """Every number up to 16, and then those about an eighth apart, with those around each power of two."""
    numbers = {*range(first, 17), *(round(16 * 1.125**step) for step in range(100))}
    numbers |= {2**power + by for power in range(4, 20) for by in (-1, 0, 1)}
    return sorted(number for number in numbers if first <= number <= last)


@cache
def cells(shape, dtype):
    """A slope with noise."""
    noise = np.random.default_rng(0).random(shape)
    slope = np.linspace(0, 1, shape[-1])
    x = (slope + noise) / 2
    return x > 0.5 if dtype == "?" else (x * (1 if dtype[0] == "f" else min(np.iinfo(dtype).max, 10**6))).astype(dtype)


def call(op, dtype, shape, masked=False, **options):
    if masked:
        options |= {"mask": cells(shape, "f4") % 0.01 > 0.001, "empty": 0}
    options |= {"q": 0.1, "method": "lower"} if op == "quantile" else {}
    return partial(ndpool.pool, cells(shape, dtype), op, **options)


def box(op, dtype, shape, size, **options):
    return call(op, dtype, shape, kernel_size=[size] * len(shape), stride=1, padding="same", **options)


def round_window(op, dtype, shape, radius, **options):
    squares = sum(own**2 for own in np.ogrid[(slice(-radius, radius + 1),) * len(shape)])
    return call(op, dtype, shape, footprint=squares <= radius**2, stride=1, padding="same", **options)


def short_axis(op, dtype, axis, length):
    """The array keeps its number of cells."""
    shape = [math.prod(IMAGE) // length] * 2
    shape[axis] = length
    return box(op, dtype, tuple(shape), 5, padding_mode="edge")


def channels(op, dtype, length):
    side = math.isqrt(2 * math.prod(IMAGE) // length)
    return call(op, dtype, (side, side, length), kernel_size=3, stride=1, padding=1, axes=(0, 1))


def walks():
    """Each one's name, the function that makes a call of a number, and the numbers."""
    for op, dtype in itertools.product(["max", "mean", "std", "median"], TYPES):
        yield f"{op} {dtype} square", partial(box, op, dtype, IMAGE), ladder(3, 200)
        yield f"{op} {dtype} disk", partial(round_window, op, dtype, IMAGE), ladder(2, 20 if op == "std" else 100)
    for op, dtype in itertools.product(["max", "mean", "std", "median", "quantile"], ["u1", "u2", "f4", "f8"]):
        yield f"{op} {dtype} series", partial(box, op, dtype, SERIES), ladder(3, 100_000)
        yield f"{op} {dtype} masked series", partial(box, op, dtype, SERIES, masked=True), ladder(3, 100_000)
        yield f"{op} {dtype} masked square", partial(box, op, dtype, IMAGE, masked=True), ladder(3, 200)
        yield f"{op} {dtype} cube", partial(box, op, dtype, VOLUME), ladder(3, 25)
        yield f"{op} {dtype} rows", partial(short_axis, op, dtype, 0), ladder(2, 300)
        yield f"{op} {dtype} columns", partial(short_axis, op, dtype, 1), ladder(2, 300)
        yield f"{op} {dtype} channels", partial(channels, op, dtype), ladder(1, 300)
    for op, dtype in itertools.product(["max", "mean", "median"], ["u1", "f4"]):
        yield f"{op} {dtype} masked disk", partial(round_window, op, dtype, IMAGE, masked=True), ladder(2, 100)
        yield f"{op} {dtype} ball", partial(round_window, op, dtype, VOLUME), ladder(2, 12)
        for mode in MODES:
            yield f"{op} {dtype} {mode} square", partial(box, op, dtype, IMAGE, padding_mode=mode), ladder(3, 200)
    for dtype in "u1", "i4":
        yield f"mode {dtype} square", partial(box, "mode", dtype, IMAGE), ladder(3, 40)


def best_time(run, turns):
    times = []
    for _ in range(turns):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def steps_of(make, numbers):
    runs = [make(number) for number in numbers]
    times = [best_time(run, 2) for run in runs]
    for at in range(len(runs) - 1):
        pair = times[at : at + 2]
        # A step is timed again, since noise only ever adds time.
        for _ in range(4):
            if max(pair) > LIMIT * min(pair):
                pair = [min(known, best_time(run, 3)) for known, run in zip(pair, runs[at:], strict=False)]
        if max(pair) > LIMIT * min(pair):
            yield f"{numbers[at]} to {numbers[at + 1]}: {1e3 * pair[0]:.2f} to {1e3 * pair[1]:.2f} ms"


def report(pattern=""):
    """Prints the steps, and returns how many there are."""
    ndpool.set_num_threads(1)
    steps = pairs = 0
    for name, make, numbers in (walk for walk in walks() if re.search(pattern, walk[0])):
        found = list(steps_of(make, numbers))
        steps, pairs = steps + len(found), pairs + len(numbers) - 1
        if found:
            print(f"{name:28}{'; '.join(found)}", flush=True)
    print(f"{steps} of {pairs} neighbours are more than {LIMIT} times apart.")
    return steps


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    sys.exit(report(*sys.argv[1:]) > 0)
