"""`parse_type`, and `spell` of what it gives."""

import itertools
import pickle
import random
import subprocess

import pytest

import dtypes
from dtypes import DataType as T
from dtypes import InvalidTypeError, InvalidValueError, parse_type, spell
from tests.dtypes.values import types_of
from tests.long import fuzz_names

# Text, its dialect, element, shape, whether it is a pointer, bytes.
PRINTED = [
    ("si8", "mlir", T.Int8, (), False, 1),
    ("index", "mlir", T.Int64, (), False, 8),
    ("complex<f32>", "mlir", T.ComplexFloat, (), False, 8),
    ("vector<2xf16>", "mlir", T.Half, (2,), False, 4),
    ("vector<f32>", "mlir", T.Float, (), False, 4),
    ("vector<3x3xf4E2M1FN>", "mlir", T.FP4, (3, 3), False, 5),
    ("vector<[4]x2xindex>", "mlir", T.Int64, (None, 2), False, None),
    ("vector<4xi1>", "mlir", T.Bool, (4,), False, 1),
    ("vector<4xi24>", "mlir", dtypes.IntFormat("i24", 24), (4,), False, 12),
    ("tensor<0x4xsi8>", "mlir", T.Int8, (0, 4), False, 0),
    ("tensor<?x64xf8E4M3FN>", "mlir", T.FP8, (None, 64), False, None),
    ("tensor<*xcomplex<f64>>", "mlir", T.ComplexDouble, None, False, None),
    ('tensor<2xtf32, "a > b, \\22c">', "mlir", T.TF32, (2,), False, 8),
    ("tensor<8xbf16, #ttg.slice<{dim = 1, parent = #b}>>", "mlir", T.BFloat16, (8,), False, 16),
    ("memref<?xf32, strided<[1], offset: ?>, 3>", "mlir", T.Float, (None,), False, None),
    ("memref<4xf32, affine_map<(d0) -> (d0 mod 2)>>", "mlir", T.Float, (4,), False, 16),
    ("memref<4xvector<2xf16>>", "mlir", T.Half, (4, 2), False, 16),
    ("!ttg.memdesc<8x8xf16, #shared, mutable>", "mlir", T.Half, (8, 8), False, 128),
    ("!tt.ptr<f16>", "mlir", T.Half, (), True, 8),
    ("!tt.ptr<tensor<8x8xf16>, 1>", "mlir", T.Half, (), True, 8),
    ("tensor<128x!tt.ptr<f16>>", "mlir", T.Half, (128,), True, 1024),
    ("!llvm.ptr<3>", "mlir", T.NONE, (), True, 4),
    ("*fp16", "triton", T.Half, (), True, 8),
    ("*kfp8e4b15:16", "triton", T.E4M3B15, (), True, 8),
    ("*i1", "triton", T.Bool, (), True, 8),
    ("<4 x half>", "llvm", T.Half, (4,), False, 8),
    ("<vscale x 4 x i32>", "llvm", T.Int32, (None,), False, None),
    ("[2 x [3 x <2 x bfloat>]]", "llvm", T.BFloat16, (2, 3, 2), False, 24),
    ("<2 x ptr addrspace(3)>", "llvm", T.NONE, (2,), True, 8),
    ("half addrspace(1)*", "llvm", T.Half, (), True, 8),
    ("bf16[8,128]{1,0}", "xla", T.BFloat16, (8, 128), False, 2048),
    ("s4[8,2]{1,0:T(8,128)(2,1)E(4)}", "xla", T.Int4, (8, 2), False, 8),
    ("f8e4m3fn[<=8,?]", "xla", T.FP8, (None, None), False, None),
    ("c64[]", "xla", T.ComplexFloat, (), False, 8),
    ("e4m3x2", "ptx", T.FP8, (2,), False, 2),
    ("e2m1x2", "ptx", T.FP4, (2,), False, 1),
    ("e2m3x2", "ptx", T.FP6, (2,), False, 2),
    ("f16x2", "ptx", T.Half, (2,), False, 4),
    ("__nv_fp4x4_e2m1", "cuda", T.FP4, (4,), False, 2),
    ("Float6E2M3FNx4", "cute_dsl", T.FP6, (4,), False, 3),
    ("float4_e2m1fn_x2", "torch", T.FP4, (2,), False, 1),
    ("FP6x16", "rocroller", T.FP6, (16,), False, 12),
]


