"""The kinds of sound arithmetic, and the error that each makes on given sums.

A rounding to nearest with unit roundoff u errs by about 0.42 u times the sum, at random. A
truncation errs as much, but always toward zero, so that its errors grow with the count of terms and
not with its root. So do a rounding's, once like terms are added to a much larger sum.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions.testing._products.given import GivenProduct, OutputPatch, doubles
from conversions.testing._products.recognize import KnownUnit, run_on
from conversions.testing._products.sums import Sums, in_bands, subnormal_limit, summing_format
from dtypes import DataType, FloatFormat, InvalidValueError, number_format

TYPICAL_LIMIT = 2.5  # on the root mean square of error / expected error
WORST_LIMIT = 7.0  # on any one output's
_CUT_BITS = 23  # fraction bits that the coarsest of the Float-like units keeps of each term
_SIXTEEN_BITS = (DataType.Half, DataType.BFloat16)
_SHORTEST_SPLIT = 512  # no library splits a shorter K

Formula = Callable[[Sums], Array]


class Envelope(NamedTuple):
    """A kind of arithmetic that a correct kernel may use.

    Attributes:
        story: What it is, for the report.
        expected: Its typical error for each output, before the result is rounded.
        bound: The most that this error can be.
        models: What some kernels of this kind give for a patch. An error that is as large as
            theirs, but nothing like it, is not of this kind.
        is_everywhere: Whether its error shows in all outputs alike, and never in a few only.
            That is then its test, since its kernels are too many to have a model each.
    """

    story: str
    expected: Formula
    bound: Formula
    models: Callable[[OutputPatch], list[Array]] | None = None
    is_everywhere: bool = False

    def limit(self, sums: Sums) -> Array:
        """The largest error that one output may have."""
        return each_output(lambda x: np.fmin(WORST_LIMIT * self.expected(x), self.bound(x)), sums)

    def holds(self, sums: Sums, excess: Array) -> bool:
        """Whether errors of this size are to be expected."""
        ratios = np.abs(excess) / each_output(self.expected, sums)
        # A few outputs may all be unlucky.
        typical = TYPICAL_LIMIT + WORST_LIMIT / ratios.size
        if not (ratios.max() <= WORST_LIMIT and rms(ratios) <= typical):
            return False
        return not (np.abs(excess) > each_output(self.bound, sums)).any()


def each_output(formula: Formula, sums: Sums) -> Array:
    """A formula's values, computed so that it is quick for a large product too."""
    return in_bands(lambda *arrays: formula(Sums(*arrays)), *sums)


def rms(values: Array) -> float:
    """The root mean square."""
    flat = values.reshape(-1)
    return float(np.sqrt(flat @ flat / max(flat.size, 1)))


def roundoff(fmt: FloatFormat) -> float:
    """The largest relative error of rounding to nearest."""
    return 2.0 ** -(fmt.mantissa_bits + 1)


def _floor(sums: Sums) -> Array:
    """What underflow may cost. It is never 0, so that errors can be divided by it."""
    floor: Array = (2 * sums.terms + 1) * sums.underflow
    return floor


def _lean(sums: Sums) -> Array:
    """1 where all terms have one sign, and near 0 where signs are mixed."""
    lean: Array = sums.peak / (sums.size + sums.underflow)
    return lean


def in_order(unit: float, sums: Sums) -> Array:
    """The error of sums in rising k that round to nearest. Blocked and pairwise sums do better."""
    # The 1 is for the roundings of operands, products and scales.
    error: Array = (0.42 * np.sqrt(sums.terms) + 1) * (sums.peak + sums.spread) * unit
    return error + _floor(sums)


def any_order(unit: float, cuts: float, sums: Sums) -> Array:
    """The error of sums in the worst order, on a unit that truncates so often for each term."""
    by_chance = (0.25 * np.sqrt(sums.terms) + 2) * sums.size
    one_way = sums.terms * sums.peak * (cuts + 0.4 * _lean(sums))
    error: Array = (by_chance + one_way) * unit + _floor(sums)
    return error


def _bound(unit: float, sums: Sums) -> Array:
    """Each term meets at most one error of this relative size for each other term, and 8 more."""
    # Float64's own error, in the exact sum, is the second summand.
    growth = np.expm1((sums.terms + 8).astype(float) * np.log1p(unit + 2.0**-52))
    bound: Array = growth * sums.size + (1 + growth) * _floor(sums)
    return np.where(np.isnan(bound), np.inf, bound)


def _widened(base: Envelope, story: str, error: Formula, bound: Formula) -> Envelope:
    """Arithmetic that makes one more kind of error."""
    return Envelope(
        story,
        lambda sums: base.expected(sums) + error(sums),
        lambda sums: base.bound(sums) + bound(sums),
    )


def _coarse_unit(given: GivenProduct, base: Envelope, known: KnownUnit, bits: int) -> Envelope:
    """A unit that keeps fewer bits of each term than a Float has, as those for FP8 do."""
    terms, unit = known.choice.unit.terms, 2.0 ** -(bits + 1)

    def error(sums: Sums) -> Array:
        one_way = sums.terms * (0.1 / terms + 0.4 * _lean(sums))
        error: Array = (0.3 * np.sqrt(sums.terms) + 1 + one_way) * (sums.peak + sums.spread) * unit
        return error

    def models(patch: OutputPatch) -> list[Array]:
        found = []
        for every in (None, 16 * terms, 4 * terms, terms):
            options = known.options | {"dtype": DataType.Float, "accumulator": given.accumulator}
            if every and "promote_every" not in given.options:
                options["promote_every"] = every
            with suppress(InvalidValueError):  # Float scales along K rule out some intervals
                found.append(doubles(run_on(patch, options)))
        return found

    where = f", as on {known.targets[0]}" if known.targets else ""
    story = f"a matrix unit that keeps {bits} fraction bits of each term{where}"
    widened = _widened(base, story, error, partial(_bound, 4 * unit))
    return widened._replace(models=models)


