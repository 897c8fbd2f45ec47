"""What a block scheme and a recipe are. The modules in `schemes/` specify each one's arithmetic.

Values are float64 throughout. `single` marks each rounding to float32, so the brackets in a recipe
are its order of operations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from conversions._blocks.floats import is_modest, scalar
from conversions._cast.plan import Array
from dtypes import DataType, ElementLayout, NumberFormat

Spread: TypeAlias = Callable[[Array], Array]  # from an item for each block to one for each value
Measures: TypeAlias = tuple[Callable[[Array], Array], ...] | None
Lane: TypeAlias = DataType | NumberFormat

PLAIN_METHOD = 4  # DT_PLAIN, which also reads the scales of every recipe that has no method


class StoredPart(NamedTuple):
    """An array that is kept beside the elements, in the tensor's attribute of this name."""

    name: str
    dtype: Callable[[NumberFormat, Lane], Lane] = lambda element, scale: scale
    per_block: bool = True  # or else one for the tensor, or for each matrix of a stack


SCALES = StoredPart("scales")
GLOBAL_SCALE = StoredPart("global_scale", lambda element, scale: DataType.Float, per_block=False)


class Elements(NamedTuple):
    """The element types that a scheme takes."""

    described: str
    takes: Callable[[NumberFormat], bool]


_SIGNED = Elements(
    "a signed type of at most 16 bits whose values lie between 2^-48 and 2^48",
    lambda fmt: fmt.signed and is_modest(fmt),
)


def centre(element: NumberFormat) -> int:
    """What turns a signed integer into the unsigned element's code, or 0 for a signed element."""
    return 0 if element.signed else 1 << element.bits - 1


class Steps(NamedTuple):
    """element = finish((value - origin) * factor + bias) + shift, with an array item a block.

    Each operation rounds to float32, and the last two to the scale's type if it `narrows`.
    """

    factors: Array
    divides: bool = False  # by the factors instead
    origins: Array | None = None
    biases: Array | None = None
    narrows: bool = False
    finish: str = "nearest"  # in the caller's rounding mode; or "floor"; or "away", for ties
    shift: int = 0
    table: Array | None = None  # takes the place of `finish`: see `steps.look_up`


FINISHES = ("nearest", "floor", "away")


def _highest(values: Array) -> Array:
    """The values, with a zero moved a hair to its side, so that the greatest is +0 and not -0."""
    return np.where(values == 0, np.copysign(HAIR, values), values)


HAIR = 2.0**-900
EXTREMES = (_highest, lambda values: _highest(-values))  # the maximum, and minus the minimum


@dataclass(frozen=True, eq=False)
class Recipe:
    """One way to quantize within a scheme.

    Attributes:
        name: What a caller asks for.
        story: What it does, as the rest of a sentence in `explain`'s report.
        choose: `(scaling, *statistics)` gives the codes of finite blocks' parts. Any further
            arrays that it gives are not stored, and only passed on to `apply`.
        apply: `(scaling, values, spread, *parts)` gives the values that are rounded to elements.
        method: Its twin in the enum of dt_blocks.h, which devices need.
        steps: `(scaling, *parts)` gives what `apply` does as `Steps`, for the native engine.
        measures: A block's statistics are the greatest of each of these over its values. With
            None, `choose` gets the values themselves along a first axis, padded with zeros.
        needs_only_peak: Whether, of those values, the first of the largest magnitude will do.
        rounds_itself: Whether `apply` gives whole codes, so that no other rounding can be had.
        global_scale: Derives that from the tensor's largest magnitude and `Scaling.span`.
        global_divides: Whether the global scale divides the blocks' scales.
        variant_of: A plainer recipe that gives the same bits on all but rare blocks.
    """

    name: str
    story: str
    choose: Callable[..., tuple[Array, ...]]
    apply: Callable[..., Array]
    method: int | None = None
    measures: Measures = (np.abs,)
    steps: Callable[..., Steps] | None = None
    needs_only_peak: bool = False
    rounds_itself: bool = False
    global_scale: Callable[[float, float], float] | None = None
    global_divides: bool = False
    variant_of: str | None = None


