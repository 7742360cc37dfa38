"""Dask arrays in one process: results, graphs and refusals."""

import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from lazy_calls import KINDS, assert_same, check_random_call
from scipy import sparse

import ndpool


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def tasks(*arrays):
    return dask.optimize(*arrays)[0].dask


@pytest.mark.parametrize("chunk_size", ["128MiB", "1B"], ids=["roomy", "cramped"])
@pytest.mark.parametrize("kind", KINDS)
def test_results_do_not_depend_on_chunks(kind, chunk_size):
    with dask.config.set({"array.chunk-size": chunk_size}):
        for seed in range(60):
            check_random_call(kind, seed + 1000 * (chunk_size == "1B"))


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("max_pool2d", (3, 2, 1), {}),
        ("max_pool3d", (2,), {"ceil_mode": True}),
        ("avg_pool1d", (5, 1, 2), {}),
        ("avg_pool2d", (3, 2, 1), {"channels_last": True}),
        ("lp_pool2d", (3, 2), {}),
        ("adaptive_max_pool2d", ((5, 7),), {}),
        ("adaptive_avg_pool2d", (1,), {}),
        ("stochastic_pool2d", (2,), {"training": True, "seed": 1}),
        ("learnable_pool2d", (np.arange(24.0).reshape(4, 2, 3),), {}),
    ],
)
def test_named_functions(name, arguments, options):
    x = np.random.default_rng(0).random((4, 4, 17, 19)[name.endswith("1d") :])
    function = getattr(ndpool, name)
    assert_same([function(da.from_array(x, 3), *arguments, **options).compute()], [function(x, *arguments, **options)])


@pytest.mark.parametrize("dtype", ["f2", "bfloat16", ">f4", ">u2"])
def test_types_with_few_digits_or_swapped_bytes(dtype):
    import ml_dtypes  # noqa: F401

    x = np.random.default_rng(0).integers(0, 200, (64, 70)).astype(dtype)
    for op in "mean", "max":
        got, wanted = dask.compute(*ndpool.pyramid(da.from_array(x, 32), op, (2, 2))), ndpool.pyramid(x, op, (2, 2))
        assert [(level.dtype, level.tolist()) for level in got] == [(level.dtype, level.tolist()) for level in wanted]


def test_an_empty_result():
    assert ndpool.pool(da.ones((0, 8)), "max", 2, axes=1).compute().shape == (0, 4)
    assert [level.shape for level in ndpool.pyramid(da.ones((0, 4)), "mean", 2, axes=1)] == [(0, 2), (0, 1)]


