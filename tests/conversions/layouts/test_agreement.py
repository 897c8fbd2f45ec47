"""`from_layout` reads what `Checkpoint` reads, and `to_layout` writes what `convert` writes."""

import numpy as np
import pytest

from conversions import BlockFormat, BlockTensor, load, quantize, save
from conversions.checkpoints import Checkpoint, convert, diff, inspect
from dtypes import IntFormat, InvalidValueError
from tests.conversions.checkpoints import samples as s
from tests.conversions.checkpoints.samples import BF16, E4M3, E5M2, E8M0, LAYER, NAME
from tests.conversions.checkpoints.test_conventions import CT, SELF_EVIDENT, TOLD, label, modelopt

VALUES = np.random.default_rng(3).standard_normal((256, 256), np.float32)
FP8_ROWS = s.ct_bytes("float", "channel", (1, 64))
RARE = [
    (CT, "", FP8_ROWS.changed(weight_zero_point=np.zeros((6, 1), E4M3))),
    ("deepseek", "", s.scaled(None, (6, 256), (1, 128), E5M2, suffix="weight_scale_inv")),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("conversions.checkpoints._row_bands.BAND", 5000)


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT + TOLD + RARE, ids=label)
def test_both_readers_give_the_same_tensor(tmp_path, layout, fmt, sample):
    tensor = Checkpoint(sample.write(tmp_path))[NAME]
    # Only a config tells AWQ's "gemv" order, and no block format holds the others.
    if not isinstance(tensor, BlockTensor) or (sample.config or {}).get("version") == "GEMV":
        for other in ("uint4_1x128", "int4_1x128", "bnb_fp4"):
            with pytest.raises(InvalidValueError, match=f"the {layout} layout of {other}: "):
                BlockTensor.from_layout(layout, sample.arrays, other)
        return
    stored = load("model.safetensors")
    read = BlockTensor.from_layout(layout, stored, tensor.format, prefix=f"{LAYER}.")
    assert read == tensor
    np.testing.assert_array_equal(read.dequantize(), sample.values)


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT + TOLD, ids=label)
def test_a_wrong_format_never_gives_other_values(layout, fmt, sample):
    for name in BlockFormat.names():
        try:
            tensor = BlockTensor.from_layout(layout, sample.arrays, name)
        except InvalidValueError:
            continue
        if (layout, name) != ("mlx", "q4_1"):  # MLX's arrays do not show the elements' width
            np.testing.assert_array_equal(tensor.dequantize(), sample.values, name)


WRITTEN = [
    ("modelopt", quantize(VALUES, "nvfp4")),
    ("modelopt", quantize(VALUES, "nvfp4", recipe="compressed_tensors")),
    *((CT, quantize(VALUES, name)) for name in ("nvfp4", "mxfp4", "mxfp8_e4m3", "fp8_row")),
    *((CT, quantize(VALUES, name)) for name in ("fp8_tensor", "fp8_1x128", "fp8_128x128")),
    *((CT, quantize(VALUES, name)) for name in ("fp8_1x128_e8m0", "int4_1x128", "uint4_1x128")),
    (CT, quantize(VALUES, BlockFormat("threes", IntFormat("int3", 3), 32, "half", "zero_point"))),
    *(("deepseek", quantize(VALUES, name)) for name in ("fp8_128x128", "fp8_128x128_e8m0")),
    ("deepseek", quantize(VALUES, BlockFormat("small", "fp8", (64, 64), "bfloat16"))),
]


@pytest.mark.parametrize(("layout", "tensor"), WRITTEN, ids=lambda x: label(x) or x.format.name)
def test_both_writers_give_the_same_arrays(layout, tensor):
    save("own", {"fc.weight": tensor})
    assert convert("own", "out", tensor.format, layout=layout).kept_codes == ("fc.weight",)
    written = load("out/model.safetensors")
    written.pop("fc.input_scale", None)
    arrays = tensor.to_layout(layout, prefix="fc.", allow_inexact=True)
    assert arrays.keys() == written.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, written[name], strict=True)
    back = BlockTensor.from_layout(layout, written, tensor.format, prefix="fc.")
    np.testing.assert_array_equal(back.dequantize(), Checkpoint("out").read("fc.weight"))
    assert back == tensor or back.global_divides != tensor.global_divides


