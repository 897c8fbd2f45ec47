"""rocRoller's enumerations, with its values and spellings, and the types that we add."""

from __future__ import annotations

import enum
import functools

from dtypes._errors import InvalidValueError, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dtypes._variables import DataTypeInfo


class _Enum(enum.IntEnum):
    """An integer that prints as rocRoller spells it, and can be made from that spelling."""

    def __str__(self) -> str:
        return "None" if self.name == "NONE" else self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, format_spec: str) -> str:
        as_number = format_spec.endswith(tuple("bdoxX"))
        return format(self.value if as_number else str(self), format_spec)

    def __bool__(self) -> bool:
        # Otherwise `dtype or default` would drop Float, whose value is 0.
        return True

    @classmethod
    def _missing_(cls, value: object) -> _Enum:
        for member in cls:
            if isinstance(value, str) and value in (str(member), member.name):
                return member
        choices = ", ".join(map(str, cls))
        raise InvalidValueError(f"{quote(value)} is not a {cls.__name__}; choose from {choices}")


class DataType(_Enum):
    """An element type. Values up to 34 are rocRoller's; ours start at 64."""

    Float = 0
    Double = 1
    ComplexFloat = 2
    ComplexDouble = 3
    Half = 4
    Halfx2 = 5
    BFloat16 = 6
    BFloat16x2 = 7
    FP8 = 8
    FP8x4 = 9
    BF8 = 10
    BF8x4 = 11
    FP4 = 12
    FP4x8 = 13
    FP6 = 14
    FP6x16 = 15
    BF6 = 16
    BF6x16 = 17
    Int8x4 = 18
    Int8 = 19
    Int16 = 20
    Int32 = 21
    Int64 = 22
    Raw32 = 23
    UInt8x4 = 24
    UInt8 = 25
    UInt16 = 26
    UInt32 = 27
    UInt64 = 28
    Bool = 29
    Bool32 = 30
    Bool64 = 31
    E8M0 = 32
    E8M0x4 = 33
    NONE = 34

    FP8_FNUZ = 64
    FP8_FNUZx4 = 65
    BF8_FNUZ = 66
    BF8_FNUZx4 = 67
    E4M3_IEEE = 68
    E4M3B11_FNUZ = 69
    E3M4 = 70
    UE4M3 = 71
    UE5M3 = 72
    TF32 = 73
    Int4 = 74
    Int4x8 = 75
    UInt4 = 76
    UInt4x8 = 77
    Int2 = 78
    UInt2 = 79
    Int1 = 80
    UInt1 = 81

    @functools.cached_property
    def info(self) -> DataTypeInfo:
        """Sizes, packing and flags. NONE has none."""
        from dtypes._variables import DataTypeInfo  # That module is built on this one.

        return DataTypeInfo.get(self)

    @property
    def abbrev(self) -> str:
        """The short name used in kernel names, such as `H` or `8xFP4`."""
        return "NA" if self is DataType.NONE else self.info.abbrev


class PointerType(_Enum):
    """Whether a variable is a value, or which kind of address it is."""

    Value = 0
    PointerLocal = 1
    PointerGlobal = 2
    Buffer = 3
    NONE = 4

    def __str__(self) -> str:
        return "Invalid" if self.name == "NONE" else self.name


class MemoryType(_Enum):
    """Where a tile or buffer is stored."""

    Global = 0
    LDS = 1
    AGPR = 2
    VGPR = 3
    WAVE = 4
    WAVE_LDS = 5
    WAVE_SPLIT = 6
    WAVE_Direct2LDS = 7
    WAVE_SWIZZLE = 8
    Literal = 9
    NONE = 10


class LayoutType(_Enum):
    """The role of a wave tile in a matrix instruction."""

    SCRATCH = 0
    MATRIX_A = 1
    MATRIX_B = 2
    MATRIX_ACCUMULATOR = 3
    NONE = 4


class NaryArgument(_Enum):
    """An operand's place in an operation."""

    DEST = 0
    LHS = 1
    RHS = 2
    LHS_SCALE = 3
    RHS_SCALE = 4
    NONE = 5

    def __str__(self) -> str:
        return "Invalid" if self.name == "NONE" else self.name


class DataDirection(_Enum):
    """How a kernel uses an argument."""

    ReadOnly = 0
    WriteOnly = 1
    ReadWrite = 2

    def __str__(self) -> str:
        return ("read_only", "write_only", "read_write")[self]


class RegisterType(_Enum):
    """The register file, or special register, that holds an operand."""

    Literal = 0
    Scalar = 1
    Vector = 2
    Accumulator = 3
    LocalData = 4
    Label = 5
    NullLiteral = 6
    SCC = 7
    M0 = 8
    VCC = 9
    VCC_LO = 10
    VCC_HI = 11
    EXEC = 12
    EXEC_LO = 13
    EXEC_HI = 14
    TTMP7 = 15
    TTMP9 = 16
    Constant = 17

    def __str__(self) -> str:
        files = {"Scalar": "SGPR", "Vector": "VGPR", "Accumulator": "ACCVGPR", "LocalData": "LDS"}
        return files.get(self.name, self.name)
