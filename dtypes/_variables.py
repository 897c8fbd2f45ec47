"""rocRoller's view of a variable: a value or a pointer, and the room that it takes."""

from __future__ import annotations

import enum
import functools

from dtypes._checks import check_flag, check_integer
from dtypes._enums import DataType, PointerType, RegisterType
from dtypes._errors import InvalidTypeError, InvalidValueError, quote
from dtypes._formats import IntFormat, NumberFormat
from dtypes._specs import Spec, element_layout, lookup, number_format
from dtypes._support import Record, memoize
from dtypes._table import ABBREVIATIONS, MASKS, PACKED

# Abbreviation, bytes, alignment.
_POINTERS = {
    PointerType.PointerLocal: ("PL", 4, 4),
    PointerType.PointerGlobal: ("PG", 8, 8),
    PointerType.Buffer: ("PB", 16, 4),
}
_POINTERS_BY_NAME = {kind.name: kind for kind in _POINTERS}
_PACKED_FORMS = {segment: packed for packed, (segment, _) in PACKED.items()}
# rocRoller declares these as four separate bytes, and the other packed types as words.
_BYTE_ALIGNED = (DataType.Int8x4, DataType.UInt8x4, DataType.E8M0x4)


@functools.total_ordering
class VariableType(Record):
    """A value of a data type, or a pointer to one. Sorts by data type, then by pointer type."""

    data_type: DataType
    pointer_type: PointerType

    def __init__(
        self, data_type: Spec = DataType.Float, pointer_type: PointerType = PointerType.Value
    ) -> None:
        if not isinstance(pointer_type, PointerType):
            raise InvalidTypeError(f"pointer_type must be a PointerType, not {quote(pointer_type)}")
        if isinstance(data_type, PointerType) and pointer_type is PointerType.Value:
            pointer_type = data_type
            data_type = DataType.Float
        super().__init__(data_type=lookup(data_type), pointer_type=pointer_type)

    def __str__(self) -> str:
        return f"{self.pointer_type}: {self.data_type}"

    def __repr__(self) -> str:
        pointer = f", {self.pointer_type!r}" if self.is_pointer else ""
        return f"VariableType({self.data_type!r}{pointer})"

    def __lt__(self, other: VariableType) -> bool:
        if not isinstance(other, VariableType):
            return NotImplemented
        return (self.data_type, self.pointer_type) < (other.data_type, other.pointer_type)

    @property
    def is_pointer(self) -> bool:
        """Whether this is anything but a value."""
        return self.pointer_type is not PointerType.Value

    @property
    def is_global_pointer(self) -> bool:
        """Whether this is a plain address in global memory."""
        return self.pointer_type is PointerType.PointerGlobal

    @property
    def element_size(self) -> int:
        """Bytes of the value, or of the pointer itself."""
        return DataTypeInfo.get(self).element_bytes

    @property
    def abbrev(self) -> str:
        """The short name of the data type, or of the kind of pointer."""
        return DataTypeInfo.get(self).abbrev if self.is_pointer else self.data_type.abbrev

    @property
    def arithmetic_type(self) -> DataType:
        """The type in which to compute with this: for an address, an unsigned integer."""
        if self.pointer_type is PointerType.Buffer:
            raise InvalidValueError(
                f"'{self}' is a descriptor, not a number, so it has no arithmetic type; "
                "compute with an offset into the buffer"
            )
        return integer_type(False, self.element_size) if self.is_pointer else self.data_type

    def pointer(self) -> VariableType:
        """A global pointer to this value."""
        if self.is_pointer:
            raise InvalidValueError(f"'{self}' is a pointer already; only values have pointers")
        return VariableType(self.data_type, PointerType.PointerGlobal)

    def dereferenced(self) -> VariableType:
        """The value that this points to. A value gives itself."""
        return VariableType(self.data_type)

    def register_alignment(self, register_type: RegisterType, count: int) -> int:
        """The multiple at which a run of `count` registers for this variable has to start."""
        if not isinstance(register_type, RegisterType):
            raise InvalidTypeError(
                f"register_type must be a RegisterType, not {quote(register_type)}"
            )
        count = check_integer(count, "count", 0)
        if self.pointer_type is PointerType.Buffer:
            return 4
        return 2 if count > 1 and register_type in (RegisterType.Scalar, RegisterType.Vector) else 1


