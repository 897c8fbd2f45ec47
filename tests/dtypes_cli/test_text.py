"""Text that was printed, pasted or saved by other programs is read right, or refused."""

import io
import tracemalloc
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import conversions

MATRIX = [[1, 2, 3], [4, 6, 1]]


def read(cli, content, options="", command="encode double"):
    report = cli.json(f"{command} {options}", content)
    return np.reshape([entry["value"] for entry in report["values"]], report["shape"]).tolist()


def saved(array, **options):
    np.savetxt(text := io.StringIO(), array, **options)
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marked_encodings(cli, encoding):
    assert read(cli, "\ufeff1.5\n".encode(encoding)) == [1.5]
    assert "no line of numbers" in cli.error("encode fp8", "\ufeff\n".encode(encoding))


@pytest.mark.parametrize(
    "content",
    [
        *("1.5\n".encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32-le")),
        "1.5\n".encode("utf-16")[:-1],
        "\N{MINUS SIGN}1.5\n".encode("shift-jis"),
        "1.5\n".encode("cp037"),
    ],
)
def test_another_encoding_is_named_as_the_cause(cli, content):
    assert "encoding" in cli.error("encode fp8", content)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('1.5\n""\n2.5\n', "", "line 2 has nothing in column 1"),
        ('""\n2.5\n', "", "line 1 has nothing in column 1"),
        ('value\n2.5\n""\n', "", "line 3 has nothing in column 1"),
        ("1.5,2\n,\n2.5,3\n", "", "line 2 has nothing in column 1"),
        ("1.5,\n,\n2.5,\n", "", "line 2 has nothing in column 1"),
        ("1.5\n,\n2.5\n", "", "line 2"),
        ("a,b\n,\n2.5,3\n", "--column b", "line 2 has nothing in column 2"),
        ("a\tb\n1\t2\n\t\n2.5\t3\n", "--column b", "line 3 has nothing in column 2"),
        ("id,x\n#1,1.5\nb,2.5\n", "--column x", "line 2, '#1,1.5', could be a comment or a row"),
        ("id,x\n//host,1.5\nb,2.5\n", "--column x", "line 2, '//host,1.5', could be a comment"),
        ("masked\n1.5\n", "", "line 1: 'masked'"),
        ("id x\n1 2.5\n#2 1.5\n", "--column x", "line 3, '#2 1.5', could be a comment"),
        *((f"{gap}\n1.5\n", "", f"line 1: '{gap}'") for gap in ("<NA>", "NaT", "<0.01", "missing")),
        ("1,5, 2,5, 3,5", "", "--decimal-mark"),
        ("[1,234, 5,678]", "", "--decimal-mark"),
        ("   value\n0    0.5\n1    1.5\n", "", "several columns"),
        ("   value\n9    5\n4    1\n7    2\n", "", "several columns"),
        ("      a    b\nid\n9   0.5  1.5\n4   2.5  3.5\n", "", "several columns"),
        ("     0    1\n0  0.5  1.5\n1  2.5  3.5\n", "", "several columns"),
        ("7 0.5\n8 1.5\n", "", "looks like an index"),
        ("[1] 0.5 1.5 2.5\n[4] 3.5\n", "", "looks like an index"),
        (saved([[10, 0.5], [20, 1.5]], header="step loss"), "", "['step', 'loss']"),
        (saved([[10, 0.5], [20, 1.5]], header="step,loss", delimiter=","), "", "['step', 'loss']"),
        (repr(np.arange(2000.0)), "", "incomplete"),
        (str(np.ones((100, 100))), "", "incomplete"),
        ("tensor([0.5, 1.5,  ..., 2.5], device='cuda:0')", "", "incomplete"),
        ("[[1, 2], [3, 4]", "", "incomplete"),
        ("[[1, 2], [3]]", "", "differ in length"),
        ("[" * 70 + "1" + "]" * 70, "", "nested more than 64"),
        ("[[1, 2], [3, 4]]", "--column 2", "its lines are not its rows"),
        ('1\n"2\n3\n', "", "unclosed quote"),
    ],
    ids=lambda text: text[:20],
)
def test_nothing_vanishes_or_is_guessed(cli, content, options, message):
    assert message in cli.error(f"encode double {options}", content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,5, 2,5, 3,5", "--decimal-mark ,", [1.5, 2.5, 3.5]),
        ("   a    b\n9  0.5  1.5\n4  2.5  3.5\n", "--column b", [1.5, 3.5]),
        (saved([[10, 0.5], [20, 1.5]], header="step loss"), "--column loss", [0.5, 1.5]),
        (saved([0.5, 1.5], header="loss"), "--column loss", [0.5, 1.5]),
        (saved(MATRIX, header="weights"), "", MATRIX),
        ('id,x\n"#1",1.5\n# 2,7\nb,2.5\n', "--column x", [1.5, 2.5]),
        ("name,x\n\x1b[31mred\x1b[0m,1.5\nw[0],2.5\n", "", [1.5, 2.5]),
        ("true,loss\nFalse,1.5\nTrue,2.5\n", "", [1.5, 2.5]),
        ("[[1, 2, 3], [4, 6, 1]]", "", MATRIX),
        ("[[1,2,3], [4,6,1]]", "", MATRIX),
        ("[[1,2], [3,4]]", "", [[1, 2], [3, 4]]),
        ("[1, 2, 3]\n[4, 6, 1]", "", MATRIX),
        ("[[1, 2,\n 3], [4,\n 6, 1]]", "", MATRIX),
        ("float x[2][3] = {\n {1, 2, 3},\n {4, 6, 1},\n};", "", MATRIX),
        ("float x[] = {\n 1, 2, 3,\n 4, 6, 1\n};", "", [1, 2, 3, 4, 6, 1]),
        ("tensor([[1., 2., 3.],\n        [4., 6., 1.]], dtype=torch.bfloat16)", "", MATRIX),
        (
            "tensor([1.5000e+00, -inf], device='cuda:0',\n   grad_fn=<MulBackward0>)",
            "",
            [1.5, "-inf"],
        ),
        ("Parameter containing:\ntensor([1.5000], requires_grad=True)", "", [1.5]),
        ("tensor(1.5, device=device(type='cuda', index=0))", "", [1.5]),
        ("[np.float32(1.5), np.float32(2.0)]", "", [1.5, 2]),
    ],
    ids=lambda text: str(text)[:20],
)
def test_printed_and_pasted_text(cli, content, options, expected):
    assert read(cli, content, options) == np.array(expected).tolist()


