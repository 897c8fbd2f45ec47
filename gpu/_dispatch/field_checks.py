"""Checks for the fields of keys and problems. Each returns its value in canonical form."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import dtypes
from conversions import BlockFormat
from conversions._internal import find_block_format
from dtypes import DataType, InvalidTypeError, InvalidValueError, NumberFormat
from dtypes._internal import check_choice, check_identifier, check_integer, quote

OperandType: TypeAlias = DataType | NumberFormat | BlockFormat
Check: TypeAlias = Callable[[Any, str], Any]

TYPES = ("dtype_a", "dtype_b", "dtype_c", "dtype_acc")
_MAX_NUMBER = (1 << 63) - 1  # what a signed 64-bit integer holds
_TARGET_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


def at_least(lowest: int) -> Check:
    return partial(check_integer, lowest=lowest, highest=_MAX_NUMBER)


def one_of(*choices: str) -> Check:
    return partial(check_choice, choices=choices)


identifier = partial(check_identifier, longest=_MAX_NUMBER)
positive = at_least(1)
layout = one_of("row_major", "column_major", "packed_external")


def three_sides(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise InvalidTypeError(f"{name} must be three sizes (m, n, k), not {quote(value)}")
    return tuple(positive(side, f"a side of {name}") for side in value)


def _target_name(value: Any) -> str | None:
    """A known architecture under its usual name; any other name as it is, in lower case."""
    if value is None:
        return None
    try:
        return dtypes.target(value).name
    except InvalidValueError:
        if not _TARGET_NAME.fullmatch(lowered := str(value).lower()):
            raise InvalidValueError(
                f"{quote(value)} cannot name a target; use an architecture such as 'gfx942' "
                "or a kind of device such as 'opencl'"
            ) from None
    return lowered


def _operand_type(value: Any, target: str | None) -> OperandType:
    """Reads a spec or a block format. On a known target, "fp8" is that target's FP8."""
    if block_format := find_block_format(value):
        return block_format
    known = target if any(target == each.name for each in dtypes.targets()) else None
    dtype = dtypes.element_layout(value).dtype
    return dtypes.lookup(value, target=known) if isinstance(dtype, DataType) else dtype


def normalize(record: Any, checks: Mapping[str, Check]) -> None:
    """Check a new key or problem, and store its fields' canonical forms.

    The target and the types need no entry in `checks`. A field may be None if that is its default.
    """
    values = vars(record)
    values["target"] = target = _target_name(record.target)
    for field in dataclasses.fields(record):
        name, value = field.name, values[field.name]
        if value is None and field.default is None:
            continue
        if name in TYPES:
            values[name] = _operand_type(value, target)
        elif name in checks:
            values[name] = checks[name](value, name)
