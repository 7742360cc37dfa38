"""How Dask graphs and runs grow with the array.

`graphs` builds graphs for 10 TB, and computes nothing. `runs FOLDER` times the pyramids of examples/zarr_pyramids.py on
a tenth, a half and all of the volumes that it left in FOLDER.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
from dask.utils import format_bytes

import ndpool

sys.path.append(str(Path(__file__).parent.parent / "examples"))

CALLS = {
    "pyramid, mean, all 15 levels": lambda x: ndpool.pyramid(x, "mean", (2, 2, 2)),
    "pyramid, mode, 5 levels": lambda x: ndpool.pyramid(x, "mode", (2, 2, 2), 5),
    "pool, max, 2x2x2": lambda x: [ndpool.pool(x, "max", (2, 2, 2))],
    "pool, max, 3x3x3, stride 1": lambda x: [ndpool.pool(x, "max", (3, 3, 3), 1, "same")],
    "global_pool, mean": lambda x: [ndpool.global_pool(x, "mean", (0, 1, 2))],
}


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def every_task(arrays):
    """What a scheduler does first: makes each task that the arrays need."""
    graph = dask.base.collections_to_expr(arrays, optimize_graph=True).optimize().__dask_graph__()
    return len(graph)


def graphs(args):
    x = da.zeros((21504, 21504, 22016), dtype="u1", chunks=512)
    print(f"{x.nbytes / 1e12:.1f} TB in {x.npartitions} chunks")
    print("| call | it returns in | tasks | made and optimised in |")
    for name, build in CALLS.items():
        arrays, building = timed(build, x)
        tasks, making = timed(every_task, arrays)
        print(f"| {name} | {building:.3f} s | {tasks} | {making:.1f} s |", flush=True)


def runs(args):
    from zarr_pyramids import PYRAMIDS, local_cluster, store

    lines = []
    with local_cluster(2, args.memory) as client, tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        for name, op in PYRAMIDS:
            whole = da.from_zarr(args.folder / name / "0")
            paths = [Path(scratch, str(level)) for level in range(5)]
            # The first run only warms the workers up.
            for tenths in 1, 1, 5, 10:
                volume = whole[: len(whole) * tenths // 10]
                levels = ndpool.pyramid(volume, op, (2, 2, 2), len(paths))
                seconds = timed(store, client, levels, paths)[1]
                lines.append(f"| {op} | {format_bytes(volume.nbytes)} | {every_task(levels)} | {seconds:.1f} s |")
            del lines[-4]
    print("| pyramid | source | tasks | time |", *lines, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("graphs").set_defaults(run=graphs)
    command = commands.add_parser("runs")
    command.add_argument("folder", type=Path)
    command.add_argument("--memory", default="1GiB", help="the limit of each of the two workers")
    command.set_defaults(run=runs)
    arguments = parser.parse_args()
    arguments.run(arguments)
