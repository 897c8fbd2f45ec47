"""Each convention decodes to the values that were packed, or is refused with the reason."""

import numpy as np
import pytest

from conversions import BlockTensor, save
from conversions.checkpoints import Checkpoint, convert, diff, inspect
from dtypes import InvalidValueError
from tests.conversions.checkpoints import samples as s
from tests.conversions.checkpoints.samples import BF16, E4M3, E5M2, E8M0, LAYER, NAME, Sample

CT = "compressed-tensors"
TENSOR, ROW = (6, 64), (1, 64)


def modelopt(algorithm, block, shape=TENSOR, element=E4M3, scale=np.float32, stored=None, **more):
    config = s.modelopt_config(algorithm, **more)
    return s.scaled(config, shape, block, element, scale, stored=stored)


def quark(qscheme, block, shape=TENSOR, element=E4M3, scale=np.float32, stored=None, **more):
    config = s.quark_config("fp8_e4m3" if element is E4M3 else "fp8_e5m2", qscheme, **more)
    return s.scaled(config, shape, block, element, scale, stored=stored)


# Layout, format and sample. All but those under TOLD also read without their config.
SELF_EVIDENT = [
    (CT, "nvfp4", s.nvfp4(CT)),
    (CT, "nvfp4", s.nvfp4(CT, (3, 6, 64))),
    (CT, "mxfp4", s.mxfp4(CT)),
    (CT, "mxfp8_e4m3", s.ct_bytes("float", "group", (1, 32), scale=np.uint8)),
    (CT, "fp8_tensor", s.ct_bytes("float", "tensor", TENSOR, stored=(1,))),
    (CT, "fp8_row_bfloat16", s.ct_bytes("float", "channel", ROW, scale=BF16)),
    (CT, "fp8_128x128", s.ct_bytes("float", "block", (128, 128), (130, 260))),
    (CT, "int8_tensor_half", s.ct_bytes("int", "tensor", TENSOR, scale=np.float16, stored=())),
    (CT, "int8_row", s.ct_bytes("int", "channel", ROW)),
    (CT, "int8_16x32", s.ct_bytes("int", "block", (16, 32), (40, 64))),
    (CT, "int8_row_zero_point", s.ct_asymmetric_bytes()),
    *((CT, f"int{bits}_1x32_bfloat16", s.ct_packed(bits)) for bits in range(2, 9)),
    *((CT, f"int{b}_1x32_bfloat16_zero_point", s.ct_packed(b, False)) for b in (3, 4, 8)),
    (CT, "int4_row_bfloat16", s.ct_packed(4, shape=(3, 45), group=45)),
    (CT, "int4_1x32_bfloat16_zero_point", s.ct_packed(4, False, shape=(2, 11, 64))),
    (CT, "int4_1x32_bfloat16_reordered", s.ct_packed(4, reordered=True)),
    ("modelopt", "nvfp4", s.nvfp4("modelopt")),
    ("modelopt", "nvfp4", s.nvfp4("modelopt", (3, 6, 64))),
    ("modelopt", "nvfp4", s.modelopt_turned_experts()),
    ("modelopt", "mxfp4", s.mxfp4("modelopt")),
    ("modelopt", "mxfp8_e4m3", modelopt("MXFP8", (1, 32), (128, 128), scale=np.uint8)),
    ("modelopt", "fp8_tensor", modelopt("FP8", TENSOR, stored=())),
    ("modelopt", "fp8_6x64", modelopt("FP8", TENSOR, (3, 6, 64), stored=(3,))),
    ("modelopt", "fp8_row", modelopt("FP8_PER_CHANNEL_PER_TOKEN", ROW, stored=(6,))),
    ("modelopt", "int8_row", modelopt("W8A16", ROW, element=np.int8, stored=(6,))),
    (
        *("modelopt", "fp8_32x32"),
        modelopt("FP8_PB_WO", (32, 32), (64, 96), stored=(2, 1, 3, 1), group_size=32),
    ),
    ("modelopt", "fp8_tensor", modelopt("W8A16_FP8", TENSOR, stored=())),
    ("modelopt", "fp8_128x128", modelopt("fp8_pb_real", (128, 128), (256, 384))),
    ("modelopt", "int8_1x16", modelopt("INT8_PB_WO", (1, 16), element=np.int8, group_size=16)),
    ("quark", "mxfp4", s.mxfp4("quark")),
    ("quark", "fp8_tensor", quark("per_tensor", TENSOR, stored=())),
    ("quark", "bf8_tensor", quark("per_tensor", TENSOR, element=E5M2, stored=())),
    ("quark", "fp8_row", quark("per_channel", ROW, stored=(6,), ch_axis=0)),
    ("quark", "fp8_128x128", quark("per_block", (128, 128), (130, 260), block_size=[128, 128])),
    (
        *("quark", "mxfp8_e4m3"),
        quark("per_block", (1, 32), scale=np.uint8, block_size=[1, 32], scale_format="e8m0"),
    ),
    ("deepseek", "fp8_128x128", s.block_fp8()),
    ("deepseek", "fp8_128x128", s.block_fp8((576, 100))),
    ("deepseek", "fp8_128x128", s.block_fp8((192, 192))),
    ("deepseek", "fp8_128x128", s.block_fp8((2, 130, 140))),
    ("deepseek", "fp8_128x128_bfloat16", s.block_fp8(scale=BF16)),
    ("deepseek", "fp8_64x32", s.block_fp8((100, 100), (64, 32))),
    ("deepseek", "fp8_1x128", s.block_fp8((5, 300), (1, 128))),
    ("deepseek", "fp8_128x128_e8m0", s.block_fp8(suffix="scale", scale=E8M0)),
    ("deepseek", "mxfp8_e4m3", s.block_fp8((6, 64), (1, 32), scale=np.uint8)),
    ("deepseek", "mxfp4", s.mxfp4("deepseek")),
    ("gpt-oss", "mxfp4", s.mxfp4("gpt-oss", (3, 6, 64))),
    ("comfyui", "nvfp4", s.nvfp4("comfyui", (128, 64))),
    ("comfyui", "nvfp4", s.nvfp4("comfyui", (144, 80))),
    ("comfyui", "mxfp8_e4m3", s.comfy_mxfp8()),
    ("comfyui", "mxfp8_e4m3", s.comfy_mxfp8((128, 128))),
    (
        "comfyui",
        "bf8_tensor",
        s.scaled(None, TENSOR, TENSOR, E5M2, suffix="scale_weight", stored=()),
    ),
    ("mlx", "mxfp4", s.mxfp4("mlx")),
    ("mlx", "nvfp4", s.nvfp4("mlx")),
    ("mlx", "mxfp8_e4m3", s.mlx_mxfp8()),
    ("mlx", "uint5_1x64_half_offset", s.mlx_affine(5)),
    ("awq", "uint4_1x128", s.awq()),
    ("bitsandbytes", "bnb_fp4", s.bitsandbytes_fp4()),
    ("bitsandbytes", "bnb_fp4", s.bitsandbytes_fp4((5, 128), nested=True)),
    ("bitsandbytes", "bnb_fp4_flattened", s.bitsandbytes_fp4((5, 30), nested=True)),
    ("bitsandbytes", "bnb_int8", s.bitsandbytes_int8()),
]
TOLD = [
    ("modelopt", "q8_0", s.modelopt_q8_0()),
    ("deepseek", "fp8_96x48", s.block_fp8((192, 100), (96, 48))),
    ("modelopt", "nvfp4", s.nvfp4("modelopt", (128, 64))),
    *(("mlx", f"uint{b}_1x64_half_offset", s.mlx_affine(b)) for b in (2, 3, 6, 8)),
    ("mlx", "uint4_1x128_half_offset", s.mlx_affine(4, 128)),
    ("awq", "uint4_1x128", s.awq("gemv")),
    *(("gptq", f"uint{b}_1x32_half_zero_point", s.gptq(b)) for b in (2, 3, 4, 8)),
    ("gptq", "uint4_row_half_zero_point", s.gptq(4, group=96)),
    ("gptq", "uint4_1x64_half_zero_point", s.gptq(4, group=64)),
    ("gptq", "uint4_1x32_half_zero_point_reordered", s.gptq(4, reordered=True)),
    ("gptq-v2", "uint4_1x32_half_zero_point", s.gptq(4, "gptq_v2")),
]


