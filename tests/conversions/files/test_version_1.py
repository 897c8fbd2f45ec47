"""Every release must open version_1.safetensors. Never write that file again."""

import hashlib

import ml_dtypes
import numpy as np

from conversions import BlockFormat, BlockTensor, EncodedArray, TensorFile, load, save
from dtypes import FloatFormat, IntFormat
from tests.conversions.files.helpers import FIXTURE, assert_identical

E2M2 = FloatFormat("e2m2", 2, 2, specials="none")
CONTENTS = {
    "bfloat16": np.array([[1.5, -2]], ml_dtypes.bfloat16),
    "bool": np.array([True, False, True]),
    "complex128": np.array([1 + 2j]),
    "e3m4": np.array(0.25, ml_dtypes.float8_e3m4),
    "e8m0": np.array([0.5, 128], ml_dtypes.float8_e8m0fnu),
    "empty": np.zeros((0, 3), np.float32),
    "fp4_even": np.array([0.5, 1], ml_dtypes.float4_e2m1fn),
    "fp4_odd": np.array([[0.5, 1, 6], [-1, -2, -3]], ml_dtypes.float4_e2m1fn),
    "fp6": np.array([0.125, 0.25, 0.375, 0.5, 0.625], ml_dtypes.float6_e2m3fn),
    "fp8": np.array([1, -448], ml_dtypes.float8_e4m3fn),
    "int4": np.array([-8, 7, -1], ml_dtypes.int4),
    "custom_float": EncodedArray([1, 15, 31], E2M2),
    "custom_int": EncodedArray([1, 2047, 4095], IntFormat("int12", 12)),
    "tf32": EncodedArray([0x1FC00], "tf32"),
    "words": EncodedArray(np.uint32([[0x321]]), "fp4x8", count=3),
    "mxfp4": BlockTensor(np.uint8([[0x21, 0xF7]]), np.uint8([[128]]), "mxfp4", (1, 4)),
    "mxfp4.scales": np.int16([7]),
    "mxfp6": BlockTensor(np.uint8([[8], [16]]), np.uint8([[126]]), "mxfp6_e2m3", (2, 1), axis=0),
    "nvfp4": BlockTensor(
        *(np.uint8([0x27, 0x01]), np.uint8([0x7E]), "nvfp4", (3,)),
        global_scale=896,
        global_divides=True,
    ),
    "tiles": BlockTensor(np.uint8([[0x38, 0xC0]]), np.float32([[3]]), "fp8_128x128", (1, 2)),
    "custom_blocks": BlockTensor(
        *(np.uint8([[4]]), np.uint16([[0x4000]]), BlockFormat("mine", E2M2, (2, 4), "f16"), (1, 1)),
        global_scale=0.25,
    ),
}
BLOCK_VALUES = {
    "mxfp4": [[1, 2, 12, -12]],
    "mxfp6": [[0.5], [1]],
    "nvfp4": [3, 0.5, 0.25],
    "tiles": [[3, -6]],
    "custom_blocks": [[0.5]],
}


def test_the_fixture_is_unchanged():
    assert hashlib.sha256(FIXTURE.read_bytes()).hexdigest().startswith("b6913cba646a6d38")


def test_the_fixture_opens():
    tensors = load(FIXTURE)
    assert tensors.keys() == CONTENTS.keys()
    for name, wanted in CONTENTS.items():
        assert_identical(tensors[name], wanted)
    assert {name: tensors[name].dequantize().tolist() for name in BLOCK_VALUES} == BLOCK_VALUES
    assert TensorFile(FIXTURE).metadata == {"note": "format version 1"}


def test_the_same_tensors_give_the_same_bytes(path):
    save(path, CONTENTS)
    first = path.read_bytes()
    save(path, dict(reversed(load(FIXTURE).items())))
    assert path.read_bytes() == first
