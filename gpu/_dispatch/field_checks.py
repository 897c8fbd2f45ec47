"""Checks for the fields of keys and problems. Each returns its value in canonical form."""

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

_MAX_NUMBER = (1 << 63) - 1  # what a signed 64-bit integer holds
_TARGET_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


def at_least(lowest: int) -> Check:
    return partial(check_integer, lowest=lowest, highest=_MAX_NUMBER)


def one_of(*choices: str) -> Check:
    return partial(check_choice, choices=choices)


def optional(check: Check) -> Check:
    return lambda value, name: None if value is None else check(value, name)


identifier = partial(check_identifier, longest=_MAX_NUMBER)
positive = at_least(1)
layout = one_of("row_major", "column_major", "packed_external")


def three_sides(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise InvalidTypeError(f"{name} must be three sizes (m, n, k), not {quote(value)}")
    return tuple(positive(side, f"a side of {name}") for side in value)


def target_name(value: Any, name: str) -> str | None:
    """A known architecture under its usual name; any other name as it is, in lower case."""
    if value is None:
        return None
    try:
        return dtypes.target(value).name
    except InvalidValueError:
        if not _TARGET_NAME.fullmatch(lowered := str(value).lower()):
            raise InvalidValueError(
                f"{quote(value)} cannot name a {name}; use an architecture such as 'gfx942' "
                "or a kind of device such as 'opencl'"
            ) from None
    return lowered


def operand_type(target: str | None) -> Check:
    """Reads a spec or a block format. On a known target, "fp8" is that target's FP8."""
    known = target if any(target == each.name for each in dtypes.targets()) else None

    def check(value: Any, name: str) -> OperandType:
        if block_format := find_block_format(value):
            return block_format
        dtype = dtypes.element_layout(value).dtype
        return dtypes.lookup(value, target=known) if isinstance(dtype, DataType) else dtype

    return check


def normalize(record: object, checks: Mapping[str, Check]) -> None:
    """Check the fields of a new frozen dataclass, and store their canonical forms."""
    fields = vars(record)
    fields.update({name: check(fields[name], name) for name, check in checks.items()})
