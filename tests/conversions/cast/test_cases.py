"""Inputs that other libraries have got wrong, with the right result written out."""

import ctypes
import math
import os
import platform
import subprocess
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

import dtypes
from conversions import BlockFormat, BlockTensor, decode, encode, pack, quantize, round_to, unpack
from tests.conversions.helpers import NARROW, assert_same, random_floats
from tests.oracle import ROUNDINGS, oracle_for

INF, NAN = math.inf, math.nan
ENCODINGS = [
    ("FP8", [464, 465], {}, [0x7E, 0x7F]),
    ("FP8", [464, 465], {"saturate": True}, [0x7E, 0x7E]),
    ("FP8_FNUZ", [-1e-9, -0.0], {}, [0, 0]),
    ("BF8_FNUZ", [-1e-9, -0.0], {"rounding": "up"}, [0, 0]),
    ("FP4", [NAN, -NAN], {"nan": "zero"}, [0, 0]),
    ("FP4", [NAN, -NAN], {"nan": "max"}, [7, 7]),
    ("E8M0", [1.125], {}, [127]),
    ("E8M0", [1.125], {"rounding": "down"}, [127]),
    ("E8M0", [1.125], {"rounding": "up"}, [128]),
    ("E8M0", [1.5, 3, 1.25 * 2**-127, 2**-130], {}, [128, 129, 0, 0]),
    ("E8M0", [0, -2, INF], {}, [255, 255, 255]),
    ("E8M0", [0, -2, INF], {"saturate": True}, [0, 255, 254]),
    ("Bool", [0, -0.0, 1e-40, -3, NAN, INF], {}, [0, 0, 1, 1, 1, 1]),
]
ROUNDED = [
    ("FP8", [1.0625 + 2**-40], [1.125]),
    ("BFloat16", [1 + 2**-8 + 2**-40], [1.0078125]),
    ("FP4", [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], [0, 1, 1, 2, 2, 4, 4]),
    ("float8_e4m3", [448], [INF]),
    ("e4m3", [448], [448]),
]


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize(("dtype", "values", "options", "codes"), ENCODINGS)
def test_encodings(dtype, values, options, codes, float_type, engine):
    assert encode(np.array(values, float_type), dtype, engine=engine, **options).tolist() == codes


@pytest.mark.parametrize(("dtype", "values", "rounded"), ROUNDED)
def test_rounded_values(dtype, values, rounded, engine):
    assert round_to(values, dtype, engine=engine).tolist() == rounded


@pytest.mark.parametrize("dtype", [t for t in NARROW if dtypes.number_format(t).bits == 8])
def test_saturation_gives_the_largest_finite_value(dtype, engine):
    values = [3e38 if dtype == "E8M0" else 1e6, INF]
    largest = dtypes.number_format(dtype).max
    assert round_to(values, dtype, saturate=True, engine=engine).tolist() == [largest, largest]


def test_decodings(engine):
    assert_same(decode([0x38, 0x7F], "FP8", engine=engine), [1, NAN])
    assert_same(decode([0x38, 0x7F], "FP8_FNUZ", engine=engine), [0.5, 240])
    assert_same(decode([0, 134, 255], "E8M0", engine=engine), [2**-127, 128, NAN])


@pytest.mark.parametrize("dtype", ["FP4", "FP6", "BF6", "FP4x8", "FP6x16", "Int8"])
@pytest.mark.parametrize("where", [(0, 0), (2, 70_001), (7, 99_999)])
def test_nan_never_becomes_a_number(dtype, where, engine):
    values = np.zeros((8, 100_000), np.float32)
    values[where] = values[-1, -1] = NAN
    with pytest.raises(ValueError, match=rf"NaN at index \({where[0]}, {where[1]}\).*nan='zero'"):
        encode(values, dtype, engine=engine)


def test_packing(engine):
    codes = encode([0.5, 1], "FP4")
    assert pack(codes, "FP4", engine=engine).tolist() == [0x21]
    assert pack(codes, "FP4", order="high_first", engine=engine).tolist() == [0x12]
    assert pack([1, 2, 3, 4, 5], "FP6", engine=engine).tobytes().hex() == "81301005"


def test_odd_lengths(engine):
    codes = np.arange(9, dtype=np.uint8).reshape(3, 3)
    rows = pack(codes, "FP4", engine=engine)
    assert (rows.shape, pack(codes.ravel(), "FP4", engine=engine).shape) == ((3, 2), (5,))
    assert_same(unpack(rows, "FP4", count=3, engine=engine), codes)


def block(*values, size=32):
    return np.float32([*values, *[0] * (size - len(values))])


@pytest.mark.parametrize(
    ("name", "rule", "value", "scale", "decoded"),
    [
        ("mxfp8_e4m3", "floor", 500, 127, 448),
        ("mxfp8_e4m3", "rceil", 500, 128, 512),
        ("mxfp4", "floor", 6.5, 127, 6),
        ("mxfp4", "even", 6.5, 127, 6),
        ("mxfp4", "rceil", 6.5, 128, 6),
        ("mxfp4", "ceil", 6.5, 128, 6),
        ("mxfp4", "floor", 7.9999995, 127, 6),
        ("mxfp4", "floor", 2**-130, 0, 0),
        ("mxfp4", "floor", 2**-125, 0, 2**-125),
        ("mxfp4", "rceil", 2**-126, 0, 2**-126),
        ("mxfp4", "floor", 0, 0, 0),
        ("mxint8", "floor", 1.5, 127, 1.5),
    ],
)
def test_scale_rules(name, rule, value, scale, decoded, engine):
    tensor = quantize(block(value), name, scale_rule=rule, engine=engine)
    assert (tensor.scales.tolist(), tensor.dequantize(engine=engine)[0]) == ([scale], decoded)


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
@pytest.mark.parametrize("name", ["mxfp4", "mxfp8_e5m2", "mxint8"])
def test_a_non_finite_block_decodes_to_nan_and_spares_its_neighbours(name, bad, engine):
    tensor = quantize(np.concatenate([block(3), block(bad, 1), block(4)]), name, engine=engine)
    assert tensor.scales[1] == 255
    assert_same(tensor.dequantize(engine=engine), [*block(3), *[NAN] * 32, *block(4)])