def counting_reads(shape, chunks):
    reads = []

    def read(block_id):
        reads.append(block_id)
        return np.ones(chunks, np.uint8)

    sizes = [(chunk,) * (length // chunk) for length, chunk in zip(shape, chunks, strict=True)]
    return da.map_blocks(read, chunks=sizes, meta=np.empty((0,) * len(shape), np.uint8)), reads


@pytest.mark.parametrize("op", ["mean", "mode"])
def test_a_pyramid_reads_each_chunk_once_and_only_when_computed(op):
    x, reads = counting_reads((256, 192), (64, 64))
    levels = ndpool.pyramid(x, op, (2, 2))
    assert not reads
    dask.compute(*levels)
    assert sorted(reads) == list(np.ndindex(4, 3))


def test_a_slice_of_the_result_reads_only_what_it_needs():
    x, reads = counting_reads((80, 80), (10, 10))
    ndpool.pool(x, "max", (3, 3), 1, "same")[:5, :5].compute()
    assert sorted(reads) == list(np.ndindex(2, 2))


def test_a_task_keeps_to_one_thread(monkeypatch):
    from ndpool._dask import graph

    seen, read, before = set(), graph.as_array, ndpool.get_num_threads()
    monkeypatch.setattr(graph, "as_array", lambda *given: seen.add(ndpool.get_num_threads()) or read(*given))
    ndpool.set_num_threads(4)
    try:
        ndpool.pool(da.ones(8, chunks=4), "max", 2).compute()
        assert (seen, ndpool.get_num_threads()) == ({1}, 4)
    finally:
        ndpool.set_num_threads(before)


def test_draws_are_settled_by_the_call():
    x = da.from_array(np.arange(1.0, 1001.0) % 7, 300)
    first, second = (ndpool.pool(x, "stochastic", 5, training=True) for _ in range(2))
    assert first.compute().tolist() == first.compute().tolist() != second.compute().tolist()


def test_names_follow_the_arguments_at_the_time_of_the_call():
    x, kernel = da.arange(12, chunks=5), [2]
    result = ndpool.pool(x, "max", kernel)
    assert result.name == ndpool.pool(x, "max", kernel).name != ndpool.pool(x, "min", kernel).name
    kernel[0] = 3
    assert pickle.loads(pickle.dumps(result)).compute().tolist() == [1, 3, 5, 7, 9, 11]


TERABYTES = da.zeros((21504, 21504, 22016), dtype=np.uint8, chunks=512)


def test_huge_arrays_keep_their_chunks_in_bounds():
    assert ndpool.pool(TERABYTES, "max", (3, 3, 3), 1, "same").chunks == TERABYTES.chunks
    assert ndpool.global_pool(TERABYTES, "mean", (0, 1, 2)).shape == ()
    levels = ndpool.pyramid(TERABYTES, "mean", (2, 2, 2))
    assert [level.chunksize[0] for level in levels] == [256, 128, 64, 64, 64, 64, 64, 64, 42, 21, 11, 6, 3, 2, 1]
    # Each task takes whole lines, but not a chunk's worth of them.
    assert math.prod(ndpool.global_pool(TERABYTES, "median", 0).chunksize) * 21504 <= 2 * 512**3


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ndpool.pyramid(x, "mean", (2, 2), 8),
        lambda x: ndpool.pyramid(x, "mode", (2, 2), 4),
        lambda x: [ndpool.pool(x, "max", (3, 3), 1, "same")],
        lambda x: [ndpool.global_pool(x, "mean", (0, 1))],
    ],
)
def test_tasks_grow_linearly(build):
    small, large = (tasks(*build(da.zeros((rows * 64, 512), dtype="u1", chunks=64))) for rows in (8, 80))
    assert 9 < len(large) / len(small) < 11
    assert max(len(task.dependencies) for task in large.values()) <= 16


def test_a_long_window_over_short_chunks_gathers_each_cell_about_twice():
    x = np.random.default_rng(0).random((730, 3, 4))
    call = {"op": "mean", "kernel_size": 365, "stride": 1, "padding": [(364, 0)], "axes": 0}
    y = ndpool.pool(da.from_array(x, (1, -1, -1)), **call)
    assert sum(len(task.dependencies) for task in tasks(y).values()) <= 3 * len(x)
    np.testing.assert_allclose(y.compute(), ndpool.pool(x, **call))


@pytest.mark.parametrize("op", ["mode", "mean"])
def test_every_level_has_chunks_that_are_worth_storing(op):
    for level in ndpool.pyramid(da.zeros((512, 2048, 2048), dtype="u4", chunks=(64, 256, 256)), op, (2, 2, 2), 7):
        assert min(64**3, level.size) <= math.prod(level.chunksize) <= 64 * 256 * 256


def test_under_query_planning():
    script = """if True:
        import dask.array as da, numpy as np, ndpool
        from lazy_calls import KINDS, check_random_call
        assert not isinstance(da.ones(4), da.core.Array)
        for kind in KINDS:
            for seed in range(8):
                check_random_call(kind, seed)
        x = np.ma.masked_greater(np.arange(8.0), 4)
        y = ndpool.pool(da.from_array(x, 3) + 1, "mean", 2)
        assert isinstance(y, da.Array) and (2 * y).compute().tolist() == [3, 7, 10, None]
    """
    if not hasattr(da, "array_expr_enabled"):
        pytest.skip("this Dask does not plan queries on arrays")
    planning = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", script], env=planning, cwd=Path(__file__).parent, check=True)


