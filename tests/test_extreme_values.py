"""Cells near the ends of their type's range, or an ulp apart."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ndpool
import ndpool.torch


def test_an_area_sum_does_not_overflow_early():
    x = np.zeros((1000, 999), "f4")
    x[0, 0] = 1e33
    assert_allclose(ndpool.pool(x, "sum", output_size=(701, 700), bins="area").sum(dtype="f8"), 1e33, rtol=1e-6)
    assert_allclose(ndpool.pool(x + 3e38, "mean", output_size=(7, 7), bins="area")[1:], 3e38, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (3, 3), "stride": 1},
        {"kernel_size": (3, 3), "stride": 1, "padding": 1},
        {"kernel_size": (3, 3), "stride": 1, "mask": np.arange(81).reshape(9, 9) > 3},
        {"output_size": (7, 7)},
        {"output_size": (7, 7), "bins": "area"},
    ],
)
def test_the_gradient_of_a_mean_does_not_overflow_early(options):
    y, pullback = ndpool.vjp(ndpool.pool, np.zeros((9, 9), "f4"), "mean", **options)
    assert_allclose(pullback(np.full_like(y, 2e38)), pullback(np.ones_like(y)).astype("f8") * 2e38, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e38), ("f8", 5e307)])
def test_draws_from_huge_cells_are_in_proportion(dtype, scale):
    x = np.tile(np.array([3, 2, 1], dtype) * scale, 6000)
    drawn = ndpool.pool(x, "stochastic", 3, training=True, seed=0) / scale
    assert_allclose([np.mean(drawn.round() == cell) for cell in (3, 2, 1)], [1 / 2, 1 / 3, 1 / 6], atol=0.02)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_gradient_of_a_spread_of_one_ulp(dtype):
    x = np.full(12, 0.1, dtype)
    x[5] = np.nextafter(x[5], 1, dtype=dtype)
    y, pullback = ndpool.vjp(ndpool.pool, x, "std", 3, 1)
    assert_allclose(pullback(np.ones_like(y))[3:8], np.array([-1, -2, 6, -2, -1]) * 2**0.5 / 6, rtol=1e-5)


@pytest.mark.parametrize("pool", [ndpool.pool, lambda x, *args, **kw: ndpool.torch.pool(torch.tensor(x), *args, **kw)])
@pytest.mark.parametrize("name", ["padding_value", "empty"])
def test_a_value_that_would_become_infinite_is_refused(pool, name):
    x, window = np.zeros(4, "f2"), {"padding": 1, "padding_mode": "constant"}
    with pytest.raises(ValueError, match=name):
        pool(x, "max", 3, **window, **{name: 1e6})
    assert pool(x, "max", 3, **window, padding_value=np.inf)[0] == np.inf


def test_weights_that_would_become_infinite_are_refused():
    with pytest.raises(ValueError, match="weights"):
        ndpool.pool(np.zeros(4, "f2"), "weighted", 2, weights=[1e6, 1])