def _product_of(patch: OutputPatch, a: Array, b: Array) -> Array:
    product: Array = a @ b.T + (0 if patch.c is None else patch.c)
    return product


def _rounded_operands(base: Envelope, story: str, dtype: DataType, *modes: str) -> Envelope:
    fmt = number_format(dtype)
    assert isinstance(fmt, FloatFormat)
    unit, leans = roundoff(fmt), "toward_zero" in modes

    def models(patch: OutputPatch) -> list[Array]:
        rounded = (
            [round_to(x, dtype, rounding=mode, to=DataType.Double) for x in (patch.a, patch.b)]
            for mode in modes
        )
        return [_product_of(patch, *operands) for operands in rounded]

    widened = _widened(
        base,
        story,
        lambda sums: unit * (sums.spread + (1.5 if leans else 0.3) * sums.peak),
        lambda sums: 4.01 * unit * sums.size,
    )
    return widened._replace(models=models)


def _flushed_operands(given: GivenProduct, base: Envelope) -> Envelope:
    limits = subnormal_limit(given.a), subnormal_limit(given.b)

    def models(patch: OutputPatch) -> list[Array]:
        pairs = zip((patch.a, patch.b), limits, strict=True)
        return [_product_of(patch, *(np.where(np.abs(x) < low, 0, x) for x, low in pairs))]

    def lost(sums: Sums) -> Array:
        return sums.flushable

    story = "a device that reads subnormal operands as zero"
    return _widened(base, story, lost, lost)._replace(models=models)


def _rounded_twice(given: GivenProduct, base: Envelope, fmt: FloatFormat) -> Envelope:
    """Libraries write partial results in the output's type: split-K slices, or a @ b before c."""
    unit = roundoff(fmt)

    def error(sums: Sums) -> Array:
        error: Array = 0.3 * unit * np.maximum(sums.spread, sums.peak) + fmt.smallest_subnormal / 4
        return error

    def written(values: Array) -> Array:
        return round_to(values, given.dtype, to=DataType.Double)

    def models(patch: OutputPatch) -> list[Array]:
        depth, found = max(given.depth, 1), []
        half = 2 ** (depth - 1).bit_length() // 2  # the largest power of two below K
        for length in [depth, *[half, half // 2] * (depth >= _SHORTEST_SPLIT)]:
            cuts = [np.s_[:, start : start + length] for start in range(0, depth, length)]
            slices = np.array([patch.a[cut] @ patch.b[cut].T for cut in cuts])
            scale = np.where(patch.outer_scale == 0, 1, patch.outer_scale)
            found += [written(slices).sum(0), written(slices / scale).sum(0) * scale]
        return [sums + (0 if patch.c is None else patch.c) for sums in found]

    story = f"a kernel that rounds partial results to {given.dtype.name}"
    widened = _widened(base, story, error, lambda sums: 8 * unit * sums.size + 8 * error(sums))
    return widened._replace(models=models, is_everywhere=True)


def _may_use_tf32(given: GivenProduct, units: list[KnownUnit]) -> bool:
    if given.target and not units:  # its arithmetic is unknown
        return DataType.TF32 in given.target.matrix_types
    return any(DataType.TF32 in (known.choice.a, known.choice.b) for known in units)


def envelopes(given: GivenProduct, units: list[KnownUnit]) -> Iterator[Envelope]:
    """What the options allow, the most accurate first. Every kernel may use the first two."""
    fmt, name = summing_format(given), given.accumulator.name
    unit = roundoff(fmt)
    story = f"sums in {name} that round to nearest"
    yield Envelope(story, partial(in_order, unit), partial(_bound, unit))

    can_cut = given.accumulator is DataType.Float
    story = f"sums in {name} in any order" + ", or on a unit that truncates" * can_cut
    # An aligned unit loses up to a last place of each term, and another of each step's sum.
    base = Envelope(
        story, partial(any_order, unit, 0.1 * can_cut), partial(_bound, unit * (1 + 3 * can_cut))
    )
    yield base
    if given.accumulator in (DataType.Int32, DataType.Double):
        return
    yield _flushed_operands(given, base)

    operands = given.request.a, given.request.b
    if DataType.Float in (x.dtype for x in operands) and _may_use_tf32(given, units):
        story = "a kernel that reads Float operands as TF32"
        yield _rounded_operands(base, story, DataType.TF32, "nearest_even", "toward_zero")
    if any(isinstance(x.stored, BlockTensor) for x in operands):
        for dtype in _SIXTEEN_BITS:
            if dtype in (given.dtype, *(x.dtype for x in operands)):
                story = f"a kernel that dequantizes its operands to {dtype.name}"
                yield _rounded_operands(base, story, dtype, "nearest_even")
    has_steps = given.depth >= _SHORTEST_SPLIT or given.c is not None
    has_steps |= bool(given.options.keys() & {"scale_a", "scale_b", "k_slice"})
    if given.dtype in _SIXTEEN_BITS and has_steps and isinstance(given.format, FloatFormat):
        yield _rounded_twice(given, base, given.format)
    for known in units:
        bits = min(known.choice.unit.bits or _CUT_BITS, known.choice.unit.result_bits or _CUT_BITS)
        if bits < _CUT_BITS:
            yield _coarse_unit(given, base, known, bits)
