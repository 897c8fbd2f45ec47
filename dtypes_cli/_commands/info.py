"""`dtypes info`."""

import math
from contextlib import suppress
from typing import Any

import click

import dtypes
from dtypes import DataType, DTypesError, ElementLayout, FloatFormat, NumberFormat
from dtypes_cli._bits import field_widths, hexadecimal, number
from dtypes_cli._commands.listing import block_facts, block_row, type_facts
from dtypes_cli._format_names import Format, naming_options
from dtypes_cli._options import Command, format_option, json_option
from dtypes_cli._printing import counted, joined, print_facts, print_json, say


def _names(layout: ElementLayout) -> dict[str, str]:
    names = {}
    for dialect in dtypes.dialects():
        with suppress(DTypesError):  # the dialect has no such type
            names[dialect] = dtypes.spell(layout.dtype, dialect)
    return names


def _describe(layout: ElementLayout) -> dict[str, Any]:
    fmt = layout.format
    facts = type_facts(layout) | {
        "fields": field_widths(fmt),
        "specials": getattr(fmt, "specials", None),
        **{key: getattr(fmt, key) for key in ("smallest_normal", "eps", "has_negative_zero")},
        **{key: getattr(fmt, key) for key in ("max_code", "inf_code", "nan_code")},
        "names": _names(layout),
    }
    if isinstance(layout.dtype, DataType):
        info = layout.dtype.info
        packed = info.packed_variable_type
        facts |= {
            "abbrev": info.abbrev,
            "bytes": info.element_bytes,
            "alignment": info.alignment,
            "registers": info.register_count,
            "packed_type": packed.data_type.name if packed else None,
        }
    return facts


def _layout(layout: ElementLayout, facts: dict[str, Any]) -> dict[str, object]:
    fmt, widths = layout.format, facts["fields"]
    lines: dict[str, object] = {}
    if layout.is_packed:
        lines["lanes"] = f"{layout.lanes} x {layout.lane_dtype.name}, lane 0 in the lowest bits"
    if isinstance(fmt, FloatFormat):
        lines["bits"] = " ".join(field[0].upper() * width for field, width in widths.items())
        lines["fields"] = joined(f"{width} {field}" for field, width in widths.items())
        lines["bias"] = fmt.bias
    else:
        lines["bits"] = f"{fmt.bits}, " + ("two's complement" if fmt.signed else "unsigned")
    if layout.lane_bits > fmt.bits:
        lines["padding"] = f"a code of {fmt.bits} bits is stored in {layout.lane_bits}"
    if "bytes" in facts:
        lines["storage"] = (
            f"{counted(facts['bytes'], 'byte')}, aligned to {facts['alignment']}, "
            f"in {counted(facts['registers'], 'register')}"
        )
    if facts.get("packed_type"):
        lines["packs into"] = facts["packed_type"]
    return lines


def _with_power(value: float) -> str:
    significand, exponent = math.frexp(value)
    return number(value) + (f" = 2^{exponent - 1}" if significand == 0.5 else "")


def _limits(fmt: NumberFormat) -> dict[str, object]:
    limits: dict[str, object] = {"largest": number(fmt.max), "lowest": number(fmt.min)}
    if isinstance(fmt, FloatFormat):
        limits["smallest normal"] = _with_power(fmt.smallest_normal)
        if fmt.mantissa_bits:
            limits["smallest subnormal"] = _with_power(fmt.smallest_subnormal)
        limits["eps"] = _with_power(fmt.eps)
    return limits


def _special_codes(fmt: FloatFormat) -> dict[str, object]:
    sign = fmt.signed << (fmt.bits - 1)

    def codes(first: int | None, last: int | None = None) -> str:
        if first is None:
            return "none"
        ends = dict.fromkeys([first, first if last is None else last])
        spans = (
            " to ".join(hexadecimal(code | side, fmt.bits) for code in ends) for side in (0, sign)
        )
        return joined(dict.fromkeys(spans))

    nans = codes(fmt.nan_code)
    if fmt.specials == "ieee":
        nans = codes(fmt.max_code + 2, fmt.max_code + (1 << fmt.mantissa_bits))
    return {
        "zero": hexadecimal(0, fmt.bits) if fmt.has_zero else "none",
        "-0": hexadecimal(sign, fmt.bits) if fmt.has_negative_zero else "none",
        "largest": codes(fmt.max_code),
        "Inf": codes(fmt.inf_code),
        "NaN": nans,
    }


def _print_type(layout: ElementLayout, facts: dict[str, Any]) -> None:
    say(f"{layout.name}: {facts['kind']}, {counted(facts['bits'], 'bit')}")
    print_facts(_layout(layout, facts), "Layout")
    print_facts(_limits(layout.format), "Limits")
    if isinstance(layout.format, FloatFormat):
        print_facts(_special_codes(layout.format), "Special codes")
    if facts["names"]:
        print_facts(facts["names"], "Names")


@click.command(cls=Command, type_first=True, options_metavar="TYPE [OPTIONS]")
@format_option()
@json_option
@naming_options
def info(fmt: Format, json: bool) -> None:
    """Show the bit layout, limits, special values and names of a type or block format."""
    if isinstance(fmt, ElementLayout):
        facts = _describe(fmt)
        return print_json(facts) if json else _print_type(fmt, facts)
    element, scale = (dtypes.element_layout(dtype) for dtype in (fmt.element, fmt.scale))
    facts = block_facts(fmt)
    if json:
        parts = {"element_info": _describe(element), "scale_info": _describe(scale)}
        return print_json(facts | parts)
    print_facts(block_row(facts) | {"Scheme": facts["scheme"]})
    for role, part in (("Element", element), ("Scale", scale)):
        bits = {"bits": _layout(part, _describe(part))["bits"]}
        print_facts(bits | _limits(part.format), f"{role} ({part.name})")
    return None
