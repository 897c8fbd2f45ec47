"""Each stack's own package quantizes trained weights, and its decoding must equal ours."""

import json

import numpy as np
import pytest

from conversions import BlockTensor, TensorFile, quantize
from conversions.checkpoints import Checkpoint
from dtypes import InvalidValueError
from tests.conversions.checkpoints import samples
from tests.weights import weights_path

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def values():
    return TensorFile(weights_path())["encoder.layer.3.intermediate.dense.weight"][:256].copy()


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture
def weight(torch, values):
    return torch.tensor(values)


@pytest.fixture
def opened(tmp_path):
    """Saves one layer's torch tensors and a config, and opens them."""
    from safetensors.torch import save_file

    def write(state, config=None, prefix="proj."):
        tensors = {prefix + key: part.detach().contiguous() for key, part in state.items()}
        save_file(tensors, tmp_path / "model.safetensors")
        samples.write_json(tmp_path / "config.json", {"quantization_config": config})
        return Checkpoint(tmp_path)

    return write


def assert_decodes(checkpoint, theirs, to="float32"):
    (name,) = checkpoint
    theirs = theirs if isinstance(theirs, np.ndarray) else theirs.detach().float().numpy()
    assert theirs.std() > 0.01
    np.testing.assert_array_equal(checkpoint.read(name, to).astype(np.float32), theirs, strict=True)


def integers(bits, strategy, symmetric=True, **more):
    return {"num_bits": bits, "type": "int", "strategy": strategy, "symmetric": symmetric, **more}


