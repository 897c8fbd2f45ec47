"""What kernel languages and kernel libraries call each type.

In every table the first spelling is the one that `spell` gives; the rest are only read.
"""

from dtypes._enums import DataType as T
from dtypes._table import ABBREVIATIONS

# Every member with its abbreviation. rocRoller itself has those up to NONE.
MEMBERS = {dtype: f"{dtype}, {ABBREVIATIONS.get(dtype, dtype)}" for dtype in T}

ROCROLLER = {dtype: names for dtype, names in MEMBERS.items() if dtype <= T.NONE} | {
    T.Half: "Half, H, fp16",
    T.BFloat16: "BFloat16, B, bf16",
}

_CPP = {
    T.Float: "float",
    T.Double: "double",
    T.Bool: "bool",
    T.Int8: "int8_t, signed char",
    T.Int16: "int16_t, short",
    T.Int32: "int32_t, int",
    T.Int64: "int64_t, long long",
    T.UInt8: "uint8_t, unsigned char",
    T.UInt16: "uint16_t, unsigned short",
    T.UInt32: "uint32_t, unsigned int, unsigned",
    T.UInt64: "uint64_t, unsigned long long",
}

# The C++ name, then PTX's.
CUDA = _CPP | {
    T.Half: "__half, half, f16",
    T.Halfx2: "__half2, half2, f16x2",
    T.BFloat16: "__nv_bfloat16, nv_bfloat16, bf16",
    T.BFloat16x2: "__nv_bfloat162, nv_bfloat162, bf16x2",
    T.FP8: "__nv_fp8_e4m3, e4m3",
    T.FP8x4: "__nv_fp8x4_e4m3, e4m3x4",
    T.BF8: "__nv_fp8_e5m2, e5m2",
    T.BF8x4: "__nv_fp8x4_e5m2, e5m2x4",
    T.E8M0: "__nv_fp8_e8m0, ue8m0",
    T.E8M0x4: "__nv_fp8x4_e8m0",
    T.FP6: "__nv_fp6_e2m3, e2m3",
    T.BF6: "__nv_fp6_e3m2, e3m2",
    T.FP4: "__nv_fp4_e2m1, e2m1",
    T.ComplexFloat: "cuFloatComplex, cuComplex",
    T.ComplexDouble: "cuDoubleComplex",
    T.Int8x4: "char4",
    T.UInt8x4: "uchar4",
}

# HIP's name, then Composable Kernel's.
HIP = _CPP | {
    T.Half: "__half, half, _Float16, half_t",
    T.Halfx2: "__half2, half2",
    T.BFloat16: "__hip_bfloat16, hip_bfloat16, bhalf_t",
    T.BFloat16x2: "__hip_bfloat162",
    T.FP8: "__hip_fp8_e4m3, f8_ocp_t",
    T.FP8x4: "__hip_fp8x4_e4m3",
    T.BF8: "__hip_fp8_e5m2, bf8_ocp_t",
    T.BF8x4: "__hip_fp8x4_e5m2",
    T.FP8_FNUZ: "__hip_fp8_e4m3_fnuz, f8_fnuz_t",
    T.FP8_FNUZx4: "__hip_fp8x4_e4m3_fnuz",
    T.BF8_FNUZ: "__hip_fp8_e5m2_fnuz, bf8_fnuz_t",
    T.BF8_FNUZx4: "__hip_fp8x4_e5m2_fnuz",
    T.E8M0: "e8m0_t, e8m0_bexp_t",
    T.FP6: "__hip_fp6_e2m3, f6_t",
    T.BF6: "__hip_fp6_e3m2, bf6_t",
    T.FP4: "__hip_fp4_e2m1, f4_t",
    T.ComplexFloat: "hipFloatComplex, hipComplex",
    T.ComplexDouble: "hipDoubleComplex",
    T.Int8x4: "char4",
    T.UInt8x4: "uchar4",
}

CUTLASS = _CPP | {
    T.Half: "half_t",
    T.BFloat16: "bfloat16_t",
    T.TF32: "tfloat32_t",
    T.FP8: "float_e4m3_t",
    T.BF8: "float_e5m2_t",
    T.E8M0: "float_ue8m0_t",
    T.UE4M3: "float_ue4m3_t",
    T.FP6: "float_e2m3_t",
    T.BF6: "float_e3m2_t",
    T.FP4: "float_e2m1_t",
    T.ComplexFloat: "complex<float>",
    T.ComplexDouble: "complex<double>",
    T.Int4: "int4b_t",
    T.UInt4: "uint4b_t",
    T.Int2: "int2b_t",
    T.UInt2: "uint2b_t",
    T.UInt1: "uint1b_t",
}

_SHADING = {
    T.Half: "half",
    T.Halfx2: "half2",
    T.Float: "float",
    T.Bool: "bool",
    T.Int8: "char",
    T.Int8x4: "char4",
    T.Int16: "short",
    T.Int32: "int",
    T.Int64: "long",
    T.UInt8: "uchar, unsigned char",
    T.UInt8x4: "uchar4",
    T.UInt16: "ushort, unsigned short",
    T.UInt32: "uint, unsigned int",
    T.UInt64: "ulong, unsigned long",
}

OPENCL = _SHADING | {T.Double: "double"}

METAL = _SHADING | {T.BFloat16: "bfloat", T.BFloat16x2: "bfloat2"}
