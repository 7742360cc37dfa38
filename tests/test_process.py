"""Threads, settings, and what a call does to its process."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndpool


def python(code, **variables):
    command = [sys.executable, "-c", "import ndpool, numpy as np, os, sys\n" + code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def test_settings_come_from_the_environment():
    done = python(
        "print(ndpool.get_num_threads(), ndpool.simd_level())", NDPOOL_NUM_THREADS="3", NDPOOL_SIMD="baseline"
    )
    assert done.stdout.split() == ["3", "baseline"]


@pytest.mark.parametrize("variable", ["NDPOOL_NUM_THREADS", "NDPOOL_SIMD"])
def test_a_bad_setting_is_named(variable):
    assert f'ValueError: {variable} is "many"' in python("ndpool.pool([1], 'max', 1)", **{variable: "many"}).stderr


def test_importing_does_not_import_pytorch():
    assert python("print('torch' in sys.modules)").stdout.split() == ["False"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_pools_and_draws_afresh():
    done = python(
        "x = np.arange(1.0, 1 + 2**21).reshape(2, 1024, 1024)\n"
        "draw = lambda: ndpool.stochastic_pool2d(x, 2, training=True).sum()\n"
        "draw()\n"
        "child = os.fork()\n"
        "os.write(1, f'{draw()}\\n'.encode())\n"
        "child and os.wait()",
        NDPOOL_NUM_THREADS="4",
    )
    assert len(set(done.stdout.split())) == 2


def test_many_threads_may_call_at_once():
    x = np.random.default_rng(0).standard_normal((8, 200, 200))
    want = [ndpool.avg_pool2d(x, k, 1) for k in range(1, 9)]
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda k: np.array_equal(ndpool.avg_pool2d(x, k % 8 + 1, 1), want[k % 8]), range(80)))


def test_a_large_call_releases_the_gil():
    x, go, seen = np.zeros((4, 1000, 1000), np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    interval = sys.getswitchinterval()
    # The other thread can now run only if this one lets go of its own accord.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(ndpool.max_pool2d(x, 3, 1).size and seen for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()
