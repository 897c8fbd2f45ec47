"""`dtypes table`, `encode` and `decode`: codes, one to a line."""

import math
from contextlib import nullcontext
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import click
import numpy as np

import conversions
from conversions._internal import OutputFile, located
from dtypes import ElementLayout, InvalidValueError, NumberFormat
from dtypes_cli import _options
from dtypes_cli._bits import fields, hexadecimal, kind, number
from dtypes_cli._format_names import Format, element_only, not_complex
from dtypes_cli._input import arrays
from dtypes_cli._input.arrays import Array, InputArray, hex_option, text_options
from dtypes_cli._input.literals import (
    Number,
    Parser,
    encode_exactly,
    exact,
    read_code,
    read_literal,
)
from dtypes_cli._input.text import TextOptions
from dtypes_cli._options import options_for
from dtypes_cli._output_files import write_npy
from dtypes_cli._printing import print_facts, print_json, print_table, say

_MOST_TABLE_BITS = 16
_MOST_LINES = 1 << 16
_INFINITESIMAL = Fraction(1, 2**1100)  # less than the step of any format


def _exact(value: Any) -> Number:
    """An item of any array of real numbers, with nothing lost."""
    if isinstance(value, Fraction | str):
        return exact(value)
    if isinstance(value, int | np.integer):
        return Fraction(int(value))
    value = value if isinstance(value, np.longdouble) else float(value)
    return Fraction(*value.as_integer_ratio()) if np.isfinite(value) else float(value)


