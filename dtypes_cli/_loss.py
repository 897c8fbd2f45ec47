"""What rounding did to the values: the error, and how many fell outside the format's range."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import conversions
from conversions import BlockTensor
from conversions._internal import Box, boxes
from dtypes import NumberFormat, number_format
from dtypes_cli._input.arrays import Array

_COUNTS = ("count", "overflow", "underflow", "non_finite", "became_non_finite")
_ROUNDED_SCALE = 1 + 2.0**-20  # a float32 scale can leave a block's maximum just out of range
_LARGEST_FLOAT32 = number_format("float32").max  # blocks decode to float32


def _norm(values: Array, largest: float) -> float:
    """The root of the sum of squares. The scaling keeps float64's own extremes in range."""
    return largest * math.sqrt(np.square(values / largest).sum()) if largest else 0.0


@dataclass
class Loss:
    """Running totals. The error is over the values that are finite before and after."""

    count: int = 0
    non_finite: int = 0
    became_non_finite: int = 0
    overflow: int = 0
    underflow: int = 0
    max_error: float = 0.0
    _error_norm: float = 0.0
    _value_norm: float = 0.0

    def add(self, original: Array, rounded: Array, fmt: NumberFormat) -> None:
        """Count values that were rounded to a number format."""
        for _, before, _ in self._counted(original, rounded):
            outside = (before > fmt.max) | (before < min(fmt.min, 0))
            self.overflow += int(np.count_nonzero(outside & np.isfinite(before)))

    def add_blocks(self, original: Array, rounded: Array, tensor: BlockTensor) -> None:
        """Count values of a block tensor. One overflows if its block's scale left it clipped."""
        element = number_format(tensor.format.element)
        codes = tensor.codes().reshape(-1)
        for box, before, after in self._counted(original, rounded):
            elements = conversions.decode(codes[box], element, to="float32")
            at_limit = np.abs(elements) >= element.max
            clipped = at_limit & (np.abs(before) > np.abs(after) * _ROUNDED_SCALE)
            too_large = np.isfinite(before) & (np.abs(before) > _LARGEST_FLOAT32)
            self.overflow += int(np.count_nonzero(clipped | too_large))

    def _counted(self, original: Array, rounded: Array) -> Iterator[tuple[Box, Array, Array]]:
        """Add up all but the overflows, and yield each chunk's place and values as float64."""
        original, rounded = original.reshape(-1), rounded.real.reshape(-1)
        self.count += original.size
        for box in boxes(original.shape, (1,)):
            with np.errstate(all="ignore"):
                before = original[box].astype(np.float64)
                after = rounded[box].astype(np.float64)
                self._add_chunk(before, after)
            yield box, before, after

    def _add_chunk(self, before: Array, after: Array) -> None:
        errors = np.abs(after - before)
        self.underflow += int(np.count_nonzero((after == 0) & (errors > 0) & (errors < np.inf)))
        if not (usable := np.isfinite(errors)).all():
            self.non_finite += int(np.count_nonzero(~np.isfinite(before)))
            spoiled = np.isfinite(before) & ~np.isfinite(after)
            self.became_non_finite += int(np.count_nonzero(spoiled))
            before, errors = before[usable], errors[usable]
        largest = float(errors.max(initial=0))
        self.max_error = max(self.max_error, largest)
        self._error_norm = math.hypot(self._error_norm, _norm(errors, largest))
        value_norm = _norm(before, float(np.abs(before).max(initial=0)))
        self._value_norm = math.hypot(self._value_norm, value_norm)

    def merge(self, other: "Loss") -> None:
        """Take in another's totals."""
        for field in _COUNTS:
            setattr(self, field, getattr(self, field) + getattr(other, field))
        self.max_error = max(self.max_error, other.max_error)
        self._error_norm = math.hypot(self._error_norm, other._error_norm)
        self._value_norm = math.hypot(self._value_norm, other._value_norm)

    @property
    def relative_error(self) -> float | None:
        """The RMS error over the RMS value, or None if there is no value but zero."""
        return self._error_norm / self._value_norm if self._value_norm else None

    def facts(self) -> dict[str, Any]:
        """The totals, for JSON."""
        return {name: getattr(self, name) for name in (*_COUNTS, "relative_error", "max_error")}
