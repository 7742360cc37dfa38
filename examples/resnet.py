"""Classifies a photograph with a pretrained ResNet-18, once with PyTorch's pooling and once with ndpool's.

python examples/resnet.py [PHOTO]
"""

import statistics
import sys
import time

import skimage.data
import timm
import torch
from PIL import Image, ImageOps

import ndpool


class Pooling(torch.nn.Module):
    """Runs one of ndpool's functions on a tensor's own memory."""

    def __init__(self, function, *args):
        super().__init__()
        self.pool = lambda x: function(x, *args)

    def forward(self, x):
        return torch.from_numpy(self.pool(x.numpy()))


def microseconds(function, x, repeats=30):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


@torch.inference_mode()
def classify(name, model, image):
    """Prints and returns the five likeliest classes, with the times of the network and of its two pooling steps."""
    steps, inputs = [model.maxpool, model.global_pool.pool], []
    hooks = [step.register_forward_pre_hook(lambda _, args: inputs.append(args[0])) for step in steps]
    chances, classes = model(image).softmax(1)[0].topk(5)
    for hook in hooks:
        hook.remove()

    stem, head = map(microseconds, steps, inputs)
    print(f"{name}: max pool {stem:.0f} µs, average pool {head:.0f} µs, network {microseconds(model, image):.0f} µs")
    describe = timm.data.ImageNetInfo().index_to_description
    for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"  {chance:7.2%}  {describe(index)}")
    return classes.tolist()


def main():
    photo = (
        ImageOps.exif_transpose(Image.open(sys.argv[1])) if sys.argv[1:] else Image.fromarray(skimage.data.chelsea())
    )
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo.convert("RGB"))[None]

    theirs = classify("PyTorch", model, image)
    model.maxpool = Pooling(ndpool.max_pool2d, 3, 2, 1)
    model.global_pool.pool = Pooling(ndpool.adaptive_avg_pool2d, 1)
    if classify("ndpool", model, image) != theirs:
        sys.exit("the top five classes differ")


if __name__ == "__main__":
    main()
