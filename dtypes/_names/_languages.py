"""What kernel languages and kernel libraries call each type.

In every table the first spelling is the one that `spell` gives; the rest are only read.
"""

from dtypes._built_in_types import ABBREVIATIONS, FORMATS, LANES, ROCROLLER_TYPES

# Every member with its abbreviation.
MEMBERS = {name: f"{name}, {ABBREVIATIONS.get(name, name)}" for name in FORMATS | LANES}
MEMBERS["NONE"] = "None, NA"

ROCROLLER = {name: MEMBERS[name] for name in ROCROLLER_TYPES.split()} | {
    "Half": "Half, H, fp16",
    "BFloat16": "BFloat16, B, bf16",
}

_CPP = {
    "Float": "float",
    "Double": "double",
    "Bool": "bool",
    "Int8": "int8_t, signed char",
    "Int16": "int16_t, short",
    "Int32": "int32_t, int",
    "Int64": "int64_t, long long",
    "UInt8": "uint8_t, unsigned char",
    "UInt16": "uint16_t, unsigned short",
    "UInt32": "uint32_t, unsigned int, unsigned",
    "UInt64": "uint64_t, unsigned long long",
}

# The C++ name, then PTX's.
CUDA = _CPP | {
    "Half": "__half, half, f16",
    "Halfx2": "__half2, half2, f16x2",
    "BFloat16": "__nv_bfloat16, nv_bfloat16, bf16",
    "BFloat16x2": "__nv_bfloat162, nv_bfloat162, bf16x2",
    "FP8": "__nv_fp8_e4m3, e4m3",
    "FP8x4": "__nv_fp8x4_e4m3, e4m3x4",
    "BF8": "__nv_fp8_e5m2, e5m2",
    "BF8x4": "__nv_fp8x4_e5m2, e5m2x4",
    "E8M0": "__nv_fp8_e8m0, ue8m0",
    "E8M0x4": "__nv_fp8x4_e8m0",
    "FP6": "__nv_fp6_e2m3, e2m3",
    "BF6": "__nv_fp6_e3m2, e3m2",
    "FP4": "__nv_fp4_e2m1, e2m1",
    "ComplexFloat": "cuFloatComplex, cuComplex",
    "ComplexDouble": "cuDoubleComplex",
    "Int8x4": "char4",
    "UInt8x4": "uchar4",
}

# HIP's name, then Composable Kernel's.
HIP = _CPP | {
    "Half": "__half, half, _Float16, half_t",
    "Halfx2": "__half2, half2",
    "BFloat16": "__hip_bfloat16, hip_bfloat16, bhalf_t",
    "BFloat16x2": "__hip_bfloat162",
    "FP8": "__hip_fp8_e4m3, f8_ocp_t",
    "FP8x4": "__hip_fp8x4_e4m3",
    "BF8": "__hip_fp8_e5m2, bf8_ocp_t",
    "BF8x4": "__hip_fp8x4_e5m2",
    "FP8_FNUZ": "__hip_fp8_e4m3_fnuz, f8_fnuz_t",
    "FP8_FNUZx4": "__hip_fp8x4_e4m3_fnuz",
    "BF8_FNUZ": "__hip_fp8_e5m2_fnuz, bf8_fnuz_t",
    "BF8_FNUZx4": "__hip_fp8x4_e5m2_fnuz",
    "E8M0": "e8m0_t, e8m0_bexp_t",
    "FP6": "__hip_fp6_e2m3, f6_t",
    "BF6": "__hip_fp6_e3m2, bf6_t",
    "FP4": "__hip_fp4_e2m1, f4_t",
    "ComplexFloat": "hipFloatComplex, hipComplex",
    "ComplexDouble": "hipDoubleComplex",
    "Int8x4": "char4",
    "UInt8x4": "uchar4",
}

CUTLASS = _CPP | {
    "Half": "half_t",
    "BFloat16": "bfloat16_t",
    "TF32": "tfloat32_t",
    "FP8": "float_e4m3_t",
    "BF8": "float_e5m2_t",
    "E8M0": "float_ue8m0_t",
    "UE4M3": "float_ue4m3_t",
    "FP6": "float_e2m3_t",
    "BF6": "float_e3m2_t",
    "FP4": "float_e2m1_t",
    "ComplexFloat": "complex<float>",
    "ComplexDouble": "complex<double>",
    "Int4": "int4b_t",
    "UInt4": "uint4b_t",
    "Int2": "int2b_t",
    "UInt2": "uint2b_t",
    "UInt1": "uint1b_t",
}

_SHADING = {
    "Half": "half",
    "Halfx2": "half2",
    "Float": "float",
    "Bool": "bool",
    "Int8": "char",
    "Int8x4": "char4",
    "Int16": "short",
    "Int32": "int",
    "Int64": "long",
    "UInt8": "uchar, unsigned char",
    "UInt8x4": "uchar4",
    "UInt16": "ushort, unsigned short",
    "UInt32": "uint, unsigned int",
    "UInt64": "ulong, unsigned long",
}

OPENCL = _SHADING | {"Double": "double"}

METAL = _SHADING | {"BFloat16": "bfloat", "BFloat16x2": "bfloat2"}
