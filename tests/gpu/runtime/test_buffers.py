"""Buffers hold exactly the codes that `conversions.encode` gives."""

import copy
import pickle

import numpy as np
import pytest

import conversions
from dtypes import DataType, InvalidTypeError, InvalidValueError, number_format

TYPES = [dtype for dtype in DataType if dtype is not DataType.NONE]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (1,), (67,), (2, 3, 17)], ids=str)
def test_every_type_travels_both_ways(device, shape):
    values = np.random.default_rng(0).integers(0, 2, shape).astype(np.float32)
    for dtype in TYPES:
        codes = np.asarray(conversions.encode(values, dtype, saturate=True))
        buffer = device.upload(values, dtype, saturate=True)
        assert (buffer.shape, buffer.dtype, buffer.nbytes) == (shape, dtype, codes.nbytes)
        np.testing.assert_array_equal(buffer.read(), codes, strict=True)
        rounded = conversions.round_to(values, dtype, saturate=True)
        np.testing.assert_array_equal(buffer.values(), rounded, strict=True)
        np.testing.assert_array_equal(device.empty(shape, dtype).read(), codes * 0, strict=True)
        if shape:
            again = device.upload_codes(codes, dtype, count=shape[-1])
            assert again.shape == shape
            np.testing.assert_array_equal(again.read(), codes, strict=True)


def test_packed_rows_are_padded_words(device):
    buffer = device.upload([[0.5, 1, -6], [6, 0, 0]], "FP4x8")
    assert buffer.read().tolist() == [[0xF21], [0x7]]
    assert buffer.device is device
    assert repr(buffer) == f"<Buffer FP4x8 (2, 3) on {device.name}>"
    assert device.upload_codes(buffer.read(), "FP4x8").shape == (2, 8)
    assert device.upload_codes([[], []], "FP4x8").shape == (2, 0)


@pytest.mark.parametrize("item", ["u4", ">u4", "i4", "u8", "i8"])
@pytest.mark.parametrize(("dtype", "count"), [("FP4x8", 3), ("FP6x16", 7), ("Bool32", 5)])
def test_the_host_and_the_device_take_the_same_words(device, dtype, count, item):
    stray = np.full((2, 3 if dtype == "FP6x16" else 1), 0xF1234567, np.uint32)
    words = stray.astype(item)
    values = conversions.decode(stray, dtype, count=count)
    on_host = conversions.EncodedArray(words, dtype, count=count)
    np.testing.assert_array_equal(on_host.decode(), values, strict=True)
    uploaded = device.upload_codes(words, dtype, count=count).read()
    np.testing.assert_array_equal(uploaded, conversions.encode(values, dtype), strict=True)
    assert (words == stray.astype(item)).all()


def test_a_custom_format_and_encode_options(device):
    p3109 = number_format("binary8p4se")
    buffer = device.upload([1.01, -1.01], p3109, rounding="up")
    assert buffer.dtype == p3109
    assert buffer.values().tolist() == [1.125, -1.0]


def test_a_list_of_64_bit_codes_is_read_exactly(device):
    codes = [0xBFF0000000000001, 1]
    assert device.upload_codes(codes, "f64").read().tolist() == codes


def test_an_object_that_numpy_cannot_read_is_refused(device):
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            raise TypeError("unsupported scalar type")

    for upload in (device.upload, device.upload_codes):
        with pytest.raises(InvalidValueError, match="do not form an array: unsupported"):
            upload([Foreign()], "fp8")


def test_uploads_copy_and_take_any_array_layout(device):
    codes = np.arange(24, dtype=">u2").reshape(4, 6).T[::2]
    expected = codes.tolist()
    buffer = device.upload_codes(codes, "bf16")
    codes[:] = 0
    buffer.read()[:] = 0
    assert buffer.read().tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 16], "fp4"), InvalidValueError, "code 16 at index 1"),
        (([[0], [-1]], "fp8"), InvalidValueError, r"code -1 at index \(1, 0\)"),
        ((np.array([-1], np.int8), "bf16"), InvalidValueError, "code -1"),
        (([2**32], "FP4x8"), InvalidValueError, "code 4294967296"),
        (([1.0], "fp8"), InvalidTypeError, "pass unsigned integers"),
        (([[1], [1, 2]], "fp8"), InvalidValueError, "do not form an array"),
        ((np.ma.array([1]), "fp8"), InvalidTypeError, "masked"),
        ((np.zeros(4, np.uint8), "FP4x8"), InvalidTypeError, "uint32 words"),
        (([0, 0], "FP6x16"), InvalidValueError, "groups of 3"),
        (([0], "FP4x8", 9), InvalidValueError, "take 2"),
        (([0, 0], "FP4x8", 8), InvalidValueError, "take 1"),
        (([0, 0], "fp8", 1), InvalidValueError, "no padding"),
        (([0], "FP4x8", 1.0), InvalidTypeError, "count"),
        ((np.uint64([1, 1]), "Bool64"), InvalidTypeError, "uint32 words"),
    ],
)
def test_bad_codes_are_refused(device, arguments, error, message):
    codes, dtype, count, *_ = (*arguments, None)
    with pytest.raises(error, match=message):
        device.upload_codes(codes, dtype, count=count)


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        ((2, -1), InvalidValueError),
        ((0, 2**70), InvalidValueError),
        ((1,) * 70, InvalidValueError),
        (2.0, InvalidTypeError),
        ("", InvalidTypeError),
        (b"12", InvalidTypeError),
        ({3, 2}, InvalidTypeError),
        (True, InvalidTypeError),
        (None, InvalidTypeError),
    ],
)
def test_bad_shapes_are_refused(device, shape, error):
    with pytest.raises(error, match="shape"):
        device.empty(shape, "f32")


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_device_memory_cannot_be_pickled(device, duplicate):
    with pytest.raises(InvalidTypeError, match=r"keep what read\(\) gives"):
        duplicate(device.empty(1, "f32"))


def test_oversize_allocations_are_refused_before_any_work(device):
    count = device.limits.allocation_bytes + 1
    with pytest.raises(InvalidValueError, match="allocates at most"):
        device.empty(count, "fp8")
    with pytest.raises(InvalidValueError, match="allocates at most"):
        device.empty((2**25, 2**25), "fp8")
    with pytest.raises(InvalidValueError, match="allocates at most"):
        device.upload(np.broadcast_to(np.float32(1), count), "fp8")
    with pytest.raises(InvalidValueError, match="allocates at most"):
        device.upload_codes(np.broadcast_to(np.uint8(1), count), "fp8")
