"""One row of facts for each built-in type, by the name of its DataType member."""

from dtypes._errors import InvalidValueError
from dtypes._formats import FloatFormat, IntFormat, NumberFormat, encoding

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
    FloatFormat("E4M3B15", 4, 3, specials="none", bias=15),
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
FORMATS = {record.name: record for record in _RECORDS}
# Later rows win, so a plain unsigned format is UInt1 or UInt32, not Bool or Raw32.
BY_ENCODING = {encoding(record): record.name for record in _RECORDS}

# Types that are stored in more bits than their codes have.
_PADDED_BITS = {"TF32": 32, "UE4M3": 8}

# The types that hold several numbers: the type of a lane, and how many there are.
PACKED = {
    "Halfx2": ("Half", 2),
    "BFloat16x2": ("BFloat16", 2),
    "FP8x4": ("FP8", 4),
    "BF8x4": ("BF8", 4),
    "FP8_FNUZx4": ("FP8_FNUZ", 4),
    "BF8_FNUZx4": ("BF8_FNUZ", 4),
    "FP6x16": ("FP6", 16),
    "BF6x16": ("BF6", 16),
    "FP4x8": ("FP4", 8),
    "Int8x4": ("Int8", 4),
    "UInt8x4": ("UInt8", 4),
    "Int4x8": ("Int4", 8),
    "UInt4x8": ("UInt4", 8),
    "E8M0x4": ("E8M0", 4),
    "UE4M3x4": ("UE4M3", 4),
    "UE5M3x4": ("UE5M3", 4),
}
# These have lanes too, but rocRoller counts each of them as a single segment.
COMPLEX = {"ComplexFloat": ("Float", 2), "ComplexDouble": ("Double", 2)}
MASKS = {"Bool32": ("Bool", 32), "Bool64": ("Bool", 64)}
LANES = PACKED | COMPLEX | MASKS

# The types that rocRoller has at revision d7917613, in its order.
ROCROLLER_TYPES = """Float Double ComplexFloat ComplexDouble Half Halfx2 BFloat16 BFloat16x2 FP8
    FP8x4 BF8 BF8x4 FP4 FP4x8 FP6 FP6x16 BF6 BF6x16 Int8x4 Int8 Int16 Int32 Int64 Raw32 UInt8x4
    UInt8 UInt16 UInt32 UInt64 Bool Bool32 Bool64 E8M0 E8M0x4 NONE"""

# A type that is not listed is abbreviated by its name.
ABBREVIATIONS = {
    "Float": "S",
    "Double": "D",
    "ComplexFloat": "C",
    "ComplexDouble": "Z",
    "Half": "H",
    "BFloat16": "B",
    "Int8x4": "4xi8",
    "Int8": "I8",
    "Int16": "I16",
    "Int32": "I",
    "Int64": "I64",
    "Raw32": "R",
    "UInt8": "U8",
    "UInt16": "U16",
    "UInt32": "U32",
    "UInt64": "U64",
    "Bool": "BL",
    "Bool32": "BL32",
    "Bool64": "BL64",
    "NONE": "NA",
}
for _packed, (_lane, _count) in PACKED.items():
    ABBREVIATIONS.setdefault(_packed, f"{_count}x{ABBREVIATIONS.get(_lane, _lane)}")


def lanes(name: str) -> tuple[NumberFormat, int, int]:
    """The format of a type's lanes, their number, and the bits that each is stored in."""
    if name == "NONE":
        raise InvalidValueError(
            "DataType.NONE stands for a type that is not known yet, so it has no size or "
            "values; give a real type, such as Float"
        )
    lane, count = LANES.get(name, (name, 1))
    return FORMATS[lane], count, _PADDED_BITS.get(lane, FORMATS[lane].bits)
