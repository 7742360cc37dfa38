"""Whether the scheduler chooses well, and each choice earns its place. `choices.py [CALLS] [FIRST SEED]`.

Each seeded call is timed as it is scheduled, and then with each choice that it takes disabled in turn.
`NDPOOL_SIMD` chooses the instruction set.
"""

import re
import sys
import time
from collections import defaultdict

from choices_calls import draw
from common import WARM_HEAP, restart_with

import ndpool
from ndpool._native import choices, override_choices

# How many times as long as its best alternative a call may take, and what a choice must gain on some call.
SLOWEST, LEAST_GAIN = 1.3, 1.1


def measure(call, disabled):
    """The least seconds of a few runs, and their schedule."""
    ndpool.set_num_threads(call.threads)
    override_choices([], disabled)
    call.run()
    times, deadline = [], time.perf_counter() + 0.004
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call.run()
        times.append(time.perf_counter() - start)
    return min(times), override_choices([], [])


def taken(schedule):
    return set(re.findall(r"\w+", schedule)) & set(choices())


def gains(call):
    """For each choice that a call takes and can do without, how many times as long it takes then."""
    own, schedule = measure(call, [])
    others = {choice: measure(call, [choice]) for choice in [*sorted(taken(schedule)), *call.unlisted]}
    times = {choice: seconds for choice, (seconds, other) in others.items() if choice not in taken(other)}
    # Noise only ever adds time, so a loss must repeat.
    for _ in range(6):
        for choice in [choice for choice, seconds in times.items() if own > SLOWEST * seconds]:
            own = min(own, measure(call, [])[0])
            times[choice] = min(times[choice], measure(call, [choice])[0])
    return {choice: seconds / own for choice, seconds in times.items()}


def worst_loss(gains):
    """How many times as long a call takes as without one of its choices, and that choice."""
    return max(((1 / gain, choice) for choice, gain in gains.items()), default=(1, ""))


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    count, first_seed = map(int, [*sys.argv[1:], *["700", "0"][len(sys.argv) - 1 :]])
    by_choice, losses = defaultdict(list), {}
    for seed in range(first_seed, first_seed + count):
        own = gains(draw(seed))
        losses[seed] = worst_loss(own)
        for choice, gain in own.items():
            by_choice[choice].append(gain)
    # A busy host, or where an array happens to lie, can make a loss once. It must repeat later, on new arrays.
    for _ in range(2):
        suspects = [seed for seed, (loss, _) in losses.items() if loss > SLOWEST]
        losses = {seed: min(losses[seed], worst_loss(gains(draw(seed)))) for seed in suspects}
    losses = sorted(((*worst, seed) for seed, worst in losses.items() if worst[0] > SLOWEST), reverse=True)

    print(f"{'on ' + ndpool.simd_level():20}calls   least  median    most")
    for choice in choices():
        if own := sorted(by_choice[choice]):
            print(f"{choice:20}{len(own):5}{own[0]:8.2f}{own[len(own) // 2]:8.2f}{own[-1]:8.2f}", end="")
            print("  gains too little" * (own[-1] < LEAST_GAIN))
    print(f"Never taken, or never avoidable: {' '.join(choice for choice in choices() if not by_choice[choice])}")
    print(f"{len(losses)} of {count} calls take more than {SLOWEST} times as long as without some choice.")
    for loss, choice, seed in losses:
        print(f"{loss:6.2f} {choice:18}{draw(seed).words}")
    sys.exit(bool(losses))
