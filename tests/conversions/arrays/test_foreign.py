"""Any DLPack array is read, in every type that DLPack has, and its memory is held and freed."""

import ctypes
import gc
import struct
import weakref

import numpy as np
import pytest

import dtypes
from conversions import BlockTensor, decode, encode, load, pack, quantize, round_to, save, unpack
from conversions._internal import as_array
from conversions.arithmetic import add, matmul
from conversions.testing import explain
from dtypes import DataType, InvalidTypeError, InvalidValueError

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
NAMES = [ctypes.create_string_buffer(name) for name in (b"dltensor", b"dltensor_versioned")]
READ_ONLY, PADDED = 1, 4


class Producer:
    """Writes dlpack.h's structs by hand, and counts the calls of their deleter.

    With `flags` of None it is from before DLPack 1.0, and takes none of its keywords.
    """

    def __init__(self, data, code, shape, strides=None, flags=0, device=1):
        self.data, self.flags, self.device, self.freed = data, flags, device, 0
        self.deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.delete)
        self.sizes = np.array([shape, strides or shape], np.int64)
        sizes = self.sizes.ctypes.data, self.sizes[1].ctypes.data if strides else 0
        tensor = struct.pack(
            "PiiiBBHPPQ", data.ctypes.data - 3, device, 0, len(shape), *code, *sizes, 3
        )
        owner = struct.pack("PP", 0, ctypes.cast(self.deleter, ctypes.c_void_p).value)
        versioned = struct.pack("II", 1, 1) + owner + struct.pack("Q", flags or 0) + tensor
        self.struct = ctypes.create_string_buffer(tensor + owner if flags is None else versioned)
        ALIVE.append(self)

    def delete(self, address):
        self.freed += address == ctypes.addressof(self.struct)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, *, stream=None, **newer):
        if newer and self.flags is None:
            raise TypeError("unexpected keyword")
        return new_capsule(self.struct, NAMES[self.flags is not None], None)


ALIVE = []  # a deleter must outlast every view
FP4, FP4_PAIRS = (17, 4, 1), (17, 4, 2)


def dlpack_types():
    for dtype in DataType:
        try:
            yield dtype, dtypes.dlpack_code(dtype)
        except InvalidValueError:
            continue


@pytest.mark.parametrize(("dtype", "code"), list(dlpack_types()), ids=str)
def test_every_type(dtype, code):
    layout, lanes = dtypes.element_layout(dtype), code[2]
    lane = dtype if layout.is_complex else layout.lane_dtype
    numbers = np.random.default_rng(0).normal(size=(3, 5 * lanes)) * 2
    values = round_to(np.abs(numbers) if lane is DataType.E8M0 else numbers, lane, saturate=True)
    if code[1] < 8:  # one stream of bits, whose rows need not start on a byte
        data = pack(encode(values, lane).ravel(), lane)
    else:
        data = values.astype(dtypes.numpy_dtype(lane))
    array = as_array(Producer(data, code, (3, 5)), "values")
    assert array.dtype == dtypes.numpy_dtype(lane)
    assert np.array_equal(array.astype(values.dtype), values)
    assert code[1] < 8 or array.ctypes.data == data.ctypes.data
    corner = as_array(Producer(data, code, (2, 3), (2, 5)), "values").astype(values.dtype)
    assert np.array_equal(corner, values.reshape(3, 5, -1)[:, :3:2].swapaxes(0, 1).reshape(2, -1))
    assert as_array(Producer(data, code, (0, 2)), "values").shape == (0, 2 * lanes)
    assert as_array(Producer(data, code, ()), "values").shape == (() if lanes == 1 else (lanes,))


@pytest.mark.parametrize("flags", [None, 0, READ_ONLY])
def test_the_memory_is_freed_once_after_the_last_view(flags):
    producer = Producer(np.arange(32, dtype=np.uint8), (1, 8, 1), (2, 16), flags=flags)
    tensor = BlockTensor(producer, np.full((2, 1), 127, np.uint8), "mxfp4", (2, 32))
    row = tensor.data[1]
    assert np.shares_memory(row, producer.data)
    assert row.flags.writeable == (flags == 0)
    del tensor
    gc.collect()
    assert producer.freed == 0
    del row
    assert producer.freed == 1
    encode(producer, "fp8")
    assert producer.freed == 2