SMALL = da.ones((2, 8, 8), chunks=4)
# Dask keeps the type of its chunks only if it can slice one.
SPARSE = SMALL[0].map_blocks(sparse.csr_array, meta=sparse.csr_array((1, 1)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ndpool.pool(SMALL[SMALL > 0], "max", 2), ValueError, "unknown chunk sizes on axis 0"),
        (lambda: ndpool.pyramid(SMALL[SMALL > 0], "max", 2), ValueError, "unknown chunk sizes on axis 0"),
        (lambda: ndpool.max_pool2d(SMALL, 2, out=np.empty((2, 4, 4))), TypeError, "out cannot be used"),
        (lambda: ndpool.fractional_max_pool2d(SMALL, 2, 3), TypeError, "fractional pooling cannot"),
        (lambda: ndpool.spatial_pyramid_pool2d(SMALL, [1, 2]), TypeError, "spatial pyramid pooling cannot"),
        (lambda: ndpool.max_unpool2d(SMALL, SMALL.astype(int), 2), TypeError, "unpooling cannot"),
        (lambda: ndpool.vjp(ndpool.max_pool2d, SMALL, 2), TypeError, "is a dask array"),
        (lambda: ndpool.max_pool1d(SPARSE, 2), TypeError, "are csr_array"),
        (lambda: ndpool.global_pool(TERABYTES, "median", (0, 1, 2)), ValueError, "the limit is 1.00 GiB"),
        (
            lambda: ndpool.pyramid(TERABYTES, "mode", (2, 2, 2)),
            ValueError,
            r"levels=10 or fewer.* spans \[2048, 2048, 2048\]",
        ),
        (lambda: ndpool.max_pool2d(SMALL, 9), ValueError, "axis 1 has only 8"),
        (lambda: ndpool.pool(SMALL, "mode", 2, axes=1), TypeError, "for integers"),
        (lambda: ndpool.pool(SMALL, "sum", 2, axes=1, return_indices=True), TypeError, "return_indices"),
        (lambda: ndpool.pool(SMALL, "sum", 2, axes=1, seed=1), TypeError, "seed"),
        (lambda: ndpool.pool(SMALL, "weighted", 2, axes=1, weights=[1, 2, 3]), ValueError, "weights has shape"),
        (lambda: ndpool.pool(SMALL, "sum", 2, axes=1, mask=SMALL[..., 0] > 0), ValueError, "mask has shape"),
        (lambda: ndpool.pool(SMALL, "sum", 2, axes=1, mask=SMALL * 1j), TypeError, "mask has dtype"),
    ],
)
def test_refusals_come_before_anything_is_computed(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stored_arrays_are_not_loaded_unasked(tmp_path):
    x = np.arange(48.0).reshape(6, 8)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for stored in zarr.create_array({}, data=x, chunks=(3, 3)), file.create_dataset("x", data=x):
            for function in ndpool.pool, ndpool.pyramid:
                with pytest.raises(TypeError, match=r"dask\.array\.from_array"):
                    function(stored, "max", (2, 2))
            assert_same([ndpool.pool(da.from_array(stored), "max", (2, 2)).compute()], [ndpool.pool(x, "max", (2, 2))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("chunks", [1, 2, 8])
def test_the_mean_of_the_lowest_float_is_that_float(dtype, chunks):
    x = da.full((8, 8), np.finfo(dtype).min, dtype=dtype, chunks=chunks)
    levels = ndpool.pyramid(x, "mean", (2, 2))
    for mean in ndpool.pool(x, "mean", (2, 2)), ndpool.global_pool(x, "mean", (0, 1)), *levels:
        np.testing.assert_array_equal(mean.compute(), np.finfo(dtype).min)
