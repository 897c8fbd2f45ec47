import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import click
import ml_dtypes
import numpy as np
import pytest
import safetensors
from click.testing import CliRunner

import dtypes
from dtypes import DataType as T
from dtypes import InvalidTypeError, InvalidValueError, lookup, spell
from dtypes._names import _dialects
from dtypes._names._vectors import VECTORS
from tests.dtypes import rocroller
from tests.dtypes.values import ML_FLOATS, ML_INTS, REAL_TYPES

BY_DIALECT = {
    dialect: {name: T[member] for name, member in names.items()}
    for dialect, names in _dialects.BY_DIALECT.items()
}


def spelled(dialect):
    return {T[name]: spell(T[name], dialect) for name in _dialects.DIALECTS[dialect]}


@pytest.mark.parametrize("dialect", dtypes.dialects())
def test_spelling_round_trips_or_says_that_there_is_none(dialect):
    names = spelled(dialect)
    assert T.Float in names
    for dtype in T:
        if dtype in names:
            assert lookup(names[dtype], dialect=dialect) is dtype
        else:
            with pytest.raises(InvalidValueError, match=f"{dialect} has no type for {dtype}"):
                spell(dtype, dialect)


@pytest.mark.parametrize("dialect", dtypes.dialects())
def test_no_spelling_is_listed_for_two_types(dialect):
    for dtype, names in _dialects.DIALECTS[dialect].items():
        assert {lookup(name, dialect=dialect) for name in names.split(",")} == {T[dtype]}


def test_members_are_found_by_name_and_abbreviation():
    for dtype in T:
        for name in (dtype.name, str(dtype).upper(), repr(dtype), dtype.abbrev):
            assert lookup(name) is dtype
    for name, abbrev, *_ in rocroller.TYPES:
        assert lookup(abbrev, dialect="rocroller") is T[name]


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        (T.Float, "fp32 f32 float FLOAT32 np.float32 torch.float <f4 S"),
        (T.Double, "fp64 f64 double np.float =f8"),
        (T.Half, "fp16 f16 half __half half_t cutlass::half_t tl.float16 TensorProto.FLOAT16"),
        (T.BFloat16, "bf16 jnp.bfloat16 ml_dtypes.bfloat16 bfloat bhalf_t B"),
        (T.FP8, "fp8 e4m3 fp8-e4m3 F8_E4M3 f8E4M3FN float8-e4m3fn fp8e4nv float_e4m3_t"),
        (T.E4M3_IEEE, "float8_e4m3 f8E4M3"),
        (T.BF8, "bf8 e5m2 fp8e5 __nv_fp8_e5m2"),
        (T.FP8_FNUZ, "fp8-fnuz e4m3fnuz fp8e4b8 f8_fnuz_t binary8p4sf"),
        (T.BF8_FNUZ, "e5m2fnuz fp8e5b16 __hip_fp8_e5m2_fnuz"),
        (T.FP6, "fp6 e2m3 fp6_e2m3 f6E2M3FN"),
        (T.BF6, "bf6 e3m2 fp6_e3m2"),
        (T.FP4, "fp4 e2m1 float4_e2m1fn FLOAT4E2M1 torch.float4_e2m1fn_x2"),
        (T.E8M0, "e8m0 ue8m0 F8_E8M0"),
        (T.Int4, "int4 si4"),
        (T.Int8, "i8 int8_t |i1"),
        (T.UInt8, "u8 uchar ui8"),
        (T.Int32, "torch.int >i4 I"),
        (T.Int64, "torch.long np.int <i8"),
        (T.Bool, "bool tl.int1 pred .pred at::kBool cutlass.Boolean tensor(bool)"),
        (T.UE4M3, "rocRoller::DataType::E4M3 DataType::E4M3 ue4m3 .ue4m3 CUDA_R_8F_UE4M3"),
        (T.UE4M3x4, "rocRoller::DataType::E4M3x4 4xE4M3"),
        (T.UE5M3, "E5M3 jnp.float8_e5m3fnu f8E5M3FNU e5m3_r DType.kFloat8UE5M3"),
        (T.FP8, "DataType.e4m3 f8_r DType.kFloat8E4M3 cutlass.Float8E4M3FN c10::Float8_e4m3fn"),
        (T.FP8x4, "e4m3x4 vector<4xf8E4M3FN>"),
        (T.FP8_FNUZ, "f8_fnuz_r HIP_R_8F_E4M3_FNUZ tensor(float8e4m3fnuz)"),
        (T.E4M3B15, "fp8e4b15 tl.float8e4b15"),
        (T.BFloat16, "bf16_r HIP_R_16BF CUDA_R_16BF at::ScalarType::BFloat16"),
        (T.E8M0, "__hip_fp8_e8m0 e8_r"),
        (T.Int4, "s4 xla::S4"),
        (T.Int8, "byte torch.char at::kChar"),
        (T.UInt8, "at::kByte c10::ScalarType::Byte DType.kByte"),
        (T.UInt32, "uint32_t metal::uint32_t cutlass.Uint32"),
    ],
)
def test_everyday_names(dtype, names):
    for name in names.split():
        assert lookup(name) is lookup(f" {name}\n") is lookup(np.str_(name)) is dtype


