"""How a kernel strings instructions together: the caller's options, and libraries' choices."""

import math
from typing import NamedTuple

from conversions.arithmetic._matmul.choice import Choice, goes_into_unit
from conversions.arithmetic._matmul.operands import Operand
from dtypes import DataType, InvalidValueError, Target, number_format
from dtypes._internal import check_choice, check_integer


class Library(NamedTuple):
    """What a library's kernels were seen to do."""

    targets: tuple[str, ...]
    fp8_promotion: int | None = None
    tf32_rounding: str = "toward_zero"  # as the unit itself reads a Float
    adds_c_last: bool = False  # a bias before the sum is rounded to 16 bits, and a matrix after
    saturates_fp8: bool = False  # in a result
    widened_start: str | None = None  # "c" if it converts FP8 to Half itself for `mma.sync`
    row_block_order: str = "together"  # of Float scales along K, if no block spans two rows


_CUBLAS = Library(
    ("sm_90",),
    tf32_rounding="nearest_even",
    adds_c_last=True,
    saturates_fp8=True,
    row_block_order="a_first",
)
LIBRARIES = {
    "torch": _CUBLAS._replace(fp8_promotion=128),
    "torch_fast": _CUBLAS,
    "triton": Library(("sm_90",), saturates_fp8=True, widened_start="c"),
}


def find_library(name: object, target: Target | None) -> Library:
    """A preset, on a target where it holds. Without a name, the bare instruction."""
    if name is None:
        return Library(())
    library = LIBRARIES[check_choice(name, "library", LIBRARIES)]
    if target is None or target.name not in library.targets:
        raise InvalidValueError(
            f"library={name!r} is known only with target {' or '.join(library.targets)}, not "
            f"{target}; leave it out, and give promote_every and k_slice yourself"
        )
    return library


def _length(value: object, name: str, step: int, why: str) -> int | None:
    if value is None:
        return None
    length = check_integer(value, name, 1)
    if length % step:
        raise InvalidValueError(f"{name} is {length}; it must be a multiple of {step}, {why}")
    return length


def intervals(
    a: Operand, b: Operand, choice: Choice, library: Library, promote_every: object, k_slice: object
) -> tuple[int | None, int | None]:
    """`promote_every` and `k_slice`, checked and with their defaults."""
    step, why = choice.unit.terms, "the products that the unit adds in one step"
    promotion = _length(promote_every, "promote_every", step, why)
    blocks = [x.block for x in (a.scales[0], b.scales[0]) if x and not goes_into_unit(x)]
    if choice.accumulator is DataType.Int32:
        if blocks:
            raise InvalidValueError(
                f"a is {a} and b is {b}, but integers take a scale only for a row or a tensor; "
                "leave target out for the exact product"
            )
        _length(k_slice, "k_slice", step, why)
        return None, None  # sums that wrap are the same in any order
    if blocks:
        shared = math.gcd(*blocks)
        promotion = promotion or shared
        if shared % promotion or promotion % step:
            raise InvalidValueError(
                f"Float scales change every {shared} of K, and are applied on promotion, here "
                f"every {promotion}; that must divide {shared} and be a multiple of {step}, {why}"
            )
        step, why = promotion, "the interval at which scales are applied"
    elif promotion is None and number_format(choice.a).bits == 8:
        promotion = library.fp8_promotion
    return promotion, _length(k_slice, "k_slice", step, why)