@pytest.mark.parametrize("printed", [str, repr, np.ndarray.tolist])
@pytest.mark.parametrize("shape", [(30,), (3, 30), (2, 3, 5), (4, 1), (1, 4)])
def test_an_array_keeps_its_shape_however_its_lines_wrap(cli, printed, shape):
    array = (np.arange(np.prod(shape), dtype=np.float32) / 128 - 1).reshape(shape)
    assert read(cli, str(printed(array))) == array.tolist()


def test_an_array_in_the_arguments(cli):
    assert read(cli, None, "'[[1, 2, 3], [4, 6, 1]]'") == MATRIX
    assert read(cli, None, "[[1, 2, 3], [4, 6, 1]]") == MATRIX
    assert read(cli, None, "'tensor([1.5, 2.0], dtype=torch.float16)'") == [1.5, 2]


def test_unused_rows_of_a_spreadsheet_are_noted(cli):
    result = cli.run("encode fp8 --column b", "a,b\n1,2\n,\n")
    assert (result.exit_code, result.stderr.split(": ")[-1]) == (0, "line 1, 3\n")


def test_codes_from_savetxt(cli):
    codes = [0, 56, 2**32 - 1, 2**53 - 1]
    assert read(cli, saved(codes), command="decode uint64") == codes
    assert "lost digits" in cli.error("decode uint64", saved([2**53 + 1]))
    assert "lost digits" in cli.error("decode uint64", saved([1234567891], fmt="%g"))
    assert "not a code" in cli.error("decode fp8", saved([56.5]))


