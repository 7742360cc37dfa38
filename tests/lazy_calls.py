"""Seeded random calls on Dask arrays with random chunks, and what they give in memory."""

import random

import dask
import dask.array as da
import numpy as np

import ndpool

KINDS = ["sliding", "adaptive", "global", "pyramid"]
BASIC = ["max", "min", "sum", "mean"]


def random_chunks(rng, shape):
    """Regular along some axes. Along others they are uneven, and may be empty."""

    def along(length):
        if rng.random() < 0.5:
            return rng.randint(-(-length // 4), length)
        edges = sorted(rng.randint(0, length) for _ in range(rng.randint(0, 3)))
        return tuple(np.diff([0, *edges, length]).tolist())

    return tuple(map(along, shape))


def random_input(rng, op):
    floats, integers = ["f4", "f8"], ["?", "u1", "i2", "u4", "i8", "u8"]
    only = integers if op == "mode" else floats + integers if op in [*BASIC, "median", "quantile"] else floats
    dtype, rank = np.dtype(rng.choice(only)), rng.choice([1, 2, 2, 3])
    shape = [rng.randint(6, (3000, 90, 24)[rank - 1]) for _ in range(rank)]
    numbers = np.random.default_rng(rng.getrandbits(32))
    if dtype.kind in "iu" and op != "mode" and rng.random() < 0.6:
        x = numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        # A sum must fit its type.
        x >>= 16 * (op == "sum" and dtype.itemsize == 8)
    else:
        # These tie often, and add exactly in any order.
        x = numbers.integers(0, 6, shape).astype(dtype)
    if dtype.kind == "f" and op in ("max", "min", "mean") and rng.random() < 0.3:
        x[numbers.random(shape) < rng.choice([0.01, 0.5, 1])] = np.finfo(dtype).min
    if dtype.kind == "f" and rng.random() < 0.5:
        x[numbers.random(shape) < rng.choice([0.003, 0.3])] = np.nan
    return x.copy(rng.choice("CF")), numbers


def random_call(kind, seed):
    """A function, its input and its keywords."""
    rng = random.Random(f"{kind} {seed}")
    op = rng.choice(
        [
            *BASIC,
            *BASIC,
            "mean",
            "median",
            "mode",
            "lp",
            "gem",
            "stochastic",
            "var",
            "std",
            "quantile",
            *["weighted"] * (kind == "sliding"),
        ]
    )
    x, numbers = random_input(rng, op)
    axes = rng.sample(range(x.ndim), rng.randint(1, x.ndim))

    def each(low, high):
        return [rng.randint(low, high) for _ in axes]

    function, options = ndpool.pool, {"op": op, "axes": axes}
    if kind == "sliding":
        kernel = each(1, 3)
        padding = rng.choice([0, "same", [(rng.randrange(k), rng.randrange(k)) for k in kernel]])
        options |= {"kernel_size": kernel, "stride": rng.choice([None, each(1, 4)]), "padding": padding}
        options |= {"dilation": each(1, 2), "ceil_mode": rng.random() < 0.5}
        if rng.random() < 0.4:
            options["padding_mode"] = [
                rng.choice([None, "constant", "edge", "reflect", "symmetric", "wrap"]) for _ in axes
            ]
            options["padding"] = [each(0, 7)[:1] * 2 if mode else 0 for mode in options["padding_mode"]]
        if op != "weighted" and rng.random() < 0.3:
            options["footprint"] = numbers.random(kernel) < 0.6
            options["footprint"].flat[0] = True
    elif kind == "adaptive":
        bins = rng.choice(["cover", "partition", "block"])
        sizes = [rng.choice([None, 1, size]) for size in each(2, 6 if bins == "block" else 40)]
        options |= {"output_size": sizes, "bins": bins}
    elif kind == "global":
        function, options["keepdims"] = ndpool.global_pool, rng.random() < 0.5
    else:
        function, options["factor"] = ndpool.pyramid, rng.choice([2, each(2, 3), [each(1, 7) for _ in range(4)]])

    if op in ("max", "min") and kind != "pyramid":
        options["return_indices"] = rng.random() < 0.6
    elif op == "mean":
        options |= rng.choice([{}, {}, {"count_include_pad": True}, {"divisor_override": -3}, {"dtype": "f8"}])
    elif op in ("var", "std"):
        options["ddof"] = rng.choice([0, 1])
    elif op == "quantile":
        options |= {"q": rng.random(), "method": rng.choice(["linear", "nearest"])}
    elif op == "stochastic":
        options |= {"training": True, "seed": seed}
    elif op == "weighted":
        channels = [length for axis, length in enumerate(x.shape) if axis not in axes][-1:]
        options["weights"] = numbers.integers(1, 5, channels + kernel)
    if rng.random() < 0.4:
        mask = numbers.random([rng.choice([length, length, 1]) for length in x.shape]) < rng.choice([0.02, 0.7])
        options |= {"mask": mask, "empty": rng.choice([None, 1])}
    options |= {"skip_nan": rng.random() < 0.3, "min_count": rng.choice([None, None, 1, 3])}
    if x.dtype.kind != "f" and options.get("empty") is None:
        options["empty"] = 0
    return function, x, options


def as_list(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def lazy_and_wanted(kind, seed):
    """The lazy arrays of a random call, and the arrays that they must compute to."""
    function, x, options = random_call(kind, seed)
    wanted, rng = as_list(function(x, **options)), random.Random(seed)
    if "mask" in options and rng.random() < 0.5:
        options["mask"] = da.from_array(options["mask"], random_chunks(rng, options["mask"].shape))
    return as_list(function(da.from_array(x, random_chunks(rng, x.shape)), **options)), wanted


def assert_same(got, wanted, why=""):
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in wanted], why
    for ours, theirs in zip(got, wanted, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, err_msg=why)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=why)


def check_random_call(kind, seed):
    lazy, wanted = lazy_and_wanted(kind, seed)
    why = f"{kind}, seed {seed}"
    assert [(each.shape, each.dtype) for each in lazy] == [(each.shape, each.dtype) for each in wanted], why
    # What Zarr needs: all chunks of an axis alike, but for a smaller last one.
    assert all(set(sizes[:-1]) <= {max(sizes)} for each in lazy for sizes in each.chunks), why
    assert_same(dask.compute(*lazy), wanted, why)
