"""How scales are chosen and applied. This file is the specification of block arithmetic.

Values are float64 throughout. `single` marks each rounding to float32, so the brackets in a recipe
are its order of operations.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conversions._blocks.floats import (
    LARGEST,
    SMALLEST,
    narrow,
    scalar,
    scalar_value,
    single,
    widen,
)
from conversions._blocks.format import BlockFormat
from conversions._codec import decode, encode
from conversions._plans import Array
from dtypes import DataType, IntFormat, InvalidValueError, number_format
from dtypes._internal import check_choice

# A scale is 2^(floor(log2(a)) - emax), or twice that if the rule holds for a's significand f.
# The others are the element's largest significand, its mantissa bits, and the plain scale's code.
SCALE_RULES: dict[str, Callable[[Array, float, int, Array], Array]] = {
    "floor": lambda f, top, bits, code: f >= 2,
    "ceil": lambda f, top, bits, code: f > 1,
    "even": lambda f, top, bits, code: f >= 2 - 2.0 ** -(bits + 1),
    # Does the float32 quotient of a and the element's maximum round to above a power of two? At
    # code 0 it is subnormal and has one bit less.
    "rceil": lambda f, top, bits, code: f > top * (1 + np.where(code == 0, 2.0**-23, 2.0**-24)),
}
RECIPES = ("modelopt", "torchao", "compressed_tensors")
METHODS = (*SCALE_RULES, "plain", *RECIPES)  # in the order of the enum in dt_blocks.h

# The least global scale at which a recipe's later steps neither overflow nor give zero.
_LEAST_GLOBAL = {"modelopt": 2.0**-140, "torchao": 2.0**-121, "compressed_tensors": SMALLEST}


def _positive_finite(values: Array) -> Array:
    return np.clip(values, SMALLEST, LARGEST)


def method_for(fmt: BlockFormat, scale_rule: object = None, recipe: object = None) -> str:
    """The caller's scale rule or recipe, or else the format's default method."""
    takes_rule = fmt.scale is DataType.E8M0
    if scale_rule is not None and not takes_rule:
        raise InvalidValueError(f"{fmt} takes no scale_rule; only formats with E8M0 scales do")
    if recipe is not None and not fmt.has_global_scale:
        raise InvalidValueError(f"{fmt} takes no recipe; only formats with a global scale do")
    if takes_rule:
        return check_choice(
            "floor" if scale_rule is None else scale_rule, "scale_rule", SCALE_RULES
        )
    if fmt.has_global_scale:
        return check_choice("modelopt" if recipe is None else recipe, "recipe", RECIPES)
    return "plain"


def global_scale_for(largest: float, fmt: BlockFormat, recipe: str) -> float:
    """The global scale of a tensor with this largest magnitude."""

    def rounded(value: float) -> float:
        return scalar_value(scalar(value))

    span = rounded(number_format(fmt.element).max * number_format(fmt.scale).max)
    if largest == 0:
        return 1.0
    # compressed-tensors writes span / largest, which torch computes by way of the reciprocal.
    wanted = rounded(1 / largest) * span if recipe == "compressed_tensors" else largest / span
    return max(rounded(wanted), _LEAST_GLOBAL[recipe])


@dataclass(frozen=True)
class Scaling:
    """A block format with its method and global scale."""

    format: BlockFormat
    method: str
    global_scale: float = 1.0

    @property
    def is_power_of_two(self) -> bool:
        return self.method in SCALE_RULES

    @property
    def fraction_bits(self) -> int:
        """Under a power-of-two scale an integer is fixed-point in [-2, 2), as in MXINT8."""
        element = number_format(self.format.element)
        return element.bits - 2 if self.is_power_of_two and isinstance(element, IntFormat) else 0

    def _exponents(self, largest: Array) -> Array:
        element = number_format(self.format.element)
        bits = self.fraction_bits if isinstance(element, IntFormat) else element.mantissa_bits
        half, exponent = np.frexp(largest)
        code = exponent - 1 - (element.max_exponent - self.fraction_bits) + 127
        code += SCALE_RULES[self.method](
            2 * half, element.max / 2**element.max_exponent, bits, code
        )
        return np.where(largest == 0, 0, np.clip(code, 0, 254)).astype(np.uint8)

    def _two_level(self, largest: Array) -> Array:
        top, scale = number_format(self.format.element).max, number_format(self.format.scale)
        g = self.global_scale
        if self.method == "modelopt":
            wanted = single(largest / _positive_finite(single(top * g)))
            wanted = np.maximum(np.where(wanted == 0, 1, wanted), scale.smallest_subnormal)
        elif self.method == "torchao":
            wanted = np.maximum(single(single(largest / top) / g), scale.smallest_normal)
        else:
            wanted = single(g * single(largest / top))
        codes = encode(wanted, self.format.scale, saturate=True)
        codes[codes == 0] = encode(scale.eps, self.format.scale, saturate=True)
        return codes

    def scales(self, largest: Array) -> Array:
        """The stored scale of blocks with these largest magnitudes."""
        finite = np.isfinite(largest)
        largest = np.where(finite, largest, 0)
        if self.method == "plain":
            scales = _positive_finite(single(largest / number_format(self.format.element).max))
            return narrow(np.where(finite, np.where(largest == 0, 1, scales), np.nan))
        codes = self._exponents(largest) if self.is_power_of_two else self._two_level(largest)
        codes[~finite] = number_format(self.format.scale).nan_code
        return codes

    def units(self, scales: Array) -> Array:
        """What an element of 1 is worth under each stored scale."""
        if self.method == "plain":
            return widen(scales)
        values, g = decode(scales, self.format.scale, to=DataType.Double), self.global_scale
        if self.is_power_of_two:
            return values * 2.0**-self.fraction_bits
        return single(values / g if self.method == "compressed_tensors" else values * g)

    def factors(self, scales: Array) -> Array:
        """What `apply` needs for each stored scale."""
        if self.is_power_of_two:
            return 1 / self.units(scales)
        if self.method != "torchao":
            return _positive_finite(self.units(scales))
        values = decode(scales, self.format.scale, to=DataType.Double)
        return _positive_finite(single(single(1 / self.global_scale) / values))

    def apply(self, values: Array, factors: Array) -> Array:
        """Values in the element's range, ready to be rounded. Under a NaN scale they are zero."""
        if self.is_power_of_two:
            scaled = values * factors
        else:
            scaled = single(values * factors if self.method == "torchao" else values / factors)
        if self.method in ("modelopt", "compressed_tensors"):
            scaled += 0.0  # these two take the sign from a comparison, so -0 loses it
        scaled[np.isnan(factors)] = 0
        return scaled
