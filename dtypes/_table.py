"""One row of facts for each built-in type. Everything else is derived from these."""

from __future__ import annotations

from dtypes._enums import DataType as T
from dtypes._formats import FloatFormat, IntFormat, NumberFormat

_RECORDS: tuple[NumberFormat, ...] = (
    FloatFormat("Double", 11, 52, specials="ieee"),
    FloatFormat("Float", 8, 23, specials="ieee"),
    FloatFormat("TF32", 8, 10, specials="ieee"),
    FloatFormat("Half", 5, 10, specials="ieee"),
    FloatFormat("BFloat16", 8, 7, specials="ieee"),
    FloatFormat("FP8", 4, 3, specials="fn"),
    FloatFormat("BF8", 5, 2, specials="ieee"),
    FloatFormat("FP8_FNUZ", 4, 3, specials="fnuz", bias=8),
    FloatFormat("BF8_FNUZ", 5, 2, specials="fnuz", bias=16),
    FloatFormat("E4M3_IEEE", 4, 3, specials="ieee"),
    FloatFormat("E4M3B11_FNUZ", 4, 3, specials="fnuz", bias=11),
    FloatFormat("E3M4", 3, 4, specials="ieee"),
    FloatFormat("FP6", 2, 3, specials="none"),
    FloatFormat("BF6", 3, 2, specials="none"),
    FloatFormat("FP4", 2, 1, specials="none"),
    FloatFormat("E8M0", 8, 0, specials="scale", signed=False),
    FloatFormat("UE4M3", 4, 3, specials="fn", signed=False),
    FloatFormat("UE5M3", 5, 3, specials="fn", signed=False),
    IntFormat("Bool", 1, signed=False),
    IntFormat("Raw32", 32, signed=False),
    *(IntFormat(f"Int{bits}", bits) for bits in (1, 2, 4, 8, 16, 32, 64)),
    *(IntFormat(f"UInt{bits}", bits, signed=False) for bits in (1, 2, 4, 8, 16, 32, 64)),
)

# The types that hold one number.
FORMATS = {T[record.name]: record for record in _RECORDS}

# Types that are stored in more bits than their codes have.
PADDED_BITS = {T.TF32: 32, T.UE4M3: 8}

# The types that hold several numbers: the type of a lane, and how many there are.
PACKED = {
    T.Halfx2: (T.Half, 2),
    T.BFloat16x2: (T.BFloat16, 2),
    T.FP8x4: (T.FP8, 4),
    T.BF8x4: (T.BF8, 4),
    T.FP8_FNUZx4: (T.FP8_FNUZ, 4),
    T.BF8_FNUZx4: (T.BF8_FNUZ, 4),
    T.FP6x16: (T.FP6, 16),
    T.BF6x16: (T.BF6, 16),
    T.FP4x8: (T.FP4, 8),
    T.Int8x4: (T.Int8, 4),
    T.UInt8x4: (T.UInt8, 4),
    T.Int4x8: (T.Int4, 8),
    T.UInt4x8: (T.UInt4, 8),
    T.E8M0x4: (T.E8M0, 4),
}
# These have lanes too, but rocRoller counts each of them as a single segment.
COMPLEX = {T.ComplexFloat: (T.Float, 2), T.ComplexDouble: (T.Double, 2)}
MASKS = {T.Bool32: (T.Bool, 32), T.Bool64: (T.Bool, 64)}
LANES = PACKED | COMPLEX | MASKS

# A type that is not listed is abbreviated by its name.
ABBREVIATIONS = {
    T.Float: "S",
    T.Double: "D",
    T.ComplexFloat: "C",
    T.ComplexDouble: "Z",
    T.Half: "H",
    T.BFloat16: "B",
    T.Int8x4: "4xi8",
    T.Int8: "I8",
    T.Int16: "I16",
    T.Int32: "I",
    T.Int64: "I64",
    T.Raw32: "R",
    T.UInt8: "U8",
    T.UInt16: "U16",
    T.UInt32: "U32",
    T.UInt64: "U64",
    T.Bool: "BL",
    T.Bool32: "BL32",
    T.Bool64: "BL64",
    T.NONE: "NA",
}
for _packed, (_lane, _count) in PACKED.items():
    ABBREVIATIONS.setdefault(_packed, f"{_count}x{ABBREVIATIONS.get(_lane, _lane)}")
