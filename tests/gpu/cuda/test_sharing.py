"""DLPack in both directions, on memory of the host that passes for a GPU's."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import gpu
from conversions._internal import CPU, Exported
from dtypes import DataType, InvalidTypeError, InvalidValueError
from gpu._kernels import cuda_arrays
from gpu._kernels.lane_walk import Lanes
from gpu._runtime import as_imported
from tests.gpu.kernels.helpers import EVERY_TYPE, assert_same_bits, name_of, random_buffer
from tests.gpu.runtime.test_dlpack import IS_COPIED, flags_of

Foreign = pytest.importorskip("tests.gpu.cuda.stand_in").Foreign
FP4_PAIRS = (17, 4, 2)


def test_memory_is_shared_and_lives_as_long_as_the_buffer(stand_in):
    array = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    tensor, alive = Foreign(array), weakref.ref(array)
    buffer = gpu.from_dlpack(tensor)
    assert (buffer.dtype, buffer.device, tensor.streams) == (DataType.BFloat16, stand_in, [1])
    array[0, 0] = 9
    del array, tensor
    gc.collect()
    assert buffer.values().tolist() == [[9, 1, 2], [3, 4, 5]]
    del buffer
    assert alive() is None


def test_an_exported_buffer_lives_as_long_as_its_consumer(stand_in, driver):
    exported = Exported.of(stand_in.upload([1, 2], "fp8"), stream=5)
    gc.collect()
    assert driver.memory[exported.address].tolist() == [0x38, 0x40]
    del exported
    assert driver.memory == {}


@pytest.mark.parametrize(
    ("dtype", "element", "lanes", "shape", "strides"),
    [
        ("BFloat16", "BFloat16", 1, (2, 5), (5, 1)),
        ("FP8x4", "FP8", 1, (2, 5), (8, 1)),
        ("FP4x8", "FP4", 2, (2, 3), (4, 1)),
        ("Bool", "Bool", 1, (2, 5), (5, 1)),
        ("ComplexDouble", "ComplexDouble", 1, (2, 5), (5, 1)),
        ("FP4", "UInt8", 1, (2, 5), (5, 1)),
        ("FP6x16", "UInt32", 1, (2, 3), (3, 1)),
        ("Bool32", "UInt32", 1, (2, 1), (1, 1)),
    ],
)
def test_a_buffer_goes_out_as_its_type_or_else_as_codes(
    stand_in, dtype, element, lanes, shape, strides
):
    got = Exported.of(stand_in.empty((2, 5), dtype))
    assert (got.element.name, got.lanes, got.shape, got.strides) == (element, lanes, shape, strides)


@pytest.mark.parametrize("dtype", EVERY_TYPE, ids=name_of)
def test_every_type_goes_out_and_comes_back(stand_in, dtype):
    buffer = random_buffer(stand_in, (3, 64), dtype)

    class Relay:
        __dlpack__, __dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__

    assert gpu.from_dlpack(Relay()).read().tobytes() == buffer.read().tobytes()


def test_only_a_copy_is_flagged_as_one(stand_in):
    buffer = stand_in.upload([1, 2], "fp8")
    capsules = [buffer.__dlpack__(max_version=(1, 0), copy=copy) for copy in (True, False, None)]
    assert [*map(flags_of, capsules)] == [IS_COPIED, 0, 0]
    assert Exported.of(buffer, copy=True).address != Exported.of(buffer).address


def test_packed_fp4_comes_in(stand_in):
    data = np.uint8([[0x21, 0x43, 0x65, 0xF7]])
    values = gpu.from_dlpack(Foreign(data, FP4_PAIRS)).values()
    assert values.tolist() == [[0.5, 1, 1.5, 2, 3, 4, 6, -6]]


def test_what_cannot_be_shared_is_refused(stand_in):
    floats = np.zeros((4, 6), np.float32)
    with pytest.raises(InvalidValueError, match="is not contiguous"):
        gpu.from_dlpack(Foreign(floats.T))
    with pytest.raises(InvalidValueError, match="do not fill 32-bit words"):
        gpu.from_dlpack(Foreign(np.zeros((2, 3), np.uint8), FP4_PAIRS))
    with pytest.raises(InvalidTypeError, match="ndarray is not an array on a CUDA device"):
        gpu.from_dlpack(floats)
    with pytest.raises(InvalidValueError, match="out is also an input"):
        gpu.encode(Foreign(floats[:3]), "f32", out=Foreign(floats[1:]))
    floats.flags.writeable = False
    with pytest.raises(InvalidValueError, match="out is read-only"):
        gpu.encode(stand_in.empty((4, 6), "f32"), "f32", out=Foreign(floats))


def test_a_slice_is_read_in_accesses_that_suit_its_start(stand_in):
    array = np.zeros(80, np.float16)
    start = -array.ctypes.data % 16 // 2
    slices = (Foreign(array[start + skip :][:64]) for skip in (0, 1, 4))
    assert [Lanes.of(gpu.from_dlpack(x)).fields(1, 8)["unit"] for x in slices] == [16, 2, 8]


def test_strided_arrays_are_gathered(device):
    whole = np.arange(120, dtype=np.uint16).reshape(4, 5, 6)
    for view in (whole.T, whole[::2, :, :5:2], np.broadcast_to(whole[0, 0], (3, 6))):
        items, rows = as_imported(Exported.of(view))
        got = cuda_arrays.gathered(device.upload_codes(whole, "u16"), items, rows)
        assert_same_bits(got.read(), view)
    pairs = np.uint8([[0x21, 0x43, 0x65], [0xF7, 0, 1]])
    items, rows = as_imported(Exported.of(Foreign(pairs, FP4_PAIRS)))
    got = cuda_arrays.gathered(device.upload_codes(pairs, "u8"), items, rows)
    assert got.read().tolist() == [[0x654321], [0x0100F7]]


def test_any_buffer_can_be_copied_to_the_host(opencl):
    buffer = opencl.upload([[1, 2, 3], [4, 5, 6]], "Halfx2")
    assert Exported.of(buffer, dl_device=(CPU, 0)).strides == (4, 1)
    assert np.from_dlpack(buffer, device="cpu").tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(BufferError, match="only CUDA buffers share"):
        np.from_dlpack(buffer)
