"""The operators that race.py has no rows for, against the way to do each in PyTorch. Results are checked first."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from common import WARM_HEAP, best_of, make_input, restart_with

import ndpool


def expectation(x):
    positive = x.relu()
    return (F.avg_pool2d(positive * positive, 2) / F.avg_pool2d(positive, 2)).nan_to_num_()


def lottery(x):
    """A cumulative sum and a comparison, which is several times as fast as `torch.multinomial`."""
    cells = x.relu().unfold(2, 2, 2).unfold(3, 2, 2).flatten(4)
    sums = cells.cumsum(4)
    tickets = torch.rand(*sums.shape[:4], 1) * sums[..., -1:]
    return cells.gather(4, (sums < tickets).sum(4, keepdim=True))[..., 0]


def pyramid(x):
    return torch.cat([F.adaptive_max_pool2d(x, level).flatten(2) for level in (1, 2, 4)], 2)


def contests(x):
    """A name, ndpool's function and PyTorch's."""
    data, channels, size = x.numpy(), x.shape[1], x.shape[2:]
    for kernel, window in [(2, {"stride": 2}), (3, {"stride": 2, "padding": 1})]:
        weights = torch.randn(channels, 1, kernel, kernel)
        ours = partial(ndpool.learnable_pool2d, data, weights[:, 0].numpy(), **window)
        yield f"learnable {kernel}x{kernel}", ours, partial(F.conv2d, x, weights, groups=channels, **window)
    values, indices = F.max_pool2d(x, 2, return_indices=True)
    ours = partial(ndpool.max_unpool2d, values.numpy(), indices.numpy(), 2, output_size=size)
    yield "unpool", ours, partial(F.max_unpool2d, values, indices, 2, output_size=size)
    yield "stochastic, evaluation", partial(ndpool.stochastic_pool2d, data, 2), partial(expectation, x)
    yield "stochastic, training", partial(ndpool.stochastic_pool2d, data, 2, training=True), partial(lottery, x)
    yield "pyramid 1, 2, 4", partial(ndpool.spatial_pyramid_pool2d, data, (1, 2, 4)), partial(pyramid, x)


if __name__ == "__main__":
    # PyTorch's idle threads would otherwise spin into ndpool's turn.
    restart_with(WARM_HEAP | {"GOMP_SPINCOUNT": "100000"})
    print(f"{'':52}{'PyTorch µs':>11}{'ndpool µs':>11}{'ratio':>7}")
    for shape in [16, 64, 56, 56], [32, 256, 13, 13]:
        for layout in "first", "last":
            for name, ours, theirs in contests(make_input({"shape": shape}, layout)):
                got, want = ours(), theirs().numpy()
                if "training" in name:
                    np.testing.assert_allclose(got.mean(), want.mean(), rtol=0.01)
                else:
                    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
                peer, own = best_of([theirs, ours])
                print(f"{f'{name} {shape} {layout}':52}{peer:11.0f}{own:11.0f}{peer / own:7.2f}")
