"""Declarations, conditions, loops and comments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec
from dtypes._internal import check_instance
from gpu._writer import values
from gpu._writer.code import Code, Scope, indented
from gpu._writer.info import INTEGER_KINDS, LANE_TYPES, TileInfo, default_type, tile_type
from gpu._writer.operations import common_type
from gpu._writer.tile import as_values
from gpu._writer.values import Place, Value, grouped


def _declared(
    code: Code, symbol: str, info: TileInfo, lines: Sequence[str], multiple: int | None
) -> Value:
    """Write a declaration. Nothing is known of a writable tile, so it has no `multiple`."""
    place = Place(symbol, info.shape != (1, 1), is_writable=multiple is None)
    return values.variable(code, info, place, code.emit(lines), multiple or 1)


def declare_tile(code: Code, name: str, info: TileInfo) -> Value:
    """Declare a writable tile of zeros."""
    symbol, zeros = code.declare(name), "0" if info.shape == (1, 1) else "{{0}}"
    return _declared(code, symbol, info, [f"{values.declarator(symbol, info)} = {zeros};"], None)


def declare_copy(name: str, value: Value) -> Value:
    """Declare a read-only copy of a value."""
    symbol = value.code.declare(name)
    lines = values.definition(symbol, value)
    return _declared(value.code, symbol, value.info, lines, value.multiple)


def declare_numbers(code: Code, name: str, numbers: object, dtype: Spec) -> Value:
    """Declare a read-only tile of Python numbers."""
    if isinstance(numbers, np.ma.MaskedArray):
        raise InvalidTypeError(f"constant {name!r} cannot be a masked array; use .filled()")
    matrix = np.atleast_2d(np.array(numbers, object))
    if matrix.ndim > 2:
        raise InvalidValueError(f"constant {name!r} has shape {matrix.shape}; a tile has two axes")
    shape = TileInfo(DataType.Float, *matrix.shape).shape
    if dtype is None:
        types = [default_type(each) for each in matrix.flat]
        dtype = DataType.Float if DataType.Float in types else types[0]
    info = TileInfo(tile_type(dtype), *shape)
    rows = [[values.number(code, each, info.dtype) for each in row] for row in matrix]
    if shape == (1, 1):
        return declare_copy(name, rows[0][0])
    symbol = code.declare(name)
    lists = [f"{{{', '.join(each.text for each in row)}}}," for row in rows]
    lines = [f"const {values.declarator(symbol, info)} = {{", *indented(lists), "};"]
    return _declared(code, symbol, info, lines, min(each.multiple for row in rows for each in row))


def condition(code: Code, given: object) -> str:
    """Spell the test of a branch."""
    (value,) = as_values(code, "condition", given)
    if value.info != TileInfo(DataType.Bool):
        raise InvalidTypeError(
            f"a condition must be a Bool scalar, not {value.info}; compare two scalars, or "
            "choose lane by lane with .select()"
        )
    return value.text


@contextmanager
def loop(code: Code, name: str, bounds: Sequence[object]) -> Iterator[Value]:
    """Write a loop over `range(start, stop, step)`, whose bounds are read once."""
    first, last = as_values(code, "for_", *bounds[:2])
    (step,) = as_values(code, "for_", bounds[2])
    for bound in (first, last, step):
        if bound.kind not in INTEGER_KINDS or bound.info.shape != (1, 1):
            raise InvalidTypeError(f"for_ takes integer scalars, not {bound.info}")
    if step.number == 0:
        raise InvalidValueError("the step of for_ must not be zero")
    info, scope = TileInfo(common_type([first, last], "for_")), Scope(is_loop=True)
    symbol, c_name = code.declare(name, scope), LANE_TYPES[info.dtype].c_name
    stop, stride = (grouped(bound.snapshot().text) for bound in (last, step))

    # A longer step could overflow the counter's own type on its way past the end.
    is_unit = step.number in (1, -1)
    at = symbol if is_unit else code.temporary()
    if step.number is None:
        test = f"{stride} > 0 ? {at} < {stop} : {stride} < 0 && {at} > {stop}"
    else:
        test = f"{at} {'<' if step.number > 0 else '>'} {stop}"
    head = f"for ({c_name if is_unit else 'long'} {at} = {first.text}; {test}; {at} += {stride})"
    with code.block(head, scope):
        lines = [] if is_unit else [f"const {c_name} {symbol} = ({c_name}){at};"]
        yield _declared(code, symbol, info, lines, min(first.multiple, step.multiple))


def comment(text: object) -> list[str]:
    """Spell text as line comments in printable ASCII."""
    lines = []
    for line in check_instance(text, str, "a comment must be text").splitlines() or [""]:
        safe = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in line).rstrip()
        # A backslash at the end, or its trigraph, would make the next line a comment too.
        lines.append(f"// {safe} //" if safe.endswith(("\\", "??/")) else f"// {safe}".rstrip())
    return lines