def label(value):
    return value if isinstance(value, str) else ""


def assert_reads(checkpoint, sample, name=NAME):
    np.testing.assert_array_equal(checkpoint.read(name), sample.values, strict=True)


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT + TOLD, ids=label)
def test_a_weight_reads_by_its_config(tmp_path, layout, fmt, sample):
    checkpoint = Checkpoint(sample.write(tmp_path))
    assert list(checkpoint) == [NAME]
    assert_reads(checkpoint, sample)
    info, tensor = checkpoint.info(NAME), checkpoint[NAME]
    assert (info.layout, info.format, info.shape) == (layout, fmt, sample.values.shape)
    assert info.nbytes == sum(array.nbytes for array in sample.arrays.values())
    assert set(checkpoint.parts(NAME)) == {f"{LAYER}.{suffix}" for suffix in sample.arrays}
    if fmt.endswith(("reordered", "flattened", "bnb_int8")):
        assert (tensor.dtype, info.dtype.name) == (np.float32, "Float")
    else:
        assert isinstance(tensor, BlockTensor)
        assert tensor.format == info.dtype


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT, ids=label)
def test_a_weight_reads_by_names_types_and_shapes(tmp_path, layout, fmt, sample):
    path = sample.write(tmp_path, config=False) / "model.safetensors"
    assert_reads(Checkpoint(path), sample)
    assert_reads(Checkpoint(path, layout=layout), sample)


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT + TOLD, ids=label)
def test_a_lost_or_cut_part_never_gives_other_values(tmp_path, layout, fmt, sample):
    for suffix, array in sample.arrays.items():
        is_optional = suffix.startswith("input") or suffix.endswith(("g_idx", "format", "quant"))
        if (
            is_optional
            or not array.ndim
            or suffix in ("weight", "qweight", "weight_packed", "blocks")
        ):
            continue
        damages = [np.concatenate([array, array, array])] + [None] * (sample.config is not None)
        for damage in damages:
            checkpoint = Checkpoint(sample.changed(**{suffix: damage}).write(tmp_path))
            with pytest.raises(InvalidValueError, match=rf"model\.safetensors: tensor '{NAME}'"):
                checkpoint[NAME]