@pytest.mark.parametrize("recipe", ["modelopt", "torchao", "compressed_tensors"])
@pytest.mark.parametrize("value", [0, 6 * 2**-124])
def test_nvfp4_of_zero_and_tiny_tensors(recipe, value, engine):
    values = np.concatenate([block(value, size=16), block(size=16)])
    tensor = quantize(values, "nvfp4", recipe=recipe, engine=engine)
    assert np.isfinite([*decode(tensor.scales, "UE4M3"), tensor.global_scale]).all()
    # The global scale is a subnormal here, with 17 bits.
    np.testing.assert_allclose(tensor.dequantize(engine=engine), values, rtol=2**-17)


@pytest.mark.parametrize(
    ("recipe", "byte"), [("torchao", 0x17), ("modelopt", 0x27), ("compressed_tensors", 0x27)]
)
def test_nvfp4_order_of_operations(recipe, byte, engine):
    assert quantize(block(3, 0.375, size=16), "nvfp4", recipe=recipe, engine=engine).data[0] == byte


def test_a_dividing_global_scale(engine):
    parts = np.uint8([0x07]), encode([448], "UE4M3"), "nvfp4", (1,)
    tensor = BlockTensor(*parts, global_scale=2688, global_divides=True)
    assert tensor.dequantize(engine=engine).tolist() == [1.0]


FLUSH_SOURCE = {
    "x86_64": "#include <xmmintrin.h>\n"
    "void flush(int on) { _mm_setcsr((_mm_getcsr() & ~0x8040) | (on ? 0x8040 : 0)); }",
    "aarch64": 'void flush(int on) { __asm__ volatile("msr fpcr, %0" :: "r"((long)on << 24)); }',
}


@pytest.fixture(scope="module")
def flushing(tmp_path_factory):
    """A context in which the processor treats subnormals as zero."""
    library = tmp_path_factory.mktemp("flush") / "flush.so"
    source = FLUSH_SOURCE[platform.machine().replace("arm64", "aarch64")]
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    flush = ctypes.CDLL(str(library)).flush

    @contextmanager
    def context():
        subnormal = np.float32([1e-40])
        flush(1)
        try:
            assert not (subnormal * np.float32(2)).view(np.uint32).any()
            yield
            assert not (subnormal * np.float32(2)).view(np.uint32).any()  # left as it was found
        finally:
            flush(0)

    return context


@pytest.mark.parametrize("dtype", ["FP8", "E8M0", "BFloat16", "Half", "Float", "Double", "Int8"])
def test_flush_to_zero_changes_no_code(dtype, engine, flushing):
    inputs = [oracle_for("BFloat16").ties()[::7], random_floats(3000, 0, np.float64)]
    inputs += [np.float64([5e-324, -1e-310, 1e-45, 2**-127]), np.float32([1e-45, -1e-39, 2**-127])]

    def results():
        for values in inputs:
            for rounding in ROUNDINGS:
                options = {"rounding": rounding, "saturate": True, "nan": "max", "seed": 1}
                yield (codes := encode(values, dtype, engine=engine, **options)).tobytes()
                yield decode(codes, dtype, engine=engine).tobytes()
                yield round_to(values, dtype, to="float64", engine=engine, **options).tobytes()

    with flushing():
        flushed = list(results())
    assert flushed == list(results())


@pytest.mark.parametrize("other", [1.0, 1, 2**70, np.float16(1), np.complex64(1)], ids=repr)
def test_flush_to_zero_loses_nothing_in_a_list(other, flushing):
    tiny = [np.float32(-1e-40), ml_dtypes.bfloat16(1e-39), np.complex64(1e-41j), -5e-324, -0.0]
    tiny.append(np.uint8(0).view(ml_dtypes.float8_e8m0fnu))
    lists = [[x, other] for x in tiny] + [[np.array([x]), [other]] for x in tiny]
    lists += [np.array([x, other], object) for x in tiny]
    with flushing():
        flushed = [encode(values, "ComplexDouble").tolist() for values in lists]
    assert flushed == [encode(values, "ComplexDouble").tolist() for values in lists]


@pytest.mark.parametrize("name", BlockFormat.names())
def test_flush_to_zero_changes_no_block(name, engine, flushing):
    normal = np.random.default_rng(0).standard_normal((8, 256))
    largest = 1e4 if BlockFormat.get(name).scale is dtypes.DataType.Half else 1e37
    inputs = [normal * scale for scale in (1e-44, 1e-40, 1e-37, 1e-34, largest)]
    inputs += [values.astype(np.float32) for values in inputs] + [normal * 1e-315]
    is_fixed = name.startswith(("q", "iq", "nf4", "bnb"))  # their recipes take no other rounding

    def results():
        for values in inputs:
            for rounding in ("nearest_even", "up")[: 1 if is_fixed else 2]:
                tensor = quantize(values, name, rounding=rounding, engine=engine)
                parts = tensor.data, tensor.scales, tensor.dequantize(engine=engine)
                yield [part.tobytes() for part in parts], np.float32(tensor.global_scale).tobytes()

    with flushing():
        flushed = list(results())
    assert flushed == list(results())
