"""What a translated call costs, and which operators it uses. Tensors on the meta device show that without any data."""

import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from skimage.morphology import ball, disk
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_device import NOT_DETERMINISTIC, deterministic

import ndpool.torch as P


class Ledger(TorchDispatchMode):
    """Counts the bytes of the tensors that are made while it is on, and still alive."""

    def __init__(self, *given):
        super().__init__()
        self.seen = {id(tensor.untyped_storage()) for tensor in given}
        self.bytes = self.peak = 0
        self.operators = set()

    def free(self, key, size):
        self.seen.remove(key)
        self.bytes -= size

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.add(operator.overloadpacket.__name__)
        result = operator(*args, **(kwargs or {}))
        for storage in (each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
            if id(storage) not in self.seen:
                self.seen.add(id(storage))
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.bytes)
        return result


def cost(call, shape, dtype=torch.float32, trains=False, device="meta"):
    """The peak memory with the input, as a multiple of that in float32, and the operators."""
    x = torch.zeros(shape, dtype=dtype, device=device, requires_grad=trains)
    with Ledger(x) as ledger:
        y = tree_leaves(call(x))[0]
        if trains:
            torch.autograd.grad(y, x, torch.empty_like(y))
    return (ledger.peak + x.nbytes) / (4 * x.numel()), ledger.operators


IMAGES, FEATURES, PLANE, VOLUME = (8, 3, 512, 512), (32, 64, 56, 56), (1, 1, 2048, 2048), (1, 2, 96, 96, 96)
AROUND = {"stride": 1, "padding": "same", "axes": (2, 3)}
BELL = torch.ones(15)
# The input's shape, the reduction and its options.
CALLS = {
    "a maximum": (IMAGES, "max", {"kernel_size": 31, "padding_mode": "reflect"}),
    "indices": (FEATURES, "max", {"kernel_size": 31, "return_indices": True}),
    "a disk": (IMAGES, "min", {"footprint": disk(3), "skip_nan": True, "empty": 0}),
    "a ball": (VOLUME, "sum", {"footprint": ball(2), "axes": (2, 3, 4), "padding_mode": "wrap"}),
    "a mean": (PLANE, "mean", {"kernel_size": 31, "padding_mode": "constant", "skip_nan": True, "empty": 0}),
    "a blur": (FEATURES, "mean", {"axis_weights": BELL, "empty": 0}),
    "weights": (PLANE, "weighted", {"weights": torch.outer(BELL, BELL), "padding_mode": "symmetric"}),
    "a variance": (PLANE, "var", {"kernel_size": 11}),
    "a count": (FEATURES, "count", {"kernel_size": 31, "skip_nan": True}),
    "a median": (IMAGES, "median", {"kernel_size": 5, "padding_mode": "edge"}),
    "a quantile": (PLANE, "quantile", {"footprint": disk(2), "q": 0.3}),
    "a mode": (IMAGES, "mode", {"kernel_size": 3}),
    "a norm": (FEATURES, "lp", {"kernel_size": 7, "p": 3}),
    "a generalised mean": (IMAGES, "gem", {"footprint": disk(2)}),
    "an expectation": (PLANE, "stochastic", {"kernel_size": 7}),
    "a draw": (IMAGES, "stochastic", {"kernel_size": 3, "training": True}),
    "bins": (PLANE, "std", {"output_size": 2000, "stride": None, "padding": 0}),
    "a whole plane": (PLANE, "median", {"output_size": 1, "stride": None, "padding": 0}),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float32, torch.float64], ids=str)
def test_memory_does_not_grow_with_the_window(name, dtype):
    shape, op, options = CALLS[name]
    if dtype.is_floating_point == (op == "mode") and op in ("mode", "lp", "gem", "stochastic"):
        return
    call = partial(P.pool, op=op, **AROUND | options)
    assert cost(call, shape, dtype)[0] <= 16
    if dtype == torch.float32 and op != "count":
        assert cost(call, shape, dtype, trains=True)[0] <= 32


def test_blur_pooling_takes_about_the_memory_of_pad_and_conv():
    kernel = torch.ones(3, 3, device="meta")
    ours = cost(lambda x: P.learnable_pool2d(x, kernel, stride=2, padding=1, padding_mode="reflect"), FEATURES)[0]
    theirs = cost(
        lambda x: F.conv2d(F.pad(x, [1] * 4, "reflect"), kernel.expand(64, 1, 3, 3), None, 2, groups=64), FEATURES
    )
    assert ours < 1.5 * theirs[0]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("call", [partial(P.roi_align, sampling_ratio=2), P.roi_align, P.roi_pool])
def test_regions_do_not_copy_the_image_for_each_box(call, trains):
    boxes = torch.empty(512, 5, device="meta")
    assert cost(lambda x: call(x, boxes, 7), (2, 256, 100, 152), trains=trains)[0] <= 16


@pytest.mark.parametrize("name", NOT_DETERMINISTIC)
def test_a_deterministic_gradient_takes_little_more_memory(name):
    call, dims = NOT_DETERMINISTIC[name]
    shape = FEATURES if dims == 2 else (4, 16, 32, 56, 56)
    # Not all of PyTorch's gradients run on the meta device.
    library, device = (F, "cpu") if hasattr(F, name) else (P, "meta")
    theirs = cost(partial(call, library), shape, trains=True, device=device)[0]
    with deterministic():
        assert cost(partial(call, P), shape, trains=True)[0] <= 3 * theirs