def test_exponents_in_activation_order_are_powers_of_two(tmp_path):
    sample, order = s.ct_bytes("float", "group", (1, 32), scale=np.uint8), np.int32([1, 0] * 32)
    scales = sample.arrays["weight_scale"].view(E8M0).astype(np.float32)
    values = sample.arrays["weight"].astype(np.float32) * scales[:, order]
    sample = sample.changed(weight_g_idx=order)._replace(values=values)
    assert_reads(Checkpoint(sample.write(tmp_path)), sample)


def test_a_global_scale_divides_in_compressed_tensors(tmp_path):
    arrays = {"weight_packed": np.full((1, 8), 0x77, np.uint8)}
    arrays |= {"weight_scale": np.array([[448]], E4M3), "weight_global_scale": np.float32([2688])}
    sample = Sample(arrays, np.ones((1, 16), np.float32))
    assert_reads(Checkpoint(sample.write(tmp_path)), sample)


@pytest.mark.parametrize(
    ("sample", "names", "listed"),
    [
        (
            s.mxfp4("gpt-oss", (2, 4, 64)),
            ["e.down_proj_blocks", "e.down_proj_scales"],
            "e.down_proj",
        ),
        (s.mxfp4("gpt-oss"), ["e.mlp1_weight.blocks", "e.mlp1_weight.scales"], "e.mlp1_weight"),
        (s.block_fp8((2, 130, 140)), ["e.down_proj", "e.down_proj_scale_inv"], "e.down_proj"),
        (s.block_fp8(), ["weight", "weight_scale_inv"], "weight"),
        (s.block_fp8(), ["in_proj_weight", "in_proj_weight_scale_inv"], "in_proj_weight"),
        (s.mxfp4(CT, (2, 4, 64)), ["e.up_packed", "e.up_scale"], "e.up"),
        (
            s.modelopt_turned_experts(),
            ["e.up", "e.up_weight_scale", "e.up_weight_scale_2", "e.up_input_scale"],
            "e.up",
        ),
    ],
)
def test_weights_that_are_no_layers_own(tmp_path, sample, names, listed):
    bias = {f"{listed}_bias": np.ones(3, BF16)}
    save(tmp_path / "m.safetensors", dict(zip(names, sample.arrays.values(), strict=True)) | bias)
    checkpoint = Checkpoint(tmp_path)
    assert list(checkpoint) == [listed, *bias]
    assert_reads(checkpoint, sample, listed)


