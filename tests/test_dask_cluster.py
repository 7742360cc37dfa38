"""Dask arrays on a cluster of processes, which the tests start on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from lazy_calls import KINDS, assert_same, check_random_call
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader

import ndpool


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("kind", KINDS)
def test_results_do_not_depend_on_chunks(client, kind):
    for seed in range(100, 112):
        check_random_call(kind, seed)


def test_results_survive_a_killed_worker(client, tmp_path):
    x = np.random.default_rng(0).integers(0, 5, (150, 170)).astype(np.uint8)

    def calls(x):
        pooled = ndpool.pool(x, "max", (5, 5), 2, "same", return_indices=True)
        levels = [*ndpool.pyramid(x, "mean", (2, 2)), *ndpool.pyramid(x, "mode", (2, 2), 3)]
        return [*pooled, *levels, ndpool.global_pool(x, "mean", (0, 1), mask=x > 1, dtype=float)]

    def dying(chunk):
        """The worker that reads its ninth chunk first dies, with the results that it holds. It does so once."""
        log = tmp_path / f"reads-{os.getpid()}"
        with log.open("a") as file:
            file.write(".")
        if log.stat().st_size == 9:
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                return chunk
            os._exit(1)
        return chunk

    before = set(client.run(os.getpid).values())
    lazy = da.from_array(x, ((40, 7, 30, 33, 40), 32)).map_blocks(dying, meta=x[:0, :0])
    assert_same(dask.compute(*calls(lazy)), calls(x))
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_the_example_writes_both_pyramids_as_ome_zarr(tmp_path):
    script = Path(__file__).parent.parent / "examples" / "zarr_pyramids.py"
    command = [sys.executable, script, tmp_path, "--shape", "70", "130", "100", "--chunk", "32", "--levels", "3"]
    done = subprocess.run([*command, "--voxel", "2", "0.5", "0.5"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "100% Completed" in done.stdout, done.stderr
    image, labels = (node for node in Reader(parse_url(tmp_path / "image"))() if node.data)
    for node, op in (image, "mean"), (labels, "mode"):
        source, *levels = map(np.asarray, node.data)
        assert source.std() > 0
        assert_same(levels, ndpool.pyramid(source, op, (2, 2, 2), 3))
        scales, shifts = zip(*node.metadata["coordinateTransformations"], strict=True)
        assert [each["scale"] for each in scales] == [[2, 0.5, 0.5], [4, 1, 1], [8, 2, 2], [16, 4, 4]]
        assert [each["translation"][0] for each in shifts] == [0, 1, 3, 7]
