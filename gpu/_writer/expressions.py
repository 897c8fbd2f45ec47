"""Variables, views and expressions, as text for one lane.

A tile is an array of scalars. OpenCL C, Metal and CUDA agree on those, but their vectors differ in
width, alignment, comparisons, promotion and selection; and GPU compilers split vectors up anyway.

An expression keeps the value that it had where Python evaluated it. Its text is pasted where it is
used, unless a tile may have changed in between. Then it gets a variable at that earlier place.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from dtypes import DataType, InvalidTypeError, InvalidValueError, can_cast, promote
from gpu._writer.kernel_body import KernelBody, Slot, repeated
from gpu._writer.tile_types import C_TYPES, Kind, TileInfo, as_lane, kind_of, literal

Reads: TypeAlias = frozenset[tuple[str, str]]

_LONGEST_EXPRESSION = 100  # characters; this also stops a reused expression from doubling in size
_MULTIPLE_OF_ZERO = 2**32  # every power of two divides 0, and no lane is wider than this


class Place(NamedTuple):
    """Where in a variable a value starts."""

    variable: str
    is_array: bool
    is_writable: bool
    row: int = 0
    column: int = 0

    def text(self, info: TileInfo) -> str:
        """The lane at `$r`, `$c`. An axis of size 1 has no counter, so it broadcasts."""
        if not self.is_array:
            return self.variable
        axes = (("$r", self.row, info.height), ("$c", self.column, info.width))
        return self.variable + "".join(
            f"[{start}]" if size == 1 else f"[{start} + {counter}]" if start else f"[{counter}]"
            for counter, start, size in axes
        )


@dataclass(eq=False)
class Value:
    """What a tile stands for in one kernel."""

    body: KernelBody
    info: TileInfo
    text: str
    """The lane at row `$r` and column `$c`."""
    origin: Slot
    place: Place | None = None
    reads: Reads = frozenset()
    """Each writable variable in the text, with the text of the access."""
    multiple: int = 1
    """A power of two that is sure to divide every lane of an integer. Wrapping keeps it true."""
    number: int | float | None = None
    """The value of a literal."""

    @property
    def kind(self) -> Kind:
        """The family of its type."""
        return kind_of(self.info.dtype)

    def at(self, row: str, column: str) -> str:
        """The text of the lane at other indices."""
        indices = {"r": row, "c": column}
        first, *rest = self.text.split("$")
        return first + "".join(indices[part[0]] + part[1:] for part in rest)

    def used_in(self, body: KernelBody) -> Value:
        """Check that the value is in scope, and give it a variable if its text could be stale."""
        name = f"tile {self.place.variable}" if self.place else "an expression"
        if body is not self.body:
            raise InvalidValueError(f"{name} ({self.info}) belongs to another KernelWriter")
        if self.origin.scope not in body.scopes:
            raise InvalidValueError(
                f"{name} ({self.info}) is used outside the block that made it; declare a tile "
                "before the block, and change it with .assign() or +="
            )
        if self.place is None and self.reads and self.origin.tile_writes != body.tile_writes:
            self._as_variable()
        return self

    def snapshot(self) -> Value:
        """The value in a form that later assignments do not change."""
        if not self.reads:
            return self
        copy = self if self.place is None else expression(self.info, self.text, [self])
        return copy._as_variable()

    def apart_from(self, target: Value) -> Value:
        """The value in a form that stays the same while `target` is written."""
        return self.snapshot() if _share_variable(self.reads, target.reads) else self

    def view(self, rows: range, columns: range) -> Value:
        """A part of the value. It shares the lanes of a variable."""
        info = TileInfo(self.info.dtype, len(rows), len(columns))
        if info == self.info:
            return self
        whole = self._as_variable().place
        assert whole is not None
        place = whole._replace(row=whole.row + rows.start, column=whole.column + columns.start)
        return variable(self.body, info, place, self.origin, self.multiple)

    def _as_variable(self) -> Value:
        """Give an expression a variable, at the place where it was evaluated."""
        if self.place is None:
            name = self.body.temporary()
            self.body.fill(self.origin, definition(name, self))
            self.place = Place(name, self.info.shape != (1, 1), is_writable=False)
            self.text, self.reads = self.place.text(self.info), frozenset()
        return self


def _share_variable(first: Reads, second: Reads) -> bool:
    return not dict(first).keys().isdisjoint(dict(second))


def variable(
    body: KernelBody, info: TileInfo, place: Place, origin: Slot, multiple: int = 1
) -> Value:
    """The value of a variable, or of a part of one."""
    text = place.text(info)
    reads = frozenset({(place.variable, text)} if place.is_writable else ())
    return Value(body, info, text, origin, place, reads, multiple)


def read_only(body: KernelBody, dtype: DataType, text: str, multiple: int = 1) -> Value:
    """A scalar that is the same throughout a thread."""
    return Value(body, TileInfo(dtype), text, body.start, multiple=multiple)


def number(body: KernelBody, given: object, dtype: DataType) -> Value:
    """A Python number as a literal."""
    lane = as_lane(given, dtype)
    multiple = (lane & -lane or _MULTIPLE_OF_ZERO) if isinstance(lane, int) else 1
    return replace(read_only(body, dtype, literal(lane, dtype), multiple), number=lane)


def expression(info: TileInfo, text: str, operands: Sequence[Value], multiple: int = 1) -> Value:
    """A value computed from others at the present place."""
    body = operands[0].body
    reads = frozenset().union(*(operand.reads for operand in operands))
    value = Value(body, info, text, body.reserve(), None, reads, min(multiple, _MULTIPLE_OF_ZERO))
    return value._as_variable() if len(text) > _LONGEST_EXPRESSION else value


def grouped(text: str) -> str:
    """Add parentheses, unless the text is a name, a call, a cast or an unsigned literal."""
    depths = itertools.accumulate((char in "([") - (char in ")]") for char in text)
    is_compound = any(char == " " and not depth for char, depth in zip(text, depths, strict=True))
    return f"({text})" if is_compound or text.startswith("-") else text


def declarator(name: str, info: TileInfo) -> str:
    """The type and name of a tile's variable."""
    extents = "" if info.shape == (1, 1) else f"[{info.height}][{info.width}]"
    return f"{C_TYPES[info.dtype]} {name}{extents}"


