"""Lane-by-lane operations, each spelled so that no case is undefined or left to the language."""

import math
import re
from collections.abc import Callable, Sequence
from string import Template
from typing import NamedTuple

from dtypes import (
    DataType,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    can_cast,
    number_format,
)
from gpu._writer import expressions
from gpu._writer.expressions import Value, common_type, expression, grouped
from gpu._writer.kernel_body import KernelBody, braced, repeated
from gpu._writer.tile_types import C_TYPES, INTEGER_KINDS, TileInfo, kind_of, literal

_DivisorRule = Callable[[Sequence[int]], int]


class _Operation(NamedTuple):
    """The code for operands `a`, `b` and `c` of each kind; None where it does not apply.

    Code with a `return` is the body of a function. In it, `$T` is the type and `$BITS` its width.
    """

    on_float: str | None = None
    on_signed: str | None = None
    on_unsigned: str | None = None
    on_bool: str | None = None
    compares: bool = False
    rounds: bool = False
    """Whether the result for Half operands may need rounding to be a Half."""
    multiple: _DivisorRule = lambda _: 1
    """What divides the result, from what divides the operands."""


def _arithmetic(floats: str, bits: str, multiple: _DivisorRule) -> _Operation:
    """Signed overflow is undefined, even for two ushorts, so integers work as uint."""
    integers = f"return ($T)({bits});"
    return _Operation(floats, integers, integers, rounds=True, multiple=multiple)


def _comparison(sign: str) -> _Operation:
    form = f"a {sign} b"
    return _Operation(form, form, form, form if sign in ("==", "!=") else None, compares=True)


def _integers(form: str, bools: str | None, multiple: _DivisorRule = lambda _: 1) -> _Operation:
    return _Operation(None, form, form, bools, multiple=multiple)


def _extremum(sign: str, negative: str) -> _Operation:
    """fmin and fmax may give either zero, so the order of -0 and +0 is spelled out."""
    floats = f"return isnan(b) || a {sign} b || (a == b && signbit({negative})) ? a : b;"
    integers = f"return a {sign} b ? a : b;"
    return _Operation(floats, integers, integers, multiple=min)


# Metal has no erf.
_ERF = """\
const float size = fabs(a);
if (size < 1.0f) {  // The Maclaurin series.
    float sum = 0.0f;
    for (int n = 11; n >= 0; n--)
        sum = 1.0f / (float)(2 * n + 1) - sum * a * a / (float)(n + 1);
    return 1.1283792f * sum * a;
}
// Abramowitz and Stegun, formula 7.1.26.
const float t = 1.0f / (1.0f + 0.3275911f * size);
const float upper = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
const float factor = t * (0.254829592f + t * (-0.284496736f + t * upper));
return copysign(1.0f - factor * exp(-size * size), a);"""

# Rounding to odd first makes the later rounding to Half the only one that counts.
_FMA_TO_ODD = """\
const float product = a * b, sum = product + c, part = sum - product;
const float error = (product - (sum - part)) + (c - part);  // Knuth's two-sum
if (!isfinite(sum) || error == 0.0f) return sum;
const uint toward_zero = GPU_BITCAST(uint, sum) - (uint)((error < 0.0f) != (sum < 0.0f));
return GPU_BITCAST(float, toward_zero | 1u);"""

