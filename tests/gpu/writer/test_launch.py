"""A launch binds sizes from its tensors, and checks what the kernel assumes."""

import numpy as np
import pytest

import conversions
from dtypes import InvalidTypeError, InvalidValueError
from gpu import KernelWriter, TensorSampler, TileInfo
from tests.gpu.writer.helpers import Bench, assert_same


def quantizer():
    """Scales a matrix into FP4, in blocks at 0, L, L + 16 ... for L = dim0 % 16."""
    writer = KernelWriter("quantize")
    source, target = writer.tensor("source", "f32", (None, None)), writer.tensor("target", "FP4x8")
    gain, shift = writer.scalar("gain", "f32"), writer.scalar("shift", "i32", multiple_of=8)
    sampler = TensorSampler(mode_x="overlapping_min", mode_y="clamp_to_border_max_only")
    where = {"x": (writer.global_id(0) * 16 - shift).maximum(0), "y": writer.global_id(1) * 2}
    tile = writer.tile("tile", TileInfo("f32", 2, 16))
    writer.load(tile, source, sampler, **where)
    writer.store(tile * gain, target, sampler, **where)
    return writer


def test_one_kernel_serves_every_shape(device):
    kernel, rng = quantizer().compile(device), np.random.default_rng(0)
    for rows, columns in [(1, 8), (5, 40), (4, 32)]:
        values = rng.normal(size=(rows, columns)).astype(np.float32)
        target, grid = device.empty(values.shape, "FP4x8"), (-(-columns // 16), -(-rows // 2))
        seconds = kernel(device.upload(values, "f32"), target, 2, -columns % 16, grid=grid)
        np.testing.assert_array_equal(target.read(), conversions.encode(values * 2, "FP4x8"))
        assert seconds >= 0


def test_wrong_arguments_are_refused(device, emulator):
    kernel = quantizer().compile(device)
    good = [device.empty((2, 16), "f32"), device.empty((2, 16), "FP4x8"), 1.0, 0]
    for error, message, index, wrong in [
        (InvalidTypeError, "'source' must be a gpu.Buffer", 0, np.zeros((2, 16))),
        (
            InvalidTypeError,
            "'source' must be a gpu.Buffer",
            0,
            emulator.empty_image((2, 16), "f32"),
        ),
        (InvalidValueError, r"shape \(None, None\)", 0, device.empty(32, "f32")),
        (InvalidValueError, "a dimension holds at most", 0, device.empty((0, 2**31), "f32")),
        (InvalidTypeError, "declared as FP4x8", 1, device.empty((2, 16), "FP4")),
        (InvalidValueError, "rows of 20 values.*share a word", 1, device.empty((2, 20), "FP4x8")),
        (InvalidTypeError, "scalar 'gain': expected", 2, "1"),
        (InvalidTypeError, "scalar 'shift': 8.0 is not", 3, 8.0),
        (InvalidValueError, "does not fit Int32", 3, 2**31),
        (InvalidValueError, "multiple of 8, but is 4", 3, 4),
    ]:
        with pytest.raises(error, match=message):
            kernel(*good[:index], wrong, *good[index + 1 :], grid=1)
    with pytest.raises(InvalidTypeError, match=r"takes \(source, target, gain, shift\)"):
        kernel(*good[:3], grid=1)
    with pytest.raises(InvalidValueError, match=r"never reads global_id\(2\)"):
        kernel(*good, grid=(1, 1, 2))
    with pytest.raises(InvalidValueError, match="too long"):
        kernel(*good, grid=2**31)


def test_dims_scalars_and_unused_tensors(device):
    writer = KernelWriter()
    measured, out = writer.tensor("measured", "fp8"), writer.tensor("out", "f32")
    fixed = writer.tensor("fixed", "fp8", (3, None))
    scalars = [writer.scalar(name, name) for name in ("bool", "int8", "u32", "f16")]
    numbers = [*map(measured.dim, range(4)), *map(fixed.dim, range(3)), *scalars]
    for index, number in enumerate(numbers):
        writer.store(number.cast("f32"), out, x=index)
    kernel = writer.compile(device)
    writer.scalar("later", "i32")  # It must not change the compiled kernel.

    result, five_axes = device.empty(len(numbers), "f32"), device.empty((2, 3, 4, 5, 6), "fp8")
    given = [True, -128, np.uint32(2**31), 0.1]
    kernel(five_axes, result, device.empty((3, 9), "fp8"), *given, grid=1)
    assert_same(result.values(), [6, 5, 4, 6, 9, 3, 1, 1, -128, 2**31, np.float16(0.1)])
    with pytest.raises(InvalidValueError, match=r"shape \(3, None\)"):
        kernel(five_axes, result, device.empty((4, 9), "fp8"), *given, grid=1)


def test_one_image_cannot_be_both_source_and_target(device):
    bench, image = Bench(device), device.empty_image(4, "f16")
    tile = bench.tile(TileInfo("f32", 1, 4))
    bench.writer.load(tile, bench.tensor(image), TensorSampler("image"))
    bench.writer.store(tile, bench.tensor(image), TensorSampler("image"))
    with pytest.raises(InvalidValueError, match="both load and store"):
        bench.run()
