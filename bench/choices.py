"""Whether the scheduler chooses well, and each choice earns its place. `choices.py [CALLS] [FIRST SEED]`.

Each seeded call is timed on one thread as it is scheduled, and then with each choice that it takes disabled in turn.
`NDPOOL_SIMD` chooses the instruction set.
"""

import math
import random
import re
import sys
import time
from collections import defaultdict

import numpy as np
from common import WARM_HEAP, restart_with

import ndpool
from ndpool._native import choices, override_choices

# How many times as long as its best alternative a call may take, and what a choice must gain on some call.
SLOWEST, LEAST_GAIN = 1.3, 1.1
MOST_CELLS, MOST_RANKED_TAPS = 1_000_000, 8_000_000
TYPES = ["f4", "f4", "f4", "f8", "f2", "u1", "u1", "u2"]


def spread(rng, least, most):
    """An integer whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(least), math.log(max(least, most)))))


def draw_shape(rng):
    """A shape, and its pooled axes."""
    dims, channels = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 3, 16, 64, 512])
    room = MOST_CELLS // channels
    lengths = [spread(rng, max(7, room ** (1 / dims) / 16), room ** (1 / dims)) for _ in range(dims)]
    batch = spread(rng, 1, min(16, room // math.prod(lengths)))
    if rng.random() < 0.5:
        return [batch, *lengths, channels], list(range(1, dims + 1))
    return [batch * channels, *lengths], list(range(1, dims + 1))


def draw_windows(rng, lengths):
    if rng.random() < 0.2:
        return {"output_size": [rng.choice([1, spread(rng, 1, n)]) for n in lengths]}
    kernel = min(*lengths, rng.choice([2, 3, 3, 5, 7, spread(rng, 2, min(300, *lengths))]))
    window = {"kernel_size": kernel, "stride": rng.choice([1, 1, 2, kernel]), "padding": rng.choice([0, kernel // 2])}
    if window["padding"] and rng.random() < 0.3:
        window["padding_mode"] = "reflect"
    if len(lengths) > 1 and 2 < kernel < 32 and rng.random() < 0.2:
        distances = np.indices([kernel] * len(lengths)) - (kernel - 1) / 2
        window["footprint"] = (distances**2).sum(0) <= (kernel / 2) ** 2
    return window


def draw(seed):
    """A call, and its description."""
    rng = random.Random(seed)
    while True:
        shape, axes = draw_shape(rng)
        op = rng.choice(["max", "max", "max", "mean", "mean", "mean", "lp", "std", "median", "median", "mode"])
        dtype = rng.choice({"lp": ["f4"], "std": ["f4", "f8"], "mode": ["u1", "u2"]}.get(op, TYPES))
        options = draw_windows(rng, [shape[axis] for axis in axes])
        overlap = (options.get("kernel_size", 1) / options.get("stride", 1)) ** len(axes)
        if op not in ("median", "mode") or math.prod(shape) * overlap <= MOST_RANKED_TAPS:
            break
    numbers = np.random.default_rng(seed)
    x = (numbers.random(shape, "f4") * 200).astype(dtype)
    extras = (
        ["indices"] * (op == "max")
        + ["gradient"] * (x.dtype.kind == "f" and op != "median")
        + ["mask"] * (op == "mean")
    )
    extra = rng.choice([None, None, *extras])
    words = {name: "disk" if name == "footprint" else value for name, value in options.items()}
    options |= {"axes": axes, "return_indices": extra == "indices"}
    if extra == "mask":
        options |= {"mask": numbers.random([*shape[:-1], rng.choice([1, shape[-1]])]) < 0.8, "empty": 0}

    def forward():
        return ndpool.pool(x, op, **options)

    def with_gradient():
        y, pullback = ndpool.vjp(ndpool.pool, x, op, **options)
        return pullback(y)

    return (
        with_gradient if extra == "gradient" else forward,
        f"{seed} {op} {extra or ''} {dtype} {shape} {axes} {words}",
    )


def measure(call, disabled):
    """The least seconds of a few runs, and their schedule."""
    override_choices([], disabled)
    call()
    times, deadline = [], time.perf_counter() + 0.004
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), override_choices([], [])


def taken(schedule):
    return set(re.findall(r"\w+", schedule)) & set(choices())


def gains(call):
    """For each choice that a call takes and can do without, how many times as long it takes then."""
    own, schedule = measure(call, [])
    others = {choice: measure(call, [choice]) for choice in sorted(taken(schedule))}
    times = {choice: seconds for choice, (seconds, other) in others.items() if choice not in taken(other)}
    # Noise only ever adds time, so a loss must repeat.
    for _ in range(6):
        for choice in [choice for choice, seconds in times.items() if own > SLOWEST * seconds]:
            own = min(own, measure(call, [])[0])
            times[choice] = min(times[choice], measure(call, [choice])[0])
    return {choice: seconds / own for choice, seconds in times.items()}


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    count, first_seed = map(int, [*sys.argv[1:], *["500", "0"][len(sys.argv) - 1 :]])
    ndpool.set_num_threads(1)
    by_choice, losses = defaultdict(list), []
    for call, words in map(draw, range(first_seed, first_seed + count)):
        own = gains(call)
        for choice, gain in own.items():
            by_choice[choice].append(gain)
        losses += sorted([(1 / gain, choice, words) for choice, gain in own.items() if gain < 1 / SLOWEST])[-1:]
    print(f"{'on ' + ndpool.simd_level():20}calls   least  median    most")
    for choice in choices():
        if own := sorted(by_choice[choice]):
            print(f"{choice:20}{len(own):5}{own[0]:8.2f}{own[len(own) // 2]:8.2f}{own[-1]:8.2f}", end="")
            print("  gains too little" * (own[-1] < LEAST_GAIN))
    print(f"Never taken, or never avoidable: {' '.join(choice for choice in choices() if not by_choice[choice])}")
    print(f"{len(losses)} of {count} calls take more than {SLOWEST} times as long as without some choice.")
    for loss, choice, words in sorted(losses, reverse=True):
        print(f"{loss:6.2f} {choice:18}{words}")
    sys.exit(bool(losses))
