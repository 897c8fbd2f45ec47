"""DeepGEMM's and TransformerEngine's casts, against their formulas in NumPy's own float32."""

import ml_dtypes
import numpy as np
import pytest

from conversions import BlockFormat, quantize
from conversions.testing import explain
from tests.conversions.helpers import random_floats
from tests.conversions.testing.kernels import FP4, FP8, cast, nibbles, spread

F = np.float32
WEIGHTS = spread(96, 512, low=-1, high=1) * spread(96, 1, low=-24, high=4, seed=1)
WEIGHTS[3], WEIGHTS[4, ::2] = 0, -0.0
INPUTS = {
    "float32": WEIGHTS,
    "bfloat16": WEIGHTS.astype(ml_dtypes.bfloat16),
    "tiny": WEIGHTS * F(2**-125),
    "huge": WEIGHTS * F(2**121),
    "zero": WEIGHTS * 0,
}
each_input = pytest.mark.parametrize("values", INPUTS.values(), ids=INPUTS)


def tiled(values, rows, columns):
    tiles = values.astype(F).reshape(-1, rows, values.shape[1] // columns, columns)
    return tiles, np.abs(tiles).max((1, 3), keepdims=True)


def deepgemm(values, powers=False):
    tiles, largest = tiled(values, 1, 128)
    scales = np.maximum(largest, F(1e-4)) / F(448)
    scales = np.exp2(np.ceil(np.log2(scales.astype(float)))).astype(F) if powers else scales
    return cast(tiles * (1 / scales), FP8, saturate=True).reshape(values.shape), scales[:, 0, :, 0]


@np.errstate(all="ignore")
def transformer_engine(values, rows=1):
    (tiles, largest), top = tiled(values, rows, 16), np.finfo(F).max
    whole = np.minimum(F(2688) / largest.max(), top) if largest.any() else F(1)
    scales = np.minimum(largest * (whole * (1 / F(6))), F(448)).astype(FP8)
    factors = np.minimum(1 / (scales.astype(F) * (1 / whole)), top)
    codes = cast(tiles * factors, FP4, saturate=True).reshape(values.shape)
    return nibbles(codes), scales[:, 0, :, 0].view(np.uint8), whole


def exponent_words(scales):
    return np.ascontiguousarray((scales.view(np.uint32) >> 23).astype(np.uint8)).view(np.int32)


@each_input
def test_deepgemm(values, every_engine):
    for engine in every_engine():
        for recipe in ("deepgemm", "deepgemm_ue8m0"):
            codes, scales = deepgemm(values, recipe.endswith("ue8m0"))
            ours = quantize(values, "fp8_1x128", recipe=recipe, engine=engine)
            assert np.array_equal(ours.data, codes)
            assert np.array_equal(ours.scales, scales)
        ours = quantize(values, "fp8_1x128_e8m0", scale_rule="deepgemm", engine=engine)
        assert np.array_equal(ours.data, codes)
        assert np.array_equal(ours.scales.view(np.int32), exponent_words(scales))


@each_input
@pytest.mark.parametrize(("fmt", "rows"), [("nvfp4", 1), ("nvfp4_16x16", 16)])
def test_transformer_engine(values, fmt, rows, every_engine):
    data, scales, whole = transformer_engine(values, rows)
    for engine in every_engine():
        ours = quantize(values, fmt, recipe="transformer_engine", engine=engine)
        assert np.array_equal(ours.scales, scales)
        assert np.array_equal(ours.data, data)
        assert (ours.global_scale, ours.global_divides) == (whole, True)


@pytest.mark.parametrize(
    ("fmt", "options"),
    [
        *(
            (BlockFormat("x", element, 8, scale, "plain"), {"recipe": recipe})
            for recipe in ("deepgemm", "deepgemm_ue8m0")
            for element, scale in (("FP4", "Float"), ("Half", "Half"), ("BF8", "BFloat16"))
        ),
        *(
            ("nvfp4", {"recipe": "transformer_engine", "global_scale": scale})
            for scale in (1e-45, 1e-38, 3.0, 3e38)
        ),
    ],
)
@pytest.mark.parametrize("rounding", ["nearest_even", "up"])
def test_the_engines_agree_on_any_bits(fmt, options, rounding, every_engine):
    values = random_floats(8192)
    values = values[np.isfinite(values)][:8000]
    if BlockFormat.get(fmt).scale.name == "Half":
        values = values.clip(-2e9, 2e9)  # larger ones need a scale beyond Half
    values = np.concatenate([values, values[np.argsort(abs(values))]])
    *others, last = (
        quantize(values, fmt, rounding=rounding, engine=engine, **options)
        for engine in every_engine()
    )
    assert all(other == last for other in others)
    assert last.dequantize().shape == values.shape


@pytest.mark.parametrize(
    ("fmt", "options"),
    [
        ("fp8_1x128", {"recipe": "deepgemm"}),
        ("fp8_1x128_e8m0", {"scale_rule": "deepgemm"}),
        ("nvfp4", {"recipe": "transformer_engine"}),
    ],
)
def test_own_scales_give_the_same_tensor(fmt, options, engine):
    first = quantize(WEIGHTS, fmt, engine="numpy", **options)
    assert quantize(WEIGHTS, fmt, scales=first.scales, engine=engine, **options) == first
    assert np.array_equal(first.dequantize(engine=engine), first.dequantize(engine="numpy"))
    zeroed = first.scales * (np.arange(96) % 2).astype(first.scales.dtype)[:, None]
    ours, specified = (
        quantize(WEIGHTS, fmt, scales=zeroed, engine=x, **options) for x in (engine, "numpy")
    )
    assert ours == specified


def test_explain_names_them():
    codes, powers = deepgemm(WEIGHTS, powers=True)
    cases = [
        (deepgemm(WEIGHTS), "fp8_1x128", ["recipe:deepgemm"]),
        ((codes, powers), "fp8_1x128", ["recipe:deepgemm_ue8m0"]),
        ((codes, exponent_words(powers)), "fp8_1x128", ["recipe:deepgemm_ue8m0"]),
        ((codes, exponent_words(powers)), "fp8_1x128_e8m0", ["scale_rule:deepgemm"]),
        (transformer_engine(WEIGHTS), "nvfp4", ["recipe:transformer_engine"]),
        (transformer_engine(WEIGHTS)[:2], "nvfp4", ["recipe:transformer_engine"]),
        (
            transformer_engine(WEIGHTS, 16),
            "nvfp4",
            ["recipe:transformer_engine", "format:nvfp4_16x16"],
        ),
    ]
    for observed, fmt, causes in cases:
        assert explain(WEIGHTS, observed, fmt).causes == causes


def test_explain_names_rceil_alone_where_deepgemm_gives_the_same():
    values = np.random.default_rng(0).standard_normal((64, 128), np.float32)
    tensor = quantize(values, "mxfp4", scale_rule="rceil")
    assert tensor == quantize(values, "mxfp4", scale_rule="deepgemm")
    assert explain(values, tensor, "mxfp4").causes == ["scale_rule:rceil"]
