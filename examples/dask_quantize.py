"""Quantize an array in pieces on a Dask cluster, and get the bits of a single call.

Stochastic rounding depends only on the seed and each element's index, so a piece needs to know
just where it starts. Pieces are whole rows, which keeps their indices consecutive and their blocks
whole. Needs `pip install "dask[distributed]"`.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import conversions

OPTIONS = {"rounding": "stochastic", "seed": 2024}


def quantize_piece(piece, block_format, global_scale, block_info=None):
    """Each row's packed elements, followed by its scales."""
    first_row = block_info[0]["array-location"][0][0]
    tensor = conversions.quantize(
        piece, block_format, global_scale=global_scale, offset=first_row * piece.shape[1], **OPTIONS
    )
    return np.hstack([tensor.data, tensor.scales])


def quantize_on_cluster(values, block_format):
    block_format, global_scale = conversions.BlockFormat.get(block_format), None
    if block_format.has_global_scale:  # it depends on the largest magnitude alone
        global_scale = conversions.quantize(abs(values).max().compute(), block_format).global_scale
    row = conversions.quantize(np.zeros(values.shape[1]), block_format)
    rows = values.map_blocks(
        quantize_piece,
        block_format,
        global_scale,
        chunks=(values.chunks[0], row.data.size + row.scales.size),
        meta=np.empty((0, 0), np.uint8),
    ).compute()
    data, scales = np.hsplit(rows, [row.data.size])
    return conversions.BlockTensor(
        data, scales, block_format, values.shape, global_scale=global_scale
    )


def main():
    weights = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)
    pieces = da.from_array(weights, chunks=(137, -1))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        for name in ("mxfp4", "nvfp4"):
            tensor = quantize_on_cluster(pieces, name)
            assert tensor == conversions.quantize(weights, name, **OPTIONS)
            print(f"{name}: {pieces.npartitions} pieces on 2 processes give one call's bits")


if __name__ == "__main__":
    main()
