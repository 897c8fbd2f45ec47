"""Every release must open version_2.safetensors. Never write that file again."""

import hashlib
import json

import numpy as np
import pytest
from safetensors import safe_open

from conversions import BlockFormat, BlockTensor, load, quantize, save
from tests.conversions.files.helpers import FIXTURE

SECOND = FIXTURE.with_name("version_2.safetensors")
BOOK = BlockFormat("book", "UInt2", 2, "Float", codebook=[-1, 0.1, 0.5, 2])
CONTENTS = {
    "q4_0": BlockTensor(np.uint8([0xF0, 0x09]), [0.5], "q4_0", (3,)),
    "q4_1": BlockTensor(np.uint8([0x30]), [2.0], "q4_1", (2,), offsets=[-1.0]),
    "q8_0": BlockTensor(np.int8([-128, 3]), [0.25], "q8_0", (2,)),
    "points": BlockTensor(np.uint8([[0x71]]), [[3.0]], "uint4_1x128", (1, 2), zero_points=[[16]]),
    "signed_points": BlockTensor(
        *(np.uint8([0x7F]), [1.0], BlockFormat("mine", "Int4", 2, "Float", "zero_point"), (2,)),
        zero_points=[-8],
    ),
    "book": BlockTensor(np.uint8([0b101100]), [4.0, -2.0], BOOK, (3,)),
    "bfloat16": BlockTensor(
        np.uint8([0x38]), [2.0**100], BlockFormat("rows", "FP8", "row", "BFloat16"), (1,)
    ),
    "experts": BlockTensor(
        *(np.uint8([[[0x27]], [[0x27]]]), np.ones((2, 1, 1)), "nvfp4", (2, 1, 2)),
        global_scale=[2, 0.5],
    ),
}
VALUES = {
    "q4_0": [-4, 3.5, 0.5],
    "q4_1": [-1, 5],
    "q8_0": [-32, 0.75],
    "points": [[-45, -27]],
    "signed_points": [7, 15],
    "book": [-4, 8, -1],
    "bfloat16": [2.0**100],
    "experts": [[[12, 2]], [[3, 0.5]]],
}


def described(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["gpu_dtypes"])


def test_the_fixture_is_unchanged():
    assert hashlib.sha256(SECOND.read_bytes()).hexdigest().startswith("174899559b8f0d6c")


def test_the_fixture_opens():
    tensors = load(SECOND)
    assert tensors == CONTENTS
    assert {name: tensors[name].dequantize().tolist() for name in tensors} == VALUES


@pytest.mark.parametrize("name", CONTENTS)
def test_what_version_1_cannot_say_makes_version_2(name, path):
    save(path, {name: CONTENTS[name], "old": quantize([1], "mxfp4")})
    assert described(path)["version"] == 2
    assert load(path)[name] == CONTENTS[name]


@pytest.mark.parametrize("name", ["fp8_row", "fp8_tensor", "fp8_1x128_e8m0", "fp8_128x128_e8m0"])
def test_newer_names_for_what_version_1_can_say_are_spelt_out(name, path):
    save(path, {"w": quantize([[1]], name)})
    assert described(path)["version"] == 1
    fields = described(path)["tensors"]["w"]["dtype"].keys()
    assert fields == {"name", "element", "block_size", "scale"}
    assert load(path)["w"].format == BlockFormat.get(name)