@pytest.mark.parametrize(
    ("packing", "weights"),
    [
        ("nvfp4-pack-quantized", "NVFP4A16"),
        ("mxfp4-pack-quantized", "MXFP4A16"),
        ("mxfp6-pack-quantized", "MXFP6A16"),
        ("mxfp8-quantized", "MXFP8"),
        *(("float-quantized", preset) for preset in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK")),
        ("int-quantized", integers(8, "tensor")),
        ("int-quantized", integers(8, "channel", False)),
        ("int-quantized", integers(8, "block", block_structure=[128, 128])),
        ("int-quantized", integers(4, "group", group_size=128)),
        ("pack-quantized", integers(8, "channel")),
        ("pack-quantized", integers(4, "tensor", False)),
        *(("pack-quantized", integers(b, "group", group_size=32)) for b in (2, 3, 4, 6)),
        *(("pack-quantized", integers(b, "group", False, group_size=128)) for b in (3, 4, 8)),
    ],
    ids=str,
)
def test_compressed_tensors(torch, weight, opened, packing, weights):
    from compressed_tensors import quantization as q
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    if isinstance(weights, str):
        weights = q.preset_name_to_scheme(weights, ["Linear"]).weights
    scheme = q.QuantizationScheme(targets=["Linear"], weights=weights)
    args, state = scheme.weights, {"weight": weight}
    rows, columns = args.block_structure or (1, args.group_size or weight.shape[1])
    blocks = weight.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    least, most = blocks.amin((1, 3)), blocks.amax((1, 3))
    if args.strategy == "tensor":
        least, most = least.min().reshape(1), most.max().reshape(1)
    if packing.startswith("nvfp4"):
        state["weight_global_scale"] = generate_gparam(least.min(), most.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        least, most, args, state.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(packing)
    stored = compressor.compress(state, scheme)
    config = q.QuantizationConfig(config_groups={"group_0": scheme}, format=packing)
    theirs = compressor.decompress(stored, scheme)["weight"]
    checkpoint = opened(stored, json.loads(config.model_dump_json()))
    assert_decodes(checkpoint, theirs, str(theirs.dtype).removeprefix("torch."))


def test_modelopt(torch, weight, opened):
    from modelopt.torch.quantization import qtensor as q

    def check(algorithm, tensor, parts, **options):
        state = {"weight": tensor._quantized_data.clone(), **parts}
        checkpoint = opened(state, samples.modelopt_config(algorithm))
        assert_decodes(checkpoint, tensor.dequantize(torch.float32, **options))

    tensor, scales, overall = q.NVFP4QTensor.quantize(weight.clone(), 16)
    parts = {"weight_scale": scales, "weight_scale_2": overall}
    check("NVFP4", tensor, parts, scale=scales, double_scale=overall, block_sizes={-1: 16})
    tensor, scales = q.MXFP4QTensor.quantize(weight.clone(), 32)
    parts = {"weight_scale": scales.reshape(len(weight), -1)}
    check("MXFP4", tensor, parts, scale=scales, block_sizes={-1: 32})
    tensor, scales = q.MXFP8QTensor.quantize(weight.clone())
    check("MXFP8", tensor, {"weight_scale": scales}, scale=scales)
    for algorithm, axis, sizes in [
        ("FP8", None, None),
        ("FP8_PER_CHANNEL_PER_TOKEN", 0, None),
        ("FP8_PB_WO", None, {-1: 128, -2: 128}),
    ]:
        tensor, scales = q.FP8QTensor.quantize(weight.clone(), axis=axis, block_sizes=sizes)
        check(algorithm, tensor, {"weight_scale": scales}, scale=scales, block_sizes=sizes)


@pytest.mark.parametrize(
    ("recipe", "error"),
    [
        *(("NVFP4_DEFAULT", 0.11), ("W4A8_NVFP4_FP8", 0.12), ("MXFP4_DEFAULT", 0.13)),
        *(("FP8_DEFAULT", 0.03), ("FP8_PER_CHANNEL_PER_TOKEN", 0.03), ("MXFP8_DEFAULT", 0.03)),
        *(("FP8_2D_BLOCKWISE_WEIGHT_ONLY", 0.03), ("INT8_WEIGHT_ONLY", 0.01)),
    ],
)
def test_modelopts_exported_folder(torch, tmp_path, recipe, error):
    """Its export has no decoder, so the weights must come back within the format's rounding."""
    import modelopt.torch.quantization as mtq
    import transformers
    from modelopt.torch.export import export_hf_checkpoint

    has_experts = recipe.startswith(("NVFP4", "MXFP4", "FP8_DEFAULT", "FP8_PER"))
    family = "GptOss" if has_experts else "Llama"
    config = getattr(transformers, f"{family}Config")(
        vocab_size=64,
        hidden_size=128,
        intermediate_size=256,
        num_local_experts=4,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        architectures=[f"{family}ForCausalLM"],
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    before = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
    mtq.quantize(model, getattr(mtq, f"{recipe}_CFG"), lambda m: m(torch.arange(64)[None]))
    export_hf_checkpoint(model, export_dir=tmp_path)
    checkpoint = Checkpoint(tmp_path)
    assert checkpoint.keys() == before.keys()
    assert sum(isinstance(tensor, BlockTensor) for tensor in checkpoint.values()) >= 6
    for name, values in before.items():
        assert np.linalg.norm(checkpoint.read(name) - values) <= error * np.linalg.norm(values)


def test_modelopts_q8_0(torch, weight, opened):
    from modelopt.torch.quantization.ggml.q8_0 import dequantize_q8_0, quantize_q8_0

    records, shape = quantize_q8_0(weight)
    checkpoint = opened({"weight": records}, samples.modelopt_config("Q8_0", group_size=32))
    assert_decodes(checkpoint, dequantize_q8_0(records, shape, dtype=torch.float32))


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
@pytest.mark.parametrize("block", [(128, 128), (64, 96)])
def test_transformers_block_fp8(torch, weight, opened, block, scale_format):
    from types import SimpleNamespace

    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_format)
    quantizer = SimpleNamespace(quantization_config=config)
    state = Fp8Quantize(quantizer).convert({"proj.weight": [weight]})
    parts = state["proj.weight"], state["proj.weight_scale_inv"]
    theirs = Fp8Dequantize(quantizer)._dequantize_one(*parts, torch.float32)
    assert_decodes(opened(state, config.to_dict(), prefix=""), theirs)


def test_transformers_fp4_experts(torch, values, opened):
    """It quantizes these only on a GPU, so the codes are ours."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensor = quantize(values, "mxfp4")
    data, scales = torch.tensor(tensor.data), torch.tensor(tensor.scales)
    state = {"weight": data.view(torch.int8), "scale": scales.view(torch.float8_e8m0fnu)}
    theirs = Fp8Dequantize(None)._dequantize_one(*state.values(), torch.float32)
    assert_decodes(opened(state, samples.mxfp4("deepseek").config), theirs)
    state = {"blocks": data.reshape(4, 64, -1, 16), "scales": scales.reshape(4, 64, -1)}
    theirs = convert_moe_packed_tensors(*state.values(), dtype=torch.float32).transpose(1, 2)
    assert_decodes(opened(state, {"quant_method": "mxfp4"}, "experts.down_proj_"), theirs)


@pytest.mark.parametrize("shape", [(256, 384), (160, 96)])
@pytest.mark.parametrize(
    ("layout", "name"), [("NVFP4", "nvfp4"), ("MXFP8", "mxfp8"), ("FP8", "float8_e4m3fn")]
)
def test_comfy_kitchen(torch, weight, opened, layout, name, shape):
    from comfy_kitchen.tensor import QuantizedTensor

    corner = weight[: shape[0], : shape[1]].contiguous()
    tensor = QuantizedTensor.from_float(corner, f"TensorCore{layout}Layout")
    state = tensor.state_dict("weight") | {"comfy_quant": torch.tensor(samples.marker(format=name))}
    assert_decodes(opened(state), tensor.dequantize())


@pytest.mark.parametrize(
    ("mode", "bits", "group", "scale"),
    [
        *(("affine", bits, 64, "float32") for bits in (2, 3, 4, 5, 6, 8)),
        ("affine", 4, 32, "bfloat16"),
        ("affine", 8, 128, "float16"),
        ("mxfp4", 4, 32, "float32"),
        ("mxfp8", 8, 32, "float32"),
        ("nvfp4", 4, 16, "float32"),
        ("nvfp4", 4, 16, "global"),
    ],
)
def test_mlx(values, tmp_path, mode, bits, group, scale):
    import mlx.core as mx

    config = {"mode": mode, "bits": bits, "group_size": group}
    overall = {"global_scale": mx.array(np.abs(values).max())} if scale == "global" else {}
    parts = mx.quantize(mx.array(values, getattr(mx, scale, mx.float32)), **config, **overall)
    state = dict(zip(("weight", "scales", "biases"), parts, strict=False)) | overall
    mx.save_safetensors(str(tmp_path / "model"), {f"proj.{k}": v for k, v in state.items()})
    samples.write_json(tmp_path / "config.json", {"quantization": config})
    if mode == "affine":  # MLX computes in the scales' type, and we in float32
        parts = [parts[0], *(part.astype(mx.float32) for part in parts[1:])]
    theirs = mx.dequantize(*parts, **config, **overall, dtype=mx.float32)
    assert_decodes(Checkpoint(tmp_path), np.array(theirs))


@pytest.fixture
def uncompiled(torch):
    """bitsandbytes would have torch compile its fallbacks, which takes up to a minute."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize(
    ("columns", "block", "nested", "storage"),
    [(384, 64, False, "uint8"), (384, 128, True, "bfloat16"), (99, 64, True, "uint8")],
)
def test_bitsandbytes(torch, weight, opened, kind, columns, block, nested, storage):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    options = {"blocksize": block, "compress_statistics": nested, "quant_type": kind}
    corner = weight[:255, :columns].contiguous()
    data, state = quantize_4bit(corner, quant_storage=getattr(torch, storage), **options)
    parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    assert_decodes(opened({"weight": data, **parts}), dequantize_4bit(data, state))


def test_bitsandbytes_int8(weight, opened):
    from bitsandbytes.functional import int8_vectorwise_dequant, int8_vectorwise_quant

    data, largest, _ = int8_vectorwise_quant(weight.half())
    assert_decodes(opened({"weight": data, "SCB": largest}), int8_vectorwise_dequant(data, largest))


def test_awq_through_compressed_tensors_converter(torch, opened):
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    sample = samples.awq()
    state = {key: torch.tensor(array) for key, array in sample.arrays.items()}
    parts = (state[key] for key in ("qweight", "scales", "qzeros"))
    codes, scales, zeros = (
        part.float() for part in AutoAWQConverter()._convert_gemm_module(*parts)
    )
    theirs = (codes - zeros.repeat_interleave(128, 1)) * scales.repeat_interleave(128, 1)
    assert_decodes(opened(state, sample.config), theirs)


def write_gguf(path, tensors, **options):
    """`tensors` maps names to arrays, or to bytes with the name of their type."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "", "é"])
    writer.add_token_types([1, 2, 3])
    writer.add_array("nested", [["a"], ["b", "c"]])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_every_gguf_type(values, tmp_path):
    import gguf

    tensors, ours = {}, {"Q4_0", "Q4_1", "Q8_0", "IQ4_NL", "MXFP4", "NVFP4"}
    for kind in gguf.quants._type_traits:
        try:
            data = gguf.quantize(values.reshape(2, -1, 256), kind)
        except NotImplementedError:  # random bytes, kept below any scale's NaN
            shape = gguf.quant_shape_to_byte_shape((2, 3, 512), kind)
            data = (samples.codes(shape, 0x7B) + (kind.name != "NVFP4") * 128).astype(np.uint8)
        tensors[f"{kind.name}.weight"] = data, kind.name
    plain = {dtype: (values[0].astype(dtype), None) for dtype in ("f2", "f4", "f8", "i1", "i4")}
    checkpoint = Checkpoint(write_gguf(tmp_path / "model.gguf", tensors | plain))
    assert len(checkpoint) == len(tensors | plain) > 25
    for name, (data, kind) in tensors.items():
        with np.errstate(all="ignore"):
            theirs = gguf.dequantize(data, gguf.GGMLQuantizationType[kind])
        np.testing.assert_array_equal(checkpoint.read(name), theirs, kind, strict=True)
        assert isinstance(checkpoint[name], BlockTensor) == (kind in ours)
        info = checkpoint.info(name)
        assert info.format == ("BFloat16" if kind == "BF16" else kind.lower())
        assert (info.shape, info.nbytes) == (theirs.shape, data.nbytes)
    for name, (array, _) in plain.items():
        np.testing.assert_array_equal(checkpoint[name], array, strict=True)


def test_gguf_experts_each_have_a_global_scale(values, tmp_path):
    import gguf

    data = quantize(values.reshape(4, 64, -1), "nvfp4").to_layout("gguf")["weight"]
    scales = np.float32([1, 0.5, 2**-10, 2**-12])  # powers of two, so that no order matters
    tensors = {
        "e.weight": (data, "NVFP4"),
        "e.scale": (scales, None),
        "e.input_scale": (scales, None),
    }
    theirs = gguf.dequantize(data, gguf.GGMLQuantizationType.NVFP4) * scales[:, None, None]
    assert_decodes(Checkpoint(write_gguf(tmp_path / "a.gguf", tensors)), theirs)
    wrong = Checkpoint(write_gguf(tmp_path / "b.gguf", tensors | {"e.scale": (scales[:3], None)}))
    with pytest.raises(InvalidValueError, match=r"b\.gguf: tensor 'e\.weight'.*each expert"):
        wrong["e.weight"]
    with pytest.raises(InvalidValueError, match="several models"):
        Checkpoint(tmp_path)


def test_a_split_gguf(values, tmp_path):
    tensors = {f"row{row}": (values[row], None) for row in range(3)}
    write_gguf(tmp_path / "m.gguf", tensors, split_max_tensors=2)
    first, second = sorted(tmp_path.iterdir())
    assert list(Checkpoint(first)) == list(Checkpoint(tmp_path)) == list(tensors)
    second.unlink()
    with pytest.raises(InvalidValueError, match=f"{second.name} is missing"):
        Checkpoint(first)


def test_a_bad_gguf_is_refused(values, tmp_path):
    import gguf

    tensors = {"w": (np.zeros((2, 292), np.uint8), "Q8_K"), "last": (values[0], None)}
    path = write_gguf(tmp_path / "m.gguf", tensors)
    with pytest.raises(InvalidValueError, match=r"m\.gguf: tensor 'w': it is Q8_K"):
        Checkpoint(path)["w"]
    content = path.read_bytes()
    for length in [*range(0, 200, 3), len(content) - 4]:
        (cut := tmp_path / f"{length}.gguf").write_bytes(content[:length])
        with pytest.raises(InvalidValueError, match=rf"{length}\.gguf: it is truncated"):
            Checkpoint(cut)
    big = write_gguf(tmp_path / "big.gguf", {"w": (values, None)}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(InvalidValueError, match="big-endian"):
        Checkpoint(big)
