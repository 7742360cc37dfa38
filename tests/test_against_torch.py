"""Results, indices and gradients on NumPy arrays, against PyTorch's."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import KINDS, parts, random_call

import ndpool


def assert_close(got, want, tolerance=1e-10):
    np.testing.assert_allclose(got, want.detach().numpy(), rtol=tolerance, atol=tolerance, strict=True)


def check_gradient(pullback, y, x, tolerance=1e-10, **others):
    dy = torch.randn_like(y)
    for wrt, operand in {"input": x, **others}.items():
        (want,) = torch.autograd.grad(y, operand, dy, retain_graph=True)
        assert_close(pullback(dy.numpy(), wrt=wrt), want, tolerance)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", KINDS)
def test_named_functions(kind, seed):
    dtype, tolerance = [(torch.float64, 1e-10), (torch.float32, 2e-4)][seed % 2]
    name, x, args = random_call(kind, seed, dtype)
    function, data = getattr(ndpool, name), x.numpy()
    want, want_indices = parts(getattr(F, name)(x.requires_grad_(), **args))
    traced, pullback = ndpool.vjp(function, data, **args)
    for got, indices in parts(function(data, **args)), parts(traced):
        assert_close(got, want, tolerance)
        assert (indices is None) if want_indices is None else np.array_equal(indices, want_indices)
    check_gradient(pullback, want, x, tolerance)

    channels = x.dim() - int(name[-2]) - 1
    last, _ = parts(function(np.moveaxis(data, channels, -1), **args, channels_last=True))
    assert_close(np.moveaxis(last, -1, channels), want, tolerance)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["max_pool", "avg_pool", "adaptive_avg_pool"])
@pytest.mark.parametrize(("ours", "theirs"), [(np.float16, torch.float16), (ml_dtypes.bfloat16, torch.bfloat16)])
def test_half_floats_round_once(kind, seed, ours, theirs):
    name, x, args = random_call(kind, seed, theirs)
    got, _ = parts(getattr(ndpool, name)(x.float().numpy().astype(ours), **args))
    want, _ = parts(getattr(F, name)(x.double(), **args))
    assert got.dtype == ours
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=torch.finfo(theirs).eps * 0.501, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_unpooling(seed):
    name, x, args = random_call("max_pool", seed)
    window = {"kernel_size": args["kernel_size"], "padding": args["padding"]}
    values, indices = getattr(F, name)(x.nan_to_num(), **window, return_indices=True)
    name, window["output_size"] = name.replace("pool", "unpool"), x.shape[-int(name[-2]) :]
    got, pullback = ndpool.vjp(getattr(ndpool, name), values.numpy(), indices.numpy(), **window)
    want = getattr(F, name)(values.requires_grad_(), indices, **window)
    assert_close(got, want)
    check_gradient(pullback, want, values)


@pytest.mark.parametrize(("window", "length"), [({}, 9), ({"stride": 2, "padding": 1}, 5), ({"padding": "same"}, 9)])
def test_unpooled_length(window, length):
    assert ndpool.max_unpool1d([[1, 2, 3]], [[0, 2, 4]], 3, **window).shape == (1, length)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("window", [{"stride": 1, "padding": 1}, {"stride": (2, 3), "dilation": 2}])
def test_learnable_pooling_is_a_depthwise_convolution(per_channel, window):
    torch.manual_seed(0)
    x = torch.randn(2, 5, 19, 23, dtype=torch.float64)
    weights = torch.randn((5, 3, 2) if per_channel else (3, 2), dtype=torch.float64)
    got, pullback = ndpool.vjp(ndpool.learnable_pool2d, x.numpy(), weights.numpy(), **window)
    want = F.conv2d(x.requires_grad_(), weights.requires_grad_().expand(5, 3, 2)[:, None], groups=5, **window)
    assert_close(got, want)
    check_gradient(pullback, want, x, weights=weights)


def test_gem():
    torch.manual_seed(0)
    x, p = torch.randn(2, 5, 7, 7, dtype=torch.float64), torch.tensor(2.7, dtype=torch.float64)
    got, pullback = ndpool.vjp(ndpool.global_pool, x.numpy(), "gem", (2, 3), p=2.7)
    want = x.requires_grad_().clamp(min=1e-6).pow(p.requires_grad_()).mean((2, 3)).pow(1 / p)
    assert_close(got, want)
    check_gradient(pullback, want, x, p=p)


@pytest.mark.parametrize(("op", "level"), [("max", F.adaptive_max_pool2d), ("mean", F.adaptive_avg_pool2d)])
def test_spatial_pyramid(op, level):
    torch.manual_seed(0)
    x = torch.randn(2, 5, 13, 10, dtype=torch.float64)
    got, pullback = ndpool.vjp(ndpool.spatial_pyramid_pool2d, x.numpy(), [1, 2, 4], op)
    last = ndpool.spatial_pyramid_pool2d(x.movedim(1, -1).numpy(), [1, 2, 4], op, channels_last=True)
    want = torch.cat([level(x.requires_grad_(), side).flatten(2) for side in (1, 2, 4)], 2)
    assert_close(got, want)
    assert_close(last, want.transpose(1, 2))
    check_gradient(pullback, want, x)


def test_vjp_follows_several_calls():
    torch.manual_seed(0)
    x, weights = torch.randn(3, 20, 20, dtype=torch.float64), torch.randn(2, 2, dtype=torch.float64)
    kernel = weights.numpy()
    got, pullback = ndpool.vjp(lambda x: ndpool.avg_pool2d(ndpool.learnable_pool2d(x, kernel), 3), x.numpy())
    inner = F.conv2d(x.requires_grad_()[:, None], weights.requires_grad_()[None, None], stride=2)[:, 0]
    want = F.avg_pool2d(inner, 3)
    assert_close(got, want)
    check_gradient(pullback, want, x, weights=weights)
