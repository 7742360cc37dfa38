"""Masks, medians and modes through Python. The Rust tests hold the kernels to the oracle."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import ndpool
import ndpool.torch
from ndpool import nn

rng = np.random.default_rng(0)
X = rng.standard_normal((3, 12, 10))
MASK = rng.random((3, 12, 1)) < 0.7
MASK[0, :4] = False


@pytest.mark.parametrize("op", ["max", "min", "sum", "mean", "median", "var", "std"])
@pytest.mark.parametrize("order", "CF")
def test_against_numpy_masked_arrays(op, order):
    x = np.where(rng.random(X.shape) < 0.2, np.nan, X).copy(order)
    options = {"median": "midpoint"} if op == "median" else {}
    got = ndpool.pool(x, op, 4, 1, axes=1, mask=MASK, skip_nan=True, min_count=2, empty=7, **options)
    windows = np.ma.masked_invalid(sliding_window_view(np.where(MASK, x, np.nan), 4, 1))
    assert_allclose(got, np.where(windows.count(-1) >= 2, getattr(np.ma, op)(windows, -1), 7))


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda mask: mask * 256,
        lambda mask: (mask * 256).astype(">u2"),
        lambda mask: (mask * 2).astype(np.uint8).view(bool),
        lambda mask: np.broadcast_to(mask, X.shape),
        lambda mask: np.asfortranarray(mask.repeat(10, 2)),
        torch.from_numpy,
    ],
)
def test_a_mask_in_any_form(form):
    want = ndpool.global_pool(X, "mean", 1, mask=MASK)
    assert_array_equal(ndpool.global_pool(X, "mean", 1, mask=form(MASK)), want)


def test_an_empty_window_has_no_index_and_no_gradient():
    (y, indices), pullback = ndpool.vjp(
        ndpool.pool, [1.0, 2.0, 3.0, 4.0], "max", 2, mask=[0, 0, 1, 0], return_indices=True
    )
    assert_array_equal(y, [np.nan, 3])
    assert (indices.tolist(), pullback([5, 6]).tolist()) == ([-1, 2], [0, 0, 6, 0])


def test_a_pullback_keeps_its_own_mask():
    mask = np.array([True, False])
    _, pullback = ndpool.vjp(ndpool.pool, [1.0, 2.0], "mean", 2, mask=mask)
    mask[:] = True
    assert pullback([1]).tolist() == [1, 0]


def test_out_may_be_the_mask():
    flags = np.array([True, False, False, True])
    ndpool.pool(np.ones(4, bool), "max", 3, 1, 1, mask=flags, min_count=2, empty=0, out=flags)
    assert not flags.any()


def test_a_large_integer_is_an_exact_empty():
    assert ndpool.pool(np.zeros(1, np.uint64), "mode", 1, mask=[0], empty=2**64 - 1).item() == 2**64 - 1


def test_the_median_is_pytorchs():
    assert_array_equal(ndpool.global_pool(X, "median", 1), torch.from_numpy(X).median(1).values)


def test_the_mode_is_pytorchs():
    labels = rng.integers(-3, 3, (50, 9))
    assert_array_equal(ndpool.global_pool(labels, "mode", 1), torch.from_numpy(labels).mode(1).values)


@pytest.mark.parametrize("op", ["max", "mean", "gem", "median", "var", "std"])
def test_tensors_and_layers_agree_with_the_function(op):
    x, options = np.where(X > 1.5, np.nan, X), {"axes": 1, "skip_nan": True, "empty": 0}
    want, pullback = ndpool.vjp(ndpool.pool, x, op, 4, mask=MASK, **options)

    tensor = torch.tensor(x, requires_grad=True)
    y = ndpool.torch.pool(tensor, op, 4, mask=torch.from_numpy(MASK).long(), **options)
    assert_array_equal(y.detach(), want)
    assert_array_equal(torch.autograd.grad(y, tensor, y)[0], pullback(want))

    layer = nn.Pool(op, 4, **options)
    assert_array_equal(layer(x, mask=MASK), want)
    assert_array_equal(layer.backward(want), pullback(want))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mask": MASK[..., 0]}, ValueError, r"mask has shape \[3, 12\], but .* reshape it to \[3, 12, 1\]"),
        ({"mask": MASK * 0.5}, ValueError, "mask holds 0.5"),
        ({"mask": MASK * 1j}, TypeError, "mask has dtype .*complex128"),
        ({"min_count": -1}, ValueError, "min_count is -1"),
        ({"skip_nan": "yes"}, TypeError, "skip_nan must be True or False"),
        ({"empty": "0"}, TypeError, "empty must be a number"),
        ({"median": "mid"}, ValueError, 'median is "mid", but must be one of'),
    ],
)
@pytest.mark.parametrize(("function", "x"), [(ndpool.pool, X), (ndpool.torch.pool, torch.from_numpy(X))])
def test_refusals(function, x, options, error, words):
    with pytest.raises(error, match=words):
        function(x, "median", 2, axes=1, **options)
