"""Input as users have it, and what is refused."""

import itertools
from collections import deque
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import dtypes
from conversions import decode, encode, pack, quantize, round_to, transcode, unpack
from tests.conversions.helpers import assert_same
from tests.oracle import oracle_for

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.random.default_rng(0).integers(-40, 40, (6, 5, 2400)) / 8


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def mapped(array, folder):
    array.tofile(folder / "values.bin")
    return np.memmap(folder / "values.bin", array.dtype, "r", shape=array.shape)


def big_endian(array):
    swapped = array.view(f"u{array.itemsize}").astype(f">u{array.itemsize}")
    return swapped.view(array.dtype.newbyteorder(">"))


STORAGE = {
    "fortran": lambda array, folder: np.asfortranarray(array),
    "strided": lambda array, folder: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array, folder: array[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "unaligned and read-only": lambda array, folder: unaligned(array),
    "big-endian": lambda array, folder: big_endian(array),
    "mapped": mapped,
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("kind", ["f8", "f4", "f2", ml_dtypes.bfloat16, "i2", "i8"])
def test_storage_changes_nothing(storage, kind, engine, tmp_path):
    plain = VALUES.astype(kind)
    stored = STORAGE[storage](plain, tmp_path)
    options = {"rounding": "stochastic", "seed": 5, "offset": 11}
    reference = plain.astype(np.float32)
    for dtype in ("FP4", "FP6x16"):
        expected = encode(reference, dtype, **options)
        assert_same(encode(stored, dtype, engine=engine, **options), expected)
    for name in ("mxfp4", "nvfp4"):
        assert quantize(stored, name, engine=engine, **options) == quantize(
            reference, name, **options
        )
    assert_same(stored.astype(np.float32), reference)


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("dtype", ["Half", "FP6x16", "Double", "ComplexFloat"])
def test_storage_of_codes_changes_nothing(storage, dtype, engine, tmp_path):
    codes = encode(VALUES, dtype)
    stored = STORAGE[storage](codes, tmp_path)
    assert_same(decode(stored, dtype, engine=engine), decode(codes, dtype))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (1.5, 0x3C),
        (True, 0x38),
        (np.float32(-2), 0xC0),
        (np.array(3), 0x44),
        (ml_dtypes.bfloat16(1), 0x38),
        ([], []),
        (np.empty((2, 0, 3)), [[], []]),
        (((1, 2), [3.0, 4]), [[0x38, 0x40], [0x44, 0x48]]),
        (range(3), [0, 0x38, 0x40]),
        ([10**400, -(10**30)], [0x7F, 0xFF]),
        ([Fraction(17, 16), Decimal("1.06250000000000000000000000000001")], [0x38, 0x39]),
        (
            [Decimal("-0"), Decimal("1e-999999999"), Decimal("-inf"), Decimal("nan")],
            [128, 0, 255, 127],
        ),
        (
            [Fraction(1), ml_dtypes.float8_e5m2(2), ml_dtypes.int4(3), np.True_],
            [0x38, 0x40, 0x44, 0x38],
        ),
        (np.array([1, -8], ml_dtypes.int4), [0x38, 0xD0]),
        (np.array([1, np.nan], np.longdouble), [0x38, 0x7F]),
    ],
)
def test_scalars_lists_and_exact_numbers(values, expected, engine):
    codes = encode(values, "FP8", engine=engine)
    assert (codes.dtype, codes.shape, codes.tolist()) == (np.uint8, np.shape(values), expected)


def test_a_list_that_mixes_any_two_types_keeps_both_values():
    extremes = []
    for dtype in dtypes.DataType:
        if dtype is not dtypes.DataType.NONE and dtype.info.packing == 1:
            layout = dtypes.element_layout(dtype)
            if not (layout.is_packed or dtype.name in ("Raw32", "TF32", "UE4M3", "E4M3B15")):
                fmt, kind = layout.format, dtypes.numpy_dtype(dtype).type
                extremes += [(kind(x), x) for x in (fmt.max, fmt.min)]
    extremes += [(x, x) for x in (77, 2**64 - 1, 0.1)]
    for (first, one), (second, other) in itertools.combinations(extremes, 2):
        expected = round_to(np.array([one, other], object), "double", rounding="to_odd")
        for mixture in ([first, second], [np.array([first]), np.array([second])]):
            found = round_to(mixture, "double", rounding="to_odd")
            assert found.ravel().tolist() == expected.tolist(), mixture