@pytest.mark.parametrize("fmt", ["fp8_128x128_e8m0", "fp8_1x128_e8m0"])
def test_deepseek_keeps_powers_of_two_as_floats_or_as_exponents(fmt):
    tensor = quantize(VALUES[:130, :200], fmt)
    arrays = tensor.to_layout("deepseek")
    powers = np.ldexp(np.float32(1), tensor.scales.astype(int) - 127)
    np.testing.assert_array_equal(arrays["weight_scale_inv"], powers, strict=True)
    for scales in (powers, powers.astype(BF16), tensor.scales, tensor.scales.view(E8M0)):
        for key in ("weight_scale_inv", "scale"):
            given = {"weight": arrays["weight"], key: scales}
            assert BlockTensor.from_layout("deepseek", given, fmt) == tensor
    with pytest.raises(InvalidValueError, match="E8M0 cannot hold"):
        BlockTensor.from_layout("deepseek", arrays | {"weight_scale_inv": 1.5 * powers}, fmt)


def with_nan(sample, suffix, code=255):
    """The sample with that code as its first scale."""
    scales = sample.arrays[suffix].copy()
    scales.view(np.uint8).flat[0] = code
    return sample.changed(**{suffix: scales})


# These multiply by 2^128, which is Inf in float32.
TAKEN_FOR_INF = [
    (CT, with_nan(s.mxfp4(CT), "weight_scale")),
    (CT, with_nan(s.ct_bytes("float", "group", (1, 32), scale=np.uint8), "weight_scale")),
    ("modelopt", with_nan(s.mxfp4("modelopt"), "weight_scale")),
    ("modelopt", with_nan(modelopt("MXFP8", (1, 32), scale=np.uint8), "weight_scale")),
    ("comfyui", with_nan(s.comfy_mxfp8(), "weight_scale")),
]
TAKEN_FOR_NAN = [
    ("deepseek", with_nan(s.block_fp8(scale=np.uint8), "weight_scale_inv")),
    ("deepseek", with_nan(s.mxfp4("deepseek"), "scale")),
    ("deepseek", with_nan(s.block_fp8(suffix="scale", scale=E8M0), "scale")),
    ("mlx", with_nan(s.mxfp4("mlx"), "scales")),
    ("mlx", with_nan(s.nvfp4("mlx"), "scales", 127)),
    ("modelopt", with_nan(s.nvfp4("modelopt"), "weight_scale", 127)),
    (CT, with_nan(s.nvfp4(CT), "weight_scale", 127)),
]


def test_a_nan_code_from_which_the_stack_gets_finite_values_is_refused(tmp_path):
    layout, sample = "gpt-oss", with_nan(s.mxfp4("gpt-oss"), "scales")  # it computes ldexp(q, 128)
    checkpoint, words = Checkpoint(sample.write(tmp_path / "in")), r"255 at index \(0, 0\) is NaN"
    fmt = checkpoint.info(NAME).dtype
    for read in (checkpoint.read, checkpoint.__getitem__):
        with pytest.raises(InvalidValueError, match=f"{NAME}.*{words}.*layout='plain'"):
            read(NAME)
    with pytest.raises(InvalidValueError, match=words):
        convert(checkpoint, "out", "float32")
    with pytest.raises(InvalidValueError, match=words):
        diff(checkpoint, checkpoint)
    found = inspect(checkpoint)[NAME]
    assert (found.nan_scales, type(found.error)) == (1, InvalidValueError)
    with pytest.raises(InvalidValueError, match=f"{words}.*allow_inexact=True"):
        BlockTensor.from_layout(layout, sample.arrays, fmt)
    tensor = BlockTensor.from_layout(layout, sample.arrays, fmt, allow_inexact=True)
    assert np.isnan(tensor.dequantize()[0, :32]).all()


@pytest.mark.parametrize(("layout", "sample"), TAKEN_FOR_INF, ids=label)
def test_a_model_with_a_nan_code_that_the_stack_takes_for_inf_opens(tmp_path, layout, sample):
    """Release 1.1's `convert` wrote such models."""
    checkpoint = Checkpoint(sample.write(tmp_path / "in"))
    tensor, found = checkpoint[NAME], inspect(checkpoint)[NAME]
    expected = sample.values.copy()
    expected[0, :32] = np.nan
    convert(checkpoint, "out", "float32")
    np.testing.assert_array_equal(Checkpoint("out")[NAME], expected)
    assert (found.nan_scales, found.error) == (1, None)
    with pytest.raises(InvalidValueError, match="allow_inexact=True"):
        BlockTensor.from_layout(layout, sample.arrays, tensor.format)
    assert (
        BlockTensor.from_layout(layout, sample.arrays, tensor.format, allow_inexact=True) == tensor
    )