def printed_in(dialect):
    return [row[0] for row in PRINTED if row[1] == dialect]


@pytest.mark.parametrize(("text", "dialect", "element", "shape", "is_pointer", "size"), PRINTED)
def test_a_printed_type_is_read_and_printed_back(text, dialect, element, shape, is_pointer, size):
    parsed = parse_type(text, dialect=dialect)
    assert (parsed.element, parsed.shape, parsed.is_pointer) == (element, shape, is_pointer)
    assert (parsed.byte_count, parsed.register_count) == (size, size and (size + 3) // 4)
    assert spell(parsed, dialect) == str(parsed) == text
    assert parse_type(f" {text}\n") == parsed == pickle.loads(pickle.dumps(parsed))


@pytest.mark.parametrize(
    "spellings",
    [
        {"mlir": "vector<2xf16>", "llvm": "<2 x half>", "ptx": "f16x2", "cuda": "__half2"},
        {"mlir": "vector<2xf8E4M3FN>", "ptx": "e4m3x2", "hip": "__hip_fp8x2_e4m3"},
        {"mlir": "vector<[4]xi8>", "llvm": "<vscale x 4 x i8>"},
        {"mlir": "vector<4xf32>", "opencl": "float4", "metal": "float4", "cuda": "float4"},
        {"mlir": "tensor<2x3xi32>", "llvm": "[2 x [3 x i32]]", "xla": "s32[2,3]"},
        {"mlir": "!tt.ptr<f8E5M2>", "triton": "*fp8e5"},
        {"mlir": "!llvm.ptr<3>", "llvm": "ptr addrspace(3)"},
    ],
    ids=lambda spellings: spellings["mlir"],
)
def test_one_type_in_several_dialects(spellings):
    for (source, text), (dialect, expected) in itertools.permutations(spellings.items(), 2):
        parsed = parse_type(text, dialect=source)
        assert spell(parsed, dialect) == expected
        assert {parsed} == {parse_type(expected, dialect=dialect)}


def test_packed_types_are_vectors():
    assert spell("Halfx2", "mlir") == "vector<2xf16>"
    for dtype in T:
        if "x" in dtype.name and not dtype.info.is_complex:
            parsed = parse_type(dtype.name)
            assert (parsed.packed_type, parsed.byte_count) == (dtype, dtype.info.element_bytes)
            if dtype is not T.UE4M3x4:
                assert parse_type(spell(dtype, "mlir")).packed_type is dtype
    for text in ("f16", "e4m3x2", "vector<2x2xf16>", "vector<[2]xf16>", "tensor<2x!tt.ptr<f16>>"):
        assert parse_type(text).packed_type is None


def test_a_target_or_dialect_settles_what_the_text_leaves_open():
    assert parse_type("vector<4xfp8>", target="gfx942").packed_type is T.FP8_FNUZx4
    assert parse_type("vector<4xf8E4M3FN>", target="gfx942").packed_type is T.FP8x4
    assert parse_type("ptr addrspace(3)", target="sm_90").byte_count == 8
    assert parse_type("tensor<4 x ? x f32>", dialect="triton").shape == (4, None)
    assert (parse_type("int4").shape, parse_type("int4", dialect="cuda").shape) == ((), (4,))
    assert spell(parse_type("si8"), "mlir") == "si8"
    assert parse_type("f8E5M2", dialect="triton").element is T.BF8
    assert parse_type("float32[3]", dialect="jax") == parse_type("f32[3]")
    assert parse_type("half3", dialect="metal").byte_count == 8
    assert parse_type("packed_half3", dialect="metal").byte_count == 6


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "missing"),
        ("tensor<4xf32", "closing '>' is missing"),
        ("tensor<4xf32>>", "closes nothing"),
        ("tensor<4x>", "missing"),
        ("tensor<-1xf32>", "whole number"),
        ("tensor<4xflaot32>", "did you mean float32"),
        ("tensor<*x4xf32>", "comes alone"),
        ("vector<?xf32>", "known and positive"),
        ("vector<2xvector<2xf32>>", "cannot hold a vector"),
        ("vector<2xf32, #a>", "no attributes"),
        ("complex<f16>", "has no DataType"),
        ("f32[2,3]{1,1}", "every axis once"),
        ("f32, f16", "one at a time"),
        ("i4", "ambiguous"),
        ("None", "not known yet"),
        (f"tensor<{2**63}xi8>", "too large"),
        (f"f32[{2**31},{2**31}]", "too large"),
        pytest.param(f"tensor<{'9' * 4000}xi8>", "too large", id="digits"),
        pytest.param(f"tensor<{'1x' * 65}i8>", "more than 64 sizes", id="rank"),
        pytest.param("!tt.ptr<" * 99 + "f16" + ">" * 99, "32 deep", id="brackets"),
        pytest.param("*" * 4000 + "fp16", "32 deep", id="stars"),
        pytest.param("vector<" * 10**6, "limit is 4096", id="long"),
    ],
)
def test_what_is_not_a_type_is_refused_briefly(text, reason):
    with pytest.raises(InvalidValueError, match=f"cannot read the type.*{reason}") as caught:
        parse_type(text)
    assert len(str(caught.value)) < 350