_OPERATIONS = {
    "add": _arithmetic("a + b", "(uint)a + (uint)b", min),
    "subtract": _arithmetic("a - b", "(uint)a - (uint)b", min),
    "multiply": _arithmetic("a * b", "(uint)a * (uint)b", math.prod),
    "negate": _arithmetic("-a", "0u - (uint)a", min)._replace(rounds=False),
    "abs": _Operation(
        "fabs(a)", "return a == ($T)(1u << ($BITS - 1)) ? a : ($T)abs(a);", "a", multiple=min
    ),
    "fma": _arithmetic(
        "fma(a, b, c)", "(uint)a * (uint)b + (uint)c", lambda each: min(each[0] * each[1], each[2])
    ),
    "divide": _Operation("a / b", rounds=True),
    "floor_divide": _Operation(
        on_signed="if (b == 0 || b == -1) return ($T)((uint)a * (uint)b);\n"
        "return ($T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));",
        on_unsigned="return ($T)(b == 0 ? 0 : a / b);",
    ),
    "modulo": _Operation(
        on_signed="const int rest = b == 0 || b == -1 ? 0 : a % b;\n"
        "return ($T)(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);",
        on_unsigned="return ($T)(b == 0 ? 0 : a % b);",
        multiple=min,
    ),
    "shift_left": _integers(
        "return ($T)((uint)b < $BITS ? (uint)a << b : 0u);", None, lambda each: each[0]
    ),
    "shift_right": _Operation(
        on_signed="return ($T)(a >> ((uint)b < $BITS ? b : $BITS - 1));",
        on_unsigned="return ($T)(b < $BITS ? a >> b : 0);",
    ),
    "and": _integers("a & b", "a && b", max),
    "or": _integers("a | b", "a || b", min),
    "xor": _integers("a ^ b", "a != b", min),
    "invert": _integers("return ($T)~a;", "!a"),
    "minimum": _extremum("<", "a"),
    "maximum": _extremum(">", "b"),
    **{sign: _comparison(sign) for sign in ("==", "!=", "<", "<=", ">", ">=")},
    **{name: _Operation(f"{name}(a)", rounds=True) for name in ("exp", "log", "sqrt", "tanh")},
    **{name: _Operation(f"{name}(a)") for name in ("floor", "round")},
    "erf": _Operation(_ERF, rounds=True),
}
_HINTS = {"divide": "; integers divide with //"}
_OPERAND = re.compile(r"\b[abc]\b")


def apply(name: str, *operands: Value) -> Value:
    """The result of an operation on every lane."""
    operation, dtype = _OPERATIONS[name], common_type(operands, name)
    shape = expressions.broadcast_shape(operands, name)
    text = _spell(operands[0].body, name, dtype, [operand.text for operand in operands])
    multiple = operation.multiple([each.multiple for each in operands])
    if name == "shift_left" and isinstance(count := operands[1].number, int) and 0 <= count < 32:
        multiple <<= count
    info = TileInfo(DataType.Bool if operation.compares else dtype, *shape)
    return expression(info, text, operands, multiple)


def _spell(body: KernelBody, name: str, dtype: DataType, operands: Sequence[str]) -> str:
    """The text of an operation on operands of one type."""
    operation, c_name = _OPERATIONS[name], C_TYPES[dtype]
    if (form := getattr(operation, f"on_{kind_of(dtype)}")) is None:
        raise InvalidTypeError(f"{name} does not apply to {dtype}{_HINTS.get(name, '')}")
    if (name, dtype) == ("fma", DataType.Half):
        name, form = "fma_to_odd", _FMA_TO_ODD
    if "return" in form:
        c_code = Template(form).substitute(T=c_name, BITS=number_format(dtype).bits)
        text = _call(body, f"{name}_{c_name}", c_name, c_name, c_code, operands)
    else:
        texts = operands if "(" in form else [*map(grouped, operands)]  # a call groups its own
        text = _OPERAND.sub(lambda letter: texts["abc".index(letter[0])], form)
    return _as_half(body, text) if operation.rounds and dtype is DataType.Half else text


def _call(
    body: KernelBody, name: str, result: str, given: str, c_code: str, operands: Sequence[str]
) -> str:
    """Define a function once, and spell a call of it."""
    name = name.replace("signed char", "char")
    parameters = ", ".join(f"{given} {letter}" for letter in "abc"[: len(operands)])
    head = f"GPU_FUNCTION {result} {name}({parameters})"
    body.functions[name] = "\n".join(braced(head, c_code.splitlines()))
    return f"{name}({', '.join(operands)})"


