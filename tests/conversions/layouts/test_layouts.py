"""Other stacks' layouts, against decoders that are written out here."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversions import BlockFormat, BlockTensor, TensorFile, quantize, save
from dtypes import InvalidTypeError, InvalidValueError

E4M3 = ml_dtypes.float8_e4m3fn
FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

# Each array's type and shape for a tensor of shape (3, 256).
STORED = {
    ("gguf", "mxfp4"): {"weight": (np.uint8, (3, 136))},
    ("gguf", "nvfp4"): {"weight": (np.uint8, (3, 144)), "scale": (np.float32, (1,))},
    ("gpt-oss", "mxfp4"): {"blocks": (np.uint8, (3, 8, 16)), "scales": (np.uint8, (3, 8))},
    ("modelopt", "nvfp4"): {
        "weight": (np.uint8, (3, 128)),
        "weight_scale": (E4M3, (3, 16)),
        "weight_scale_2": (np.float32, ()),
    },
    ("compressed-tensors", "nvfp4"): {
        "weight_packed": (np.uint8, (3, 128)),
        "weight_scale": (E4M3, (3, 16)),
        "weight_global_scale": (np.float32, (1,)),
    },
    ("compressed-tensors", "mxfp4"): {
        "weight_packed": (np.uint8, (3, 128)),
        "weight_scale": (np.uint8, (3, 8)),
    },
    ("deepseek", "fp8_128x128"): {
        "weight": (E4M3, (3, 256)),
        "weight_scale_inv": (np.float32, (1, 2)),
    },
    ("deepseek", "fp8_1x128"): {
        "weight": (E4M3, (3, 256)),
        "weight_scale_inv": (np.float32, (3, 2)),
    },
}
every_layout = pytest.mark.parametrize(("name", "fmt"), STORED)
four_bit_layouts = pytest.mark.parametrize(
    ("name", "fmt"), [pair for pair in STORED if pair[0] != "deepseek"]
)


def sample(name, fmt, shape=(3, 256)):
    divides = (name, fmt) == ("compressed-tensors", "nvfp4")
    values = np.random.default_rng(1).standard_normal(shape, np.float32)
    return quantize(values, fmt, recipe="compressed_tensors" if divides else None)


def their_values(name, fmt, arrays):
    """What the stack's own reader computes, flattened."""
    data, *rest = arrays.values()
    if name == "deepseek":
        scales = np.repeat(rest[0], 128, axis=1)
        return (data.astype(np.float32) * scales).ravel()
    size = 32 if fmt == "mxfp4" else 16
    if name == "gguf":
        blocks = 1 if fmt == "mxfp4" else 4
        records = data.reshape(-1, 17 if fmt == "mxfp4" else 36)
        scales, body = records[:, :blocks], records[:, blocks:].reshape(-1, size // 2)
        codes = np.hstack([body % 16, body // 16])
    else:
        scales, codes = rest[0], np.stack([data % 16, data // 16], axis=-1)
    if fmt == "mxfp4":
        units = np.ldexp(np.float32(1), scales.astype(int) - 127)
    else:
        units = scales.view(E4M3).astype(np.float32)
        units = units / rest[-1] if name == "compressed-tensors" else units * rest[-1]
    return (FP4[codes].reshape(-1, size) * units.reshape(-1, 1)).ravel()


@every_layout
def test_arrays_have_the_stacks_names_types_and_values(name, fmt):
    tensor = sample(name, fmt)
    arrays = tensor.to_layout(name)
    assert {key: (array.dtype, array.shape) for key, array in arrays.items()} == STORED[name, fmt]
    assert their_values(name, fmt, arrays).tobytes() == tensor.dequantize().tobytes()


@every_layout
@given(lead=st.lists(st.integers(0, 3), max_size=3), records=st.integers(0, 3))
def test_round_trip_is_lossless(name, fmt, lead, records):
    tensor = sample(name, fmt, (*lead, 64 * records))
    assert BlockTensor.from_layout(name, tensor.to_layout(name), fmt) == tensor


@every_layout
def test_nothing_shares_memory(name, fmt):
    tensor = sample(name, fmt)
    arrays = tensor.to_layout(name)
    back = BlockTensor.from_layout(name, arrays, fmt)
    for array in arrays.values():
        array[...] = 0
    assert back == tensor == sample(name, fmt)


@every_layout
def test_a_checkpoint_holds_many_tensors_under_prefixes(name, fmt, tmp_path):
    up, down = sample(name, fmt), sample(name, fmt, (2, 64))
    arrays = up.to_layout(name, prefix="up.") | down.to_layout(name, prefix="down.")
    save(tmp_path / "model", arrays | {"up.input_scale": np.float32(1)})
    file = TensorFile(tmp_path / "model")
    assert BlockTensor.from_layout(name, file, fmt, prefix="up.") == up
    assert BlockTensor.from_layout(name, file, fmt, prefix="down.") == down


def test_gguf_pairs_an_element_with_the_one_half_a_block_later():
    values = np.zeros(32)
    values[[0, 1, 16]] = 6, 0.5, 1
    stored = quantize(values, "mxfp4").to_layout("gguf")["weight"]
    assert stored.tobytes() == b"\x7f\x27\x01" + bytes(14)


def test_a_stored_global_scale_divides_in_compressed_tensors():
    arrays = {
        "weight_packed": np.full((1, 8), 0x77, np.uint8),
        "weight_scale": np.array([[448]], E4M3),
        "weight_global_scale": np.float32([2688]),
    }
    tensor = BlockTensor.from_layout("compressed-tensors", arrays, "nvfp4")
    assert tensor.dequantize().tolist() == [[1.0] * 16]


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        ("modelopt", "compressed-tensors"),
        ("torchao", "compressed-tensors"),
        ("compressed_tensors", "modelopt"),
        ("compressed_tensors", "gguf"),
    ],
)
def test_a_global_scale_is_inverted_only_exactly_or_on_request(recipe, name):
    values = np.linspace(-3, 3, 64)
    exact = quantize(values, "nvfp4", recipe=recipe, global_scale=0.25)
    back = BlockTensor.from_layout(name, exact.to_layout(name), "nvfp4")
    assert (back.global_scale, back.global_divides) == (4, not exact.global_divides)
    assert back.dequantize().tobytes() == exact.dequantize().tobytes()

    tensor = quantize(values, "nvfp4", recipe=recipe)
    with pytest.raises(InvalidValueError, match=r"reciprocal.*allow_inexact=True"):
        tensor.to_layout(name)
    back = BlockTensor.from_layout(name, tensor.to_layout(name, allow_inexact=True), "nvfp4")
    np.testing.assert_allclose(back.dequantize(), tensor.dequantize(), rtol=2**-21)


def test_a_reciprocal_beyond_float32_is_always_refused():
    tensor = quantize(np.zeros(16), "nvfp4", global_scale=2.0**-130)
    with pytest.raises(InvalidValueError, match="beyond float32"):
        tensor.to_layout("compressed-tensors", allow_inexact=True)


@four_bit_layouts
@pytest.mark.parametrize("length", [1, 24, 70])
def test_short_rows_are_padded_only_on_request(name, fmt, length):
    tensor = sample(name, fmt, (2, length))
    with pytest.raises(InvalidValueError, match=r"cannot record the shape.*allow_inexact=True"):
        tensor.to_layout(name)
    arrays = tensor.to_layout(name, allow_inexact=True)
    padded = their_values(name, fmt, arrays).reshape(2, -1)
    assert padded[:, :length].tolist() == tensor.dequantize().tolist()
    assert not padded[:, length:].any()
    assert BlockTensor.from_layout(name, arrays, fmt, count=length) == tensor


def test_count_drops_padding_of_any_content_and_no_whole_block():
    arrays = quantize(np.full(64, -6), "mxfp4").to_layout("gpt-oss")
    trimmed = BlockTensor.from_layout("gpt-oss", arrays, "mxfp4", count=33)
    assert trimmed == quantize(np.full(33, -6), "mxfp4")
    for count in (32, 65):
        with pytest.raises(InvalidValueError, match="from 33 to 64"):
            BlockTensor.from_layout("gpt-oss", arrays, "mxfp4", count=count)


@pytest.mark.parametrize("fmt", ["fp8_128x128", "fp8_1x128"])
def test_deepseek_keeps_short_blocks_and_nan_scales(fmt):
    values = np.ones((130, 131))
    values[129, 130] = np.nan
    tensor = quantize(values, fmt)
    assert BlockTensor.from_layout("deepseek", tensor.to_layout("deepseek"), fmt) == tensor


@pytest.mark.parametrize("name", ["gguf", "gpt-oss", "compressed-tensors"])
def test_a_nan_scale_that_readers_misread_passes_only_on_request(name):
    tensor = quantize([1] * 63 + [np.inf], "mxfp4")
    with pytest.raises(InvalidValueError, match="255 at index 1 is NaN"):
        tensor.to_layout(name)
    arrays = tensor.to_layout(name, allow_inexact=True)
    with pytest.raises(InvalidValueError, match="255 at index 1 is NaN"):
        BlockTensor.from_layout(name, arrays, "mxfp4")
    assert BlockTensor.from_layout(name, arrays, "mxfp4", allow_inexact=True) == tensor


def test_only_gguf_misreads_a_nan_e4m3_scale():
    scales = np.uint8([1, 2, 0x7F, 4])
    tensor = BlockTensor(np.zeros(32, np.uint8), scales, "nvfp4", (64,), global_scale=1)
    assert BlockTensor.from_layout("modelopt", tensor.to_layout("modelopt"), "nvfp4") == tensor
    with pytest.raises(InvalidValueError, match="127 at index 2 is NaN"):
        tensor.to_layout("gguf")


def test_arrays_may_come_as_bytes_or_in_their_own_type():
    tensor = sample("modelopt", "nvfp4")
    arrays = {
        "weight": tensor.codes().view(ml_dtypes.float4_e2m1fn),
        "weight_scale": np.asfortranarray(tensor.scales),
        "weight_scale_2": float(tensor.global_scale),
    }
    assert BlockTensor.from_layout("modelopt", arrays, "nvfp4") == tensor
    arrays = {"weight": np.uint8([[0x38]]), "weight_scale_inv": np.array([[3]], ml_dtypes.bfloat16)}
    assert BlockTensor.from_layout("deepseek", arrays, "fp8_128x128").dequantize() == 3


@pytest.mark.parametrize(
    ("name", "fmt", "changes", "message"),
    [
        ("gguf", "mxfp4", {"weight": np.zeros((3, 18), np.uint8)}, "17-byte"),
        ("gguf", "nvfp4", {"weight": np.zeros((3, 9), np.uint8)}, "36-byte"),
        ("gguf", "mxfp4", {"weight": np.uint8(0)}, "rows of whole"),
        ("gpt-oss", "mxfp4", {"blocks": np.zeros((3, 128), np.uint8)}, "blocks, 16"),
        ("gpt-oss", "mxfp4", {"scales": np.zeros((8, 3), np.uint8)}, r"'scales'.*\(3, 8\)"),
        ("gpt-oss", "mxfp4", {"scales": np.zeros((3, 8), E4M3)}, "UInt8 or E8M0"),
        ("modelopt", "nvfp4", {"weight": np.zeros((3, 127), np.uint8)}, "multiple of 16"),
        ("modelopt", "nvfp4", {"weight_scale": np.ones((3, 16), np.float32)}, "is Float"),
        ("modelopt", "nvfp4", {"weight_scale": -np.ones((3, 16), E4M3)}, "UE4M3"),
        ("modelopt", "nvfp4", {"weight_scale_2": 0.1}, "float32 holds exactly"),
        ("modelopt", "nvfp4", {"weight_scale_2": np.float32([1, 2])}, "one value"),
        ("modelopt", "nvfp4", {"weight_scale_2": np.float32(0)}, "positive"),
        ("deepseek", "fp8_1x128", {"weight_scale_inv": np.ones((3, 2), np.uint8)}, "floats"),
        (
            "deepseek",
            "fp8_1x128",
            {"weight": np.ones((3, 256), ml_dtypes.float8_e5m2)},
            "must be FP8",
        ),
    ],
)
def test_arrays_that_do_not_fit_are_refused(name, fmt, changes, message):
    arrays = sample(name, fmt).to_layout(name) | changes
    with pytest.raises(InvalidValueError, match=message):
        BlockTensor.from_layout(name, arrays, fmt)


def test_bad_arguments_are_refused():
    values = np.ones((32, 32))
    tensor = quantize(values, "mxfp4")
    with pytest.raises(InvalidValueError, match="'mlx'; use compressed-tensors, modelopt"):
        tensor.to_layout("mlx")
    with pytest.raises(InvalidValueError, match="nvfp4, not mxfp4"):
        tensor.to_layout("modelopt")
    with pytest.raises(InvalidValueError, match="built-in"):
        quantize(values, BlockFormat("mxfp4", "fp4", 16, "e8m0")).to_layout("gguf")
    with pytest.raises(InvalidValueError, match="along axis 0"):
        quantize(values, "mxfp4", axis=0).to_layout("gguf", allow_inexact=True)
    with pytest.raises(InvalidValueError, match=r"shape \(\)"):
        quantize(1, "fp8_1x128").to_layout("deepseek")
    with pytest.raises(InvalidValueError, match="'blocks' is missing; `prefix`"):
        BlockTensor.from_layout("gpt-oss", tensor.to_layout("gguf"), "mxfp4")
    with pytest.raises(InvalidTypeError, match="not ndarray"):
        BlockTensor.from_layout("gguf", tensor.data, "mxfp4")
    with pytest.raises(InvalidTypeError, match="True or False"):
        tensor.to_layout("gguf", allow_inexact="no")


@pytest.mark.parametrize(
    ("name", "head", "tail"),
    [
        ("q4_0", "0038 80 8f", "88"),
        ("q4_1", "0038 00c4 80 8f", "88"),
        ("q8_0", "0828 81 6f", "00"),
    ],
)
def test_gguf_records_with_half_scales(name, head, tail):
    tensor = quantize([[-4, 3.5] + [0] * 30], name)
    record = tensor.to_layout("gguf")["weight"]
    assert record.tobytes() == bytes.fromhex(head + tail * (30 if name == "q8_0" else 14))
    assert BlockTensor.from_layout("gguf", {"weight": record}, name) == tensor


@pytest.mark.parametrize("layout", ["modelopt", "gguf"])
def test_each_matrix_keeps_its_global_scale(layout):
    experts = quantize(np.ones((2, 3, 64)) * [[[1]], [[5]]], "nvfp4", global_scale="matrix")
    assert BlockTensor.from_layout(layout, experts.to_layout(layout), "nvfp4") == experts


@pytest.mark.parametrize("fmt", ["int4_1x128", "uint4_1x128"])
@pytest.mark.parametrize("shape", [(3, 130), (2, 5, 128), (0, 128)])
def test_packed_integers_have_any_number_of_rows_and_matrices(fmt, shape):
    tensor = sample("compressed-tensors", fmt, shape)
    arrays = tensor.to_layout("compressed-tensors", allow_inexact=True)
    assert BlockTensor.from_layout("compressed-tensors", arrays, fmt, count=shape[-1]) == tensor
    with pytest.raises(InvalidValueError, match="only in matrices"):
        quantize(np.ones(128), fmt).to_layout("compressed-tensors")


def test_arrays_may_have_any_byte_order():
    tensor = sample("compressed-tensors", "uint4_1x128")
    arrays = tensor.to_layout("compressed-tensors")
    swapped = {key: array.astype(array.dtype.newbyteorder()) for key, array in arrays.items()}
    assert BlockTensor.from_layout("compressed-tensors", swapped, tensor.format) == tensor


def test_the_stacks_modules_load_on_first_use():
    script = "import sys, conversions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"conversions._layouts.stacks", "conversions.checkpoints"} & set(loaded)
