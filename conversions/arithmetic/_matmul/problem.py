"""What an engine is given: a product with every option checked and every choice made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, cast

from conversions._cast.plan import Array
from dtypes import DataType, FloatFormat, MatrixUnit, NumberFormat, number_format

FLOAT = cast(FloatFormat, number_format(DataType.Float))
DOUBLE = cast(FloatFormat, number_format(DataType.Double))


def total_format(accumulator: NumberFormat) -> FloatFormat:
    """The format in which an accumulator's sums are added up and scaled."""
    return DOUBLE if accumulator == DOUBLE else FLOAT


@dataclass(frozen=True)
class BlockScales:
    """Scales that change along K.

    Attributes:
        values: float32, of shape (*batch, rows, blocks), with any strides.
        block: How many elements of K share one. The last block may be short.
        format: The format that they came in.
    """

    values: Array
    block: int
    format: NumberFormat


@dataclass(frozen=True)
class Factor:
    """One side of a product.

    Attributes:
        values: Of shape (*batch, rows, K), with any strides and no padding. They are float64 for a
            Double accumulator, and otherwise float32, integers too.
        format: The format in which the unit reads them. It holds every one of them.
        scales: Both sides of a product have these, or neither.
    """

    values: Array
    format: NumberFormat
    scales: BlockScales | None = None


@dataclass(frozen=True)
class UnitProblem:
    """c + a @ b.T, as one unit computes it on one schedule. No axis is empty.

    A *chain* runs the unit's steps in rising k, the last one padded with +0. With no schedule, the
    result is one chain from c. Otherwise every chain starts from +0, and the chains are added in
    rising k, to nearest, in float32 (float64 for a Double accumulator):

    - With one of `promote_every` and `k_slice`, chains of that length are added to c.
    - With both, each slice adds its chains to +0, and the slices are added to c.

    Attributes:
        a, b: The factors, with M and N rows, and the same batch shape.
        c: Values of the accumulator's format, of the result's shape and type; any strides.
        unit: The arithmetic of a step.
        accumulator: Float, Half or BFloat16. For an exact unit with one term, also Double or Int32.
        promote_every, k_slice: Multiples of `unit.terms`. Integers have neither.
        scales_in_unit: Whether the factors' scales go into the unit, which is then aligned. Its
            scales are powers of two unless it has groups, and no group straddles two blocks. If
            not, a promoted chain p lies within one block of each factor, and is added as
            `scale_order` says, all in float32.
        scale_order: "together" is fma(p, scale a * scale b, total), "a_first" is
            fma(p * scale a, scale b, total), and "b_first" is fma(p * scale b, scale a, total).
    """

    a: Factor
    b: Factor
    c: Array
    unit: MatrixUnit
    accumulator: NumberFormat
    promote_every: int | None = None
    k_slice: int | None = None
    scales_in_unit: bool = False
    scale_order: str = "together"


# Gives a new array of c's shape and type: float32, float64 or int32. A NaN may have any bits.
Engine: TypeAlias = Callable[[UnitProblem], Array]