@pytest.mark.parametrize(
    ("name", "meanings"),
    [
        ("f4", "Float FP4"),
        ("f8", "Double FP8"),
        ("i4", "Int32 Int4"),
        ("u4", "UInt32 UInt4"),
        ("i2", "Int16 Int2"),
        ("u2", "UInt16 UInt2"),
        ("i1", "Int8 Bool"),
        ("u1", "UInt8 UInt1"),
        ("float4", "FP4 vector"),
        ("float8", "FP8 BF8 vector"),
        ("int", "Int32 Int64"),
        ("long", "Int32 Int64"),
        ("uint", "UInt32 UInt64"),
        ("f8_t", "FP8 FP8_FNUZ target"),
    ],
)
def test_ambiguous_names_list_their_meanings(name, meanings):
    with pytest.raises(InvalidValueError, match="ambiguous") as caught:
        lookup(name.upper())
    assert set(meanings.split()) <= set(re.findall(r"\w+", str(caught.value)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("f4", {"numpy": T.Float, "safetensors": T.FP4}),
        ("i8", {"numpy": T.Int64, "mlir": T.Int8}),
        ("float", {"numpy": T.Double, "torch": T.Float, "ONNX": T.Float}),
        ("int", {"numpy": T.Int64, "torch": T.Int32, "opencl": T.Int32}),
        ("int1", {"triton": T.Bool, "jax": T.Int1}),
        ("H", {"numpy": T.UInt16, "rocroller": T.Half}),
    ],
)
def test_a_dialect_decides(name, expected):
    assert {dialect: lookup(name, dialect=dialect) for dialect in expected} == expected


def test_hipblaslts_fp8_is_the_targets():
    assert lookup("f8_r", target="gfx942") is T.FP8_FNUZ
    assert lookup("bf8_r", dialect="hipblaslt", target="gfx942") is T.BF8_FNUZ
    assert lookup("f8_r", dialect="hip", target="gfx950") is lookup("f8_r") is T.FP8