@pytest.mark.parametrize(
    ("sample", "layout", "rival"),
    [
        (s.nvfp4("modelopt", (128, 64)), "modelopt", "comfyui"),
        (s.nvfp4("comfyui", (128, 64)).changed(comfy_quant=None), "comfyui", "modelopt"),
        (s.comfy_mxfp8((128, 128)).changed(comfy_quant=None), "comfyui", CT),
        (s.gptq(4), "gptq", "gptq-v2"),
        (s.gptq(4, "gptq_v2"), "gptq-v2", "gptq"),
    ],
    ids=label,
)
def test_two_conventions_that_fit_are_both_named(tmp_path, sample, layout, rival):
    sample.write(tmp_path, config=False)
    with pytest.raises(InvalidValueError, match="both fit") as refusal:
        Checkpoint(tmp_path)[NAME]
    assert f"layout={layout!r}" in str(refusal.value)
    assert f"layout={rival!r}" in str(refusal.value)
    assert_reads(Checkpoint(tmp_path, layout=layout), sample)
    assert not np.array_equal(Checkpoint(tmp_path, layout=rival).read(NAME), sample.values)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        (s.mlx_affine(4), "4 bits in groups of 64 and 8 bits in groups of 32"),
        (s.block_fp8((96, 256), (48, 128)), r"\(64, 128\) and of \(48, 128\) both fit"),
        (s.ct_packed(4, shape=(3, 8), group=8), "integers of 2 and of 3 bits"),
    ],
    ids=label,
)
def test_two_sizes_that_fit_need_a_config(tmp_path, sample, words):
    sample.write(tmp_path, config=False)
    with pytest.raises(InvalidValueError, match=f"{words}.*config="):
        Checkpoint(tmp_path)[NAME]
    assert_reads(Checkpoint(tmp_path, config={"quantization_config": sample.config}), sample)


def test_markers_outrank_the_config_and_layout_outranks_both(tmp_path):
    comfy, plain = s.nvfp4("comfyui", (128, 64)), s.nvfp4("modelopt", (128, 64))
    assert_reads(Checkpoint(comfy._replace(config=plain.config).write(tmp_path)), comfy)
    plain.changed(comfy_quant=comfy.arrays["comfy_quant"]).write(tmp_path)
    assert_reads(Checkpoint(tmp_path, layout="modelopt"), plain)
    assert_reads(Checkpoint(s.gptq(4, "gptq_v2").write(tmp_path), layout="gptq"), s.gptq(4))


def test_comfyui_marks_layers_in_the_files_metadata(tmp_path):
    sample = s.nvfp4("comfyui", (128, 64)).changed(comfy_quant=None)
    text = '{"format_version": "1.0", "layers": {"layers.0.mlp.up_proj": {"format": "nvfp4"}}}'
    assert_reads(
        Checkpoint(sample.write(tmp_path, metadata={"_quantization_metadata": text})), sample
    )