def test_packed_fp4_is_values_codes_or_data(tmp_path):
    values = np.tile([0.5, 1, -6, 3], (2, 8))
    tensor = quantize(values, "mxfp4")
    for code, shape in ((FP4, (2, 32)), (FP4_PAIRS, (2, 16))):
        given = Producer(tensor.data, code, shape)
        assert np.array_equal(round_to(given, "fp8"), values)
        assert np.array_equal(decode(given, "fp4"), values)
        assert np.array_equal(unpack(given, "fp4"), tensor.codes())
        assert np.array_equal(add(given, given, "fp8"), 2 * values)
        assert np.array_equal(matmul(given, given, transpose_b=True), values @ values.T)
        assert explain(values, given, "fp4").matches
        assert explain(values, (given, tensor.scales), "mxfp4").matches
        assert np.shares_memory(
            BlockTensor(given, tensor.scales, "mxfp4", (2, 32)).data, given.data
        )
        save(tmp_path / "x.safetensors", {"x": given})
        assert load(tmp_path / "x.safetensors")["x"].tolist() == values.tolist()
        with pytest.raises(InvalidValueError, match="data is float4"):
            BlockTensor(given, np.ones((2, 1), "f4"), "nf4", (2, 32))
    padded = Producer(tensor.codes(), FP4, (2, 32), flags=PADDED)
    assert np.array_equal(round_to([padded], "fp8"), [values])


def test_a_library_copies_from_its_device_or_is_refused():
    class OnDevice:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, dl_device, max_version):
            assert dl_device == (1, 0)
            return np.array([1.2]).__dlpack__()

    assert round_to(OnDevice(), "fp4").tolist() == [1]
    data = np.zeros(4, np.float32)
    assert encode(Producer(data, (2, 32, 1), (4,), device=3), "fp4").tolist() == [0] * 4  # pinned
    for producer, words in [
        (Producer(data, (2, 32, 1), (4,), device=2), "stays on its device"),
        (Producer(data, (3, 64, 1), (2,)), "has no DataType"),
        (Producer(data[1:], FP4, (2,), (-1,)), "backwards"),
    ]:
        with pytest.raises(InvalidTypeError, match=words):
            encode(producer, "fp4")
        gc.collect()
        assert producer.freed == 1


def test_a_result_goes_into_a_foreign_array():
    data = np.zeros(2, np.uint8)
    encode([1, 6], "fp4", out=Producer(data, (1, 8, 1), (2,)))
    assert data.tolist() == [2, 7]
    for options in ({"flags": READ_ONLY}, {"flags": None}, {"device": 2}):
        with pytest.raises(dtypes.DTypesError, match=r"read-only|cannot write"):
            encode([0, 0], "fp4", out=Producer(data, (1, 8, 1), (2,), **options))
    with pytest.raises(InvalidTypeError, match="cannot write"):
        round_to([0, 0], "fp4", to="fp4", out=Producer(data, FP4, (2,)))


@pytest.mark.peers
def test_torch_jax_and_mlx():
    import jax.numpy as jnp
    import mlx.core as mx
    import torch

    values = np.array([[0.5, 1, 1.5], [2, -3, 4], [6, 0, -1]], np.float32)
    arrays = [jnp.asarray(values, name) for name in ("bfloat16", "float8_e3m4", "float4_e2m1fn")]
    arrays += [mx.array(values.T).astype(mx.bfloat16).T, torch.tensor(values.T).bfloat16().T]
    for array in arrays:
        assert np.array_equal(round_to(array, "fp8"), values)
        assert quantize(array, "nvfp4") == quantize(values, "nvfp4")
    assert as_array(arrays[0], "values").ctypes.data == arrays[0].unsafe_buffer_pointer()
    assert round_to(jnp.array([-8, 7], "int4"), "fp8").tolist() == [-8, 7]  # which DLPack refuses
    pairs = torch.tensor([[0x21, 0xF3]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert round_to(pairs, "fp8").tolist() == [[0.5, 1, 1.5, -6]]

    owner = np.ones(4, np.float32)
    view, alive = as_array(torch.from_numpy(owner), "values"), weakref.ref(owner)
    del owner
    assert np.shares_memory(view, alive())
    del view
    assert alive() is None

    out = torch.zeros(2, dtype=torch.bfloat16)
    round_to([1.2, 9], "fp4", to="bfloat16", out=out)
    assert out.tolist() == [1, 6]
    round_to([1.2, 9], "mxfp4", to="bfloat16", out=out)
    assert out.tolist() == [1, 8]
    with pytest.raises(InvalidTypeError, match="no gradient"):
        round_to([0, 0], "fp4", to="bfloat16", out=out.requires_grad_())
