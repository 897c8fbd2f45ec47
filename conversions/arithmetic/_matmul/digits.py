"""Arrays of numbers of any length, as digits so short that BLAS multiplies them without error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conversions._arrays import Array

WIDTH = 21
MAX_TERMS = 1 << (53 - 2 * WIDTH)  # so many products of two digits have an exact sum in a float64


@dataclass(frozen=True)
class Digits:
    """The numbers sum(digits[i] * 2 ** (exponent - WIDTH * i)).

    The digits are arrays of signed integers, which broadcast with the exponent. A place that is
    missing is zero. Those that come from `split` or `carried` are below 2 ** WIDTH in size.
    """

    digits: dict[int, Array]
    exponent: Array

    def plus(self, other: "Digits") -> "Digits":
        """The sum with numbers of the same exponent."""
        digits = {place: digit.astype(np.int64, copy=False) for place, digit in self.digits.items()}
        for place, digit in other.digits.items():
            digits[place] = digits.get(place, 0) + digit.astype(np.int64, copy=False)
        return Digits(digits, self.exponent)

    def times(self, other: "Digits", multiply: Callable[[Array, Array], Array]) -> "Digits":
        """The product, for a `multiply` that is exact on two arrays of short digits."""
        digits: dict[int, Array] = {}
        for i, left in self.digits.items():
            for j, right in other.digits.items():
                digits[i + j] = digits.get(i + j, 0) + multiply(left, right).astype(np.int64)
        return Digits(digits, self.exponent + other.exponent)

    def carried(self) -> "Digits":
        """The same numbers in short digits. Only the highest place can be negative."""
        digits = {}
        place, highest = max(self.digits, default=0), min(self.digits, default=0)
        rest = self.digits.get(place, np.zeros(1, np.int64))
        while place > highest or np.abs(rest).max() >> WIDTH:
            digits[place] = rest & ((1 << WIDTH) - 1)
            place -= 1
            rest = (rest >> WIDTH) + self.digits.get(place, 0)
        return Digits(digits | {place: rest}, self.exponent)

    def sign_and_magnitude(self) -> tuple[Array, "Digits"]:
        """-1 or 1 for each number, and its magnitude in short digits."""
        digits = self.carried().digits
        sign = np.where(digits[min(digits)] < 0, -1, 1)
        positive = {place: digit * sign for place, digit in digits.items()}
        return sign, Digits(positive, self.exponent).carried()

    def top(self) -> Array:
        """The exponent of the power of two just above each magnitude; very low for zero."""
        top = np.array(-(1 << 20), np.int32)
        for place, digit in self.digits.items():
            above = np.frexp(digit)[1] + (self.exponent - WIDTH * place)
            top = np.maximum(top, np.where(digit == 0, top, above))
        return top

    def in_units(self, unit: Array, *, to_odd: bool) -> Array:
        """Magnitudes as uint64 counts of 2 ** unit, rounded to odd or to nearest even."""
        count, half, beyond = np.zeros(1, np.uint64), np.zeros(1, bool), np.zeros(1, bool)
        for place, digit in self.digits.items():
            # The digits have no bit in common, so each one's share can be taken by itself.
            shift = np.clip(self.exponent - WIDTH * place - unit, -2 * WIDTH, 64)
            share = np.ldexp(digit, shift)
            whole = np.floor(share)
            share -= whole
            count = count + whole.astype(np.uint64)
            half = half | (share >= 0.5)
            beyond = beyond | ((share != 0) & (share != 0.5))
        rounded: Array = (
            count | half | beyond if to_odd else count + (half & (beyond | (count & 1 == 1)))
        )
        return rounded


def leading_exponent(values: Array) -> Array:
    """For each row, the exponent at which its largest value is one full digit."""
    largest = np.maximum(values.max(-1, keepdims=True), -values.min(-1, keepdims=True))
    exponent: Array = np.frexp(largest)[1] - WIDTH
    return exponent


def split(parts: Sequence[Array], exponent: Array, first: int = 0) -> Digits:
    """The sum of finite float64 arrays that have no bit in common, as float64 digits.

    No value may have a digit above the place `first`.
    """
    digits: dict[int, Array] = {}
    for rest in parts:
        place = first
        while rest.any():
            digit = np.trunc(np.ldexp(rest, WIDTH * place - exponent))
            if digit.any():
                rest = rest - np.ldexp(digit, exponent - WIDTH * place)
                digits[place] = digits[place] + digit if place in digits else digit
            place += 1
    return Digits(digits, exponent)
