"""`Tile`: the operators and methods with which a kernel's arithmetic is written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from dtypes import InvalidTypeError, InvalidValueError, Spec
from dtypes._internal import check_flag, check_instance, check_integer
from gpu._writer import expressions, lane_operations
from gpu._writer.expressions import Value
from gpu._writer.kernel_body import KernelBody
from gpu._writer.tile_types import INTEGER_KINDS, Number, TileInfo, default_type, tile_type

Operand: TypeAlias = "Tile | Number"
_Binary: TypeAlias = "Callable[[Tile, Operand], Tile]"


def as_values(body: KernelBody, action: str, *operands: object) -> list[Value]:
    """The operands' values. Python numbers take the type of the tiles among them."""
    tiles = [each._value.used_in(body) for each in operands if isinstance(each, Tile)]
    dtype = expressions.common_type(tiles, action) if tiles else default_type(*operands)
    return [
        each._value if isinstance(each, Tile) else expressions.number(body, each, dtype)
        for each in operands
    ]


def as_tile(body: KernelBody, given: object, what: str) -> Value:
    """The value of an operand that cannot be a number."""
    return check_instance(given, Tile, f"{what} must be a tile")._value.used_in(body)


def as_indices(body: KernelBody, given: object, what: str, height: int = 1) -> Value:
    """The value of an integer scalar, or of a column of integers."""
    (value,) = as_values(body, what, given)
    if value.kind not in INTEGER_KINDS or value.info.shape != (height, 1):
        raise InvalidTypeError(f"{what} must be a {height}x1 integer tile, not {value.info}")
    return value


def _unary(name: str, doc: str | None = None) -> Callable[[Tile], Tile]:
    """Make the method of an operation with one operand."""

    def method(self: Tile) -> Tile:
        return self._apply(name, self)

    method.__name__, method.__doc__ = name, doc
    return method


def _operators(name: str) -> tuple[_Binary, _Binary, _Binary]:
    """Make an operator's plain, reflected and in-place methods."""

    def plain(self: Tile, other: Operand) -> Tile:
        return self._apply(name, self, other)

    def reflected(self: Tile, other: Operand) -> Tile:
        return self._apply(name, other, self)

    def in_place(self: Tile, other: Operand) -> Tile:
        self.assign(plain(self, other))
        return self

    return plain, reflected, in_place


