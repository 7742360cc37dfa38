"""`var` and `std` through each of Python's ways in. The Rust tests hold the kernels to the oracle."""

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ndpool
import ndpool.torch

KELVIN = (288 + np.random.default_rng(0).standard_normal((64, 48)) / 10).astype("f4")


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, 1)])
def test_a_small_spread_far_from_zero(wrap):
    x = np.array([288.1, 288.2, 288.15, 288.12], "f4")
    assert_allclose(ndpool.global_pool(wrap(x), "std", 0), 0.0377, rtol=1e-3)


@pytest.mark.parametrize("op", ["var", "std"])
@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("wrap", [np.asarray, lambda x: da.from_array(x, (10, 7))])
def test_each_level_of_a_pyramid_is_of_the_source(op, ddof, wrap):
    for number, level in enumerate(ndpool.pyramid(wrap(KELVIN), op, (2, 2), 4, ddof=ddof), 1):
        side = 2**number
        blocks = KELVIN.astype("f8").reshape(-1, side, 48 // side, side)
        # The contract allows 32 eps of the largest cell.
        assert_allclose(level**0.5 if op == "var" else level, blocks.std((1, 3), ddof=ddof), atol=288 * 2**-23)


@pytest.mark.parametrize("op", ["var", "std"])
def test_the_gradient_is_pytorchs(op):
    x = torch.tensor(KELVIN, dtype=torch.float64, requires_grad=True)
    got, want = ndpool.torch.global_pool(x, op, 1, ddof=1), getattr(x, op)(1)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, x, got), torch.autograd.grad(want, x, want))