ONE = np.ones(64, np.float32)
FP8 = s.ct_bytes("float", "channel", ROW)
BARE = FP8._replace(config=None)
QUARK = s.mxfp4("quark")
REFUSALS = [
    # A config that contradicts the tensors.
    (s.block_fp8().saying(weight_block_size=[64, 64]), r"config.json says deepseek.*\(4, 5\)"),
    (s.nvfp4("modelopt").saying(group_size=32), "config.json says modelopt.*blocks of 32"),
    (s.nvfp4("modelopt").saying(quant_algo="FP8"), "config.json says modelopt.*must be FP8"),
    (s.nvfp4("modelopt").saying(quant_algo="MXFP4"), "config.json says modelopt"),
    (s.nvfp4(CT).saying(**s.modelopt_config("NVFP4")), "stores no.*layout='compressed-tensors'"),
    (s.nvfp4("modelopt").saying(**s.nvfp4(CT).config), "layout='modelopt'"),
    (s.ct_packed(4).saying(**s.ct_packed(8).config), "must be Int8"),
    (s.ct_packed(4).saying(**s.ct_packed(4, False).config), "weight_zero_point' is missing"),
    (s.ct_packed(4).saying(ignore=["re:.*up_proj$"]), "leaves this layer unquantized"),
    (s.nvfp4("modelopt").saying(exclude_modules=["*.mlp*"]), "leaves this layer unquantized"),
    (QUARK.saying(exclude=["*.mlp.*"]), "leaves this layer unquantized"),
    (QUARK.saying(exclude=["re:.*up_proj"]), "leaves this layer unquantized"),
    (QUARK.saying(global_quant_config={"weight": None}), "leaves this layer unquantized"),
    (QUARK.saying(**s.quark_config("fp8_e4m3", "per_tensor")), "says quark.*must be FP8"),
    (modelopt("INT8_PB_WO", (1, 16), element=np.int8, group_size=32), "blocks of 32"),
    (s.modelopt_q8_0().changed(weight=np.ones((6, 68), np.uint8)), "says modelopt"),
    (s.modelopt_q8_0().saying(quant_algo="NVFP4"), "weight_scale' is missing"),
    (s.gptq(4).saying(bits=8), "must be UInt8"),
    (s.gptq(4).saying(quant_method="awq", checkpoint_format=None), "says awq.*layout='gptq'"),
    (s.mlx_affine(4).saying(group_size=32), "says mlx"),
    (s.mxfp4("mlx").saying(mode="nvfp4"), "says mlx"),
    (FP8.changed(weight=np.ones(TENSOR, BF16)), "says that it is quantized.*BFloat16"),
    # Parts that are missing or wrong.
    (s.block_fp8().changed(weight_scale_inv=None), "weight_scale_inv' is missing"),
    (s.nvfp4("modelopt").changed(weight_scale_2=None), "weight_scale_2' is missing"),
    (
        s.nvfp4("modelopt").changed(weight_scale_2=None, weight_scale=np.ones((6, 4), np.uint8)),
        "config.json says modelopt",
    ),
    (Sample({"weight_packed": np.ones((2, 8), np.uint8)}, None), "weight_scale' is missing"),
    (s.nvfp4("modelopt").changed(weight_scale_2=np.float32(0)), "positive, finite"),
    (s.nvfp4(CT).changed(weight_global_scale=np.float32([np.nan])), "positive, finite"),
    (s.nvfp4(CT).changed(weight=np.ones(TENSOR, BF16)), "no use for"),
    (BARE.changed(weight_scale=np.ones((6, 40), np.float32)), "grid of equal blocks"),
    (BARE.changed(weight_zero_point=np.ones((6, 1), E4M3)), "all zeros"),
    (s.gptq(4).changed(g_idx=np.arange(96, dtype=np.int32)), "groups from 0 to 2"),
    (
        s.nvfp4("comfyui").changed(comfy_quant=np.ones(3, np.uint8)),
        "comfy_quant' is not valid JSON",
    ),
    (s.bitsandbytes_fp4().changed(**{"weight.quant_map": ONE[:16]}), "table of bnb_fp4"),
    # Known, but not decoded here.
    (FP8.saying(quant_method="eetq"), "'eetq', which cannot be decoded"),
    (QUARK.saying(**s.quark_config("fp6_e2m3")), "Quark's 'fp6_e2m3 per_group'"),
    (QUARK.saying(**s.quark_config(scale_format="e5m3")), "scale_format 'e5m3'"),
    (QUARK.saying(**s.quark_config(group_size=16)), "group_size 16"),
    (QUARK.saying(global_quant_config={"weight": [{}, {}]}), "in 2 stages"),
    (quark("per_channel", ROW, (64, 64), stored=(64,), ch_axis=1), "ch_axis 1"),
    (
        QUARK.changed(weight=np.ones(TENSOR, BF16)).saying(
            export={"weight_format": "fake_quantized"}
        ),
        "'fake_quantized'",
    ),
    (QUARK.changed(input_rotation=ONE)._replace(config=None), "input_rotation', which cannot"),
    (s.awq().saying(pack_method="order"), "Quark's pack_method 'order'"),
    (s.awq().saying(pack_method="reorder", zero_point=False), "Quark's signed"),
    (s.block_fp8().saying(weight_scale_semantics="inverse"), "GPTQModel's FP8"),
    (Sample({"weight": np.ones(TENSOR, np.uint8)}, None, {"quant_method": "bitnet"}), "'bitnet'"),
    (s.ct_packed(4).saying(format="marlin-24"), "'marlin-24'"),
    (s.mxfp4(CT).changed(weight_codebook=ONE), "weight_codebook', which cannot"),
    (s.nvfp4("modelopt").changed(pre_quant_scale=ONE), "pre_quant_scale', which cannot"),
    (s.nvfp4("modelopt").saying(quant_algo="W4A16_AWQ"), "'W4A16_AWQ'"),
    (s.gptq(4).saying(checkpoint_format="marlin"), "'marlin'"),
    (s.awq().saying(version="gemv_fast"), "'gemv_fast'"),
    (s.mlx_affine(4).saying(mode="other"), "'other'"),
    (BARE.changed(comfy_quant=s.marker(format="svdquant")), "'svdquant'"),
    (BARE.changed(comfy_quant=s.marker(format="int8_tensorwise", convrot=True)), "convrot"),
    (s.bitsandbytes_int8().changed(weight_format=np.uint8(2)), "tiled orders"),
    (Sample({"compressed": np.ones(TENSOR, BF16), "bitmask": np.uint8([[1]])}, None), "sparse"),
    (BARE.changed(weight=np.ones(TENSOR, np.int8), weight_scale=np.ones((6, 4), E8M0)), "be Float"),
    (BARE.changed(weight_scale=None, weight_scales=ONE), "weight_scales', in no known convention"),
    # Settings of the wrong kind.
    (s.block_fp8().saying(weight_block_size="128"), "'128' for 'weight_block_size'"),
    (s.block_fp8().saying(weight_block_size=[128, 0]), "two positive sizes"),
    (FP8.saying(quant_method="quark"), "nothing for 'global_quant_config'"),
    (s.gptq(4).saying(group_size=0), "positive, or -1"),
    (s.gptq(4).saying(bits=True), "True for 'bits'"),
    (s.mlx_affine(4).saying(bits=16), "16 bits"),
    (s.ct_packed(4).saying(ignore=["re:("]), "invalid pattern"),
]