class Tile:
    """A small matrix in each thread of a kernel: a variable, a view, a constant or a result.

    Operators work lane by lane, as NumPy's do. A height or width of 1 broadcasts, and a Python
    number takes the type of the tile that it meets.
    """

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operation to us.

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def info(self) -> TileInfo:
        """The type and shape."""
        return self._value.info

    def assign(self, source: Operand) -> None:
        """Set every lane. The source's type must promote to this tile's."""
        expressions.assign(*as_values(self._value.body, "assign", self, source))

    def multiply_accumulate(self, lhs: Tile, rhs: Tile) -> None:
        """Add `lhs @ rhs.T`: MxK and NxK into this MxN tile, by one fma for each k in turn."""
        operands = (as_tile(self._value.body, each, "a factor") for each in (self, lhs, rhs))
        lane_operations.multiply_accumulate(*operands)

    def cast(self, dtype: Spec, *, saturate: bool = False) -> Tile:
        """Convert to another type.

        Integers wrap, unless `saturate` is set. Floats go to integers toward zero and always
        saturate, with NaN giving 0. Results in Float and Half round to nearest even.
        """
        check_flag(saturate, "saturate")
        return Tile(lane_operations.cast(self._checked_value(), tile_type(dtype), saturate))

    def bitcast(self, dtype: Spec) -> Tile:
        """Read the same 32 bits as Float, Int32 or UInt32."""
        return Tile(lane_operations.bitcast(self._checked_value(), tile_type(dtype)))

    def select(self, chosen: Operand, otherwise: Operand) -> Tile:
        """Give `chosen` where this Bool tile is true, and `otherwise` elsewhere."""
        choices = as_values(self._value.body, "select", chosen, otherwise)
        return Tile(lane_operations.select(self._checked_value(), *choices))

    def minimum(self, other: Operand) -> Tile:
        """The smaller lane. NaN gives way to a number, and -0 is below +0."""
        return self._apply("minimum", self, other)

    def maximum(self, other: Operand) -> Tile:
        """The larger lane. NaN gives way to a number, and +0 is above -0."""
        return self._apply("maximum", self, other)

    def clamp(self, low: Operand, high: Operand) -> Tile:
        """`maximum(low)`, then `minimum(high)`."""
        return self.maximum(low).minimum(high)

    def fma(self, factor: Operand, addend: Operand) -> Tile:
        """`self * factor + addend`, rounded once."""
        return self._apply("fma", self, factor, addend)

    exp = _unary("exp", "e to the power of each lane.")
    log = _unary("log", "The natural logarithm.")
    sqrt = _unary("sqrt", "The square root.")
    tanh = _unary("tanh", "The hyperbolic tangent.")
    erf = _unary("erf", "The error function.")
    floor = _unary("floor", "The whole number at or below each lane.")
    round = _unary("round", "The nearest whole number, with ties away from zero.")

    __neg__, __abs__, __invert__ = _unary("negate"), _unary("abs"), _unary("invert")
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("modulo")
    __lshift__, __rlshift__, __ilshift__ = _operators("shift_left")
    __rshift__, __rrshift__, __irshift__ = _operators("shift_right")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__ = (_operators(sign)[0] for sign in ("<", "<=", ">", ">="))

    def __eq__(self, other: Operand) -> Tile:  # type: ignore[override]
        return self._apply("==", self, other)

    def __ne__(self, other: Operand) -> Tile:  # type: ignore[override]
        return self._apply("!=", self, other)

    def __getitem__(self, key: object) -> Tile:
        """A view: `tile[row]`, `tile[row, column]`, or with slices. It shares the lanes."""
        keys = key if isinstance(key, tuple) else (slice(None) if key is ... else key,)
        if not 1 <= len(keys) <= 2:
            raise InvalidValueError(f"a tile has rows and columns, but got {len(keys)} indices")
        rows, columns = map(_span, (*keys, slice(None)), self.info.shape, ("row", "column"))
        return Tile(self._checked_value().view(rows, columns))

    def __setitem__(self, key: object, source: Operand) -> None:
        self[key].assign(source)

    def __iter__(self) -> Iterator[Tile]:
        return (self[row] for row in range(self.info.height))

    def __bool__(self) -> bool:
        raise InvalidTypeError(
            "a tile has no truth value until the kernel runs; use `with writer.if_(...)`, "
            "& | ~ for and, or, not, and .minimum() or .maximum() for min and max"
        )

    def __repr__(self) -> str:
        return f"<Tile {self.info}: {self._value.at('r', 'c')}>"

    def _checked_value(self) -> Value:
        return self._value.used_in(self._value.body)

    def _apply(self, name: str, *operands: Operand) -> Tile:
        return Tile(lane_operations.apply(name, *as_values(self._value.body, name, *operands)))


def _span(key: object, size: int, axis: str) -> range:
    """The rows or columns that an index or slice picks. Neither may reach outside."""

    def position(given: object, most: int) -> int:
        index = check_integer(given, f"a tile's {axis}")
        if not -size <= index <= most:
            raise InvalidValueError(f"{axis} {index} is outside a tile with {size} {axis}s")
        return index + size if index < 0 else index

    if not isinstance(key, slice):
        start = position(key, size - 1)
        return range(start, start + 1)
    if key.step is not None:
        raise InvalidValueError(f"a view takes adjacent {axis}s, so its slice has no step")
    start = 0 if key.start is None else position(key.start, size)
    return range(start, size if key.stop is None else position(key.stop, size))
