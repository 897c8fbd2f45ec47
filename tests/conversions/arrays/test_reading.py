"""Containers that NumPy reads with a loss, and other libraries' arrays."""

import re
from collections import UserList, deque

import numpy as np
import pytest

from conversions import codec_source, decode, encode, pack, quantize, transcode, unpack
from conversions._cast.options import NAN_POLICIES, ROUNDINGS
from conversions._native.portable.source import TAKEN_NAMES, c_fields
from dtypes import InvalidTypeError, number_format


class Indexed:
    """A sequence to NumPy, though no subclass of `Sequence`."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("container", [UserList, Indexed, deque])
def test_any_sequence_keeps_a_large_integer(container):
    values = container([2**53 + 1, 1.0])
    assert encode(values, "int64").tolist() == [2**53 + 1, 1]
    assert encode([values], "int64").tolist() == [[2**53 + 1, 1]]
    with pytest.raises(InvalidTypeError, match="masked"):
        encode(container([np.ma.array([1.0], mask=[True])]), "fp8")


@pytest.mark.parametrize("item", ["<i4", ">i4"])
@pytest.mark.parametrize("dtype", ["FP4x8", "FP6x16", "Halfx2", "Bool64", "ComplexFloat"])
def test_int32_words_are_read_by_their_bits(dtype, item, engine):
    words = np.uint32([[0xB234B5F1, 1, 2**31] * 2])
    signed = words.astype(item)
    assert decode(signed, dtype, engine=engine).tobytes() == decode(words, dtype).tobytes()
    wide = transcode(signed, dtype, "ComplexDouble", engine=engine)
    assert wide.tolist() == transcode(words, dtype, "ComplexDouble").tolist()


def test_signed_bytes_unpack_and_signed_complex_words_pack(engine):
    assert unpack(np.int8([-15]), "fp4", engine=engine).tolist() == [1, 15]
    assert pack(np.int32([-1, 0]), "ComplexFloat", engine=engine).tolist() == [255] * 4 + [0] * 4


def test_python_and_the_header_agree_on_names():
    text = re.sub(r"/\*.*?\*/", "", codec_source(), flags=re.S)
    (members,) = re.findall(r"\{([^{}]*)\} dt_format;", text)
    assert tuple(re.findall(r"(\w+)[,;]", members)) == c_fields(number_format("fp8"))._fields
    assert set(re.findall(r"\bdt_(?:en|de)code_(\w+)", text)) == set(TAKEN_NAMES)
    for prefix, names in (("DT_", ROUNDINGS), ("DT_NAN_", NAN_POLICIES)):
        assert f"enum {{ {', '.join(prefix + name.upper() for name in names)} }}" in text


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
def test_tensors_that_are_not_plain_memory_are_refused():
    import torch
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    x = torch.ones(2, 32)
    for tensor, advice in [
        (torch.nested.nested_tensor([x[0], x[1, :3]]), "unbind"),
        (torch.nested.nested_tensor([x[0], x[1, :3]], layout=torch.jagged), "unbind"),
        (torch.masked.masked_tensor(x, x > 0), "to_tensor"),
        (MXTensor.to_mx(x, torch.float8_e4m3fn, 32), "dequantize"),
        (torch.nn.UninitializedParameter(), "uninitialized"),
        (x.to("meta"), "cpu"),
    ]:
        for given in (tensor, [tensor]):
            for call, dtype in ((encode, "fp8"), (decode, "fp8"), (quantize, "mxfp4")):
                with pytest.raises(InvalidTypeError, match=advice):
                    call(given, dtype)
    with pytest.raises(InvalidTypeError, match="storage"):
        torch.vmap(lambda row: encode(row, "fp8"))(x)


@pytest.mark.peers
def test_tensors_in_a_list_are_read_like_tensors_alone():
    import torch

    assert encode([torch.nn.Parameter(torch.ones(1).bfloat16())], "fp4").tolist() == [[2]]
    tiny = torch.tensor(2.0**-149)
    assert torch.set_flush_denormal(True)
    try:
        assert encode([tiny, 0.0], "float32").tolist() == [1, 0]
    finally:
        torch.set_flush_denormal(False)
