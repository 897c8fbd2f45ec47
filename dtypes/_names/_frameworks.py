"""What array libraries, compilers and file formats call each type.

In every table the first spelling is the one that `spell` gives; the rest are only read.
"""

from dtypes._enums import DataType as T

_SIZED = {
    T.Half: "float16",
    T.Float: "float32",
    T.Double: "float64",
    T.ComplexFloat: "complex64",
    T.ComplexDouble: "complex128",
    T.Bool: "bool",
    **{
        T[f"{kind}{bits}"]: f"{kind.lower()}{bits}"
        for kind in ("Int", "UInt")
        for bits in (1, 2, 4, 8, 16, 32, 64)
    },
    T.BFloat16: "bfloat16",
    T.FP8: "float8_e4m3fn",
    T.BF8: "float8_e5m2",
    T.FP8_FNUZ: "float8_e4m3fnuz",
    T.BF8_FNUZ: "float8_e5m2fnuz",
    T.E8M0: "float8_e8m0fnu",
}

_ML_DTYPES = _SIZED | {
    T.E4M3_IEEE: "float8_e4m3",
    T.E4M3B11_FNUZ: "float8_e4m3b11fnuz",
    T.E3M4: "float8_e3m4",
    T.FP6: "float6_e2m3fn",
    T.BF6: "float6_e3m2fn",
    T.FP4: "float4_e2m1fn",
}

JAX = _ML_DTYPES | {T.Bool: "bool, bool_"}

# As on 64-bit Linux and macOS. In NumPy's codes, digits count bytes.
NUMPY = _ML_DTYPES | {
    T.Half: "float16, half, f2, e",
    T.Float: "float32, single, f4, f",
    T.Double: "float64, double, float, f8, d",
    T.ComplexFloat: "complex64, csingle, c8, F",
    T.ComplexDouble: "complex128, cdouble, complex, c16, D",
    T.Bool: "bool, bool_, b1, ?",
    T.Int8: "int8, byte, i1, b",
    T.Int16: "int16, short, i2, h",
    T.Int32: "int32, intc, i4, i",
    T.Int64: "int64, int, int_, intp, long, longlong, i8, l, q",
    T.UInt8: "uint8, ubyte, u1, B",
    T.UInt16: "uint16, ushort, u2, H",
    T.UInt32: "uint32, uintc, u4, I",
    T.UInt64: "uint64, uint, uintp, ulong, ulonglong, u8, L, Q",
    T.UE5M3: "float8_e5m3fnu",
}

TORCH = _SIZED | {
    T.Half: "float16, half",
    T.Float: "float32, float",
    T.Double: "float64, double",
    T.ComplexFloat: "complex64, cfloat",
    T.ComplexDouble: "complex128, cdouble",
    T.Int16: "int16, short",
    T.Int32: "int32, int",
    T.Int64: "int64, long",
    T.FP4: "float4_e2m1fn_x2",
}

MLIR = {
    T.Half: "f16",
    T.BFloat16: "bf16",
    T.TF32: "tf32",
    T.Float: "f32",
    T.Double: "f64",
    T.ComplexFloat: "complex<f32>",
    T.ComplexDouble: "complex<f64>",
    T.FP8: "f8E4M3FN",
    T.BF8: "f8E5M2",
    T.FP8_FNUZ: "f8E4M3FNUZ",
    T.BF8_FNUZ: "f8E5M2FNUZ",
    T.E4M3_IEEE: "f8E4M3",
    T.E4M3B11_FNUZ: "f8E4M3B11FNUZ",
    T.E3M4: "f8E3M4",
    T.E8M0: "f8E8M0FNU",
    T.FP6: "f6E2M3FN",
    T.BF6: "f6E3M2FN",
    T.FP4: "f4E2M1FN",
    T.Bool: "i1",
    T.Int1: "si1",
    **{T[f"Int{bits}"]: f"i{bits}, si{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{T[f"UInt{bits}"]: f"ui{bits}" for bits in (1, 2, 4, 8, 16, 32, 64)},
}

# The name in triton.language, then the one in a kernel's signature.
TRITON = {
    T.Half: "float16, fp16",
    T.BFloat16: "bfloat16, bf16",
    T.Float: "float32, fp32",
    T.Double: "float64, fp64",
    T.FP8: "float8e4nv, fp8e4nv",
    T.BF8: "float8e5, fp8e5",
    T.FP8_FNUZ: "float8e4b8, fp8e4b8",
    T.BF8_FNUZ: "float8e5b16, fp8e5b16",
    T.Bool: "int1, i1, u1",
    **{T[f"Int{bits}"]: f"int{bits}, i{bits}" for bits in (8, 16, 32, 64)},
    **{T[f"UInt{bits}"]: f"uint{bits}, u{bits}" for bits in (8, 16, 32, 64)},
}

# The name and the number in TensorProto.DataType.
ONNX_CODES = {
    T.Float: ("FLOAT", 1),
    T.UInt8: ("UINT8", 2),
    T.Int8: ("INT8", 3),
    T.UInt16: ("UINT16", 4),
    T.Int16: ("INT16", 5),
    T.Int32: ("INT32", 6),
    T.Int64: ("INT64", 7),
    T.Bool: ("BOOL", 9),
    T.Half: ("FLOAT16", 10),
    T.Double: ("DOUBLE", 11),
    T.UInt32: ("UINT32", 12),
    T.UInt64: ("UINT64", 13),
    T.ComplexFloat: ("COMPLEX64", 14),
    T.ComplexDouble: ("COMPLEX128", 15),
    T.BFloat16: ("BFLOAT16", 16),
    T.FP8: ("FLOAT8E4M3FN", 17),
    T.FP8_FNUZ: ("FLOAT8E4M3FNUZ", 18),
    T.BF8: ("FLOAT8E5M2", 19),
    T.BF8_FNUZ: ("FLOAT8E5M2FNUZ", 20),
    T.UInt4: ("UINT4", 21),
    T.Int4: ("INT4", 22),
    T.FP4: ("FLOAT4E2M1", 23),
    T.E8M0: ("FLOAT8E8M0", 24),
    T.UInt2: ("UINT2", 25),
    T.Int2: ("INT2", 26),
    T.FP6: ("FLOAT6E2M3", 27),
    T.BF6: ("FLOAT6E3M2", 28),
}
ONNX = {dtype: name for dtype, (name, _) in ONNX_CODES.items()}

SAFETENSORS = {
    T.Half: "F16",
    T.BFloat16: "BF16",
    T.Float: "F32",
    T.Double: "F64",
    T.ComplexFloat: "C64",
    T.FP8: "F8_E4M3",
    T.BF8: "F8_E5M2",
    T.FP8_FNUZ: "F8_E4M3FNUZ",
    T.BF8_FNUZ: "F8_E5M2FNUZ",
    T.E8M0: "F8_E8M0",
    T.FP6: "F6_E2M3",
    T.BF6: "F6_E3M2",
    T.FP4: "F4",
    T.Bool: "BOOL",
    **{T[f"Int{bits}"]: f"I{bits}" for bits in (8, 16, 32, 64)},
    **{T[f"UInt{bits}"]: f"U{bits}" for bits in (8, 16, 32, 64)},
}
