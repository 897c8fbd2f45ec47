"""`encode` and `decode`, and how they read numbers."""

import io
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtypes
from dtypes_cli._input.literals import exact, read_code, read_literal
from dtypes_cli._input.text import TextOptions
from dtypes_cli._input.text_tables import read_table


def column(report, key="value"):
    return [entry[key] for entry in report["values"]]


def test_encode_shows_bits_neighbours_and_error(cli):
    assert cli.rows("encode fp8 0.1 -1.5 500") == [
        ["Input", "Code", "Bits", "Value", "Error", "Below", "Above"],
        ["0.1", "0x1D", "0", "0011", "101", "0.1015625", "0.00156", "0.09375", "0.1015625"],
        ["-1.5", "0xBC", "1", "0111", "100", "-1.5", "0", "-1.625", "-1.375"],
        ["500", "0x7F", "0", "1111", "111", "nan", "-", "448", "-"],
    ]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("-1.5", -1.5),
        ("-.5e+1", -5.0),
        ("+3.", 3.0),
        ("1.5f", 1.5),
        ("1e5f", 1e5),
        ("-0x1.8p-3", -0.1875),
        ("0x1F", 31.0),
        ("0b10.1", 2.5),
        ("1_000", 1000.0),
        ("1/3", 1 / 3),
        ("-2^-7", -(2**-7)),
        ("\N{MINUS SIGN}2", -2.0),
        ("-0", -0.0),
        ("-1e-999", -0.0),
        ("1e999", float("inf")),
        ("-Infinity", float("-inf")),
        ("-nan", -float("nan")),
    ],
)
def test_numbers_work_as_typed(cli, typed, value):
    (code,) = column(cli.json(f"encode double {typed}"), "code")
    assert code.to_bytes(8, "little") == struct.pack("<d", value)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_hex_floats_are_read_exactly(value):
    assert exact(read_literal(value.hex())) == value


@given(st.text("0123456789abefxp.,;+-_/^ \t\n\"'#[]()|\xa0", max_size=30))
def test_any_text_is_read_or_refused(text):
    for read in (read_literal, read_code, lambda text: read_table(text, TextOptions())):
        try:
            assert read(text) is not None
        except dtypes.InvalidValueError:
            continue


def test_a_decimal_is_rounded_once(cli):
    # Through float64, the second would become the tie and round down too.
    assert column(cli.json("encode fp8 1.0625 1.0625000000000000000000001")) == [1, 1.125]
    assert column(cli.json("encode int64 9007199254740993")) == [2**53 + 1]


def test_options(cli):
    assert column(cli.json("encode -f fp8 --rounding toward-zero 1.1 -1.1")) == [1, -1]
    assert column(cli.json("encode fp8 inf --saturate")) == [448]
    assert column(cli.json("encode fp4 nan --nan max")) == [6]
    random = "encode fp4 --rounding stochastic --seed 1" + " 2.5" * 40
    assert set(column(cli.json(random))) == {2, 3}
    assert cli.json(random) == cli.json(random)


def test_packed_types(cli):
    assert cli.json("encode fp4x8 1 2 3 -6")["words"] == [0xF542]
    assert ["FP4x8", "words", "0x0000F542"] in cli.rows("encode fp4x8 1 2 3 -6")
    assert column(cli.json("decode fp4x8 0xF542 --count 4")) == [1, 2, 3, -6]
    assert len(column(cli.json("decode fp6x16 1 2 3"))) == 16


@pytest.mark.parametrize("name", [dtype.name for dtype in dtypes.DataType])
def test_every_type_encodes_and_decodes_or_is_refused(cli, name):
    if name in ("NONE", "ComplexFloat", "ComplexDouble"):
        assert name in cli.error(f"encode {name} 1")
        return
    cli.text(f"encode {name} --saturate -inf -1 0 0.1 1e30")
    encoded = cli.json(f"encode {name} --saturate 1 0.5")
    codes = " ".join(map(str, encoded["words"] or column(encoded, "code")))
    assert column(cli.json(f"decode {name} {codes} --count 2")) == column(encoded)


