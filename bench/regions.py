"""Regions and area bins against torchvision and OpenCV, and whole detectors with and without `enable()`."""

import sys
import timeit
from functools import partial

import cv2
import intel
import numpy as np
import skimage.data
import torch
import torchvision
from common import WARM_HEAP, fastest, race, restart_with

import ndpool.torch


def regions():
    torch.manual_seed(0)
    for name, function, shape, count, options in [
        ("align 1,000 boxes", "roi_align", (1, 256, 100, 152), 1000, {"sampling_ratio": 2}),
        ("align 1,000 boxes, channels last", "roi_align", (1, 256, 100, 152), 1000, {"sampling_ratio": 2}),
        ("align 512 boxes, and gradient", "roi_align", (2, 256, 100, 152), 512, {"sampling_ratio": 2}),
        ("pool 300 boxes", "roi_pool", (1, 512, 38, 50), 300, {}),
    ]:
        x, extent = torch.randn(shape, requires_grad="gradient" in name), torch.tensor([shape[3], shape[2]])
        x = x.contiguous(memory_format=torch.channels_last) if "last" in name else x
        corner = torch.rand(count, 2) * 0.7 * extent
        boxes = torch.cat(
            [torch.randint(shape[0], (count, 1)), corner, corner + torch.rand(count, 2) * 0.3 * extent], 1
        )

        def run(library):
            y = getattr(library, function)(x, boxes, 7, **options)
            return torch.autograd.grad(y, x, y.detach())[0] if x.requires_grad else y

        torch.testing.assert_close(run(ndpool.torch), run(torchvision.ops), atol=1e-4, rtol=1e-4)
        yield name, "torchvision", partial(run, ndpool.torch), partial(run, torchvision.ops)


def resizing():
    for source, size in ((2000, 3000), (224, 224)), ((1080, 1920), (720, 1280)):
        x = cv2.resize(skimage.data.astronaut(), source[::-1])
        ours = partial(ndpool.pool, x, "mean", output_size=size, axes=(0, 1), bins="area")
        theirs = partial(cv2.resize, x, size[::-1], interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(ours(), theirs().astype(int), atol=1)
        peer, theirs = fastest({"OpenCV": theirs, "IPP": intel.area_resize(x, size)})
        yield f"RGB {source[0]}x{source[1]} to {size[0]}x{size[1]}", peer, ours, theirs


@torch.no_grad()
def detectors():
    """In inference, on one 400x600 photograph. Their weights are random, and every detection is kept."""
    image = torch.from_numpy(skimage.data.coffee()).permute(2, 0, 1) / 255
    for name in "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn":
        model = torchvision.models.get_model(name, weights_backbone=None, min_size=400, box_score_thresh=0).eval()
        for layout in torch.contiguous_format, torch.channels_last:
            run, plain, enabled = partial(model.to(memory_format=layout), [image]), [], []
            for _ in range(3):
                plain.append(timeit.timeit(run, number=1) * 1e3)
                with ndpool.torch.enabled():
                    enabled.append(timeit.timeit(run, number=1) * 1e3)
            print(f"{name:26}{layout!s:26}{min(plain):7.0f} ms{min(enabled):7.0f} ms{min(plain) / min(enabled):6.2f}")


if __name__ == "__main__":
    restart_with(WARM_HEAP)
    if "--detectors" in sys.argv:
        sys.exit(detectors())
    for set_threads in ndpool.set_num_threads, torch.set_num_threads, cv2.setNumThreads:
        set_threads(1)
    race(regions, resizing)
