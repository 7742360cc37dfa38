"""Arrays and arguments as users have them."""

import array
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ndpool

X = np.random.default_rng(0).standard_normal((2, 3, 8, 10)).astype(np.float32)
WANT = X.reshape(2, 3, 4, 2, 5, 2).max((3, 5))


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    return moved


def field_of_records(x):
    records = np.zeros(x.shape, [("cell", x.dtype), ("flag", np.uint8)])
    records["cell"] = x
    return records["cell"]


class OnlyDLPack:
    def __init__(self, x):
        self.x = x

    def __dlpack__(self, **options):
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.x.__dlpack_device__()


LAYOUTS = {
    "dense": np.copy,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[..., ::-1, ::-1].copy()[..., ::-1, ::-1],
    "sliced": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "field": field_of_records,
}
INPUTS = LAYOUTS | {"list": np.ndarray.tolist, "read-only": lambda x: np.broadcast_to(x, x.shape), "dlpack": OnlyDLPack}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_any_input_gives_the_same_result(make):
    result = ndpool.max_pool2d(make(X), 2)
    assert type(result) is np.ndarray and result.dtype.isnative
    np.testing.assert_array_equal(result, WANT)


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_any_out_is_written(make):
    out = make(np.zeros_like(WANT))
    assert ndpool.max_pool2d(X, 2, out=out) is out
    np.testing.assert_array_equal(out, WANT)


def test_frames_images_and_maps(tmp_path):
    plane = np.arange(24, dtype=np.uint8).reshape(4, 6)
    np.save(tmp_path / "plane.npy", np.asfortranarray(plane))
    for x in pd.DataFrame(plane), Image.fromarray(plane), np.load(tmp_path / "plane.npy", mmap_mode="r"):
        np.testing.assert_array_equal(ndpool.pool(x, "max", (2, 2)), plane[1::2, 1::2], strict=True)


def test_out_may_be_the_input():
    x = np.random.default_rng(0).standard_normal((300, 300))
    want, pullback = ndpool.vjp(ndpool.pool, x.copy(), "lp", (3, 3), 1, 1)
    _, in_place = ndpool.vjp(ndpool.pool, x, "lp", (3, 3), 1, 1, out=x)
    np.testing.assert_array_equal(x, want)
    np.testing.assert_array_equal(in_place(want), pullback(want))


@pytest.mark.parametrize("size", [2, np.int64(2), (2,), [2, 2], np.array([2, 2]), np.array(2), array.array("i", [2])])
def test_sizes_in_any_form(size):
    np.testing.assert_array_equal(ndpool.max_pool2d(X, size, stride=()), WANT)


def test_a_flat_padding_is_per_axis_and_pairs_are_nested():
    assert ndpool.max_pool2d(X, 3, 1, (0, 1)).shape[2:] == (6, 10)
    assert ndpool.max_pool2d(X, 3, 1, ((0, 1), (2, 1))).shape[2:] == (7, 11)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_a_dense_input_is_not_copied_and_its_order_is_kept(order):
    x = np.zeros((40, 40, 40, 40), np.float32).transpose(np.argsort(order))
    tracemalloc.start()
    result = ndpool.avg_pool2d(x, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak < result.nbytes + 4096
    assert result.transpose(order).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["bool", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("op", ["max", "min", "sum"])
def test_global_pooling_has_the_types_and_values_of_numpy(op, dtype):
    x = np.random.default_rng(0).integers(0, 5, (4, 5, 6)).astype(dtype)
    for axes, keepdims in [((0, 2), False), (-1, True), ((0, 1, 2), False)]:
        want = np.asarray(getattr(np, op)(x, axes, keepdims=keepdims))
        np.testing.assert_array_equal(ndpool.global_pool(x, op, axes, keepdims=keepdims), want, strict=True)


def test_bool_bytes_above_one_are_true():
    x = np.array([0, 2, 255, 1], np.uint8).view(bool)
    assert ndpool.pool(x, "sum", 2).tolist() == [1, 2]
    assert ndpool.pool(x, "min", 2).view(np.uint8).tolist() == [0, 1]
    assert ndpool.pool(x, "max", 4, return_indices=True)[1].tolist() == [1]


def test_dtype_asks_for_a_float_result():
    result = ndpool.pool(np.array([1, 2], np.uint8), "mean", 2, dtype="float32")
    np.testing.assert_array_equal(result, np.array([1.5], np.float32), strict=True)


def test_empty_results_have_empty_or_zero_gradients():
    assert ndpool.max_pool2d(X[:0], 2).shape == (0, 3, 4, 5)
    result, pullback = ndpool.vjp(ndpool.adaptive_avg_pool2d, X, (0, None))
    assert result.shape == (2, 3, 0, 10)
    np.testing.assert_array_equal(pullback(result), np.zeros_like(X), strict=True)


def test_a_pullback_outlives_changes_to_what_it_returned():
    (result, indices), pullback = ndpool.vjp(ndpool.max_pool1d, [[1.0, 3.0]], 2, return_indices=True)
    indices[...] = result[...] = 0
    assert pullback([[5]]).tolist() == [[0.0, 5.0]]


@pytest.mark.parametrize(
    "draw",
    [
        lambda **seed: ndpool.stochastic_pool2d(np.abs(X), 2, training=True, **seed),
        lambda **seed: ndpool.fractional_max_pool2d(X, 2, output_ratio=0.6, **seed),
    ],
)
def test_draws_are_fresh_unless_seeded(draw):
    assert np.array_equal(draw(seed=2**64 - 1), draw(seed=2**64 - 1))
    assert not np.array_equal(draw(), draw())


@pytest.mark.parametrize("name", ndpool.__all__)
def test_functions_are_documented_and_can_be_sent_to_other_processes(name):
    function = getattr(ndpool, name)
    assert function.__name__ == name and function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function


def test_a_list_that_has_changed_is_read_again():
    x, kernel = np.arange(12.0).reshape(1, 1, 12), [2]
    assert ndpool.max_pool1d(x, kernel).tolist() == [[[1, 3, 5, 7, 9, 11]]]
    kernel[0] = 4
    assert ndpool.max_pool1d(x, kernel).tolist() == [[[3, 7, 11]]]
    kernel.append(4)
    with pytest.raises(ValueError, match="kernel_size"):
        ndpool.max_pool1d(x, kernel)


def test_a_frame_of_nullable_numbers():
    whole = pd.DataFrame({"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]}, dtype="Int32")
    assert ndpool.pool(whole, "max", 2, axes=0).tolist() == [[2, 6], [4, 8]]
    gappy = pd.DataFrame({"a": [1, None, 3, 4], "b": [5.5, 6.5, None, None]}).convert_dtypes()
    np.testing.assert_array_equal(ndpool.pool(gappy, "mean", 2, axes=0, skip_nan=True), [[1, 6], [3.5, np.nan]])


def test_sizes_of_a_small_type_do_not_overflow():
    x = np.arange(300.0)
    assert ndpool.pool(x, "max", np.int8(100), np.int8(100), dilation=np.int8(2)).tolist() == [198, 298]