def _as_half(body: KernelBody, text: str) -> str:
    half = body.codec(DataType.Half)
    c_code = f"return dt_decode_{half}(dt_encode_{half}(a));"
    return _call(body, "nearest_half", "float", "float", c_code, [text])


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """`chosen` in the lanes where the condition holds, and `otherwise` in the rest."""
    if condition.kind != "bool":
        raise InvalidTypeError(f"select needs a Bool condition, not {condition.info}; compare it")
    operands = [condition, chosen, otherwise]
    info = TileInfo(
        common_type(operands[1:], "select"), *expressions.broadcast_shape(operands, "select")
    )
    text = "{} ? {} : {}".format(*(grouped(operand.text) for operand in operands))
    return expression(info, text, operands, min(chosen.multiple, otherwise.multiple))


def clamped(source: Value, limits: NumberFormat) -> str:
    """Spell an integer, signed or not, clamped to the range of another type."""
    operands = [source.text, str(int(limits.min)), str(int(limits.max))]
    c_code = "return a < b ? b : a > c ? c : a;"
    return _call(source.body, "clamp_long", "long", "long", c_code, operands)


def cast(source: Value, dtype: DataType, saturate: bool) -> Value:
    """The value of each lane in another type."""
    c_name, kind, limits = C_TYPES[dtype], kind_of(dtype), number_format(dtype)
    if saturate and kind not in INTEGER_KINDS:
        raise InvalidValueError(f"saturate=True is for casts to integers, not to {dtype}")
    is_exact, multiple = can_cast(source.info.dtype, dtype), 1
    if kind == "bool":
        text = f"{grouped(source.text)} != 0"
    elif source.kind == "float" and kind != "float":
        # Out of range, C leaves the result open, so every such cast saturates.
        low, high = (grouped(literal(int(end), dtype)) for end in (limits.min, limits.max))
        c_code = (
            f"if (isnan(a)) return 0;\nif (a <= {float(limits.min)}f) return {low};\n"
            f"return a >= {float(limits.max + 1)}f ? {high} : ({c_name})a;"
        )
        text = _call(source.body, f"truncate_{c_name}", c_name, "float", c_code, [source.text])
    elif saturate and not is_exact:
        text = f"({c_name}){clamped(source, limits)}"
    else:
        text = source.text if source.kind == "float" else f"({c_name}){grouped(source.text)}"
        multiple = source.multiple if kind != "float" else 1
    if dtype is DataType.Half and not is_exact:
        text = _as_half(source.body, text)
    return expression(TileInfo(dtype, *source.info.shape), text, [source], multiple)


def bitcast(source: Value, dtype: DataType) -> Value:
    """The bits of each lane as another type."""
    given = source.info.dtype
    if any(number_format(each).bits != 32 for each in (given, dtype)):
        raise InvalidTypeError(
            f"bitcast is between Float, Int32 and UInt32, not from {given} to {dtype}"
        )
    lane = f"({C_TYPES[given]}){grouped(source.text)}"
    text = f"GPU_BITCAST({C_TYPES[dtype]}, {lane})"
    return expression(TileInfo(dtype, *source.info.shape), text, [source])


def multiply_accumulate(target: Value, lhs: Value, rhs: Value) -> None:
    """Write `target += lhs @ rhs.T`, with one fma for each product, in ascending order."""
    action = "multiply_accumulate"
    expressions.check_writable(target, action)
    expressions.check_holds(target, lhs, action)
    expressions.check_holds(target, rhs, action)
    if (lhs.info.height, rhs.info.height) != target.info.shape or lhs.info.width != rhs.info.width:
        raise InvalidValueError(
            f"{action} adds MxK times the transpose of NxK to MxN, but got {lhs.info} and "
            f"{rhs.info} for {target.info}"
        )
    lhs, rhs = lhs.apart_from(target), rhs.apart_from(target)
    terms = [lhs.at("$r", "$k"), rhs.at("$c", "$k"), target.text]
    statement = f"{target.text} = {_spell(target.body, 'fma', target.info.dtype, terms)};"
    lines = expressions.each_lane(target.info, repeated("k", lhs.info.width, [statement]))
    target.body.emit(lines, writes_tile=True)