class DataTypeInfo(Record):
    """The sizes and flags of a data type or a kind of pointer. Obtained from `get`."""

    name: str
    abbrev: str
    variable_type: VariableType
    segment_variable_type: VariableType
    """The type of one of the `packing` segments of an element."""
    element_bytes: int
    element_bits: int
    register_count: int
    packing: int
    alignment: int
    is_complex: bool
    is_integral: bool
    is_signed: bool

    @staticmethod
    @memoize
    def get(spec: Spec) -> DataTypeInfo:
        """The record for a spec, a DataType's number, a pointer or a pointer type's name."""
        if isinstance(spec, VariableType) and spec.is_pointer:
            return _pointer_info(spec.pointer_type)
        if isinstance(spec, str) and spec in _POINTERS_BY_NAME:
            return _pointer_info(_POINTERS_BY_NAME[spec])
        if not isinstance(spec, enum.Enum | type) and hasattr(spec, "__index__"):
            spec = DataType(check_integer(spec, "a DataType's number"))
        return _value_info(lookup(spec))

    @property
    def packed_variable_type(self) -> VariableType | None:
        """The type that packs several of these into registers (Halfx2 for Half), or None."""
        packed = _PACKED_FORMS.get(self.variable_type.data_type)
        return VariableType(packed) if packed else None

    @property
    def format(self) -> NumberFormat:
        """The number format of one lane. Pointers have none."""
        return number_format(self.variable_type)


@functools.cache
def _value_info(dtype: DataType) -> DataTypeInfo:
    layout = element_layout(dtype)
    segment, packing = PACKED.get(dtype, (dtype, 1))
    bits = layout.lanes * layout.lane_bits
    size = -(-bits // 8)
    if dtype in PACKED:
        alignment = 1 if dtype in _BYTE_ALIGNED else 4
    else:
        alignment = size // 2 if layout.is_complex else size
    # rocRoller flags E8M0 (but not E8M0x4) as integral, and the masks as not.
    integral = (
        isinstance(layout.format, IntFormat) and dtype not in MASKS
    ) or dtype is DataType.E8M0
    return DataTypeInfo(
        name=dtype.name,
        abbrev=ABBREVIATIONS.get(dtype, dtype.name),
        variable_type=VariableType(dtype),
        segment_variable_type=VariableType(segment),
        element_bytes=size,
        element_bits=bits,
        register_count=-(-size // 4),
        packing=packing,
        alignment=alignment,
        is_complex=layout.is_complex,
        is_integral=integral,
        is_signed=layout.format.signed,
    )


@functools.cache
def _pointer_info(kind: PointerType) -> DataTypeInfo:
    if kind not in _POINTERS:
        raise InvalidValueError(f"{kind!r} has no size; choose from {', '.join(_POINTERS_BY_NAME)}")
    abbrev, size, alignment = _POINTERS[kind]
    pointer = VariableType(DataType.NONE, kind)
    return DataTypeInfo(
        name=kind.name,
        abbrev=abbrev,
        variable_type=pointer,
        segment_variable_type=pointer,
        element_bytes=size,
        element_bits=8 * size,
        register_count=size // 4,
        packing=1,
        alignment=alignment,
        is_complex=False,
        is_integral=True,
        is_signed=False,
    )


def integer_type(signed: bool, size_bytes: int) -> DataType:
    """The integer type of 1, 2, 4 or 8 bytes."""
    kind = "Int" if check_flag(signed, "signed") else "UInt"
    size_bytes = check_integer(size_bytes, "size_bytes")
    if size_bytes not in (1, 2, 4, 8):
        raise InvalidValueError(f"an integer type has 1, 2, 4 or 8 bytes, not {quote(size_bytes)}")
    return DataType[f"{kind}{8 * size_bytes}"]