@pytest.mark.parametrize(("sample", "words"), REFUSALS, ids=label)
def test_a_refusal_names_the_file_the_tensor_and_the_cause(tmp_path, sample, words):
    sample.changed(bias=ONE).write(tmp_path)
    checkpoint = Checkpoint(tmp_path)
    assert checkpoint.read(f"{LAYER}.bias").sum() == 64
    with pytest.raises(InvalidValueError, match=rf"model\.safetensors: tensor '{NAME}': .*{words}"):
        checkpoint[NAME]
    raw = Checkpoint(tmp_path, layout="plain")
    assert all(raw[f"{LAYER}.{k}"].tobytes() == a.tobytes() for k, a in sample.arrays.items())


def test_fp8_without_scales_is_values_unless_its_like_have_them(tmp_path):
    fp8, table = np.ones(TENSOR, E4M3), np.ones(TENSOR, np.int32)
    save(path := tmp_path / "m.safetensors", {"a.weight": fp8, "b.weight": fp8, "ids": table})
    assert Checkpoint(path)["a.weight"].dtype == E4M3
    save(path, {"a.weight": fp8, "b.weight": fp8, "b.weight_scale": ONE[:1], "ids": table})
    assert Checkpoint(path)["ids"].dtype == np.int32
    with pytest.raises(InvalidValueError, match=r"'a\.weight_scale' is missing"):
        Checkpoint(path)["a.weight"]


def test_names_that_only_look_like_parts_stay_apart(tmp_path):
    pixels = np.ones(TENSOR, np.uint8)
    arrays = {"image": pixels, "image_shape": np.array(TENSOR), "blocks": pixels}
    arrays |= {"steps": np.int32([3]), "steps_scale": ONE, "norm.weight": ONE, "norm.scale": ONE}
    arrays |= {"scale": ONE, "norm.mask": pixels}
    save(tmp_path / "m.safetensors", arrays)
    checkpoint = Checkpoint(tmp_path)
    assert list(checkpoint) == sorted(arrays)
    assert all(np.array_equal(checkpoint[name], array) for name, array in arrays.items())


def assert_mixture_reads(folder, layers, configs):
    arrays = {f"{k}.{suffix}": a for k, v in layers.items() for suffix, a in v.arrays.items()}
    save(folder / "model.safetensors", arrays)
    for name, content in configs.items():
        s.write_json(folder / name, content)
    checkpoint = Checkpoint(folder)
    assert len(checkpoint) == len(layers)
    for layer, sample in layers.items():
        assert_reads(checkpoint, sample, f"{layer}.weight")


