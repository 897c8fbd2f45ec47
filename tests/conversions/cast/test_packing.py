import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtypes
from conversions import decode, encode, pack, round_to, strategies, transcode, unpack
from tests.conversions.helpers import PACKED, assert_same, random_floats
from tests.oracle import pack_rows

# Lanes and the words that AMD's rocRoller packs them into.
ROCROLLER = [
    ("Halfx2", [31010, 33542], [0x83067922]),
    ("FP8x4", [69, 211, 65, 104], [0x6841D345]),
    ("FP4x8", [14, 3, 8, 4, 0, 12, 0, 4], [0x40C0483E]),
    (
        "FP6x16",
        [26, 33, 18, 7, 27, 39, 29, 49, 23, 39, 49, 58, 27, 2, 45, 33],
        [0xDB1D285A, 0x19D7C5D9, 0x86D09BEB],
    ),
    ("Int8x4", [243, 211, 118, 226], [0xE276D3F3]),
    ("E8M0x4", [8, 176, 190, 45], [0x2DBEB008]),
]
SHAPES = [(), (0,), (1,), (33,), (3, 0), (0, 5), (2, 3, 17), (2, 1024), (3, 2077)]


@pytest.mark.parametrize(("dtype", "lanes", "words"), ROCROLLER)
def test_words_are_rocrollers(dtype, lanes, words, engine):
    values = decode(lanes, dtypes.segment_type(dtype))
    assert encode(values, dtype, engine=engine).tolist() == words
    assert_same(decode(words, dtype, engine=engine), values)
    assert pack(lanes, dtype, engine=engine).view("<u4").tolist() == words


