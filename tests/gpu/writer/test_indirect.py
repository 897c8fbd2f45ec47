"""The four indirect loads that Arm's Compute Kernel Writer tests as text, here run as well."""

import numpy as np
import pytest

from gpu import KernelWriter, TensorSampler, TileInfo
from tests.gpu.writer.helpers import assert_same

SHAPE = (10, 10, 10, 10)
OLD = 7
COLLAPSED = "Dim0_Dim1xDim2_1"


def indirect_kernel(info, sampler):
    """Gives the writer, and the lines that the indirect load added."""
    writer = KernelWriter("indirect")
    tensor = writer.tensor("tensor", info.dtype, SHAPE)
    addresses = writer.tensor("addresses", "i32")
    out = writer.tensor("out", info.dtype)
    x = writer.scalar("x", "i32", multiple_of=4 if sampler.storage == "image" else 1)
    z, batch = writer.scalar("z", "i32"), writer.scalar("b", "i32")
    tile = writer.tile("tile", info)
    rows = writer.tile("rows", TileInfo("i32", info.height, 1))
    writer.load(rows, addresses)
    tile[...] = OLD
    plane = {"z": z} if sampler.format == "dim0_dim1_dim2" else {}
    with writer.capture() as lines:
        writer.load_indirect(tile, tensor, sampler, x=x, y=rows, batch=batch, **plane)
    writer.store(tile, out)
    return writer, lines


@pytest.fixture
def load(device):
    def run(info, sampler, data, rows, x, z, batch):
        upload = device.upload_image if sampler.storage == "image" else device.upload
        memory, out = upload(data, info.dtype), device.empty(info.shape, info.dtype)
        kernel = indirect_kernel(info, sampler)[0].compile(device)
        addresses = device.upload(np.array(rows)[:, None], "i32")
        kernel(memory, addresses, out, x, z, batch, grid=1)
        return out.values()

    return run


def test_three_floats(load):
    data = np.arange(10_000, dtype=np.float32).reshape(SHAPE) / 4
    for x in (0, 1, 7):
        got = load(TileInfo("f32", 2, 3), TensorSampler(), data, [9, 2], x, 9, 9)
        assert_same(got, data[9, 9, [9, 2], x : x + 3])


def test_half_image_is_zero_past_its_own_plane(load):
    data = (np.arange(10_000).reshape(SHAPE) % 2039 + 1).astype(np.float16)
    info = TileInfo("f16", 2, 4)
    sampler = TensorSampler("image", COLLAPSED, mode_y="ClampToBorderMaxOnly")
    rows = data.reshape(10, 100, 10)
    assert_same(load(info, sampler, data, [99, 13], 4, 0, 3), rows[3, [99, 13], 4:8])
    # Row 100 of batch 3 lies inside the image, as row 0 of batch 4.
    assert_same(load(info, sampler, data, [100, 0], 8, 0, 3), [[0] * 4, [*rows[3, 0, 8:], 0, 0]])
    assert "cl_khr_fp16" not in indirect_kernel(info, sampler)[0].source("opencl")


def test_negative_rows_keep_their_values(load):
    data = np.arange(10_000).reshape(SHAPE) - 5000
    sampler = TensorSampler(mode_y="SkipLessThanZero")
    got = load(TileInfo("i32", 2, 4), sampler, data, [-1, 6], 5, 2, 1)
    assert_same(got, [[OLD] * 4, data[1, 2, 6, 5:9]])


def test_first_block_of_an_overlapping_row_is_short(load):
    data = np.arange(10_000).reshape(SHAPE) + 50_000
    info, rows = TileInfo("u16", 3, 8), data.reshape(10, 100, 10)[0]
    sampler = TensorSampler("buffer", COLLAPSED, "OverlappingMin", "SkipLessThanZero")
    short = [[*rows[57, :2], *[OLD] * 6], [OLD] * 8, [*rows[99, :2], *[OLD] * 6]]
    assert_same(load(info, sampler, data, [57, -4, 99], 0, 0, 0), short)
    whole = [rows[57, 2:], [OLD] * 8, rows[99, 2:]]
    assert_same(load(info, sampler, data, [57, -4, 99], 2, 0, 0), whole)


def test_capture_gives_just_the_lines_of_one_call():
    _, lines = indirect_kernel(TileInfo("i32", 2, 4), TensorSampler(mode_y="SkipLessThanZero"))
    assert lines == [
        "// Load Int32 2x4 from tensor.",
        "for (int r = 0; r < 2; r++) {",
        "    const long x = x_, y = rows_[r][0];",
        "    if (y >= 0) {",
        "        GPU_GLOBAL const int *row = tensor_ + y * tensor_stride1"
        " + z_ * tensor_stride2 + b_ * tensor_stride3;",
        "        for (int c = 0; c < 4; c++)",
        "            tile_[r][c] = row[x + c];",
        "    }",
        "}",
    ]
