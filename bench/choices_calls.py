"""The seeded calls of `choices.py`: ordinary ones, and some of each rarer kind that has a loop of its own."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import ndpool

MOST_CELLS, MOST_RANKED_TAPS = 1_000_000, 8_000_000
TYPES = ["f4", "f4", "f4", "f8", "f2", "u1", "u1", "u2"]


class Call(NamedTuple):
    run: Callable[[], object]
    words: str
    # The choices that it may take though no schedule shows them.
    unlisted: tuple[str, ...] = ()
    threads: int = 1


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


def noise(rng, shape, dtype):
    return (np.random.default_rng(rng.getrandbits(32)).random(shape, "f4") * 200).astype(dtype)


def plain_call(x, op, **options):
    words = {name: getattr(value, "shape", value) for name, value in options.items()}
    return Call(lambda: ndpool.pool(x, op, **options), f"{op} {x.dtype} {list(x.shape)} {words}")


def ordinary(rng):
    while True:
        shape, axes = draw_shape(rng)
        op = rng.choice(["max", "max", "max", "mean", "mean", "mean", "lp", "std", "median", "median", "mode"])
        dtype = rng.choice({"lp": ["f4"], "std": ["f4", "f8"], "mode": ["u1", "u2"]}.get(op, TYPES))
        options = draw_windows(rng, [shape[axis] for axis in axes])
        overlap = (options.get("kernel_size", 1) / options.get("stride", 1)) ** len(axes)
        if op not in ("median", "mode") or math.prod(shape) * overlap <= MOST_RANKED_TAPS:
            break
    x = noise(rng, shape, dtype)
    extras = (
        ["indices"] * (op == "max")
        + ["gradient"] * (x.dtype.kind == "f" and op != "median")
        + ["mask"] * (op == "mean")
    )
    extra = rng.choice([None, None, *extras])
    words = {name: "disk" if name == "footprint" else value for name, value in options.items()}
    options |= {"axes": axes, "return_indices": extra == "indices"}
    if extra == "mask":
        options |= {"mask": noise(rng, [*shape[:-1], rng.choice([1, shape[-1]])], "u1") < 160, "empty": 0}

    def forward():
        return ndpool.pool(x, op, **options)

    def with_gradient():
        y, pullback = ndpool.vjp(ndpool.pool, x, op, **options)
        return pullback(y)

    return Call(with_gradient if extra == "gradient" else forward, f"{op} {extra or ''} {dtype} {shape} {axes} {words}")


def rolling(rng):
    """Long windows along a few series."""
    op, dtype = rng.choice(["max", "mean"]), rng.choice(["f4", "f8", "u1", "u2"])
    x = noise(rng, [spread(rng, 1, 8), spread(rng, 5000, 100_000)], dtype)
    return plain_call(x, op, kernel_size=spread(rng, 10, 2000), stride=1, axes=1)


def byte_median(rng):
    side = spread(rng, 128, 512)
    return plain_call(noise(rng, [side, side], "u1"), "median", kernel_size=[spread(rng, 7, 64)] * 2, stride=1)


def tokens(rng):
    """Sentences, with a mask for their padding."""
    shape = [spread(rng, 2, 16), spread(rng, 32, 256), rng.choice([128, 384, 768])]
    mask = np.arange(shape[1])[:, None] < 1 + noise(rng, [shape[0], 1, 1], "f4") * shape[1] / 200
    return plain_call(noise(rng, shape, "f4"), rng.choice(["max", "mean"]), output_size=1, axes=1, mask=mask)


def resizing(rng):
    shape, axes = draw_shape(rng)
    sizes = [spread(rng, 2, shape[axis]) for axis in axes]
    return plain_call(noise(rng, shape, rng.choice(["f4", "u1"])), "mean", output_size=sizes, axes=axes, bins="area")


def large(rng):
    """A result that does not fit in the cache, on two threads that compete for memory."""
    x = noise(rng, [spread(rng, 6, 12), 128, 128, 64], "f4")
    return plain_call(x, "max", kernel_size=rng.choice([2, 3]), stride=1, axes=rng.choice([(1, 2), (2, 3)]))._replace(
        threads=2
    )


def small_planes(rng):
    """The late layers of a network."""
    side = spread(rng, 7, 14)
    x = noise(rng, [spread(rng, 1024, 4096), side, side], "f4")
    return plain_call(x, rng.choice(["max", "mean"]), kernel_size=rng.choice([3, 5]), stride=2, padding=1, axes=(1, 2))


def fractional(rng):
    side, kernel = spread(rng, 16, 128), rng.choice([2, 3])
    x = noise(rng, [spread(rng, 1, 4), 16, side, side], "f4")
    words = f"fractional {list(x.shape)} {kernel}"
    return Call(lambda: ndpool.fractional_max_pool2d(x, kernel, output_ratio=0.7, seed=0), words)


def pyramid(rng):
    x = noise(rng, [spread(rng, 64, 1024), spread(rng, 64, 1024)], rng.choice(["u1", "u2", "f4"]))
    return Call(lambda: ndpool.pyramid(x, "mean", (2, 2), 4), f"pyramid {x.dtype} {list(x.shape)}", ("Halving",))


RARE = [small_planes, rolling, byte_median, tokens, resizing, large, fractional, pyramid]


def draw(seed):
    """Each seventh call is of a rarer kind."""
    kind = ordinary if seed % 7 else RARE[seed // 7 % len(RARE)]
    call = kind(random.Random(seed))
    return call._replace(words=f"{seed} {call.words}")