@pytest.mark.parametrize(("layout", "sample"), TAKEN_FOR_NAN, ids=label)
def test_a_nan_code_that_the_stack_takes_for_nan_is_read(tmp_path, layout, sample):
    tensor = Checkpoint(sample.write(tmp_path))[NAME]
    assert BlockTensor.from_layout(layout, sample.arrays, tensor.format) == tensor
    assert np.isnan(tensor.dequantize()[0, :16]).all()


@pytest.mark.parametrize("fmt", ["mxfp4", "mxfp8_e4m3"])
def test_neither_writer_gives_a_stack_a_nan_code_that_it_takes_for_a_number(fmt):
    values = VALUES.copy()
    values[200, 70] = np.nan
    save("own", {"fc.weight": (tensor := quantize(values, fmt))})
    with pytest.raises(InvalidValueError, match=r"255 at index \(200, 2\) is NaN"):
        convert("own", "out", fmt)
    with pytest.raises(InvalidValueError, match=r"255 at index \(200, 2\) is NaN"):
        tensor.to_layout(CT)


@pytest.mark.parametrize("make", [s.nvfp4, s.mxfp4])
@pytest.mark.parametrize("layout", [CT, "modelopt", "mlx"])
def test_a_model_whose_rows_end_in_a_short_block_opens(tmp_path, layout, make):
    sample = make(layout)
    (key, data), count = next(iter(sample.arrays.items())), sample.values.shape[1] - 8
    sample = sample.changed(**{key: data[:, : -4 // data.itemsize]})
    checkpoint = Checkpoint(sample.write(tmp_path))
    np.testing.assert_array_equal(checkpoint.read(NAME), sample.values[:, :count])


@pytest.mark.peers
@pytest.mark.parametrize(("fmt", "code"), [("mxfp4", 255), ("nvfp4", 127)])
def test_gguf_is_read_alike(tmp_path, fmt, code):
    from tests.conversions.checkpoints.test_stack_peers import write_gguf

    def opened(name):
        return Checkpoint(write_gguf(tmp_path / name, {"fc.weight": (records, fmt.upper())}))

    records = quantize(VALUES, fmt).to_layout("gguf")["weight"]
    # NVFP4's global scale is left out, which llama.cpp takes for 1.
    assert opened("a.gguf")["fc.weight"] == BlockTensor.from_layout(
        "gguf", {"weight": records}, fmt
    )
    records[200, 0], words = code, rf"{code} at index \(200, 0\) is NaN"
    spoilt = opened("b.gguf")
    for read in (
        lambda: BlockTensor.from_layout("gguf", {"weight": records}, fmt),
        lambda: spoilt["fc.weight"],
        lambda: convert(spoilt, "out.gguf", "float32"),
    ):
        with pytest.raises(InvalidValueError, match=words):
            read()
    assert inspect(spoilt)["fc.weight"].nan_scales == 1


@pytest.mark.peers
def test_what_the_stacks_make_of_a_nan_scale():
    """This holds the manual's table to the packages. The block starts with 0 and 0.5."""
    import gguf
    import mlx.core as mx
    import torch
    from comfy_kitchen.float_utils import e8m0_to_f32
    from compressed_tensors.compressors.mx_utils import decompress_mx_scale
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    data, code = np.full(16, 0x10, np.uint8), torch.tensor([255], dtype=torch.uint8)
    blocks, scales = torch.from_numpy(data).reshape(1, 1, 1, 16), code.reshape(1, 1, 1)
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).ravel()
    assert values[:2].tolist() == [0, 2.0**127]
    kinds = gguf.GGMLQuantizationType
    assert gguf.dequantize(np.uint8([255, *data]), kinds.MXFP4)[[0, 16]].tolist() == [0, 2.0**127]
    assert not gguf.dequantize(np.uint8([127] * 4 + [*data] * 2), kinds.NVFP4).any()
    assert decompress_mx_scale(code).item() == e8m0_to_f32(code).item() == np.inf
    for mode, size, nans in [("mxfp4", 32, [255]), ("nvfp4", 16, [127, 127])]:
        words, scales = mx.array(data.view(np.uint32)[None]), mx.array(np.uint8([nans]))
        assert mx.isnan(mx.dequantize(words, scales, group_size=size, bits=4, mode=mode)).all()
