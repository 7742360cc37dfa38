"""Whole networks in inference, with and without `ndpool.torch.enable()`. With --compile, also under `torch.compile`."""

import sys
import timeit
from functools import partial

import timm
import torch
import torchvision
from common import WARM_HEAP, restart_with

import ndpool.torch

BATCH = 4
ROUNDS = 15


def models():
    get = torchvision.models.get_model
    yield "GoogLeNet", get("googlenet", init_weights=False), 224
    yield "SqueezeNet 1.1", get("squeezenet1_1"), 224
    yield "Inception v3", get("inception_v3", init_weights=False), 299
    yield "VGG-11", get("vgg11"), 224
    yield "ResNet-18", get("resnet18"), 224
    yield "PoolFormer S12", timm.create_model("poolformer_s12"), 224


def once(run):
    """In milliseconds."""
    return timeit.timeit(run, number=1) * 1e3


def with_and_without(run):
    """The lowest time of each. They take turns, so that a slow spell hits both."""
    plain, enabled = [], []
    for _ in range(ROUNDS):
        plain.append(once(run))
        with ndpool.torch.enabled():
            enabled.append(once(run))
    return min(plain), min(enabled)


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    torch.set_grad_enabled(False)
    print(
        f"{'ms':16}{'default':>9}{'enable()':>9}{'ratio':>6}{'ch.-last':>10}{'enable()':>9}{'ratio':>6}{'compiled':>10}"
    )
    for name, model, size in models():
        line, x = f"{name:16}", torch.randn(BATCH, 3, size, size)
        for memory_format in torch.contiguous_format, torch.channels_last:
            run = partial(model.eval().to(memory_format=memory_format), x.contiguous(memory_format=memory_format))
            want = run()
            with ndpool.torch.enabled():
                torch.testing.assert_close(run(), want, rtol=1e-3, atol=1e-4)
            plain, enabled = with_and_without(run)
            line += f"{plain:9.1f}{enabled:9.1f}{plain / enabled:6.2f} "
        if "--compile" in sys.argv:
            run = partial(torch.compile(model.to(memory_format=torch.contiguous_format)), x)
            line += f"{min(once(run) for _ in range(ROUNDS)):9.1f}"
        print(line, flush=True)
