"""Convert a sharded model on a Dask cluster, and get the same files as from one process.

Each shard is a job. Only names and a few numbers travel, so the workers need a file system in
common. Needs `pip install "dask[distributed]"`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from dask.distributed import Client, LocalCluster

import conversions
from conversions.checkpoints import convert


def make_model(folder):
    """Gate and up lie in different shards, and will still share their global scale."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number, layer in enumerate(("gate_proj", "up_proj", "down_proj"), 1):
        weights = {f"mlp.{layer}.weight": random.standard_normal((512, 512), np.float32)}
        conversions.save(folder / f"model-{number:05}-of-00003.safetensors", weights)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def main(folder):
    make_model(folder / "model")
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        executor = client.get_executor()
        report = convert(folder / "model", folder / "nvfp4", "nvfp4", executor=executor)
    print(f"{len(report.converted)} weights, {report.total.relative_error:.1%} error")

    convert(folder / "model", folder / "alone", "nvfp4")
    assert contents(folder / "nvfp4") == contents(folder / "alone")
    print("Two workers wrote the same bytes as one process.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
