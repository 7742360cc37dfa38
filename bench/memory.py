"""The memory that each forward row takes beyond its result, as the peak of resident pages. For Linux and glibc."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import arguments, as_numpy, make_input, restart_with, rows

import ndpool


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def extra_bytes(function, x, args):
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    result = function(x, **args)
    return status("VmHWM") - before - sum(part.nbytes for part in (result if type(result) is tuple else [result]))


if __name__ == "__main__":
    # Every buffer gets pages of its own, and small ones, so that none hides in memory that is resident already.
    restart_with({"MALLOC_MMAP_THRESHOLD_": "4096", "NUMPY_MADVISE_HUGEPAGE": "0"})
    shares = []
    for key, case, layout, _ in rows("^(?!fractional).*/fwd"):
        function, x, args = getattr(ndpool, case["op"]), as_numpy(make_input(case, layout)), arguments(case)
        function(x, **args)
        # A new thread has no scratch left from earlier calls.
        with ThreadPoolExecutor(1) as fresh:
            extra = fresh.submit(extra_bytes, function, x, args).result()
        shares.append(extra / max(1e6 * ndpool.get_num_threads(), 0.05 * x.nbytes))
        print(f"{key:36}{extra / 1e3:8.0f} kB")
    print(f"at most {max(shares):.0%} of 1 MB per thread, or of 5% of the input where that is more")
