"""No front end makes up a number by default, and no gradient depends on what happens to the input afterwards."""

import json

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch_device import translated

import ndpool
import ndpool.nn
import ndpool.torch
from ndpool.torch._stored import _FIELDS


def on_tensors(function):
    def pool(x, *args, mask=None, **options):
        mask = None if mask is None else torch.from_numpy(mask)
        return function(torch.from_numpy(x), *args, mask=mask, **options).numpy()

    return pool


FRONT_ENDS = {
    "numpy": ndpool.pool,
    "dask": lambda x, *args, **options: ndpool.pool(da.from_array(x, 1), *args, **options).compute(),
    "torch": on_tensors(ndpool.torch.pool),
    "translated": on_tensors(translated(ndpool.torch.pool)),
}
each_front_end = pytest.mark.parametrize("pool", FRONT_ENDS.values(), ids=FRONT_ENDS)


def raises(pool, error, words):
    """PyTorch's own operators can only assert."""
    return pytest.raises(RuntimeError if pool is FRONT_ENDS["translated"] else error, match=words)


@each_front_end
def test_a_sum_of_too_few_cells_is_nan(pool):
    rain = np.array([np.nan, np.nan, 1, np.nan])
    assert_array_equal(pool(rain, "sum", 2, skip_nan=True, min_count=2), [np.nan, np.nan])
    assert_array_equal(pool(rain, "sum", 2, skip_nan=True, min_count=1), [np.nan, 1])
    assert_array_equal(pool(rain, "sum", 2, skip_nan=True), [0, 1])


@each_front_end
@pytest.mark.parametrize("op", ["max", "min", "mean", "median", "mode"])
def test_an_empty_window_of_integers_is_an_error(pool, op):
    heights = np.array([-99, -99, 5, -99])
    with raises(pool, ValueError, "empty"):
        pool(heights, op, 2, mask=heights != -99)
    assert pool(heights, op, 2, mask=heights != -99, empty=-1).tolist() == [-1, 5]
    assert pool(heights, op, 4, mask=heights != -99).tolist() == [5]


@each_front_end
def test_an_empty_sum_of_integers_is_zero_unless_cells_are_demanded(pool):
    counts = np.array([-1, -1, 5, -1])
    assert pool(counts, "sum", 2, mask=counts >= 0).tolist() == [0, 5]
    with raises(pool, ValueError, "empty"):
        pool(counts, "sum", 2, mask=counts >= 0, min_count=1)


@each_front_end
def test_the_mean_of_bools_is_their_share(pool):
    wet = np.array([True, False, False, False, True, True, True, False])
    assert_array_equal(pool(wet, "mean", 4), wet.reshape(2, 4).mean(1), strict=True)
    assert pool(wet, "mode", 4).tolist() == [False, True]


@each_front_end
@pytest.mark.parametrize("cells", [[2**62, 2**62, 0], [-(2**63), 0, -1]])
def test_a_sum_that_does_not_fit_is_an_error(pool, cells):
    with raises(pool, OverflowError, "does not fit"):
        pool(np.array(cells), "sum", 3)
    assert pool(np.array([2**63 - 1, 2**63 - 1, -(2**63), 1]), "sum", 4).tolist() == [2**63 - 1]


def test_unsigned_sums_and_pyramids_do_not_wrap_either():
    x = np.full(4, 2**62, np.uint64)
    assert ndpool.pool(x, "sum", 2).tolist() == [2**63] * 2
    for call in lambda: ndpool.global_pool(x, "sum", 0), lambda: ndpool.pyramid(x, "sum", 2):
        with pytest.raises(OverflowError):
            call()


def test_a_call_that_its_cells_refuse_leaves_out_untouched():
    x, out = np.full(10**5, 2**61), np.full(10**5 // 2, 7)
    x[-2:] = 2**62
    with pytest.raises(OverflowError):
        ndpool.pool(x, "sum", 2, out=out)
    with pytest.raises(ValueError, match="empty"):
        ndpool.pool(x, "max", 2, mask=x < 2**62, out=out)
    assert (out == 7).all()


NEED_THE_INPUT = [
    ("std", {}),
    ("median", {}),
    ("lp", {}),
    ("gem", {}),
    ("stochastic", {}),
    ("mean", {"skip_nan": True}),
    ("weighted", {"weights": [1.0, 2.0, 3.0]}),
]


@pytest.mark.parametrize(("op", "options"), NEED_THE_INPUT)
def test_a_pullback_outlives_changes_to_the_operands(op, options):
    def gradients(spoil):
        x, mask, dy = np.array([1.0, 5, 2, 7, 3, 4]), np.array([1, 1, 1, 1, 1, 0], bool), np.array([1.0, 2.0])
        own = {name: np.array(value) if name == "weights" else value for name, value in options.items()}
        _, pullback = ndpool.vjp(ndpool.pool, x, op, 3, mask=mask, **own)
        if spoil:
            x[:], mask[:] = np.nan, False
            own.get("weights", x)[:] = np.nan
        return [pullback(dy), *([pullback(dy, wrt="weights")] if op == "weighted" else [])]

    assert_array_equal(np.concatenate(gradients(True)), np.concatenate(gradients(False)))


@pytest.mark.parametrize("layer", [ndpool.nn.LPPool1d(2, 3), ndpool.nn.Pool("std", 3, axes=-1)], ids=repr)
def test_a_layer_outlives_changes_to_its_input(layer):
    x = np.array([[1.0, 5, 2]])
    want = layer.backward(np.ones_like(layer(x)))
    dy = np.ones_like(layer(x))
    x[:] = 9
    assert_allclose(layer.backward(dy), want)


@pytest.mark.parametrize(
    ("op", "cells", "min_count", "want"),
    [
        ("sum", [1.0, 2, 3, 4], 2, [0.0, 7]),
        ("max", [1, 2, 3, 4], 2, [0, 4]),
        ("mean", [True, True, True, True], 1, [True, True]),
    ],
)
def test_a_program_of_version_0_1_keeps_its_results(op, cells, min_count, want):
    spec = ndpool._call.Spec("general", op, [0], 2, min_count=min_count)
    recipe = json.dumps([[getattr(spec, name) for name in _FIELDS], None, None])
    mask = torch.tensor([False, True, True, True])
    y, _ = torch.ops.ndpool.pool(torch.tensor(cells), None, None, None, None, mask, recipe, 0)
    torch.testing.assert_close(y, torch.tensor(want))