def each_lane(info: TileInfo, lines: Sequence[str]) -> list[str]:
    """Run a statement for every `$r` and `$c` of a shape."""
    return repeated("r", info.height, repeated("c", info.width, lines))


def definition(name: str, value: Value) -> list[str]:
    """Declare a variable that holds a value."""
    declared = declarator(name, value.info)
    if value.info.shape == (1, 1):
        return [f"const {declared} = {value.text};"]
    return [f"{declared};", *each_lane(value.info, [f"{name}[$r][$c] = {value.text};"])]


def common_type(operands: Sequence[Value], action: str) -> DataType:
    """The operands' promoted type, unless that would change a value, as Int32 with UInt32 does."""
    left = operands[0].info.dtype
    for right in (operand.info.dtype for operand in operands[1:]):
        try:
            result = promote(left, right).data_type
        except InvalidValueError:
            raise InvalidTypeError(
                f"{action}: cannot promote '{left}' with '{right}'; use .cast() on one"
            ) from None
        if not (can_cast(left, result) and can_cast(right, result)):
            raise InvalidTypeError(
                f"{action}: {left} and {right} promote to {result}, which has no negative values; "
                "use .cast() on one"
            )
        left = result
    return left


def broadcast_shape(values: Sequence[Value], action: str) -> tuple[int, int]:
    """The shape that values share, where a height or width of 1 stretches."""
    heights, widths = ({value.info.shape[axis] for value in values} - {1} for axis in (0, 1))
    if len(heights) > 1 or len(widths) > 1:
        raise InvalidValueError(
            f"{action}: the shapes of {' and '.join(str(value.info) for value in values)} do not "
            "match; heights must be equal or 1, and so must widths"
        )
    return max(heights, default=1), max(widths, default=1)


def check_writable(target: Value, action: str) -> None:
    """Refuse to change anything but a declared tile or a view of one."""
    if target.place is None or not target.place.is_writable:
        raise InvalidTypeError(
            f"{action}: the target ({target.info}) is read-only; only a tile from "
            "KernelWriter.tile, or a view of one, can change"
        )


def check_holds(target: Value, source: Value, action: str) -> None:
    """Refuse a source whose type does not promote to the target's."""
    wanted, given = target.info.dtype, source.info.dtype
    if common_type([target, source], action) is not wanted:
        raise InvalidTypeError(f"{action}: {wanted} cannot hold every {given}; use .cast()")


def assign(target: Value, source: Value) -> None:
    """Write `target = source`, as if the source were read whole first."""
    check_writable(target, "assign")
    check_holds(target, source, "assign")
    if broadcast_shape([target, source], "assign") != target.info.shape:
        raise InvalidValueError(f"assign: {source.info} is larger than the target, {target.info}")
    if source.text == target.text:  # Python ends `tile[0] += 1` with such an assignment.
        return
    # A lane may read itself, but not one that the loop has overwritten.
    if target.info.shape != (1, 1) and _share_variable(source.reads - target.reads, target.reads):
        source = source.snapshot()
    lines = each_lane(target.info, [f"{target.text} = {source.text};"])
    target.body.emit(lines, writes_tile=True)
