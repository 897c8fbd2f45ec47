"""Narrow tensors load and store with the host's bits."""

import numpy as np
import pytest

import conversions
import dtypes
from conversions.testing import edge_values
from gpu import TensorSampler, TileInfo
from tests.gpu.writer.helpers import Bench, assert_same

CUSTOM = dtypes.FloatFormat("E2M2", 2, 2, specials="fn")
GROUPS = {
    "unpacked": ["Half", "BFloat16", "FP8", "BF8_FNUZ", "FP6", "FP4", "E8M0", "UE4M3", CUSTOM],
    "packed": ["Halfx2", "BFloat16x2", "FP8x4", "BF8x4", "FP6x16", "BF6x16", "FP4x8", "Int4x8"],
}
ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd"]
MASKED = TensorSampler(mode_x="masked")


def copy_through_a_tile(bench, source, target, tile_type="f32", **options):
    tile, x = bench.tile(TileInfo(tile_type, 1, 16)), bench.writer.global_id(0) * 16
    bench.writer.load(tile, bench.tensor(source), MASKED, x=x)
    bench.writer.store(tile, bench.tensor(target), MASKED, x=x, **options)
    return target


@pytest.mark.sweep
@pytest.mark.parametrize("group", GROUPS)
def test_every_code_loads_as_on_the_host(device, group):
    bench, pairs = Bench(device), []
    for dtype in GROUPS[group]:
        layout = dtypes.element_layout(dtype)
        codes = np.arange(2**layout.format.bits, dtype=np.uint16)
        words = conversions.pack(codes, layout.lane_dtype).view(np.uint32)
        source = device.upload_codes(words if layout.is_packed else codes, dtype)
        pairs.append((source, copy_through_a_tile(bench, source, device.empty(codes.size, "f32"))))
    bench.run(2**16 // 16)
    for source, target in pairs:
        expected = source.values().astype(np.float32).view(np.uint32)
        np.testing.assert_array_equal(target.read(), expected, err_msg=repr(source))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("group", GROUPS)
def test_hard_values_store_as_on_the_host(device, group, saturate):
    bench, pairs = Bench(device), []
    for index, dtype in enumerate([*GROUPS[group], "TF32"]):
        lane = dtypes.element_layout(dtype).lane_dtype
        values = np.asarray(edge_values(lane), np.float32)
        values = values[:: values.size // 4096 + 1]
        options = {
            "rounding": ROUNDINGS[index % 6] if saturate else "nearest_even",
            "saturate": saturate or dtype == "Int4x8",
        }
        target = device.empty(values.size, dtype)
        copy_through_a_tile(bench, device.upload(values, "f32"), target, **options)
        pairs.append((target, conversions.encode(values, dtype, nan="zero", **options)))
    bench.run(4096 // 16)
    for target, expected in pairs:
        np.testing.assert_array_equal(target.read(), expected, err_msg=repr(target))


def test_saturating_stores_clamp(device):
    bench = Bench(device)
    numbers = np.array([-(2**31), -129, -9, -8, -1, 0, 7, 8, 16, 256, 2**31 - 1])
    source = device.upload(numbers, "i32")
    narrow = ["Int4x8", "UInt4", "Int8", "UInt32", dtypes.IntFormat("Int27", 27)]
    targets = [
        copy_through_a_tile(bench, source, device.empty(11, dtype), "i32", saturate=True)
        for dtype in narrow
    ]
    floats = device.upload([np.inf, -2.5, 3e9, 3.5], "f32")
    rounded = [
        copy_through_a_tile(bench, floats, device.empty(4, dtype), saturate=True)
        for dtype in ("Int8", "Int32", "Float")
    ]
    bench.run()
    for target in targets:
        limits = dtypes.number_format(target.dtype)
        assert_same(target.values(), numbers.clip(limits.min, limits.max), target)
    assert_same(rounded[0].values(), [127, -2, 127, 4])
    assert_same(rounded[1].values(), [2**31 - 1, -2, 2**31 - 1, 4])
    assert_same(rounded[2].values(), [np.finfo(np.float32).max, -2.5, 3e9, 3.5])
