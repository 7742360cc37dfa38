"""Builds a mean pyramid of an image and a mode pyramid of its labels, as OME-Zarr, on a local cluster.

It reads FOLDER/image/0 and FOLDER/image/labels/cells/0, and writes their levels beside them as 1, 2 and so on. Where a
source is missing, it first makes one up. It needs dask[distributed] and ome-zarr.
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
from ome_zarr.writer import get_metadata, write_label_metadata, write_multiscales_metadata

import ndpool

AXES = ["z", "y", "x"]
# Where each pyramid lies in the folder, and its reduction.
PYRAMIDS = [("image", "mean"), ("image/labels/cells", "mode")]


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
        zarr.create_array(
            path, shape=array.shape, chunks=array.chunksize, dtype=array.dtype, dimension_names=AXES, overwrite=True
        )
        for array, path in zip(arrays, paths, strict=True)
    ]
    # Each task writes whole chunks, so none needs a lock.
    futures = client.compute(da.store(arrays, targets, lock=False, compute=False))
    progress(futures)
    client.gather(futures)
    print()


def describe(folder: Path, levels: int, voxel: list[float]) -> None:
    """Writes the metadata of a pyramid whose levels halve.

    The scales come from the factors. A ragged edge is kept, so the shapes would give smaller ones.
    """

    def placement(factor: int) -> list[dict[str, object]]:
        # A coordinate is the centre of a voxel, so a coarser level starts further in.
        return [
            {"type": "scale", "scale": [size * factor for size in voxel]},
            {"type": "translation", "translation": [size * (factor - 1) / 2 for size in voxel]},
        ]

    datasets = [{"path": str(level), "coordinateTransformations": placement(2**level)} for level in range(levels + 1)]
    units = dict.fromkeys(AXES, "micrometer")
    write_multiscales_metadata(zarr.open_group(folder), datasets, axes=AXES, axes_units=units, name=folder.name)


def made_up(name: str, shape: list[int], chunk: int) -> da.Array:
    """Slanted cells, each with a label of its own and a brightness, under noise."""
    z, y, x = (da.arange(length, chunks=chunk, dtype=np.uint32) for length in shape)
    z, y, x = z[:, None, None], y[:, None], x
    labels = ((z + y // 3) // 21 << 20) + ((y + x // 5) // 25 << 10) + x // 29
    if "labels" in name:
        return labels
    noise = da.random.default_rng(0).integers(0, 16, shape, dtype=np.uint8, chunks=chunk)
    return (labels % 239).astype(np.uint8) + noise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--levels", type=int, default=5)
    parser.add_argument("--voxel", type=float, nargs=3, default=[1.0, 1.0, 1.0], help="its sides, in micrometres")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="1GiB", help="the limit of each worker")
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 1024, 1024], help="of a made-up volume")
    parser.add_argument("--chunk", type=int, default=256, help="the side of its chunks")
    args = parser.parse_args()

    with local_cluster(args.workers, args.memory) as client:
        for name, op in PYRAMIDS:
            source, *paths = (args.folder / name / str(level) for level in range(args.levels + 1))
            if not source.exists():
                print(f"Making up {source}")
                store(client, [made_up(name, args.shape, args.chunk)], [source])

            volume, start = da.from_zarr(source), time.perf_counter()
            print(f"The {op} pyramid of {source}: {volume.shape} of {volume.dtype}, {format_bytes(volume.nbytes)}")
            store(client, ndpool.pyramid(volume, op, 2, args.levels, axes=(-3, -2, -1)), paths)
            describe(source.parent, args.levels, args.voxel)
            print(f"{args.levels} levels in {time.perf_counter() - start:.1f} s")
    labels = zarr.open_group(args.folder / "image" / "labels")
    if "cells" not in get_metadata(labels).get("labels", []):
        write_label_metadata(labels, "cells", source={"image": "../../"})


if __name__ == "__main__":
    main()
