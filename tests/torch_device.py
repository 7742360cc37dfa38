"""`python torch_device.py DEVICE` checks `ndpool.torch` on a device against the kernels. It needs no pytest."""

import sys
from functools import partial

import torch
from torch.testing import assert_close

import ndpool.torch as P


class Foreign(torch.Tensor):
    """On the CPU too, a subclass is translated into PyTorch's operators, as another device's tensors are."""


def windows(op, **options):
    return partial(P.pool, op=op, kernel_size=3, stride=2, padding=1, axes=(2, 3), **options)


def boxes(x):
    return torch.tensor([[0, 0.5, 1.2, 9.4, 7.9], [1, -1, 2, 14, 5]], dtype=x.dtype, device=x.device)


CALLS = {
    **{op: windows(op) for op in ["max", "min", "sum", "mean", "lp", "gem", "stochastic", "var", "std", "median"]},
    "quantile": windows("quantile", q=0.3),
    "draws": windows("stochastic", training=True, seed=1),
    "reflected": windows("mean", padding_mode="reflect"),
    "weighted": lambda x: windows("weighted", weights=torch.arange(9.0).reshape(3, 3).to(x))(x),
    "footprint": windows("max", footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]]),
    "masked": lambda x: P.global_pool(x, "mean", (2, 3), mask=x.detach() > 0),
    "area": partial(P.pool, op="mean", output_size=5, axes=(2, 3), bins="area"),
    "same": partial(P.max_pool2d, kernel_size=4, padding="same"),
    "adaptive": partial(P.adaptive_avg_pool2d, output_size=5),
    "unpool": lambda x: P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2),
    "spatial pyramid": partial(P.spatial_pyramid_pool2d, levels=(1, 2, 4)),
    "pyramid": lambda x: P.pyramid(x, "mean", 2, 2, axes=(2, 3))[-1],
    "roi_align": lambda x: P.roi_align(x, boxes(x), 3),
    "roi_pool": lambda x: P.roi_pool(x, boxes(x), 3),
}


def outcome(call, x):
    y = call(x.requires_grad_())
    assert y.device == x.device
    return [each.as_subclass(torch.Tensor).cpu() for each in (y, *torch.autograd.grad(y.square().sum(), x))]


def check(device):
    x = torch.randn(2, 4, 12, 14, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for name, call in CALLS.items():
        there = x.clone().as_subclass(Foreign) if device == "cpu" else x.to(device)
        assert_close(outcome(call, there), outcome(call, x.clone()), msg=lambda text, name=name: f"{name}: {text}")
    print(f"{len(CALLS)} calls and their gradients agree on {device}")


if __name__ == "__main__":
    check(sys.argv[1])
