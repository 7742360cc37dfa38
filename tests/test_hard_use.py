"""Sizes and circumstances at the limits. Each runs in a process of its own, under a cap on memory and time."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

PRELUDE = """
import resource, threading, numpy as np, pytest, ndpool
resource.setrlimit(resource.RLIMIT_AS, (4 << 30,) * 2)

def allow_more(megabytes):
    # Than the process has once its threads have started.
    ndpool.max_pool2d(np.ones((8, 500, 500)), 3, 1)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 10**6,) * 2)
"""


def run(code, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    variables = (
        os.environ | {"NDPOOL_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"} | variables
    )
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_an_index_above_32_bits():
    run("""
        # Rows overlap in memory, so that 2^32 cells and more take 135 MB. Only the last row has the last cell.
        memory = np.zeros(2**27 + 32 * 2**14, np.uint8)
        memory[-1] = 7
        x = np.lib.stride_tricks.as_strided(memory, (33, 2**27), (2**14, 1))
        value, index = ndpool.global_pool(x, "max", (0, 1), return_indices=True)
        assert (value, index) == (7, x.size - 1) and index > 2**32
        assert ndpool.global_pool(np.broadcast_to(np.uint8(1), x.shape), "sum", (0, 1)) == x.size
    """)


@pytest.mark.parametrize("op", ["max", "mean", "lp", "stochastic", "median"])
def test_the_largest_kernel_and_padding_cost_nothing(op):
    run(f"""
        x, most = np.arange(1.0, 7).reshape(2, 3), 2**31 - 1
        want, pullback = ndpool.vjp(ndpool.global_pool, x, {op!r}, (0, 1), keepdims=True)
        got, own = ndpool.vjp(ndpool.pool, x, {op!r}, (most, most), most, [(most // 2, most // 2)])
        np.testing.assert_allclose(got, want)
        np.testing.assert_allclose(own(got), pullback(got))
    """)


@pytest.mark.parametrize("op", ["max", "mean", "median"])
def test_what_is_too_large_is_refused(op):
    run(f"""
        x, most = np.ones((2, 2)), 2**31 - 1
        with pytest.raises(MemoryError):
            ndpool.pool(x, {op!r}, output_size=(2**20, 2**20))
        with pytest.raises(MemoryError):
            ndpool.pool(x[0], {op!r}, most, 1, most - 1)
        with pytest.raises(ValueError, match="more cells than can be addressed"):
            ndpool.pool(x, {op!r}, (most, most), 1, most - 1)
        with pytest.raises(ValueError, match="kernel_size is 2147483648"):
            ndpool.pool(x, {op!r}, (most + 1, 1))
    """)


def test_a_window_too_large_to_gather_is_refused():
    run("""
        with pytest.raises(MemoryError):
            ndpool.global_pool(np.broadcast_to(1.0, (2**20, 2**20)), "median", (0, 1))
    """)


def test_the_thread_count_may_change_during_a_call():
    run("""
        x = np.random.default_rng(0).standard_normal((8, 300, 300))
        want, done = ndpool.avg_pool2d(x, 5, 1), threading.Event()

        def change():
            while not done.wait(0.0002):
                ndpool.set_num_threads(ndpool.get_num_threads() % 7 + 1)

        threading.Thread(target=change, daemon=True).start()
        assert all(np.array_equal(ndpool.avg_pool2d(x, 5, 1), want) for _ in range(200))
        done.set()
    """)


def test_a_process_that_can_start_no_thread_still_pools():
    code = """
        import os
        assert ndpool.max_pool2d(np.ones((8, 500, 500)), 3, 1).min() == 1
        assert len(os.listdir("/proc/self/task")) == 1
    """
    # No such stack fits under the cap.
    run(code, RUST_MIN_STACK=str(8 << 30))


def test_a_million_calls_take_no_more_memory():
    run("""
        x, out, mask = np.ones((1, 4, 4), np.float32), np.ones((1, 2, 2), np.float32), np.ones((1, 4, 4), bool)

        def peak_after(rounds):
            for number in range(rounds):
                ndpool.max_pool2d(x, 2, return_indices=True)
                ndpool.avg_pool2d(x, [2, 2], out=out)
                # An operator and a plan that no cache has.
                _, pullback = ndpool.vjp(ndpool.pool, x, "mean", 2, axes=(1, 2), mask=mask, empty=number // 100)
                pullback(out)
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        assert -peak_after(10_000) + peak_after(250_000) < 1024
    """)


def test_long_boxes_take_memory_for_one_at_a_time():
    run("""
        x = np.arange(10**6, dtype="f4")[None, None]
        allow_more(150)
        assert (ndpool.roi_pool(x, [[0, 0, 10**6]] * 100, 1) == x.max()).all()
        assert ndpool.roi_align(x, [[0, 0, 10**6]] * 100, 1, aligned=True) == pytest.approx(x.mean(), rel=1e-4)
    """)


@pytest.mark.parametrize("op", ["max", "mean", "median"])
@pytest.mark.parametrize("megabytes", [20, 100, 450])
def test_a_huge_footprint_works_or_is_refused(op, megabytes):
    run(f"""
        footprint = np.random.default_rng(0).integers(0, 2, (3001, 3001), dtype=bool)
        x = np.ones((3001, 3003), "u1")
        allow_more({megabytes})
        try:
            assert ndpool.pool(x, "{op}", footprint=footprint, stride=1).tolist() == [[1, 1, 1]]
        except MemoryError:
            assert {megabytes} < 450
    """)


def test_the_plans_that_are_kept_take_little_memory():
    run("""
        x = np.ones((600, 600), "u1")
        allow_more(80)
        for radius in range(236, 300):
            y = np.arange(-radius, radius + 1) ** 2
            assert ndpool.pool(x, "max", footprint=y + y[:, None] <= radius**2, stride=1).all()
    """)


def test_a_few_long_area_bins_take_little_memory():
    run("""
        x = np.full(10**8, 7, "u1")
        allow_more(30)
        assert ndpool.pool(x, "mean", output_size=3, bins="area").tolist() == [7] * 3
    """)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric", "edge", "constant"])
def test_a_dilation_far_beyond_the_array_takes_little_memory(mode):
    run(f"""
        x = np.random.default_rng(0).random((64, 64))
        cells = np.pad(np.arange(1, 65), 3000, "{mode}")[np.arange(64)[:, None] + [0, 3000, 6000]]
        want = np.pad(x, (1, 0))[cells][..., cells].max((1, 3))
        allow_more(20)
        assert (ndpool.pool(x, "max", (3, 3), 1, 3000, dilation=3000, padding_mode="{mode}") == want).all()
    """)