def test_decode(cli):
    report = cli.json("decode bf8 60 0x3C 0b0_01111_00 0x7c 0xFF 0x80")
    assert column(report) == [1, 1, 1, "inf", "nan", 0]
    assert column(report, "below") == [0.875, 0.875, 0.875, 57344, None, -(2**-16)]
    assert report["values"][0]["fields"] == {"sign": "0", "exponent": "01111", "mantissa": "00"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("encode fp8 1.5x", "'1.5x' is not a number"),
        ("encode fp8 1 --frob", "--frob"),
        ("encode fp8 1e999999999", "exponent beyond"),
        (f"encode fp8 {'1' * 5000}", "5,000 characters"),
        ("encode fp8 1/0", "not a number"),
        ("encode fp8 1f", "not a number"),
        ("encode fp8 1 2 --column 2", "--column applies to a text file"),
        ("encode fp8 1,5", "decimal comma"),
        ("encode fp4 1 nan", "index 1 has no code in FP4; pass --nan zero or --nan max"),
        ("encode int8 300", "pass --saturate"),
        ("encode fp8 1 --rounding banker", "nearest_even"),
        ("encode fp8 1 --seed 3", "--rounding stochastic"),
        ("encode mxfp4 1", "block format"),
        ("encode fp8 missing.csv", "missing.csv: No such file"),
        ("encode fp8", "standard input: it has no line of numbers"),
        ("encode fp8 1 -o codes.txt", ".npy"),
        ("decode fp4 0x10", "FP4"),
        ("decode fp8 1.5", "not a code"),
        ("decode fp8 -1", "not a code"),
        ("decode fp8 00111000", "start with 0b or 0x"),
        (f"decode fp8 0x{'f' * 17}", "wider than 64 bits"),
        ("decode fp4x8 1 --count 9", "holds only 8"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input(cli, line, message):
    assert message in cli.error(line)


PLAIN = "0.5\n-1.5\n1234.5\n7\n"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        *((PLAIN.encode(name), "") for name in ("utf-8-sig", "utf-16", "utf-32")),
        *((PLAIN.replace("\n", mark), "") for mark in ("\r\n", "\r", "\n\n", " ", ",", ";", "\t")),
        *((f"{name}\n{PLAIN}", "") for name in ("value", "f32", "bf16", "acc")),
        (("Größe in µm\n" + PLAIN).encode("cp1252"), ""),
        ("Weights, layer 3\n\nvalue\n" + PLAIN, ""),
        ("# 4 weights\n0.5 # first\n-1.5\n1234.5\n7", ""),
        ('"0.5",\n"-1.5",\n"1234.5",\n"7",\n,\n', ""),
        ("[[0.5, -1.5],\n [1234.5, 7]]", ""),
        ("[0.5][-1.5][1234.5][7]", ""),
        (",weight\n0,0.5\n1,-1.5\n2,1234.5\n3,7", "--column weight"),
        ("weights\n1 0.5\n2 -1.5\n3 1234.5\n4 7", "--column 2"),
        ("0.5f, -1.5f, 1234.5f,\n7.0f", ""),
        ("0.5\n\N{MINUS SIGN}1.5\n1\N{NARROW NO-BREAK SPACE}234.5\n7", ""),
        ("0,5\n-1,5\n1.234,5\n7", "--decimal-mark ,"),
        ("sep=;\n0,5;-1,5\n1 234,5;7", "--decimal-mark ,"),
        ("0.5\n-1.5\n1,234.5\n7", "--decimal-mark ."),
        ("name,weight\nw;\tv,0.5\nx,-1.5\ny,1234.5\nz,7", ""),
        ("a,b\n0.5,-1.5\n1234.5,7", "--column all"),
        ("id,Weight\n1,0.5\n2,-1.5\n3,1234.5\n4,7", "--column weight"),
        ("w;0.5\nx;-1.5\ny;1234.5\nz;7", "--column 2"),
    ],
)
def test_text_as_people_save_it(cli, content, options):
    data = content if isinstance(content, bytes) else content.encode()
    Path("numbers.csv").write_bytes(data)
    assert column(cli.json(f"encode float numbers.csv {options}")) == [0.5, -1.5, 1234.5, 7]
    assert column(cli.json(f"encode float {options}", data)) == [0.5, -1.5, 1234.5, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,5\n2,25\n", "line 1: '1,5' could be several numbers"),
        ("0.5\n1,234.5\n", "line 2: '1,234.5' could be several numbers"),
        ("0.5\n1 234.5\n", "line 2: '1 234.5' could be several numbers"),
        ("1,5;2,5\n", "--decimal-mark"),
        ("id,value\n1,0.5\n", "several columns"),
        (",value\n3,0.5\n7,0.25\n", "several columns"),
        ("0 0.5\n1 0.25\n2 3\n", "the first looks like an index"),
        ("[0]0.5\n[1]0.25\n[2]3\n", "the first looks like an index"),
        ('"x"\n"1" 0.5\n"2" 0.25\n"3" 3\n', "the first looks like an index"),
        ("1.5x\n2\n", "line 1: '1.5x' is not a number"),
        ("value\nabout 0.1\n2\n", "line 2, 'about 0.1', could be a heading or data"),
        ("value\n#DIV/0!\n2\n", "line 2: '#DIV/0!' is not a number"),
        ("name,value\nx,0.5\ny,a lot\n", "line 3: 'a lot' is not a number"),
        ("N/A\n2\n", "line 1: 'N/A' is not a number"),
        ("1\nthe end\n", "line 2: 'the' is not a number"),
        ("name,value\nx,1\nTotal,1\n", "line 3 is a total"),
        ("name,value\nx,\ny,1\n", "line 2 has nothing in column 2"),
        ("1.5,,3\n4.5,5,6\n", "line 1 has nothing in column 2"),
        ("1.5,2,\n4.5,5,6\n7.5,8,9\n", "line 1 has nothing in column 3"),
        ("50%\n", "not a number"),
        ("\x00\x01\x02\x03", "neither text nor"),
        ("", "no line of numbers"),
    ],
)
def test_unclear_text_is_refused_by_name(cli, content, message):
    Path("numbers.csv").write_text(content)
    error = cli.error("encode fp8 numbers.csv")
    assert "numbers.csv" in error
    assert message in error


