"""ndpool against itself: a tiny call, a growing window, and the backward pass beside the forward one."""

import timeit
from functools import partial

import numpy as np
import torch
from common import WARM_HEAP, arguments, as_numpy, best_of, first, geomean, make_input, restart_with, rows

import ndpool


def tiny_calls():
    x = np.ones((1, 1, 4, 4), np.float32)
    for call in ["max_pool2d(x, 2)", "avg_pool2d(x, 2)", "adaptive_avg_pool2d(x, 1)", "pool(x, 'max', 2, axes=(2, 3))"]:
        seconds = min(timeit.repeat(call, number=10_000, repeat=30, globals=vars(ndpool) | {"x": x}))
        print(f"{call:44}{seconds * 100:8.2f} µs")


def backward(function, x, *args, **kwargs):
    y, pullback = ndpool.vjp(function, x, *args, **kwargs)
    return partial(pullback, first(y).copy("K"))


def growing_windows():
    print(f"\n{'stride 1':44}{'11x11 µs':>10}{'101x101 µs':>12}{'ratio':>7}")
    for shape, layout in [([1, 1, 2048, 2048], "first"), ([1, 16, 512, 512], "first"), ([1, 16, 512, 512], "last")]:
        x = as_numpy(make_input({"shape": shape}, layout))
        for name, prepare, function, options in [
            ("max", partial, ndpool.max_pool2d, {}),
            ("max with indices", partial, ndpool.max_pool2d, {"return_indices": True}),
            ("mean", partial, ndpool.avg_pool2d, {}),
            ("max, backward", backward, ndpool.max_pool2d, {}),
            ("mean, backward", backward, ndpool.avg_pool2d, {}),
        ]:
            small, large = best_of([prepare(function, x, k, 1, k // 2, **options) for k in (11, 101)])
            print(f"{f'{name} {shape} {layout}':44}{small:10.0f}{large:12.0f}{large / small:7.2f}")


def backward_passes():
    print(f"\n{'row':44}{'forward µs':>11}{'saving':>8}{'backward':>10}{'ratio':>7}")
    ratios = []
    for key, case, layout, _ in rows("train"):
        function, x, args = getattr(ndpool, case["op"]), as_numpy(make_input(case, layout)), arguments(case)
        runs = [partial(function, x, **args), partial(ndpool.vjp, function, x, **args), backward(function, x, **args)]
        plain, saving, back = best_of(runs)
        ratios.append((back / plain, back / saving))
        print(f"{key:44}{plain:11.0f}{saving:8.0f}{back:10.0f}{back / plain:7.2f}")
    plain, saving = map(geomean, zip(*ratios, strict=True))
    print(f"backward over forward: geomean {plain:.2f}, or {saving:.2f} over the forward pass that saves")


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    torch.set_num_threads(1)
    tiny_calls()
    growing_windows()
    backward_passes()