def test_a_program_may_give_a_name_from_a_log_to_its_own_format():
    script = """
import dtypes
mine = dtypes.FloatFormat("E5M3", 5, 3, specials="ieee")
dtypes.register_format(mine)
assert dtypes.number_format("e5m3") is mine
assert dtypes.lookup("DataType::E5M3") is dtypes.DataType.UE5M3
dtypes.lookup("s4")
dtypes.register_format(mine, "s4")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "'s4', which already means Int4" in result.stderr


@pytest.mark.parametrize(
    ("name", "dialect", "advice"),
    [
        ("bflaot16", None, "did you mean bfloat16"),
        ("flaot32", "torch", "unknown torch type 'flaot32'; did you mean float32"),
        ("", None, "dtypes list"),
        ("s", None, "unknown type"),
        ("h", None, "Int16 in numpy.*dialect"),
        ("CUDA_C_16F", None, "has no DataType"),
        ("c10::complex<c10::Half>", None, "has no DataType"),
        ("Float8E4M3", None, "E4M3_IEEE in cute_dsl; FP8 in TransformerEngine"),
        ("e4m3x2", None, "parse_type"),
        ("tensor<4xf32>", None, "parse_type"),
        ("binary8p²se", None, "unknown type"),
        ("mxfp4", None, "block formats"),
        ("f16", "numpy", "numpy dialect has no type"),
        ("<f16", None, "numpy dialect has no type"),
        ("int4", "opencl", "opencl dialect has no type"),
        ("float4", "metal", "vector of four"),
        ("fp8", "pytorch", "unknown dialect.*torch"),
        pytest.param("x" * 10**6, None, "too long", id="long"),
    ],
)
def test_unknown_names_get_short_advice(name, dialect, advice):
    with pytest.raises(InvalidValueError, match=advice) as caught:
        lookup(name, dialect=dialect)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    "spec",
    [
        8,
        True,
        8.0,
        None,
        float,
        b"fp8",
        ["fp8"],
        np.float32(1),
        np.zeros(3),
        dtypes.MemoryType.WAVE_SWIZZLE,
    ],
    ids=repr,
)
def test_other_objects_are_not_types(spec):
    lookup(T.FP8), lookup(T.Double)
    with pytest.raises(InvalidTypeError, match="a type is a DataType"):
        lookup(spec)


@pytest.mark.parametrize(
    "spec",
    [
        np.floating,
        np.dtype("U3"),
        np.dtype("V1"),
        np.dtype("f4,f4"),
        np.dtype("(2,)f4"),
        np.dtype("M8[s]"),
        ml_dtypes.complex32,
    ],
)
def test_numpy_types_without_a_counterpart_are_refused(spec):
    with pytest.raises(InvalidValueError, match="has no DataType"):
        lookup(spec)


def test_a_custom_format_is_the_built_in_type_with_its_codes_if_any():
    twin = dtypes.FloatFormat("Twin", 4, 3, specials="fn")
    assert lookup(twin) is T.FP8
    assert dtypes.element_layout(twin).name == "Twin"
    assert lookup(dtypes.IntFormat("Bit", 1, signed=False)) is T.UInt1
    assert lookup(dtypes.IntFormat("Word", 32, signed=False)) is T.UInt32
    assert lookup(dtypes.number_format("bool")) is T.Bool
    with pytest.raises(InvalidValueError, match="custom format"):
        lookup(dtypes.FloatFormat("FP8", 4, 3, specials="fn", bias=6))


def test_one_name_two_formats():
    ieee, ocp = dtypes.number_format("float8_e4m3"), dtypes.number_format("e4m3")
    assert (ieee.max, ieee.has_inf, ocp.max, ocp.has_inf) == (240, True, 448, False)


def test_lookup_parses_command_lines(capsys):
    parser = argparse.ArgumentParser()
    parser.add_argument("--dtype", type=lookup)
    assert parser.parse_args(["--dtype", "e4m3"]).dtype is T.FP8
    with pytest.raises(SystemExit):
        parser.parse_args(["--dtype", "f8"])
    assert "'f8'" in capsys.readouterr().err

    @click.command()
    @click.option("--dtype", type=lookup, default=T.Float)
    def command(dtype):
        click.echo(dtype)

    assert CliRunner().invoke(command, []).output == "Float\n"
    assert CliRunner().invoke(command, ["--dtype", "e4m3"]).output == "FP8\n"
    assert CliRunner().invoke(command, ["--dtype", "f8"]).exit_code == 2


def test_numpy_agrees_with_every_numpy_spelling():
    for name, dtype in BY_DIALECT["numpy"].items():
        assert np.dtype(name) == dtypes.numpy_dtype(dtype), name


def test_every_real_numpy_and_ml_dtypes_type_is_known():
    scalars = [
        getattr(ml_dtypes, name) for name in ml_dtypes.__all__ if re.search(r"(float|int)\d", name)
    ]
    scalars += [np.dtype(code).type for code in "?bhilqBHILQefdFD"]
    for scalar in scalars:
        dtype = np.dtype(scalar)
        # This is how JAX makes jnp.float32 and the like.
        jax_style = type(scalar.__name__, (), {"dtype": dtype})
        for spec in (scalar, dtype, dtype.newbyteorder(), dtype.name, jax_style):
            assert dtypes.numpy_dtype(spec) == dtype
    for dtype, scalar in (ML_FLOATS | ML_INTS).items():
        assert lookup(scalar) is dtype


@pytest.mark.parametrize(
    "dtype", [T.FP4x8, T.TF32, T.UE4M3, T.Raw32, T.NONE, "binary8p4se"], ids=str
)
def test_types_without_a_numpy_dtype(dtype):
    with pytest.raises(InvalidValueError):
        dtypes.numpy_dtype(dtype)


def test_safetensors_reads_each_spelling_at_our_size():
    for dtype, name in spelled("safetensors").items():
        size = dtypes.byte_count(8, T.UInt8 if dtype is T.Bool else dtype)
        header = json.dumps({"x": {"dtype": name, "shape": [8], "data_offsets": [0, size]}})
        file = len(header).to_bytes(8, "little") + header.encode() + bytes(size)
        assert safetensors.deserialize(file)[0][1]["dtype"] == name


def test_type_codes_round_trip():
    assert (dtypes.onnx_code("e4m3"), dtypes.dlpack_code("fp4x8")) == (17, (17, 4, 8))
    for dtype in spelled("onnx"):
        assert dtypes.from_onnx_code(dtypes.onnx_code(dtype)) is dtype
    unknown = {T.Raw32, T.Bool32, T.Bool64, T.TF32, T.E4M3B15}
    for dtype in set(REAL_TYPES) - unknown - {T.UE4M3, T.UE5M3, T.UE4M3x4, T.UE5M3x4}:
        assert dtypes.from_dlpack_code(*dtypes.dlpack_code(dtype)) is dtype


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (dtypes.onnx_code, ["tf32"]),
        (dtypes.from_onnx_code, [8]),
        (dtypes.from_onnx_code, [True]),
        (dtypes.dlpack_code, ["ue4m3"]),
        (dtypes.from_dlpack_code, [17, 8]),
        (dtypes.from_dlpack_code, [3, 64]),
        (dtypes.from_dlpack_code, [2.0, 32]),
    ],
)
def test_missing_type_codes_are_refused(function, arguments):
    with pytest.raises(dtypes.DTypesError):
        function(*arguments)


def test_the_torch_pair_is_never_laid_out_as_one_value():
    assert dtypes.can_cast("float4_e2m1fn_x2", "fp8")
    with pytest.raises(InvalidValueError, match="two FP4 values in each byte"):
        dtypes.element_layout("torch.float4_e2m1fn_x2")


@pytest.mark.peers
def test_torch_agrees():
    import torch

    for name, dtype in BY_DIALECT["torch"].items():
        theirs = getattr(torch, name)
        assert dtypes.torch_dtype(dtype) is theirs
        assert lookup(theirs) is lookup(str(theirs)) is dtype
        if dtype in ML_FLOATS and dtype is not T.FP4:
            assert torch.finfo(theirs).max == dtypes.number_format(dtype).max
    for refused in (torch.qint8, torch.complex32):
        with pytest.raises(InvalidValueError, match="has no DataType"):
            lookup(refused)
    with pytest.raises(InvalidValueError, match="two FP4 values"):
        dtypes.byte_count(4, torch.float4_e2m1fn_x2)


@pytest.mark.peers
def test_safetensors_writes_our_spellings():
    import safetensors.torch
    import torch

    for dtype in spelled("safetensors").keys() & spelled("torch").keys():
        tensor = torch.zeros(16, dtype=torch.uint8).view(dtypes.torch_dtype(dtype))
        ((_, entry),) = safetensors.deserialize(safetensors.torch.save({"x": tensor}))
        assert entry["dtype"] == spell(dtype, "safetensors")


@pytest.mark.peers
def test_onnx_agrees():
    import onnx

    theirs = dict(onnx.TensorProto.DataType.items())
    del theirs["UNDEFINED"], theirs["STRING"]
    assert {name: dtypes.onnx_code(dtype) for dtype, name in spelled("onnx").items()} == theirs
    for code in theirs.values():
        assert lookup(onnx.helper.tensor_dtype_to_np_dtype(code)) is dtypes.from_onnx_code(code)


@pytest.mark.peers
def test_dlpack_codes_match_its_header():
    import torch

    header = (Path(torch.__file__).parent / "include/ATen/dlpack.h").read_text()
    narrow = re.findall(r"kDL(Float(\d)_\w+) = (\d+)", header)
    assert len(narrow) >= 11
    for name, bits, code in narrow:
        assert dtypes.dlpack_code(name) == (int(code), int(bits), 1)
    for dtype in (T.Int8, T.UInt16, T.Half, T.BFloat16, T.Double, T.ComplexFloat, T.Bool):
        kind = {"Bool": "Bool", "BFloat16": "Bfloat", "ComplexFloat": "Complex"}.get(dtype.name)
        kind = kind or (dtype.name.rstrip("168") if dtype.info.is_integral else "Float")
        code = int(re.search(rf"kDL{kind} = (\d+)", header)[1])
        assert dtypes.dlpack_code(dtype) == (code, 8 * dtype.info.element_bytes, 1)


@pytest.mark.peers
def test_nvcc_knows_each_cuda_spelling_at_our_size(tmp_path):
    headers = ("cuda_fp16", "cuda_bf16", "cuda_fp8", "cuda_fp6", "cuda_fp4", "cuComplex", "stdint")
    lines = [f"#include <{header}.h>" for header in headers]
    lines += [
        f"static_assert(sizeof({name}) == {dtype.info.element_bytes});"
        for dtype, name in spelled("cuda").items()
        if "ue5m3" not in name  # From CUDA 13.4.
    ]
    lines += [
        f"static_assert(sizeof({name}) == {dtypes.parse_type(name, dialect='cuda').byte_count});"
        for name in VECTORS["cuda"]
        if "ue5m3" not in name
    ]
    (tmp_path / "names.cu").write_text("\n".join(lines))
    result = subprocess.run(
        ["nvcc", "-std=c++17", "-c", "names.cu"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
