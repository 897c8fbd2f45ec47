"""Each list of names against its owner's package or header: none missing, and none misread."""

import importlib.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dtypes
from dtypes import DataType as T
from dtypes import InvalidValueError, lookup, parse_type, spell
from tests.dtypes.values import types_of

pytestmark = pytest.mark.peers


def header(package, path):
    return (Path(importlib.util.find_spec(package).origin).parent / path).read_text()


def read(name, **options):
    try:
        return lookup(name, **options)
    except InvalidValueError:
        return None


def test_jax():
    import jax.numpy as jnp

    scalars = {name: each for name, each in vars(jnp).items() if type(each) is type(jnp.float32)}
    assert len(scalars) > 30
    for name, scalar in scalars.items():
        assert dtypes.numpy_dtype(scalar) == scalar.dtype
        if name not in ("int_", "uint", "float_", "complex_"):  # jax_enable_x64 decides these.
            assert lookup(f"jnp.{name}") is lookup(scalar)


def test_xla():
    from jaxlib import xla_client

    theirs = set(xla_client.PrimitiveType.__members__)
    theirs -= {"PRIMITIVE_TYPE_INVALID", "TUPLE", "OPAQUE_TYPE", "TOKEN"}
    assert theirs <= {spell(dtype, "xla").upper() for dtype in types_of("xla")}
    for dtype in types_of("xla"):
        shape = xla_client.Shape(f"{spell(dtype, 'xla')}[2]")
        if dtype not in (T.FP6, T.BF6):  # XLA reads their names, but has no arrays of them.
            assert lookup(shape.numpy_dtype()) is dtype


def test_triton():
    import triton.language as tl

    objects = {name: each for name, each in vars(tl).items() if type(each) is tl.dtype}
    del objects["void"]
    assert objects.keys() == {spell(dtype, "triton") for dtype in types_of("triton")}
    for name, theirs in objects.items():
        dtype = lookup(theirs)
        assert lookup(f"tl.{name}") is dtype
        format = dtypes.number_format(dtype)
        assert format.bits == theirs.primitive_bitwidth
        if theirs.is_floating():
            assert format.mantissa_bits == theirs.fp_mantissa_width
            assert format.bias == theirs.exponent_bias
        else:
            assert format.signed == theirs.is_int_signed()
        for is_constant in (False, True):
            pointer = tl.pointer_type(theirs, const=is_constant)
            assert parse_type(pointer).element is dtype
            assert tl.str_to_ty(spell(parse_type(pointer), "triton"), None) == pointer


@pytest.mark.parametrize(
    ("dialect", "path"),
    [("cublas", "nvidia/include/library_types.h"), ("hipblas", "amd/include/hip/library_types.h")],
)
def test_the_vendors_library_types(dialect, path):
    """Triton ships both headers. A name there says its width, its kind and its fields."""
    pattern = r"((?:CUDA|HIP)_([RC])_(\d+)(BF|F|I|U)(?:_(U?)E(\d)M(\d)(_FNUZ)?)?) +="
    members = re.findall(pattern, header("triton", f"backends/{path}"))
    assert len(members) > 28
    for name, domain, bits, kind, unsigned, exponent, mantissa, fnuz in members:
        if domain == "C" and (bits, kind) not in (("32", "F"), ("64", "F")):
            with pytest.raises(InvalidValueError, match="has no DataType"):
                lookup(name)
            continue
        layout = dtypes.element_layout(name)
        format = layout.format
        assert spell(name, dialect) == name
        assert (layout.is_complex, layout.lane_bits) == (domain == "C", int(bits))
        assert isinstance(format, dtypes.IntFormat) == (kind in "IU")
        assert format.signed == (kind != "U" and not unsigned)
        assert (format.name == "BFloat16") == (kind == "BF")
        if exponent:
            assert (format.exponent_bits, format.mantissa_bits) == (int(exponent), int(mantissa))
            assert (format.specials == "fnuz") == bool(fnuz)


def test_aten():
    import torch

    source = header("torch", "include/torch/headeronly/core/ScalarType.h")
    members = re.findall(r", (\w+)\) /\* \d+ \*/", source)
    assert len(members) > 45
    for name in members:
        theirs = {"Byte": torch.uint8, "Char": torch.int8}.get(name)
        theirs = theirs or getattr(torch, name.lower().replace("complex", "c"))
        for spelling in (f"c10::ScalarType::{name}", f"at::k{name}", f"c10::{name}"):
            assert read(spelling) is read(theirs), spelling
    source = header("torch", "include/torch/csrc/api/include/torch/types.h")
    for alias, name in re.findall(r"constexpr auto (k\w+) = (?:at::)?(k\w+);", source):
        assert lookup(f"torch::{alias}") is lookup(f"torch::{name}")


def test_hipblaslt_as_torch_writes_its_benchmark_lines():
    source = header("torch", "include/ATen/cuda/tunable/GemmCommon.h")
    pairs = re.findall(r'BLASTypeName\((\w+) v\) \{\s+return "(\w+_r)"', source)
    assert len(pairs) >= 8
    for ctype, name in pairs:
        assert spell(f"c10::{ctype}", "hipblaslt") == name


def test_onnx_type_strings():
    import onnx

    for name, code in onnx.TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            theirs = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
            assert lookup(f"tensor({name.lower()})") is lookup(theirs)
    allowed = set(onnx.defs.get_schema("Cast").type_constraints[0].allowed_type_strs)
    assert {name for name in allowed if not read(name)} == {"tensor(string)"}


def test_ptxas_takes_each_packed_name_at_our_size(tmp_path):
    lines = []
    for name in ("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2", "f16x2", "bf16x2"):
        register = f"b{8 * parse_type(f'.{name}').byte_count}"
        rounding = "rz" if name == "ue8m0x2" else "rn"
        lines.append(f"{{ .reg .{register} r; cvt.{rounding}.satfinite.{name}.f32 r, x, x; }}")
    for dtype in (T.Int8, T.UInt16, T.Int32, T.UInt64, T.Raw32, T.Bool, T.Halfx2, T.Double):
        lines.append(f"{{ .reg .{spell(dtype, 'ptx')} r; }}")
    head = ".version 8.7\n.target sm_100a\n.address_size 64\n.entry k() { .reg .f32 x;"
    (tmp_path / "names.ptx").write_text("\n".join([head, *lines, "ret; }"]))
    command = ["nvcc", "-arch=sm_100a", "-cubin", "names.ptx"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
