"""Declarations, conditions, loops and comments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec
from dtypes._internal import check_instance
from gpu._writer import expressions
from gpu._writer.expressions import Place, Value, common_type, grouped
from gpu._writer.kernel_body import KernelBody, Scope, indented
from gpu._writer.tile import Tile, as_values
from gpu._writer.tile_types import C_TYPES, INTEGER_KINDS, TileInfo, default_type


def _declared(
    body: KernelBody, symbol: str, info: TileInfo, lines: Sequence[str], multiple: int | None
) -> Value:
    """Write a declaration. `multiple` is None for a writable tile, which may hold any number."""
    place = Place(symbol, info.shape != (1, 1), is_writable=multiple is None)
    return expressions.variable(body, info, place, body.emit(lines), multiple or 1)


def declare_tile(body: KernelBody, name: str, info: TileInfo) -> Value:
    """Declare a writable tile of zeros."""
    symbol, zeros = body.declare(name), "0" if info.shape == (1, 1) else "{{0}}"
    return _declared(
        body, symbol, info, [f"{expressions.declarator(symbol, info)} = {zeros};"], None
    )


def declare_copy(name: str, value: Value) -> Value:
    """Declare a read-only copy of a value."""
    symbol = value.body.declare(name)
    lines = expressions.definition(symbol, value)
    return _declared(value.body, symbol, value.info, lines, value.multiple)


def declare_numbers(body: KernelBody, name: str, numbers: object, dtype: Spec) -> Value:
    """Declare a read-only tile of Python numbers."""
    if isinstance(numbers, np.ma.MaskedArray):
        raise InvalidTypeError(f"constant {name!r} cannot be a masked array; use .filled()")
    matrix = np.atleast_2d(np.array(numbers, object))
    if matrix.ndim > 2:
        raise InvalidValueError(f"constant {name!r} has shape {matrix.shape}; a tile has two axes")
    shape = TileInfo(DataType.Float, *matrix.shape).shape  # which refuses an empty matrix first
    info = TileInfo(default_type(*matrix.flat) if dtype is None else dtype, *shape)
    rows = [[expressions.number(body, each, info.dtype) for each in row] for row in matrix]
    if shape == (1, 1):
        return declare_copy(name, rows[0][0])
    symbol = body.declare(name)
    lists = [f"{{{', '.join(each.text for each in row)}}}," for row in rows]
    lines = [f"const {expressions.declarator(symbol, info)} = {{", *indented(lists), "};"]
    return _declared(body, symbol, info, lines, min(each.multiple for row in rows for each in row))


@contextmanager
def branch(body: KernelBody, keyword: str, condition: object) -> Iterator[None]:
    """Write a block of "if" or "else if"."""
    (test,) = as_values(body, "condition", condition)
    if test.info != TileInfo(DataType.Bool):
        raise InvalidTypeError(
            f"a condition must be a Bool scalar, not {test.info}; compare two scalars, or "
            "choose lane by lane with .select()"
        )
    with body.branch(keyword, test.text):
        yield


@contextmanager
def loop(body: KernelBody, name: str, bounds: Sequence[object]) -> Iterator[Tile]:
    """Write a loop over `range(start, stop, step)`, whose bounds are read once."""
    first, last = as_values(body, "for_", *bounds[:2])
    (step,) = as_values(body, "for_", bounds[2])
    for bound in (first, last, step):
        if bound.kind not in INTEGER_KINDS or bound.info.shape != (1, 1):
            raise InvalidTypeError(f"for_ takes integer scalars, not {bound.info}")
    if step.number == 0:
        raise InvalidValueError("the step of for_ must not be zero")
    info, scope = TileInfo(common_type([first, last], "for_")), Scope(is_loop=True)
    symbol, c_name = body.declare(name, scope), C_TYPES[info.dtype]
    stop, stride = (grouped(bound.snapshot().text) for bound in (last, step))

    # A longer step could overflow the counter's own type on its way past the end.
    is_unit = step.number in (1, -1)
    at = symbol if is_unit else body.temporary()
    if step.number is None:
        test = f"{stride} > 0 ? {at} < {stop} : {stride} < 0 && {at} > {stop}"
    else:
        test = f"{at} {'<' if step.number > 0 else '>'} {stop}"
    head = f"for ({c_name if is_unit else 'long'} {at} = {first.text}; {test}; {at} += {stride})"
    with body.block(head, scope):
        lines = [] if is_unit else [f"const {c_name} {symbol} = ({c_name}){at};"]
        yield Tile(_declared(body, symbol, info, lines, min(first.multiple, step.multiple)))


def comment(text: object) -> list[str]:
    """Spell text as line comments in printable ASCII."""
    lines = []
    for line in check_instance(text, str, "a comment must be text").splitlines() or [""]:
        safe = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in line).rstrip()
        # A backslash at the end, or its trigraph, would make the next line a comment too.
        lines.append(f"// {safe} //" if safe.endswith(("\\", "??/")) else f"// {safe}".rstrip())
    return lines