@pytest.mark.parametrize("sequence", [list, deque, lambda numbers: numbers, lambda x: [x]])
def test_any_sequence_keeps_64_bit_integers(sequence):
    numbers = range(2**63 - 1, 2**63 + 2)
    assert encode(sequence(numbers), "uint64").ravel().tolist() == list(numbers)


def test_exact_numbers_beside_complex_ones_are_rounded_once():
    values = [2**60 + 2**36 + 1, Fraction(1, 4), 2 - 3j]
    assert round_to(values, "complex64").tolist() == [2**60 + 2**37, 0.25, 2 - 3j]
    assert round_to(Fraction(1, 4), "complex64") == 0.25
    with pytest.raises(dtypes.InvalidTypeError, match="None at index 1"):
        encode([1j, None], "complex64")


def test_a_list_keeps_integers_that_float64_would_round():
    tie = 2**60 + 2**36
    assert round_to([tie + 1, 0.5], "Float").tolist() == [2**60 + 2**37, 0.5]
    assert round_to([2**64 - 1, -1], "UInt64", saturate=True).tolist() == [2**64 - 1, 0]
    assert decode([1, 2**64 - 1], "Int64").tolist() == [1, -1]


@pytest.mark.parametrize(
    ("dtype", "codes", "values"),
    [
        ("FP4", "u1", "f4"),
        ("BFloat16", "u2", "f4"),
        ("TF32", "u4", "f4"),
        ("Double", "u8", "f8"),
        ("binary12p3se", "u2", "f8"),
        ("Int4", "u1", "i1"),
        ("UInt4", "u1", "u1"),
        ("Int8x4", "u4", "i1"),
        ("Int64", "u8", "i8"),
        ("Bool", "u1", "?"),
    ],
)
def test_result_types(dtype, codes, values, engine):
    encoded = encode([1], dtype, engine=engine)
    assert (encoded.dtype, decode(encoded, dtype, engine=engine).dtype) == (codes, values)


@pytest.mark.parametrize("name", ["float8_e5m2", "float4_e2m1fn", "bfloat16", "int4", "int8"])
def test_decode_takes_an_array_of_the_type(name, engine):
    array = np.array([1, -2, 3]).astype(getattr(ml_dtypes, name, name))
    assert decode(array, name, engine=engine).tolist() == [1, -2, 3]