def test_other_mistakes():
    with pytest.raises(InvalidTypeError, match="reads text"):
        parse_type(b"f16")
    with pytest.raises(InvalidValueError, match="llvm syntax, not mlir"):
        parse_type("<4 x half>", dialect="mlir")


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("bf16[8,128]{0,1}", "mlir"),
        ("f32[<=8]", "mlir"),
        ("tensor<?xf32>", "llvm"),
        ("vector<4xui8>", "llvm"),
        ("memref<4xf32>", "xla"),
        ("vector<5xf16>", "ptx"),
        ("*fp16", "numpy"),
    ],
)
def test_nothing_is_dropped_in_printing(text, dialect):
    with pytest.raises(InvalidValueError, match=dialect):
        spell(parse_type(text), dialect)


def test_mutated_text_is_refused_or_survives_printing():
    rng, texts, survivors = random.Random(0), [row[0] for row in PRINTED], 0
    for _ in range(800):
        try:
            parsed = parse_type(fuzz_names.mutated(rng, texts))
            text = spell(parsed, parsed.dialect or "mlir")
        except InvalidValueError:
            continue
        assert parse_type(text, dialect=parsed.dialect or "mlir") == parsed, parsed
        survivors += 1
    assert survivors > 100


@pytest.mark.peers
def test_mlir_prints_what_we_print():
    from jaxlib.mlir import ir

    names = [spell(dtype, "mlir") for dtype in types_of("mlir")]
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        # An alias such as #shared means nothing outside its file, and f8E5M3FNU is newer than this.
        for text in (*printed_in("mlir"), *names):
            if "#" not in text and "E5M3" not in text:
                theirs = ir.Type.parse(text)
                assert str(theirs) == spell(parse_type(text, dialect="mlir"), "mlir")
        for name in dir(ir):
            if name.startswith("Float") and name not in ("FloatAttr", "FloatType"):
                theirs = getattr(ir, name).get()
                assert dtypes.number_format(str(theirs)).bits == theirs.width


@pytest.mark.peers
def test_xla_prints_what_we_print():
    from jaxlib import xla_client

    for text in printed_in("xla"):
        theirs = str(xla_client.Shape(text))
        assert theirs.startswith(text)  # It adds the default layout.
        assert spell(parse_type(theirs), "xla") == theirs


@pytest.mark.peers
def test_llvm_prints_what_we_print():
    texts = [text for text in printed_in("llvm") if "ptr" not in text and "*" not in text]
    texts += [spell(name, "llvm") for name in ("Halfx2", "Int4x8", "Bool64", "Double", "BFloat16")]
    module = "".join(f"declare void @f{i}({text})\n" for i, text in enumerate(texts))
    command = ["clang", "-S", "-emit-llvm", "-O0", "-w", "-x", "ir", "-", "-o", "-"]
    printed = subprocess.run(command, input=module, capture_output=True, text=True, check=True)
    for i, text in enumerate(texts):
        assert f"@f{i}({spell(parse_type(text, dialect='llvm'), 'llvm')})" in printed.stdout