def test_bare_hexadecimal_codes(cli):
    expected = [0xA, 0x38, 0x0B11, 0x1E3, 0x10]
    assert read(cli, "a\n38\n0b11\n1E3\n0x10", "--hex", "decode uint16") == expected
    assert read(cli, None, "--hex a 38 0b11 1E3 0x10", "decode uint16") == expected
    assert read(cli, "38,40\n00,01", "--hex", "decode uint8") == [[0x38, 0x40], [0, 1]]
    assert "--hex" in cli.error("decode fp8 3c")
    assert "--hex" in cli.error("decode fp8 08")
    assert "index" in cli.error("decode fp8 --hex", "000000 38 40\n000002\n")
    np.save("codes.npy", np.uint8([56]))
    assert "--hex does not apply" in cli.error("decode fp8 codes.npy --hex")


@pytest.mark.parametrize("name", ["mxfp4", "fp8_128x128"])
def test_explain_takes_hexadecimal_data_and_scales(cli, name):
    tensor = conversions.quantize(values := np.arange(64.0).reshape(2, 32), name)
    np.savetxt("in.txt", values, "%.1f", header="inputs")
    np.savetxt("data.txt", tensor.data, "%02x")
    np.savetxt("scales.txt", tensor.scales.view(f"u{tensor.scales.itemsize}"), "%x")
    cli.text(f"explain in.txt data.txt --scales scales.txt -f {name} --hex")
    assert "--hex applies" in cli.error("explain in.txt data.bin -f fp8 --hex")


@pytest.mark.parametrize("name", ["fp8", "e8m0", "bf16", "float", "double", "int32", "int64"])
@pytest.mark.parametrize("rounding", ["nearest_even", "nearest_away", "up", "to_odd", "stochastic"])
def test_text_is_rounded_once_although_read_through_float64(cli, name, rounding):
    centres = [0, 1, -1.0625, 1.5, 2.5, 1 + 2**-8, 1 + 2**-24, 2**-10, 464, 2**53, 2**60, 0.1]
    with localcontext(prec=200):
        texts = [
            str(Decimal(x) + Decimal(step)) for x in centres for step in (0, "1e-40", "-1e-40")
        ]
    texts += ["1e-400", "-1e-400", "1e400", "-1e400", "1/3", "9007199254740993"]
    seed = {"seed": 1} if rounding == "stochastic" else {}
    line = f"encode {name} --saturate --rounding {rounding} -o c.npy" + " --seed 1" * len(seed)
    cli.text(line, "\n".join(texts))
    exact = [Fraction(text) for text in texts]
    expected = conversions.encode(exact, name, saturate=True, rounding=rounding, **seed)
    np.testing.assert_array_equal(np.load("c.npy"), expected)


def test_a_long_line_does_not_widen_the_short_ones(cli):
    cli.text("encode fp8", "1")  # for the imports
    tracemalloc.start()
    cli.text("encode fp8 -o c.npy", "5 " * 3000 + "\n" + "5\n" * 3000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.load("c.npy").shape == (6000,)
    assert peak < 10 << 20  # a full table of 3,000 by 3,000 has 72 MB of pointers


@pytest.mark.parametrize("filler", ["\r", " ", "\n", "\t"])
def test_a_million_blanks(cli, filler):
    assert read(cli, f"1.5\n{filler * 10**6}2.5 # a pattern must not backtrack") == [1.5, 2.5]


def test_the_count_is_checked_before_the_numbers_are_read(cli):
    Path("many.txt").write_text("1\n" * 70_000 + "1x\n")
    assert "70,001 numbers" in cli.error("encode fp8 many.txt")