def _product(scaling: "Scaling", elements: Array, spread: Spread, scales: Array) -> Array:
    elements *= spread(scaling.units(scales))
    return elements


@dataclass(frozen=True, eq=False, repr=False)
class Scheme:
    """What blocks store and what that means, whichever recipe chose it.

    Attributes:
        name: What `BlockFormat` takes as its `scheme`.
        takes_scale: Whether scales can be of this type.
        units: `(scaling, scales)` gives what a step of 1 in an element is worth in each block.
        recipes: The default comes first.
        option: The keyword of `quantize` that picks a recipe, "recipe" or "scale_rule".
        parts: What is stored beside the elements, with the scales first.
        elements: The element types that it takes.
        levels: `(scaling)` gives what each code stands for, or None if that is its own value.
        takes_codebook: Whether the format supplies those levels.
        restore: `(scaling, elements, spread, *parts)` gives the values that elements stand for.
        reads_single: Whether values are rounded to float32 first.
    """

    name: str
    takes_scale: Callable[[ElementLayout], bool]
    units: Callable[["Scaling", Array], Array]
    recipes: tuple[Recipe, ...]
    option: str
    parts: tuple[StoredPart, ...] = (SCALES,)
    elements: Elements = _SIGNED
    levels: Callable[["Scaling"], Array | None] = lambda scaling: None
    takes_codebook: bool = False
    restore: Callable[..., Array] = _product
    reads_single: bool = True

    def reader(self, global_divides: bool) -> Recipe:
        """A recipe that reads stored parts as the one that chose them does."""
        return next(each for each in self.recipes if each.global_divides == global_divides)


class Scaling(NamedTuple):
    """A recipe at work on one tensor."""

    scheme: Scheme
    recipe: Recipe
    element: NumberFormat
    scale: NumberFormat
    global_scale: float = 1.0
    codebook: bytes = b""  # of float64s, so that the record can be hashed

    @property
    def levels(self) -> Array | None:
        """What each code stands for, if that is not its own value."""
        return self.scheme.levels(self)

    @property
    def span(self) -> float:
        """The largest magnitude that an element and its scale can stand for."""
        return self.element.max * self.scale.max

    @property
    def global_bits(self) -> int:
        """The global scale as C takes it."""
        return int(scalar(self.global_scale).view(np.uint32))

    def ideal_global_scale(self, largest: float) -> float:
        """What `global_scale_for` comes close to: the quotient that puts `largest` on the span."""
        return self.span / largest if self.recipe.global_divides else largest / self.span

    def global_scale_for(self, largest: float) -> float:
        """The global scale of a tensor with this largest magnitude."""
        derive = self.recipe.global_scale
        return derive(largest, self.span) if derive and largest else 1.0

    def choose(self, statistics: Sequence[Array] | Array) -> tuple[Array, ...]:
        """The parts of blocks whose statistics lie along the first axis.

        A block with NaN or Inf in it gets the NaN scale.
        """
        finite = np.isfinite(statistics).all(axis=0)
        sound = np.where(finite, statistics, 0)
        parts = self.recipe.choose(self, *(sound if self.recipe.measures else [sound]))
        parts[0][~finite] = self.scale.nan_code
        return parts

    def is_spoilt(self, parts: Sequence[Array]) -> Array:
        """Which blocks `choose` gave the NaN scale."""
        return np.asarray(parts[0] == self.scale.nan_code)

    def apply(self, values: Array, spread: Spread, parts: Sequence[Array]) -> Array:
        """Values in the element's range, ready to be rounded. Under a NaN scale they are zero."""
        scaled = self.recipe.apply(self, values, spread, *parts)
        if (spoilt := self.is_spoilt(parts)).any():
            scaled[spread(spoilt)] = 0
        return scaled

    def units(self, scales: Array) -> Array:
        """What an element of 1 is worth under each stored scale."""
        return self.scheme.units(self, scales)
