"""rocRoller's enumerations, with its spellings. DataType is in `_model.py`.

Values up to NONE are those of its revision d7917613. What it has gained since comes after NONE,
because our numbers never change; `_rocroller_codes.py` has upstream's.
"""

from __future__ import annotations

import enum

from dtypes._errors import InvalidValueError, quote


class Enumeration(enum.IntEnum):
    """An integer that prints as rocRoller spells it, and can be made from that spelling."""

    def __str__(self) -> str:
        if self.name != "NONE":
            return self.name
        return "Invalid" if isinstance(self, PointerType | NaryArgument) else "None"

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, format_spec: str) -> str:
        as_number = format_spec.endswith(tuple("bdoxX"))
        return format(self.value if as_number else str(self), format_spec)

    def __bool__(self) -> bool:
        # Otherwise `dtype or default` would drop Float, whose value is 0.
        return True

    @classmethod
    def _missing_(cls, value: object) -> Enumeration:
        for member in cls:
            if isinstance(value, str) and value in (str(member), member.name):
                return member
        choices = ", ".join(map(str, cls))
        raise InvalidValueError(f"{quote(value)} is not a {cls.__name__}; choose from {choices}")


class PointerType(Enumeration):
    """Whether a variable is a value, or which kind of address it is."""

    Value = 0
    PointerLocal = 1
    PointerGlobal = 2
    Buffer = 3
    NONE = 4
    TDM = 5


class MemoryType(Enumeration):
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
    WAVE_FROM_GLOBAL = 11
    WAVE_LDS_FROM_GLOBAL = 12
    WAVE_TDMToLDS = 13


class LayoutType(Enumeration):
    """The role of a wave tile in a matrix instruction."""

    SCRATCH = 0
    MATRIX_A = 1
    MATRIX_B = 2
    MATRIX_ACCUMULATOR = 3
    NONE = 4
    ROW_MAJOR = 5
    COLUMN_MAJOR = 6

    @property
    def abbrev(self) -> str:
        """The short name, such as `ACC`."""
        return ("SCR", "A", "B", "ACC", "N/A", "ROW", "COL")[self]


class NaryArgument(Enumeration):
    """An operand's place in an operation."""

    DEST = 0
    LHS = 1
    RHS = 2
    LHS_SCALE = 3
    RHS_SCALE = 4
    NONE = 5


class DataDirection(Enumeration):
    """How a kernel uses an argument."""

    ReadOnly = 0
    WriteOnly = 1
    ReadWrite = 2

    def __str__(self) -> str:
        return ("read_only", "write_only", "read_write")[self]


class RegisterType(Enumeration):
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
