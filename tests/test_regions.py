"""RoI align, RoI pool and area bins, against torchvision, ONNX and OpenCV."""

import random
import subprocess
import sys

import cv2
import dask.array as da
import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from onnx.backend.test.case.node import collect_testcases
from torch.testing import assert_close
from torch_device import translated

import ndpool
import ndpool.torch as P
from ndpool.torch import _regions


def random_call(name, seed, dims=2):
    rng = random.Random(f"{name} {seed}")
    torch.manual_seed(seed)
    dtype, lengths = rng.choice([torch.float32, torch.float64]), [rng.randint(1, 40 // dims) for _ in range(dims)]
    x = torch.randn(rng.randint(1, 3), rng.choice([1, 3, 16, 37]), *lengths, dtype=dtype)
    x = x.round() if rng.random() < 0.3 else x
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.5 else x
    scale, count = rng.choice([1, 0.25, 1 / 3]), rng.randint(1, 12)
    corners = (torch.rand(count, 2 * dims) * 1.6 - 0.3) * torch.tensor(lengths[::-1] * 2) / scale
    corners = corners.round() if rng.random() < 0.3 else corners
    boxes = torch.cat([torch.randint(len(x), (count, 1)), corners], 1).to(dtype)
    options = {"output_size": [rng.randint(1, 7) for _ in range(dims)], "spatial_scale": scale}
    if name == "roi_align":
        options |= {"sampling_ratio": rng.choice([-1, 0, 1, 2, 3]), "aligned": rng.random() < 0.5}
        if options["aligned"] and options["sampling_ratio"] <= 0:
            # torchvision fails on a reversed box here.
            boxes[:, 1:] = boxes[:, 1:].unflatten(1, (2, dims)).sort(1).values.flatten(1)
    return x.requires_grad_(), boxes, options


def outcome(function, x, *args, **options):
    y = function(x, *args, **options)
    return y, torch.autograd.grad(y, x, torch.linspace(-1, 1, y.numel(), dtype=y.dtype).reshape(y.shape))[0]


each_function = pytest.mark.parametrize("name", ["roi_align", "roi_pool"])


@each_function
def test_against_torchvision(name):
    for seed in range(150):
        x, boxes, options = random_call(name, seed)
        want = outcome(getattr(torchvision.ops, name), x, boxes, **options)
        got = outcome(getattr(P, name), x, boxes, **options)
        assert_close(got, want, msg=lambda text, seed=seed: f"{seed}: {text}")
        assert got[0].is_contiguous()

        y, pullback = ndpool.vjp(getattr(ndpool, name), x.detach().numpy(), boxes.numpy(), **options)
        assert_array_equal(y, got[0].detach())
        assert_array_equal(pullback(torch.linspace(-1, 1, y.size, dtype=x.dtype).reshape(y.shape)), got[1])


@each_function
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_the_translation_agrees(name, dims, monkeypatch):
    for seed in range(30):
        monkeypatch.setattr("ndpool.torch._translation.slabs.SMALLEST_BUDGET", 1e9 if seed % 2 else 0)
        x, boxes, options = random_call(name, seed, dims)
        got = outcome(translated(getattr(P, name)), x, boxes, **options)
        assert_close(got, outcome(getattr(P, name), x, boxes, **options), atol=1e-4, rtol=1e-4)


def test_onnxs_own_cases():
    ran = 0
    for case in collect_testcases("RoiAlign"):
        node = case.model.graph.node[0]
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "RoiAlign" and options.get("mode", b"avg") == b"avg":
            (x, corners, images), (want,) = case.data_sets[0]
            aligned = options.get("coordinate_transformation_mode", b"half_pixel") == b"half_pixel"
            size = options["output_height"], options["output_width"]
            boxes = np.column_stack([images, corners])
            got = ndpool.roi_align(x, boxes, size, options["spatial_scale"], options["sampling_ratio"], aligned)
            assert_allclose(got, want, rtol=case.rtol, atol=case.atol)
            ran += 1
    assert ran >= 2


@pytest.mark.parametrize(("library", "array"), [(ndpool, np.asarray), (P, torch.tensor)])
def test_boxes_may_be_a_list_for_each_image(library, array):
    x = array(np.arange(48, dtype="f4").reshape(3, 1, 4, 4))
    listed = [array([[0.0, 0, 1, 1], [1, 1, 3, 3]]), array([]), array([[0.0, 0, 2, 0]])]
    assert library.roi_pool(x, listed, 1).flatten().tolist() == [5, 15, 34]
    assert tuple(library.roi_align(x, [], 2).shape) == (0, 1, 2, 2)
    with pytest.raises(ValueError, match="row 0 of boxes names image 3"):
        library.roi_align(x, array([[3.0, 0, 0, 1, 1]]), 2)
    with pytest.raises(ValueError, match=r"boxes has shape \[1, 4\], but for 2-D images must be \(K, 5\)"):
        library.roi_align(x, array([[0.0, 0, 1, 1]]), 2)
    with pytest.raises(TypeError, match="floats, but the input is int64"):
        library.roi_pool(array(np.ones((1, 1, 2, 2), "i8")), listed[:1], 1)


def test_half_floats_keep_the_precision_of_their_boxes():
    x, boxes = torch.randn(1, 20, 8, 600).bfloat16(), torch.tensor([[0, 513.3, 1.2, 517.9, 6.1]])
    assert_close(P.roi_align(x, boxes, 3), P.roi_align(x.float(), boxes, 3).bfloat16(), rtol=0, atol=0)


@pytest.fixture
def runs(monkeypatch):
    """Logs whether each run of ndpool's is a backward one."""
    log, run = [], _regions._Call.run
    monkeypatch.setattr(
        _regions._Call, "run", lambda call, backward, *args: log.append(backward) or run(call, backward, *args)
    )
    return log


@each_function
def test_enable_takes_over_torchvision(name, runs):
    for seed in range(20):
        x, boxes, options = random_call(name, seed)
        if name == "roi_pool" and seed % 5 == 0:
            x = x.detach().masked_fill(x > 1, torch.nan).requires_grad_()
        want = outcome(getattr(torchvision.ops, name), x, boxes, **options)
        with P.enabled():
            assert_close(outcome(getattr(torchvision.ops, name), x, boxes, **options), want)
    assert runs == [False, True] * 20


def test_torchvision_may_be_imported_after_enable():
    program = """
import sys, torch, ndpool.torch
ndpool.torch.enable()
assert "torchvision" not in sys.modules
import torchvision
with torch.profiler.profile() as profile:
    torchvision.ops.roi_align(torch.ones(1, 1, 4, 4, requires_grad=True), [torch.ones(1, 4)], 2).sum().backward()
assert {"ndpool::pool", "ndpool::pool_backward"} <= {event.name for event in profile.events()}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def test_detectors(name, runs):
    torch.manual_seed(0)
    small = {"min_size": 64, "max_size": 96, "rpn_post_nms_top_n_test": 20, "box_batch_size_per_image": 16}
    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **small).double()
    image, boxes = torch.rand(3, 64, 96).double(), torch.tensor([[5.0, 8, 50, 40], [30, 20, 90, 60]]).double()
    target = {"boxes": boxes, "labels": torch.tensor([1, 2]), "masks": (torch.rand(2, 64, 96) < 0.5).byte()}

    def step():
        torch.manual_seed(1)
        losses = model.train()([image], [target])
        return losses, torch.autograd.grad(sum(losses.values()), list(model.backbone.fpn.parameters()))

    want = step()
    with P.enabled():
        assert_close(step(), want)
    with torch.no_grad():
        want = model.eval()([image])
        with P.enabled():
            assert_close(model([image]), want)
    assert len(want[0]["boxes"]) and set(runs) == {False, True}


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_area_bins_against_opencv(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.integers(2, 200, 2)
        x, size = (rng.random((*shape, 3)) * 255).astype(dtype), rng.integers(1, shape)
        got = ndpool.pool(x, "mean", output_size=size, axes=(0, 1), bins="area")
        want = cv2.resize(x.astype("f8"), size[::-1], interpolation=cv2.INTER_AREA)
        # OpenCV drops a share of a cell that is under a thousandth, and its weights are float32.
        assert_allclose(got, want, atol=0.01 if dtype == "f4" else 0.51)


@pytest.mark.parametrize("op", ["mean", "sum"])
def test_area_bins_reach_dask_and_pytorch(op):
    rng = np.random.default_rng(0)
    for _ in range(30):
        x = rng.random(rng.integers(1, 30, 3))
        options = {"output_size": rng.integers(1, 30, 2).tolist(), "axes": (2, 0), "bins": "area"}
        options |= (
            {"mask": rng.random(x.shape) < 0.7, "min_count": int(rng.integers(1, 3))} if rng.random() < 0.5 else {}
        )
        want, pullback = ndpool.vjp(ndpool.pool, x, op, **options)
        assert_allclose(ndpool.pool(da.from_array(x, rng.integers(2, 12, 3).tolist()), op, **options).compute(), want)
        tensor = torch.tensor(x, requires_grad=True)
        y = translated(P.pool)(tensor, op, **options)
        assert_allclose(y.detach(), want)
        assert_allclose(torch.autograd.grad(y, tensor, torch.ones_like(y))[0], pullback(np.ones_like(want)))
        whole, options["empty"] = (x * 1000).astype("i2"), -1
        got = translated(P.pool)(torch.tensor(whole), "mean", **options)
        assert_array_equal(got, ndpool.pool(whole, "mean", **options))
