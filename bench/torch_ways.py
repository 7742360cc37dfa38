"""`ndpool.torch` on 1 MB of float32: compiled and on a subclass, beside eager calls on a plain tensor."""

from functools import partial

import torch
from common import WARM_HEAP, best_of, restart_with
from skimage.morphology import disk
from torchvision import tv_tensors

import ndpool.torch as P

AROUND = {"stride": 1, "padding": "same", "axes": (2, 3)}
DISK = disk(7).tolist()
BOXES = torch.cat([torch.zeros(256, 1), torch.rand(256, 2) * 30, 33 + torch.rand(256, 2) * 30], 1)
IMAGE, FEATURES = (1, 1, 512, 512), (1, 64, 64, 64)
CALLS = {
    "median 7": (IMAGE, lambda x: P.pool(x, "median", 7, **AROUND)),
    "maximum 15": (IMAGE, lambda x: P.pool(x, "max", 15, **AROUND)),
    "maximum, disk 7": (IMAGE, lambda x: P.pool(x, "max", footprint=DISK, **AROUND)),
    "mean 31": (IMAGE, lambda x: P.pool(x, "mean", 31, **AROUND)),
    "std 11": (IMAGE, lambda x: P.pool(x, "std", 11, **AROUND)),
    "max_pool2d 3, stride 2": (FEATURES, lambda x: P.max_pool2d(x, 3, 2, 1)),
    "avg_pool2d 2": (FEATURES, lambda x: P.avg_pool2d(x, 2)),
    "roi_align, 256 boxes": (FEATURES, lambda x: P.roi_align(x, BOXES, 7, 1.0, 2)),
}


def trained(call, x):
    y = call(x)
    torch.autograd.grad(y, x, y.detach())


def main():
    relu, x = torch.compile(torch.relu), torch.zeros(1)
    relu(x)
    print(f"To enter any compiled function takes {best_of([partial(relu, x)], 1)[0]:.0f} µs.")
    print(f"{'':34}{'eager, µs':>10}{'compiled':>10}{'subclass':>10}")
    for name, (shape, call) in CALLS.items():
        x = torch.randn(shape)
        for mode, run in [("", lambda call, x: call(x)), (", training", trained)]:
            torch.compiler.reset()
            x.requires_grad_(bool(mode))
            ways = (call, x), (torch.compile(call, fullgraph=True), x), (call, tv_tensors.Image(x))
            torch.testing.assert_close([call(x) for call, x in ways[1:]], [call(x)] * 2)
            eager, *others = best_of([partial(run, *way) for way in ways], 4)
            print(f"{name + mode:34}{eager:10.0f}" + "".join(f"{time / eager:10.2f}" for time in others))


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    torch.set_num_threads(1)
    main()
