"""Builds a mean pyramid of an image and a label pyramid of its segmentation, from Zarr to Zarr, on a local cluster.

It reads FOLDER/image/0 and FOLDER/labels/0, and writes their levels beside them as 1, 2 and so on. Where a source is
missing, it first makes one up. It needs dask[distributed] and zarr.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from dask.utils import format_bytes
from distributed import Client, LocalCluster, progress

import ndpool


@contextmanager
def local_cluster(workers: int, memory: str) -> Iterator[Client]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=memory, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def store(client: Client, arrays: list[da.Array], paths: list[Path]) -> None:
    """Writes the arrays in one computation, so that what they share is read once."""
    targets = [
        zarr.create_array(path, shape=array.shape, chunks=array.chunksize, dtype=array.dtype, overwrite=True)
        for array, path in zip(arrays, paths, strict=True)
    ]
    # Each task writes whole chunks, so none needs a lock.
    futures = client.compute(da.store(arrays, targets, lock=False, compute=False))
    progress(futures)
    client.gather(futures)
    print()


def made_up(name: str, shape: list[int], chunk: int) -> da.Array:
    """Slanted cells, each with a label of its own and a brightness, under noise."""
    z, y, x = (da.arange(length, chunks=chunk, dtype=np.uint32) for length in shape)
    z, y, x = z[:, None, None], y[:, None], x
    labels = ((z + y // 3) // 21 << 20) + ((y + x // 5) // 25 << 10) + x // 29
    if name == "labels":
        return labels
    noise = da.random.default_rng(0).integers(0, 16, shape, dtype=np.uint8, chunks=chunk)
    return (labels % 239).astype(np.uint8) + noise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--levels", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="1GiB", help="the limit of each worker")
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 1024, 1024], help="of a made-up volume")
    parser.add_argument("--chunk", type=int, default=256, help="the side of its chunks")
    args = parser.parse_args()

    with local_cluster(args.workers, args.memory) as client:
        for name, op in ("image", "mean"), ("labels", "mode"):
            source, *paths = (args.folder / name / str(level) for level in range(args.levels + 1))
            if not source.exists():
                print(f"Making up {source}")
                store(client, [made_up(name, args.shape, args.chunk)], [source])

            volume, start = da.from_zarr(source), time.perf_counter()
            print(f"The {op} pyramid of {source}: {volume.shape} of {volume.dtype}, {format_bytes(volume.nbytes)}")
            store(client, ndpool.pyramid(volume, op, 2, args.levels, axes=(-3, -2, -1)), paths)
            print(f"{args.levels} levels in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
