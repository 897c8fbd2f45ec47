"""The record of a type that may have a shape, or be a pointer."""

from __future__ import annotations

from dtypes._built_in_types import MASKS, PACKED
from dtypes._formats import NumberFormat
from dtypes._model import DataType
from dtypes._records import Record

_PACKED_BY_LANES = {lanes: DataType[name] for name, lanes in (PACKED | MASKS).items()}


class ParsedType(Record):
    """A scalar, or a shape or pointer around another ParsedType. Obtained from `parse_type`.

    Two are equal if they are the same type, in whichever dialects they were written.
    """

    __module__ = "dtypes"
    kind: str
    """One of "scalar", "index", "vector", "tensor", "memref", "memdesc" and "pointer"."""
    element: DataType | NumberFormat
    """The type of the numbers at the bottom. NONE for a pointer that does not say."""
    inner: ParsedType | None = None
    """What this holds or points to."""
    sizes: tuple[str, ...] = ()
    """This level's own sizes: `8`, `?`, scalable `[4]`, bounded `<=8`, or `*` for any rank."""
    attributes: tuple[str, ...] = ()
    """Layouts, encodings and qualifiers, as they were written."""
    address_space: int | None = None
    """A pointer's, if it names one."""
    bits: int | None
    """The room that it takes, or None unless every size is known."""
    dialect: str | None
    """Whose syntax it was written in."""
    text: str
    """How it was written."""

    @property
    def is_pointer(self) -> bool:
        """Whether this is a pointer, or a vector or tensor of them."""
        return self.kind == "pointer" or (self.inner is not None and self.inner.is_pointer)

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """The sizes of every level above a number or a pointer. None stands for an unknown one.

        A scalar and a pointer have `()`, and a type of unknown rank has None.
        """
        if self.inner is None or self.kind == "pointer":
            return ()
        if self.sizes == ("*",) or (below := self.inner.shape) is None:
            return None
        return (*(int(size) if size.isdigit() else None for size in self.sizes), *below)

    @property
    def byte_count(self) -> int | None:
        """Bytes of its values, counted as `dtypes.byte_count` does, or of its pointers."""
        return None if self.bits is None else -(-self.bits // 8)

    @property
    def register_count(self) -> int | None:
        """32-bit registers that all of those bytes take."""
        return None if self.bits is None else -(-self.bits // 32)

    @property
    def packed_type(self) -> DataType | None:
        """The DataType that is this whole type, such as Halfx2 for `vector<2xf16>`, if any is."""
        shape = self.shape or (None,)
        if self.is_pointer or len(shape) > 1 or not isinstance(self.element, DataType):
            return None
        return _PACKED_BY_LANES.get((self.element.name, shape[0] or 0))

    def _meaning(self) -> tuple[object, ...]:
        return self._values[:-2]

    def __eq__(self, other: object) -> bool:
        return self._meaning() == other._meaning() if isinstance(other, ParsedType) else False

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<ParsedType {self.text!r}>"