@pytest.mark.parametrize("to", ["float16", "float64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_decode_to_any_type_that_is_wide_enough(to, engine):
    values = decode(np.arange(16), "FP4", to=to, engine=engine)
    assert values.dtype == to
    assert_same(values.astype(np.float64), oracle_for("FP4").decode(np.arange(16)))


def test_out_is_filled_and_returned(engine):
    store = np.zeros((6, 5, 4800), np.uint8)
    out = store[..., 1::2]
    assert encode(VALUES, "FP8", out=out, engine=engine) is out
    assert_same(out, encode(VALUES, "FP8"))
    assert not store[..., ::2].any()
    for values in (np.empty(VALUES.shape, np.float32), np.empty(VALUES.shape, np.float32, "F")):
        assert_same(decode(out, "FP8", out=values, engine=engine), round_to(VALUES, "FP8"))


FLOATS = np.zeros(8, np.float32)
BYTES = np.zeros(8, np.uint8)
REPEATING = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), (8,), (0,))
STOCHASTIC = {"rounding": "stochastic"}
ENDLESS = []
ENDLESS.append(ENDLESS)
REFUSALS = [
    (decode, (np.uint8([1, 16]), "FP4"), {}, "code 16 at index 1 does not fit the 4 bits"),
    (decode, ([[0], [256]], "FP8"), {}, r"code 256 at index \(1, 0\)"),
    (decode, (np.int8([-1]), "FP8"), {}, "code -1 at index 0.*unsigned"),
    (decode, (np.array([0, -1], ">i8"), "Double"), {}, "code -1 at index 1"),
    (decode, (np.array([0, -1], ">i8"), "ComplexFloat"), {}, "does not fit the 32 bits"),
    (decode, ([-1], "Int64"), {}, "code -1 at index 0"),
    (decode, ([2**32], "FP4x8"), {}, "code 4294967296 at index 0"),
    (decode, ([2**64], "Double"), {}, "wider than 64 bits"),
    (decode, (np.uint32([2**19]), "TF32"), {}, "19 bits"),
    (pack, (np.uint8([64]), "FP6"), {}, "code 64 at index 0"),
    (transcode, (np.uint8([64]), "FP6", "FP8"), {}, "code 64 at index 0"),
    (encode, (np.uint8([32]).view(ml_dtypes.float4_e2m1fn), "FP8"), {}, "code 32 at index 0"),
    (decode, ([1.0], "FP8"), {}, "floats"),
    (decode, (np.zeros(1, ml_dtypes.float8_e5m2), "FP8"), {}, "floats"),
    (pack, (FLOATS, "FP4"), {}, "floats"),
    (decode, (BYTES, "FP4x8"), {}, "uint32 words, not uint8"),
    (decode, (np.uint32([0, 0]), "FP6x16"), {}, "groups of 3"),
    (decode, (np.uint32([0]), "ComplexFloat"), {}, "groups of 2"),
    (unpack, (np.uint32([1]), "FP4"), {}, "bytes"),
    (encode, ([1j], "FP8"), {}, "complex"),
    (transcode, (np.uint32([0, 0]), "ComplexFloat", "Float"), {}, "complex"),
    (encode, (["1.5"], "FP8"), {}, "text"),
    (encode, (b"12", "FP8"), {}, "text"),
    (encode, ([1, None], "FP8"), {}, "None at index 1"),
    (encode, (np.zeros(1, "M8[s]"), "FP8"), {}, "datetime"),
    (encode, (ENDLESS, "FP8"), {}, "do not form an array"),
    (encode, ([[1], [1, 2]], "FP8"), {}, "do not form an array"),
    (encode, (np.ma.array([1.0], mask=[True]), "FP8"), {}, "masked"),
    (encode, ([np.ma.array([1.0], mask=[True])], "FP8"), {}, "masked"),
    (decode, (np.ma.array([1], mask=[True]), "FP8"), {}, "masked"),
    (encode, ([0, 127.5], "Int8"), {}, r"127.5 at index 1 is out of range.*saturate"),
    (encode, ([2**62 + 1], "Int32"), {}, "4611686018427387905 at index 0"),
    (encode, ([10**30], "Int64"), {}, "at index 0 is out of range"),
    (transcode, (encode([1, np.nan], "FP8x4"), "FP8x4", "FP4"), {}, "NaN at index 1"),
    (encode, (FLOATS, "FP8"), {"out": np.zeros(7, np.uint8)}, r"shape \(8,\)"),
    (encode, (FLOATS, "FP8"), {"out": np.zeros(8, np.int8)}, "out is int8"),
    (encode, (FLOATS, "FP8"), {"out": [0] * 8}, "NumPy array"),
    (encode, (FLOATS, "FP8"), {"out": np.frombuffer(bytes(8), np.uint8)}, "read-only"),
    (encode, (FLOATS, "FP8"), {"out": FLOATS.view(np.uint8)[3:11]}, "overlaps"),
    (encode, (FLOATS, "FP8"), {"out": REPEATING}, "overlaps"),
    (round_to, (FLOATS, "FP8"), {"out": FLOATS}, "overlaps"),
    (decode, (np.uint32([0]), "FP4x8"), {"count": 9}, "holds only 8"),
    (unpack, (BYTES, "FP6"), {"count": 11}, "holds only 10"),
    (unpack, (BYTES, "FP6"), {"count": -1}, "count must be at least 0"),
    (unpack, (BYTES, "FP6"), {"count": 1.0}, "an integer"),
    (encode, (FLOATS, "FP8"), {"rounding": "nearest"}, "nearest_even, nearest_away"),
    (encode, (FLOATS, "FP8"), {"rounding": ["up"]}, "nearest_even, nearest_away"),
    (encode, (FLOATS, "FP8"), {"nan": "keep"}, "raise, zero, max"),
    (encode, (FLOATS, "FP8"), {"saturate": "no"}, "True or False"),
    (encode, (FLOATS, "FP8"), {"engine": "gpu"}, "native, numpy"),
    (pack, (BYTES, "FP4"), {"order": "big"}, "low_first, high_first"),
    (encode, (FLOATS, "FP8"), {"seed": -1, **STOCHASTIC}, "seed must be from 0"),
    (encode, (FLOATS, "FP8"), {"offset": 0.5, **STOCHASTIC}, "an integer"),
    (encode, (FLOATS, "FP8"), {"random_bits": BYTES}, "needs rounding='stochastic'"),
    (encode, (FLOATS, "FP8"), {"random_bits": BYTES, "seed": 1, **STOCHASTIC}, "not both"),
    (encode, (FLOATS, "FP8"), {"random_bits": BYTES[:3], **STOCHASTIC}, r"shape \(3,\)"),
    (encode, (FLOATS, "FP8"), {"random_bits": [1] * 8, **STOCHASTIC}, "uint32"),
    (decode, (BYTES, "E8M0"), {"to": "float16"}, "too narrow"),
    (decode, (BYTES, "FP8"), {"to": "int32"}, "too narrow"),
    (round_to, (FLOATS, "BFloat16"), {"to": "float16"}, "too narrow"),
    (decode, (np.uint32([0, 0]), "ComplexFloat"), {"to": "float64"}, "too narrow"),
    (encode, (FLOATS, "fp9"), {}, "fp9"),
    (encode, (FLOATS, dtypes.DataType.NONE), {}, "NONE"),
]