@pytest.mark.parametrize("dtype", PACKED)
def test_packed_types_are_their_lanes_in_padded_words(dtype, every_engine):
    layout = dtypes.element_layout(dtype)
    options = {"rounding": "stochastic", "seed": 3, "saturate": True, "nan": "zero"}
    for shape in SHAPES:
        values = random_floats(int(np.prod(shape))).reshape(shape)
        lanes = np.atleast_1d(encode(values, layout.lane_dtype, **options))
        count = lanes.shape[-1]
        expected = pack_rows(lanes, layout.lane_bits, layout.lanes * layout.lane_bits)
        for engine in every_engine():
            dirty = np.full((*lanes.shape[:-1], expected.shape[-1] // 4), 2**32 - 1, np.uint32)
            words = encode(values, dtype, out=dirty, engine=engine, **options)
            assert words.tobytes() == expected.tobytes()
            decoded = decode(words, dtype, count=count, engine=engine)
            assert_same(decoded, decode(lanes, layout.lane_dtype))
            assert_same(round_to(values, dtype, engine=engine, **options), decoded.reshape(shape))
            assert_same(
                transcode(words, dtype, layout.lane_dtype, count=count, engine=engine), lanes
            )
            assert_same(transcode(lanes, layout.lane_dtype, dtype, engine=engine), words)


@pytest.mark.parametrize("order", ["low_first", "high_first"])
@pytest.mark.parametrize("bits", [*range(1, 33), 64])
def test_every_width_is_a_dense_stream(bits, order, every_engine):
    dtype = dtypes.IntFormat(f"unsigned{bits}", bits, signed=False)
    for shape in [(3, 1), (2, 7), (2, 19), (1, 64), (2, 1043)]:
        codes = np.random.default_rng(bits).integers(0, 2**bits, shape, np.uint64)
        expected = pack_rows(codes, bits, high_first=order == "high_first")
        for engine in every_engine():
            assert_same(pack(codes, dtype, order=order, engine=engine), expected)
            assert_same(unpack(expected, dtype, count=shape[1], order=order, engine=engine), codes)


@given(
    st.data(), strategies.float_formats(max_bits=32), st.sampled_from(["low_first", "high_first"])
)
def test_unpack_inverts_pack(engine, data, dtype, order):
    shape = data.draw(st.tuples(st.integers(0, 3), st.integers(0, 20)))
    codes = data.draw(strategies.codes(dtype, shape))
    packed = pack(codes, dtype, order=order, engine=engine)
    assert_same(unpack(packed, dtype, count=shape[1], order=order, engine=engine), codes)


def test_rows_longer_than_a_chunk_in_a_strided_array(engine):
    codes = np.random.default_rng(0).integers(0, 64, (70_001, 3), np.uint8).T
    bits = np.unpackbits(codes[..., None], axis=-1, count=6, bitorder="little").reshape(3, -1)
    expected = np.packbits(bits, axis=-1, bitorder="little")
    assert_same(pack(codes, "FP6", engine=engine), expected)
    assert_same(unpack(np.asfortranarray(expected), "FP6", count=70_001, engine=engine), codes)


def test_padding_decodes_as_zero_without_a_count(engine):
    assert decode(encode([6], "FP4x8"), "FP4x8", engine=engine).tolist() == [6] + [0] * 7
    assert unpack(b"\x21", "FP4", engine=engine).tolist() == [1, 2]


def test_a_seven_bit_scale_takes_a_byte(engine):
    assert pack([1, 126], "UE4M3", engine=engine).tolist() == [1, 126]
    with pytest.raises(ValueError, match="code 128 at index 1"):
        unpack(b"\x01\x80", "UE4M3", engine=engine)


def test_masks_have_lane_zero_lowest(engine):
    flags = np.zeros(64, bool)
    flags[[0, 5, 33, 63]] = True
    words = encode(flags, "Bool64", engine=engine)
    assert words.view("<u8").tolist() == [1 + 2**5 + 2**33 + 2**63]
    assert decode(words, "Bool32", engine=engine).tolist() == flags.tolist()


@pytest.mark.parametrize(("dtype", "kind"), [("ComplexFloat", "c8"), ("ComplexDouble", "c16")])
@pytest.mark.parametrize("values", [1 + 0.1j, [[0.1, 2], [3, -4]], [[0.1j, 2 - 1e-3j, 3]], []])
def test_complex_types_mean_what_they_do_in_numpy(dtype, kind, values, engine):
    expected = np.asarray(values).astype(kind)
    words = encode(values, dtype, engine=engine)
    assert (words.dtype, words.tobytes()) == (np.uint32, expected.tobytes())
    for got in (decode(words, dtype, engine=engine), round_to(values, dtype, engine=engine)):
        assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())
    widened = transcode(words, dtype, "ComplexDouble", engine=engine)
    assert widened.tobytes() == expected.astype("c16").tobytes()


def test_complex_parts_round_on_their_own(engine):
    values = np.full(999, (1 + 2**-24) * (1 + 1j))
    rounded = round_to(values, "ComplexFloat", rounding="stochastic", seed=1, engine=engine)
    assert len(np.unique(rounded)) == 4
    assert round_to(values, "ComplexFloat", rounding="up")[0] == (1 + 2**-23) * (1 + 1j)
    assert decode(encode([1, 2, 3], "FP4x8"), "FP4x8", to="complex64", count=2).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_words_pack_to_numpys_bytes(dtype, engine):
    values = np.array([[1.1 + 2.2j, -3.3j]], dtype)
    words = encode(values, dtype)
    data = pack(words, dtype, engine=engine)
    assert data.tobytes() == values.tobytes()
    assert_same(unpack(data, dtype, engine=engine), words)


@pytest.mark.parametrize("dtype", ["Bool64", "complex64", "complex128"])
def test_uint64_is_not_taken_for_half_of_a_64_bit_element(dtype):
    with pytest.raises(dtypes.InvalidTypeError, match=r"view\(np.uint32\)"):
        decode(np.ones(4, np.uint64), dtype)
    assert_same(decode([1, 1, 1, 1], dtype), decode(np.ones(4, np.uint32), dtype))


@pytest.mark.parametrize("dtype", ["half", "binary12p4se"])
def test_bytes_that_end_inside_a_code_need_a_count(dtype, engine):
    data = bytes([1, 0, 0, 0, 0, 0, 9])
    with pytest.raises(dtypes.InvalidValueError, match="ends inside a code"):
        unpack(data, dtype, engine=engine)
    assert unpack(data, dtype, count=2, engine=engine).tolist() == [1, 0]
