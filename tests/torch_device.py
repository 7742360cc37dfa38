"""`python torch_device.py DEVICE` checks `ndpool.torch` on a device against the kernels. It needs no pytest."""

import sys
from contextlib import contextmanager
from functools import partial

import torch
from torch.testing import assert_close

import ndpool.torch as P


def translated(function):
    """Makes a function of `ndpool.torch` take the way that it takes on another device."""

    def watched(*args, **kwargs):
        with torch.overrides.BaseTorchFunctionMode():
            return function(*args, **kwargs)

    return watched


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def windows(op, **options):
    return partial(P.pool, op=op, kernel_size=3, stride=2, padding=1, axes=(2, 3), **options)


def around(op, **options):
    return partial(P.pool, op=op, stride=1, padding="same", axes=(2, 3), **options)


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
    "fixed samples": lambda x: P.roi_align(x, boxes(x), 7, sampling_ratio=2),
    "a wide maximum": around("max", kernel_size=31, padding_mode="reflect"),
    "a disk": around("max", footprint=[[y * y + x * x <= 49 for x in range(-7, 8)] for y in range(-7, 8)]),
    "a wide variance": around("var", kernel_size=11),
    "a wide median": around("median", kernel_size=15),
    "a blur": around("mean", axis_weights=[1, 4, 6, 4, 1]),
    "the lowest float": lambda x: P.avg_pool2d(x + torch.finfo(x.dtype).min, 3) * 1e-308,
}


def samples(x, dims):
    return torch.full((*x.shape[:2], dims), 0.4, dtype=x.dtype, device=x.device)


# What PyTorch's CUDA kernels refuse to do deterministically, or once did: a call to a library, and its pooled axes.
NOT_DETERMINISTIC = {
    "adaptive_avg_pool2d": (lambda F, x: F.adaptive_avg_pool2d(x, 5), 2),
    "adaptive_avg_pool3d": (lambda F, x: F.adaptive_avg_pool3d(x, (1, 5, 3)), 3),
    "adaptive_max_pool2d": (lambda F, x: F.adaptive_max_pool2d(x, 5), 2),
    "adaptive_max_pool3d": (lambda F, x: F.adaptive_max_pool3d(x, 3), 3),
    "avg_pool3d": (lambda F, x: F.avg_pool3d(x, 3, 2, 1), 3),
    "max_pool3d": (lambda F, x: F.max_pool3d(x, 3, 1, 1), 3),
    "fractional_max_pool2d": (lambda F, x: F.fractional_max_pool2d(x, 2, None, [0.7] * 2, False, samples(x, 2)), 2),
    "fractional_max_pool3d": (lambda F, x: F.fractional_max_pool3d(x, 2, None, [0.7] * 3, False, samples(x, 3)), 3),
    "max_unpool2d": (lambda F, x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), 2),
    "roi_align": (lambda F, x: F.roi_align(x, boxes(x), 7), 2),
}


def outcome(call, x):
    y = call(x.requires_grad_())
    assert y.device == x.device
    return [each.cpu() for each in (y, *torch.autograd.grad(y.square().sum(), x))]


def check(device):
    def compare(name, call, shape):
        x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        got = outcome(translated(call), x.to(device, copy=True))
        assert_close(got, outcome(call, x), msg=lambda text: f"{name}: {text}")
        return got

    for name, call in CALLS.items():
        compare(name, call, (2, 4, 12, 14))
    print(f"{len(CALLS)} calls and their gradients agree on {device}")
    with deterministic():
        for name, (call, dims) in NOT_DETERMINISTIC.items():
            first, second = (compare(name, partial(call, P), (2, 8, *[64 // dims] * dims)) for _ in range(2))
            assert_close(first, second, rtol=0, atol=0, msg=f"{name} differs from run to run")
    print(f"{len(NOT_DETERMINISTIC)} gradients are deterministic on {device}")


if __name__ == "__main__":
    check(sys.argv[1])
