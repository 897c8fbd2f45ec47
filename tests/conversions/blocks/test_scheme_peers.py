"""Integer groups and codebooks against the packages that define them, on trained weights."""

import ml_dtypes
import numpy as np
import pytest

from conversions import BlockFormat, BlockTensor, TensorFile, decode, pack, quantize
from dtypes import IntFormat, number_format
from tests.conversions.helpers import assert_same
from tests.weights import weights_path

pytestmark = pytest.mark.peers

TYPES = {"Float": np.float32, "Half": np.float16, "BFloat16": ml_dtypes.bfloat16}


@pytest.fixture(scope="module", params=TYPES)
def weights(request):
    """A matrix with a zero row, and the name of its type."""
    values = TensorFile(weights_path())["encoder.layer.0.attention.self.query.weight"]
    values = values.astype(TYPES[request.param])
    values[5] = 0
    return values, request.param


def as_torch(values):
    import torch

    return torch.from_numpy(values.astype(np.float32)).to(getattr(torch, values.dtype.name))


def as_singles(tensor):
    return tensor.float().numpy()


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q8_0"])
def test_gguf_quantizes_alike(weights, name, engine):
    import gguf

    values, kind = weights[0], gguf.GGMLQuantizationType[name.upper()]
    theirs = gguf.quants.quantize(values.astype(np.float32), kind)
    ours = quantize(values, name, engine=engine)
    assert_same(ours.to_layout("gguf")["weight"], theirs)
    assert BlockTensor.from_layout("gguf", {"weight": theirs}, name) == ours
    assert_same(ours.dequantize(engine=engine), gguf.quants.dequantize(theirs, kind))


def test_gguf_reads_our_iq4_nl(weights, engine):
    import gguf

    ours = quantize(weights[0][:64], "iq4_nl")
    stored = ours.to_layout("gguf")["weight"]
    theirs = gguf.quants.dequantize(stored, gguf.GGMLQuantizationType.IQ4_NL)
    assert_same(ours.dequantize(engine=engine), theirs)


@pytest.mark.parametrize(("name", "kind"), [("nf4", "nf4"), ("bnb_fp4", "fp4")])
def test_bitsandbytes_quantizes_alike(weights, name, kind, engine):
    import torch
    from bitsandbytes import functional

    values = weights[0]
    data, state = functional.quantize_4bit(as_torch(values), blocksize=64, quant_type=kind)
    ours = quantize(values, name, engine=engine)
    assert ours.format.codebook == tuple(state.code.tolist())
    assert_same(pack(ours.codes(), "UInt4", order="high_first").ravel(), data.numpy().ravel())
    assert_same(ours.scales.ravel(), state.absmax.numpy())
    with torch.compiler.set_stance("force_eager"):
        theirs = functional.dequantize_4bit(data, state)
    restored = ours.dequantize(to=values.dtype, engine=engine)
    np.testing.assert_array_equal(restored.astype(np.float32), as_singles(theirs))


@pytest.mark.parametrize(
    ("element", "scheme", "size"),
    [
        ("Int4", "symmetric", 128),
        ("Int8", "symmetric", "row"),
        (IntFormat("int3", 3), "symmetric", 32),
        ("Int4", "zero_point", 64),
        ("Int8", "zero_point", "row"),
        ("Int2", "zero_point", 32),
        ("FP8", "plain", "row"),
        ("FP8", "plain", "tensor"),
        ("FP8", "plain", 128),
    ],
)
def test_compressed_tensors_quantizes_alike(weights, element, scheme, size):
    from compressed_tensors.quantization import QuantizationArgs, lifecycle, utils

    values, scale = weights
    ours = quantize(
        values, BlockFormat("g", element, size, scale, scheme), recipe="compressed_tensors"
    )
    strategy = {"row": "channel", "tensor": "tensor"}.get(size, "group")
    arguments = QuantizationArgs(
        num_bits=number_format(element).bits,
        type="float" if scheme == "plain" else "int",
        symmetric=scheme != "zero_point",
        strategy=strategy,
        group_size=size if strategy == "group" else None,
    )
    x = as_torch(values)
    blocks = x.reshape(*ours.scales.shape, -1)
    scales, points = utils.calculate_qparams(blocks.amin(-1), blocks.amax(-1), arguments)
    points = points if scheme == "zero_point" else None
    elements = lifecycle.quantize(x, scales, points, arguments)
    assert_same(ours.scales.view(values.dtype).astype(np.float32), as_singles(scales))
    assert points is None or ours.zero_points.tolist() == points.tolist()
    np.testing.assert_array_equal(decode(ours.codes(), element), as_singles(elements))
    theirs = lifecycle.dequantize(elements, scales, points, arguments)
    restored = ours.dequantize(to=values.dtype).astype(np.float32)
    np.testing.assert_array_equal(restored, as_singles(theirs))
