"""Multiscale pyramids of NumPy arrays and tensors. The Rust tests sweep types, factors and layouts."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import ndpool
import ndpool.torch


def pooled_levels(x, op, kernels, **options):
    return [ndpool.pool(x, op, kernel, ceil_mode=True, **options) for kernel in kernels]


def assert_levels(got, want):
    assert [(level.shape, level.dtype) for level in got] == [(level.shape, level.dtype) for level in want]
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("op", "dtype", "options"),
    [
        ("mean", "u1", {}),
        ("mean", ">u2", {}),
        ("mean", "u1", {"dtype": np.float32}),
        ("mean", "f4", {"skip_nan": True, "min_count": 2, "empty": -1}),
        ("sum", "i2", {}),
        ("max", "f8", {}),
        ("min", "u8", {}),
        ("mode", "u8", {}),
        ("median", "i4", {"median": "midpoint"}),
        ("lp", "f4", {"p": 3}),
        ("stochastic", "f8", {"training": True, "seed": 4}),
    ],
)
def test_each_level_pools_the_source(op, dtype, options, order):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (51, 3, 70)).astype(dtype, order=order)
    if options.get("skip_nan"):
        x[x < 3] = np.nan
    for mask in None, rng.integers(0, 3, (51, 1, 70)):
        options = {"empty": 7} | options | {"axes": (2, 0), "mask": mask}
        got = ndpool.pyramid(x, op, [(2, 1), (2, 2), (2, 3), (5, 5)], **options)
        assert_levels(got, pooled_levels(x, op, [(2, 1), (4, 2), (8, 6), (40, 30)], **options))
        assert all(level.flags[order] for level in got)


@pytest.mark.parametrize(
    ("arguments", "options", "shapes"),
    [
        (((2, 2),), {}, [(3, 5), (2, 3), (1, 2), (1, 1)]),
        (([1, 3],), {}, [(5, 3), (5, 1)]),
        ((2, 2), {"axes": -1}, [(5, 5), (5, 3)]),
        ((np.array([[1, 2], [5, 1]]),), {}, [(5, 5), (1, 5)]),
        (([(2,), (2, 1)], 2), {"axes": (0, 1)}, [(3, 5), (2, 5)]),
        (((2, 2), 0), {}, []),
    ],
)
def test_factors_and_levels(arguments, options, shapes):
    assert [level.shape for level in ndpool.pyramid(np.ones((5, 9)), "mean", *arguments, **options)] == shapes


def test_an_empty_axis_that_is_not_pooled_gives_empty_levels():
    assert [level.shape for level in ndpool.pyramid(np.ones((0, 4)), "mean", 2, axes=1)] == [(0, 2), (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (("mean", 2), {}, ValueError, "factor covers 1 of the 2"),
        (("mean", (2, 0)), {}, ValueError, r"factor is \[2, 0\]"),
        (("mean", (2, 2.0)), {}, TypeError, "factor must be an integer"),
        (("mean", [2, (2, 2)]), {}, TypeError, "a sequence for each level"),
        (("mean", [(2, 2), (2, 2, 2)]), {}, ValueError, "factor has 3 entries"),
        (("mean", [(2, 2)], 3), {}, ValueError, "levels is 3, but factor has sequences for 1"),
        (("mean", (2, 2), -1), {}, ValueError, "levels is -1"),
        (("weighted", (2, 2)), {}, ValueError, "cannot be weighted"),
        (("max", (2, 2)), {"p": 2}, TypeError, "p is an option of"),
        (("max", (2, 2)), {"seed": 2}, TypeError, "seed is an option of"),
        (("max", (2, 2)), {"mask": np.ones(4, bool)}, ValueError, r"mask has shape \[4\]"),
        (("max", (2, 2)), {"stride": 1}, TypeError, "stride"),
    ],
)
@pytest.mark.parametrize("library", [ndpool, ndpool.torch])
def test_refusals(library, arguments, options, error, message):
    with pytest.raises(error, match=message):
        library.pyramid(torch.ones(4, 4, requires_grad=library is not ndpool), *arguments, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the data segment, as only Linux can")
@pytest.mark.parametrize("order", "CF")
def test_a_memory_mapped_source_is_not_copied(order, tmp_path):
    # The levels take a seventh of the file's size, and the process may allocate a third.
    code = f"""
import re, resource, ndpool, numpy as np
shape, path = (384, 512, 512), {str(tmp_path / "volume")!r}
x = np.memmap(path, np.uint8, "w+", shape=shape, order={order!r})
x[:2, :2, :2] = 200
x = np.memmap(path, np.uint8, "r", shape=shape, order={order!r})
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + x.size // 3,) * 2)
ndpool.set_num_threads(1)
for op, options in ("mean", {{}}), ("max", {{}}), ("mean", {{"divisor_override": 8}}):
    print([level[0, 0, 0].item() for level in ndpool.pyramid(x, op, (2, 2, 2), **options)[:2]])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["[200, 25]", "[200, 200]", "[200, 200]"], done.stderr


def test_vjp_follows_a_level():
    y, pullback = ndpool.vjp(lambda x: ndpool.pyramid(x, "mean", 2)[1], np.arange(6.0))
    assert y.tolist() == [1.5, 4.5]
    assert pullback([4.0, 4.0]).tolist() == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("op", "options"), [("mean", {}), ("max", {}), ("sum", {"dtype": torch.float64})])
def test_tensors(op, options, dtype):
    torch.manual_seed(0)
    x = torch.randint(0, 9, (3, 21, 60)).to(dtype)
    for mask in None, x[:1] > 2:
        options = options | {"axes": (1, 2), "mask": mask, "empty": None if x.is_floating_point() else 7}
        want = [ndpool.torch.pool(x, op, kernel, ceil_mode=True, **options) for kernel in (2, 4, 8)]
        torch.testing.assert_close(ndpool.torch.pyramid(x, op, 2, 3, **options), want, equal_nan=True)


def test_tensors_have_gradients():
    torch.manual_seed(0)
    x = torch.randn(5, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: tuple(ndpool.torch.pyramid(x, "mean", (2, 2))), x)


def test_tensors_compile():
    def levels(x):
        return ndpool.torch.pyramid(x, "mean", 2, axes=(1, 2))

    compiled = torch.compile(levels, fullgraph=True, backend="aot_eager")
    for x in torch.rand(2, 9, 6), torch.rand(2, 17, 6):
        torch.testing.assert_close(compiled(x), levels(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_mean_of_the_lowest_float_is_that_float(dtype):
    x = np.full((8, 8), np.finfo(dtype).min)
    for level in *ndpool.pyramid(x, "mean", (2, 2)), *ndpool.torch.pyramid(torch.from_numpy(x), "mean", (2, 2)):
        np.testing.assert_array_equal(level, np.finfo(dtype).min)