def _numbers(values: Array) -> list[Any]:
    """Python's numbers, with 0 and 1 for booleans."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return list((values.astype(np.uint8) if values.dtype == bool else values).ravel().tolist())


def _records(codes: Array, fmt: NumberFormat) -> list[dict[str, Any]]:
    values = conversions.decode(codes, fmt)
    return [
        {"code": code, "fields": fields(code, fmt), "value": value, "class": kind(value, fmt)}
        for code, value in zip(_numbers(codes), _numbers(values), strict=True)
    ]


def _add_neighbours(records: list[dict[str, Any]], points: list[Number], fmt: NumberFormat) -> None:
    """Give each record the nearest finite values strictly below and above its point, if any."""
    low, high = Fraction(fmt.min), Fraction(fmt.max)
    for key, side, rounding in (("below", -1, "down"), ("above", 1, "up")):
        exists = [point > low if side < 0 else point < high for point in points]
        beside = [
            min(max(point + side * _INFINITESIMAL, low), high) if found else low
            for point, found in zip(points, exists, strict=True)
        ]
        values = conversions.round_to(np.array(beside, object), fmt, rounding=rounding)
        for record, value, found in zip(records, _numbers(values), exists, strict=True):
            record[key] = value if found else None


def _error(value: float, point: Number) -> float | None:
    """The value less the exact input, where float64 can say so."""
    if not math.isfinite(value) or not isinstance(point, Fraction):
        return None
    error = Fraction(value) - point
    return float(Decimal(error.numerator) / error.denominator) or (None if error else 0.0)


def _print(records: list[dict[str, Any]], fmt: NumberFormat, columns: str) -> None:
    writers: dict[str, Any] = {
        "Input": lambda record: record["input"],
        "Code": lambda record: hexadecimal(record["code"], fmt.bits),
        "Bits": lambda record: " ".join(record["fields"].values()),
        "Value": lambda record: number(record["value"]),
        "Class": lambda record: record["class"],
        "Error": lambda record: "-" if record["error"] is None else f"{record['error']:.3g}",
        "Below": lambda record: number(record["below"]),
        "Above": lambda record: number(record["above"]),
    }
    rows = [{name: writers[name](record) for name in columns.split()} for record in records]
    print_table(rows, left=("Code", "Bits", "Class"))


def _read(
    parse: Parser,
    json: bool,
    words: tuple[str, ...],
    text: TextOptions,
    output: Path | None,
    force: bool,
) -> tuple[InputArray, Any, OutputFile | None]:
    """The input, a context that names its file in errors, and the checked output."""
    if output and json:
        raise click.UsageError("Pass -o or --json, not both.")
    path = arrays.file_among(words, parse, text)
    inputs = [path] if path else []
    target = OutputFile(output, *inputs, force=force, suffixes=(".npy",)) if output else None
    if path is None:
        return arrays.read_arguments(words, parse, text), nullcontext(), target
    given = arrays.read_file(path, parse, text, None if output else _MOST_LINES)
    return given, located(arrays.place_of(path)), target


def _lane_codes(codes: Array, layout: ElementLayout, count: int | None) -> Array:
    """One code for each value, from codes or words that `decode` has accepted."""
    if codes.dtype.kind not in "iu":  # an array of the type itself
        codes = codes.view(np.dtype(f"u{codes.itemsize}").newbyteorder(codes.dtype.byteorder))
    if not layout.is_packed:
        codes = codes.astype(np.uint64) & np.uint64(2**layout.format.bits - 1)
        return codes if count is None else np.atleast_1d(codes)[..., :count]
    data = np.ascontiguousarray(codes, "<u4").view(np.uint8)
    return conversions.unpack(data, layout.dtype, count=count)


@_options.type_command
@_options.json
@_options.naming
def table(fmt: Format, json: bool) -> None:
    """Show every code of a format of up to 16 bits, with its bits and value."""
    lane = element_only(not_complex(fmt)).format
    if lane.bits > _MOST_TABLE_BITS:
        raise InvalidValueError(
            f"{lane.name} has 2^{lane.bits} codes, and a table has at most 2^{_MOST_TABLE_BITS}; "
            f"`dtypes decode {lane.name} CODE...` shows the ones that you name"
        )
    records = _records(np.arange(1 << lane.bits, dtype=np.uint32), lane)
    if json:
        print_json({"format": lane.name, "values": records})
    else:
        _print(records, lane, "Code Bits Value Class")


@_options.type_command
@click.argument("words", nargs=-1, metavar="[NUMBER... | FILE]")
@_options.for_types
@text_options
@_options.output(help="Write the codes to this .npy file instead of printing.")
@_options.force
@_options.json
@_options.naming
def encode(
    words: tuple[str, ...],
    fmt: Format,
    text: TextOptions,
    output: Path | None,
    force: bool,
    json: bool,
    **given_options: Any,
) -> None:
    """Round numbers to a format, each once and from its exact value.

    The numbers are arguments, a text, CSV or .npy file, or standard input. They can be written as
    -1.5, 3e-2, 0x1.8p1, 1/3, 2^-7, inf or nan. Below and Above are the format's values on each
    side of the input, and Error is the result less the input.
    """
    layout, (options,) = element_only(not_complex(fmt)), options_for([fmt], given_options)
    given, naming, target = _read(read_literal, json, words, text, output, force)
    with naming:
        codes = encode_exactly(given.array, layout.dtype, **options)
    if target:
        return write_npy(codes, target)

    count = (given.array.shape or (1,))[-1] if layout.is_packed else None
    records = _records(_lane_codes(codes, layout, count), layout.format)
    points = [_exact(item) for item in given.array.ravel()]
    typed = given.typed or [str(item) for item in given.array.ravel()]
    records = [
        {"input": spelling, **record, "error": _error(record["value"], point)}
        for spelling, record, point in zip(typed, records, points, strict=True)
    ]
    _add_neighbours(records, points, layout.format)
    packed = codes.reshape(-1).tolist() if layout.is_packed else None
    if json:
        facts = {"format": layout.name, "shape": given.array.shape}
        return print_json(facts | {"values": records, "words": packed})
    _print(records, layout.format, "Input Code Bits Value Error Below Above")
    if packed:
        say()
        print_facts({f"{layout.name} words": " ".join(hexadecimal(word, 32) for word in packed)})
    return None


@_options.type_command
@click.argument("words", nargs=-1, metavar="[CODE... | FILE]")
@click.option("--count", type=int, help="How many values to keep of each row of packed words.")
@hex_option
@text_options
@_options.output(help="Write the values to this .npy file instead of printing.")
@_options.force
@_options.json
@_options.naming
def decode(fmt: Format, count: int | None, json: bool, **source_and_target: Any) -> None:
    """Show the bits and the value of codes, and the values on each side.

    The codes are arguments, a text, CSV or .npy file, or standard input. They can be written as
    56, 0x38 or 0b00111000, or with --hex as 38. A packed type such as FP4x8 takes 32-bit words.
    """
    layout = element_only(not_complex(fmt))
    given, naming, target = _read(read_code, json, **source_and_target)
    with naming:
        values = conversions.decode(given.array, layout.dtype, count=count)
    if target:
        return write_npy(values, target)

    records = _records(_lane_codes(given.array, layout, count), layout.format)
    _add_neighbours(records, [_exact(record["value"]) for record in records], layout.format)
    if json:
        return print_json({"format": layout.name, "shape": values.shape, "values": records})
    return _print(records, layout.format, "Code Bits Value Class Below Above")
