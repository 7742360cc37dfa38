"""Threads, settings, and what a call does to its process."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndpool


def python(code, **variables):
    command = [sys.executable, "-c", "import ndpool, numpy as np, os, sys\n" + code]
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True, timeout=120)


def printed(code, **variables):
    done = python(code, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and sched_setaffinity")
on_several_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)


def test_settings_come_from_the_environment():
    done = python(
        "print(ndpool.get_num_threads(), ndpool.simd_level())", NDPOOL_NUM_THREADS="3", NDPOOL_SIMD="baseline"
    )
    assert done.stdout.split() == ["3", "baseline"]


@pytest.mark.parametrize("variable", ["NDPOOL_NUM_THREADS", "NDPOOL_SIMD"])
def test_a_bad_setting_is_named(variable):
    assert f'ValueError: {variable} is "many"' in python("ndpool.pool([1], 'max', 1)", **{variable: "many"}).stderr


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "37,2"}, 37),
        ({"OMP_NUM_THREADS": "1", "NDPOOL_NUM_THREADS": "3"}, 3),
    ],
)
def test_openmp_gives_the_default_number_of_threads(variables, threads):
    assert printed("print(ndpool.get_num_threads())", **variables) == [str(threads)]


@pytest.mark.parametrize("value", ["", "0", "many"])
def test_a_bad_openmp_setting_is_ignored(value):
    code = "print(ndpool.get_num_threads())"
    assert printed(code, OMP_NUM_THREADS=value) == printed(code)


@on_several_cores
def test_a_forked_child_counts_its_own_cores():
    before, child, after = printed(
        "print(ndpool.get_num_threads(), flush=True)\n"
        "if os.fork():\n"
        "    os.wait()\n"
        "else:\n"
        "    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "print(ndpool.get_num_threads())"
    )
    assert child == "1" and before == after != "1"


@on_several_cores
@pytest.mark.parametrize("setting", ["", "ndpool.set_num_threads(2)"])
def test_helpers_do_not_inherit_the_pinning_of_pytorch(setting):
    main, threads, helper = printed(
        f"import pathlib, time, torch\n{setting}\n"
        "ndpool.max_pool2d(np.zeros((8, 1000, 1000), 'f4'), 3, 1)\n"
        "tasks = lambda: pathlib.Path('/proc/self/task').iterdir()\n"
        "helpers = lambda: [int(task.name) for task in tasks() if 'ndpool' in (task / 'comm').read_text()]\n"
        "cores = lambda: max((len(os.sched_getaffinity(helper)) for helper in helpers()), default=0)\n"
        # A helper names and frees itself as it starts, which the call does not wait for.
        "any(cores() > 1 or time.sleep(0.01) for _ in range(1000))\n"
        "print(len(os.sched_getaffinity(0)), ndpool.get_num_threads(), cores())",
        OMP_PROC_BIND="CLOSE",
    )
    assert int(main) == 1 and int(threads) > 1 and int(helper) == len(os.sched_getaffinity(0))


@on_linux
@pytest.mark.parametrize(
    "call",
    [
        "ndpool.global_pool(x, 'stochastic', 0, training=True)",
        "ndpool.max_unpool1d(x[None], indices[None], 2)",
        "ndpool.global_pool(x, 'median', 0)",
    ],
)
def test_a_call_gives_its_scratch_memory_back(call):
    (kept,) = printed(
        "x, indices = np.ones(2**23, 'f4'), np.arange(2**23)\n"
        "resident = lambda: int(open('/proc/self/statm').read().split()[1]) * os.sysconf('SC_PAGE_SIZE')\n"
        f"before = resident()\n{call}\n"
        "print(resident() - before)",
        NDPOOL_NUM_THREADS="2",
    )
    assert int(kept) < 12e6


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("library", ["ndpool", "ndpool.torch"])
def test_ctrl_c_stops_a_long_call(library, threads):
    # Left to finish, the call would take many minutes, and `python` would give up on it.
    assert printed(
        f"import signal, {library} as library\n"
        "array = np.asarray if library is ndpool else sys.modules['torch'].from_numpy\n"
        "x, weights = array(np.zeros((300, 1500, 1500), 'f4')), array(np.ones((201, 201), 'f4'))\n"
        "pool = lambda x: library.pool(x, 'weighted', (201, 201), 1, axes=(-2, -1), weights=weights)\n"
        "pool(weights)\n"
        "signal.signal(signal.SIGALRM, signal.default_int_handler)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.3)\n"
        "try:\n"
        "    pool(x)\n"
        "except KeyboardInterrupt:\n"
        "    print(int(pool(x[0, :300, :300] + 1).min()))",
        OMP_NUM_THREADS=threads,
    ) == [str(201 * 201)]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
@pytest.mark.parametrize(
    "call",
    [
        "ndpool.roi_align(np.zeros((1, 1, 50, 50), 'f4'), [[0, 0, 0, 49, 49]] * 9000, 99, sampling_ratio=4096)",
        "ndpool.pool(np.zeros((3000, 3000), 'u1'), 'median', footprint=footprint, stride=1, padding='same')",
        "ndpool.pool(np.zeros((3000, 3000), 'u1'), 'max', footprint=footprint, stride=1, padding='same')",
    ],
    ids=["samples", "outline", "chords"],
)
def test_a_call_looks_for_signals_while_it_prepares(call):
    # A handler runs only when the call looks. Left to finish, it would outlast `python`'s patience.
    assert printed(
        "import signal\n"
        "footprint, looks = np.random.default_rng(0).random((3001, 3001)) < 0.5, []\n"
        "def look(*_):\n"
        "    looks.append(None)\n"
        "    if len(looks) == 12:\n"
        "        raise KeyboardInterrupt\n"
        "signal.signal(signal.SIGALRM, look)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)\n"
        "try:\n"
        f"    {call}\n"
        "except KeyboardInterrupt:\n"
        "    print('stopped')\n"
        "signal.setitimer(signal.ITIMER_REAL, 0)"
    ) == ["stopped"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs setitimer")
def test_a_signal_handler_may_use_floats():
    # NumPy clears the processor's flag that says that a sum has overflowed.
    assert printed(
        "import signal\n"
        "x, handled = np.zeros(1 << 26, 'f4'), []\n"
        "x[::2048] = x[1::2048] = np.finfo('f4').min\n"
        "signal.signal(signal.SIGALRM, lambda *_: handled.append(np.ones(3) * 2))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)\n"
        "means = [np.isfinite(ndpool.pool(x, 'mean', k, 1)).all() for k in (2, 9, 300)]\n"
        "signal.setitimer(signal.ITIMER_REAL, 0)\n"
        "print(all(means), len(handled) > 3)",
        NDPOOL_NUM_THREADS="1",
    ) == ["True", "True"]


@on_several_cores
@pytest.mark.parametrize("first", [True, False])
def test_helpers_treat_subnormals_as_their_caller_does(first):
    assert printed(
        "import torch\n"
        "x = np.full((64, 512, 512), 1e-40, 'f4')\n"
        f"for flush in {first}, {not first}:\n"
        "    torch.set_flush_denormal(flush)\n"
        "    print(all(((ndpool.avg_pool2d(x, 2).view('i4') == 0) == flush).all() for _ in range(5)))",
        NDPOOL_NUM_THREADS="2",
    ) == ["True", "True"]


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