def test_the_options_settle_what_is_unclear(cli):
    assert column(cli.json("encode float --delimiter ,", "1,5\n2,25")) == [1, 5, 2, 25]
    assert column(cli.json("encode float --decimal-mark ,", "1,5\n2,25")) == [1.5, 2.25]
    assert "does not fit" in cli.error("encode float --decimal-mark ,", "1.5")
    assert "no column 'c'" in cli.error("encode float --column c", "a,b\n1,2")
    assert "line 3 has more than 2" in cli.error("encode float --column b", "a,b\n1,2\n3,4,5")
    assert "line 1" in cli.run("encode float", "value\n1").stderr
    assert "line 2 has more than 1" in cli.error("encode float --column x", "x\n1 0.5\n2 0.25")
    assert column(cli.json("encode float --column all", "0 5\n1 6\n2 7")) == [0, 5, 1, 6, 2, 7]
    assert column(cli.json("encode float", "0\n1\n2")) == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "<i8", "u1"])
def test_npy_values(cli, dtype):
    np.save("values.npy", np.asfortranarray(np.array([[1, 2], [3, 17]], dtype)))
    assert column(cli.json("encode fp8 values.npy")) == [1, 2, 3, 16]


def test_npy_in_and_out(cli):
    values = np.linspace(-400, 400, 70_000, dtype=np.float32)
    np.save("values.npy", values)
    assert "-o FILE.npy" in cli.error("encode fp8 values.npy")
    assert "same file" in cli.error("encode fp8 values.npy -o values.npy")
    cli.text("encode fp8 values.npy -o codes.npy")
    cli.text("decode fp8 codes.npy -o back.npy")
    expected = values.astype(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(np.load("codes.npy"), expected.view(np.uint8))
    np.testing.assert_array_equal(np.load("back.npy"), expected.astype(np.float32))


def test_odd_npy_input(cli):
    piped = io.BytesIO()
    np.save(piped, np.uint8(0x38))
    assert column(cli.json("decode fp8 -", piped.getvalue())) == [1]
    assert "truncated" in cli.error("decode fp8", piped.getvalue()[:20])
    np.save("empty.npy", np.zeros((0, 3)))
    assert column(cli.json("encode fp4x8 empty.npy")) == []
    np.save("floats.npy", np.ones(2, np.float32))
    assert "floats.npy: the codes of FP8 are floats" in cli.error("decode fp8 floats.npy")


def test_an_array_of_40_axes(cli):
    np.save("deep.npy", np.full((1,) * 39 + (2,), 1.5))
    assert column(cli.json("encode fp8 deep.npy")) == [1.5, 1.5]


def test_piped_npy_data_is_checked_as_a_file_is(cli):
    piped = io.BytesIO()
    np.save(piped, np.ones(2))
    assert "more than one array" in cli.error("encode fp8", piped.getvalue() * 2)


def test_a_foreign_file_is_named_for_what_it_is(cli):
    np.savez("w.npz", np.ones(2))
    Path("w.bin").write_text("version https://git-lfs.github.com/spec/v1\nsize 12\n")
    assert "w.npz: it is an archive of NumPy arrays" in cli.error("encode fp8 w.npz")
    assert "Git LFS" in cli.error("encode fp8 w.bin")
    assert "Git LFS" in cli.error("explain w.bin w.bin -f fp8")
