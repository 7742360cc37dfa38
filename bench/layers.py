"""What a layer of `ndpool.nn` costs over its function, on the ResNet stem. Training is forward and backward."""

import numpy as np
from common import WARM_HEAP, best_of, restart_with

import ndpool
from ndpool import nn


def main():
    print(f"{'':22}{'function µs':>12}{'layer µs':>10}{'ratio':>7}")
    for batch in 1, 32:
        x = np.random.default_rng(0).random((batch, 64, 112, 112), np.float32)
        dy, layer = ndpool.max_pool2d(x, 3, 2, 1), nn.MaxPool2d(3, 2, 1)
        for mode, runs in [
            ("inference", [lambda: ndpool.max_pool2d(x, 3, 2, 1), lambda: layer(x)]),
            ("training", [lambda: ndpool.vjp(ndpool.max_pool2d, x, 3, 2, 1)[1](dy), lambda: step(layer, x, dy)]),
        ]:
            layer.train(mode == "training")
            bare, layered = best_of(runs, 5)
            print(f"{f'batch {batch} {mode}':22}{bare:12.1f}{layered:10.1f}{layered / bare:7.2f}")


def step(layer, x, dy):
    layer(x)
    return layer.backward(dy)


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    main()