@pytest.mark.parametrize(("function", "arguments", "options", "cause"), REFUSALS)
def test_refusals_name_the_cause(function, arguments, options, cause, engine):
    with pytest.raises(dtypes.DTypesError, match=cause):
        function(*arguments, **{"engine": engine, **options})


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "int8"]
)
def test_torch_tensors(name, engine):
    import torch

    tensor = torch.from_numpy(VALUES).to(getattr(torch, name)).transpose(0, 2)
    values = tensor.double().numpy()
    assert_same(encode(tensor, "FP4", engine=engine), encode(values, "FP4"))
    assert_same(decode(tensor, tensor.dtype, engine=engine).astype(np.float64), values)
    assert encode(tensor[0, 0, 0], "FP4").shape == ()


@pytest.mark.peers
def test_torch_tensors_that_numpy_cannot_view():
    import torch

    assert round_to(torch.ones(2, requires_grad=True), "FP8").tolist() == [1, 1]
    assert round_to(torch.tensor([1j]).conj(), "ComplexFloat").tolist() == [-1j]
    for tensor in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        with pytest.raises(dtypes.InvalidTypeError, match="dense CPU"):
            encode(tensor, "FP8")


@pytest.mark.parametrize(
    "options", [{"offset": np.arange(2)}, {"offset": 0.0}, {"random_bits": [[1], [1, 2]]}]
)
@pytest.mark.parametrize("rounding", ["nearest_even", "stochastic"])
def test_malformed_randomness_is_refused_by_name(options, rounding):
    with pytest.raises(dtypes.DTypesError, match=next(iter(options))):
        encode([1.0], "fp8", rounding=rounding, **options)


def test_a_large_integer_in_a_0d_array_stays_exact_beside_a_float():
    assert encode([np.array(2**53 + 1), np.array(1.0)], "int64").tolist() == [2**53 + 1, 1]