def test_modelopt_experts_beside_deepseek_layers(tmp_path):
    experts, attention = s.nvfp4("modelopt", (128, 64)), s.block_fp8(suffix="scale", scale=E8M0)
    quantization = {
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": {
            "layers.1.ffn.experts": {"quant_algo": "NVFP4", "group_size": 16},
            "layers.1.gate": {"quant_algo": "FP8"},
        },
        "exclude_modules": ["*.attn.*"],
    }
    layers = {"layers.1.ffn.experts.7.w1": experts, "layers.1.attn.wq": attention}
    layers["layers.1.gate"] = modelopt("FP8", TENSOR, stored=()).changed(k_scale=ONE[0])
    configs = {"hf_quant_config.json": {"quantization": quantization}}
    assert_mixture_reads(tmp_path, layers, configs)
    configs["config.json"] = {"quantization_config": attention.config}
    assert_mixture_reads(tmp_path, layers, configs)


def test_compressed_tensors_groups_under_a_text_config(tmp_path):
    layers = {
        "a.attn": FP8,
        "a.mlp": s.ct_packed(4),
        "embed": s.ct_packed(8, False),
        "b": s.nvfp4(CT),
    }
    targets = [["re:.*attn$"], ["Linear"], ["Embedding"], ["b"]]
    groups = {
        name: sample.config["config_groups"]["group_0"] | {"targets": target}
        for (name, sample), target in zip(layers.items(), targets, strict=True)
    }
    config = FP8.config | {"format": "mixed-precision", "config_groups": groups}
    configs = {"config.json": {"text_config": {"quantization_config": config}}}
    assert_mixture_reads(tmp_path, layers, configs)


def test_quark_goes_by_a_layers_name_then_a_pattern_then_any_class(tmp_path):
    rows, whole = quark("per_channel", ROW, stored=(6,), ch_axis=0), quark("per_tensor", TENSOR)
    layers = {"mlp": QUARK, "attn.q": rows, "attn.o": whole, "conv": whole}
    own = {name: sample.config["global_quant_config"] for name, sample in layers.items()}
    config = QUARK.config | {
        "layer_quant_config": {"attn.*": own["attn.q"], "*.q": own["mlp"], "attn.o": own["attn.o"]},
        "layer_type_quant_config": {"Conv2d": {"weight": [own["conv"]["weight"]]}},
    }
    assert_mixture_reads(tmp_path, layers, {"config.json": {"quantization_config": config}})


def test_settings_of_single_layers_in_mlx_and_gptq(tmp_path):
    config = {"bits": 4, "group_size": 64, "gate": {"bits": 8, "group_size": 32}, "up": True}
    layers = {"up": s.mlx_affine(4), "gate": s.mlx_affine(8, 32)}
    assert_mixture_reads(tmp_path, layers, {"config.json": {"quantization": config}})
    config = {"bits": 4, "group_size": 32, "dynamic": {"+:.*ate": {"bits": 8}, "-:head": {}}}
    layers = {"up": s.gptq(4), "gate": s.gptq(8)}
    assert_mixture_reads(tmp_path, layers, {"config.json": {}, "quantize_config.json": config})


@pytest.mark.parametrize(("layout", "fmt", "sample"), SELF_EVIDENT + TOLD, ids=label)
def test_each_convention_converts(tmp_path, monkeypatch, layout, fmt, sample):
    monkeypatch.setattr("conversions.checkpoints._row_bands.BAND", 300)
    source = Checkpoint(sample.write(tmp_path / "in"), layout=layout)
    convert(source, tmp_path / "floats", "float32")
    np.testing.assert_array_equal(Checkpoint(tmp_path / "floats")[NAME], sample.values)
    assert diff(source, tmp_path / "floats")[NAME].is_equal
    assert inspect(source)[NAME].error is None
    try:
        report = convert(source, tmp_path / "out", source.info(NAME).dtype, layout=CT)
    except InvalidValueError as error:
        refusal = str(error)
    else:
        assert report.kept_codes == (NAME,)
        np.testing.assert_allclose(Checkpoint(report.target).read(NAME), sample.values, rtol=4e-7)
        return
    assert "layout holds" in refusal or "no tensor to convert" in refusal
