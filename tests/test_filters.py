"""Padding modes, footprints and quantiles through Python. The Rust tests hold the kernels to the oracle."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import ndpool
import ndpool.torch
from ndpool import nn

X = np.random.default_rng(0).standard_normal((2, 3, 5, 6))
CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("op", ["max", "mean", "median"])
def test_the_result_is_that_of_numpys_padded_array(mode, op):
    value = -1.5 if mode == "constant" else 0
    padded = np.pad(X, [(0, 0), (0, 0), (13, 2), (1, 20)], mode, **({"constant_values": value} if value else {}))
    got = ndpool.pool(X, op, 3, 2, [(13, 2), (1, 20)], axes=(2, 3), padding_mode=mode, padding_value=value)
    assert_allclose(got, ndpool.pool(padded, op, 3, 2, axes=(2, 3)), atol=1e-15)


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("x", [X, (X * 50).astype("i2"), X.astype("f4")])
def test_quantiles_are_numpys(method, x):
    for q in 0.0, 0.1, 0.3, 0.5, 0.95, 1.0:
        want = np.quantile(sliding_window_view(x, (3, 2), (2, 3)), q, (4, 5), method=method)
        got = ndpool.pool(x, "quantile", (3, 2), 1, axes=(2, 3), q=q, method=method)
        assert got.dtype == want.dtype
        assert_allclose(got, want, atol=1e-6 if x.dtype == "f4" else 1e-13)


def test_a_footprint_follows_the_order_of_the_axes():
    footprint = np.array([[1, 0, 0], [0, 0, 7]])
    want = X[..., :-2, :-1] + X[..., 2:, 1:]
    assert_array_equal(ndpool.pool(X, "sum", stride=1, axes=(3, 2), footprint=footprint), want)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("max", {"footprint": CROSS}),
        ("mean", {"footprint": np.array(CROSS), "padding_mode": ("wrap", None)}),
        ("quantile", {"kernel_size": 3, "q": 0.3, "padding_mode": "constant", "padding_value": 0.5}),
    ],
)
def test_tensors_and_layers_agree_with_the_function(op, options):
    options = options | {"stride": 1, "padding": 1, "axes": (2, 3)}
    want, pullback = ndpool.vjp(ndpool.pool, X, op, **options)
    tensor = torch.tensor(X, requires_grad=True)
    y = ndpool.torch.pool(tensor, op, **options)
    assert_array_equal(y.detach(), want)
    assert_array_equal(torch.autograd.grad(y, tensor, y)[0], pullback(want))
    layer = nn.Pool(op, **options)
    assert_array_equal(layer(X), want)
    assert_array_equal(layer.backward(want), pullback(want))


@pytest.mark.parametrize(
    ("name", "layer", "args"),
    [("max_pool2d", nn.MaxPool2d, (3,)), ("avg_pool2d", nn.AvgPool2d, (3,)), ("lp_pool2d", nn.LPPool2d, (2, 3))],
)
def test_named_functions_and_layers_take_a_mode(name, layer, args):
    x, options = torch.tensor(X, requires_grad=True), {"padding": 2, "padding_mode": "reflect"}
    want = getattr(torch.nn.functional, name)(torch.nn.functional.pad(x, [2] * 4, "reflect"), *args)
    got = getattr(ndpool.torch, name)(x, *args, **options)
    torch.testing.assert_close((got, torch.autograd.grad(got, x, got)), (want, torch.autograd.grad(want, x, want)))
    assert_allclose(layer(*args, **options)(X), want.detach())


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"kernel_size": 3, "padding_mode": "nearest"}, ValueError, 'SciPy\'s word.* "edge"'),
        ({"kernel_size": 3, "padding_mode": ["edge", "circular"]}, ValueError, 'PyTorch\'s word.* "wrap"'),
        ({"kernel_size": 3, "padding_mode": "ramp"}, ValueError, "must be one of"),
        ({"kernel_size": 5, "footprint": CROSS}, ValueError, r"kernel_size is \[5\], but footprint has shape \[3, 3\]"),
        ({"footprint": np.full((3, 3), 0.5)}, ValueError, "footprint holds 0.5"),
        ({"footprint": CROSS, "output_size": 1}, TypeError, "give footprint or output_size"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        ndpool.pool(X, "max", axes=(2, 3), **options)
