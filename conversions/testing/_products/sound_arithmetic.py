"""The kinds of arithmetic that a correct GEMM may use, each as an envelope."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from conversions import BlockTensor, round_to
from conversions._arrays import Array
from conversions.testing._products.exact_sums import subnormal_limit, summing_format
from conversions.testing._products.recognize import KnownUnit, run_on
from conversions.testing._products.stated_product import StatedProduct, doubles
from conversions.testing._verdict.envelopes import (
    DRIFT,
    Envelope,
    Sums,
    error_in_any_order,
    error_in_order,
    rigorous_bound,
)
from conversions.testing._verdict.intervals import roundoff
from conversions.testing._verdict.patches import OutputPatch
from dtypes import DataType, FloatFormat, InvalidValueError, number_format

_FLOAT_LIKE_BITS = 23  # fraction bits that the coarsest of the Float-like units keeps of each term
_SIXTEEN_BITS = (DataType.Half, DataType.BFloat16)
_SHORTEST_SPLIT = 512  # no library splits a shorter K

# Errors in roundoffs. The typical ones are rough, since an error must also be like a model's.
_TYPICAL_ROUNDING = 0.3  # of one rounding, against a size that the rounded value seldom reaches
_TYPICAL_TRUNCATION = 0.1  # what a unit that truncates loses toward zero, with terms of both signs
_TRUNCATED_OPERANDS = 1.5  # two truncated operands shrink every term, and so the sum
_MOST_OF_A_UNIT = 4  # a unit loses up to a last place of each term, and one of each step's sum
_MOST_OF_OPERANDS = 4.01  # a last place of each operand, and the product of the two
_MOST_PARTIALS = 8  # roundings of partial results that one term may meet


def _coarse_unit(product: StatedProduct, base: Envelope, known: KnownUnit, bits: int) -> Envelope:
    """A unit that keeps fewer bits of each term than a Float has, as those for FP8 do."""
    step, unit = known.choice.unit.terms, 2.0 ** -(bits + 1)

    def error(sums: Sums) -> Array:
        by_chance = _TYPICAL_ROUNDING * np.sqrt(sums.terms) + 1
        one_way = sums.terms * (_TYPICAL_TRUNCATION / step + DRIFT * sums.one_sidedness)
        return np.asarray((by_chance + one_way) * (sums.peak + sums.l2) * unit)

    def models(patch: OutputPatch) -> list[Array]:
        found, part = [], product.on(patch)
        for every in (None, 16 * step, 4 * step, step):
            options = known.options | {"dtype": DataType.Float, "accumulator": product.accumulator}
            if every and "promote_every" not in product.options:
                options["promote_every"] = every
            with suppress(InvalidValueError):  # Float scales along K rule out some intervals
                found.append(doubles(run_on(part, options)))
        return found

    where = f", as on {known.targets[0]}" if known.targets else ""
    text = f"a matrix unit that keeps {bits} fraction bits of each term{where}"
    return base.plus(text, error, partial(rigorous_bound, _MOST_OF_A_UNIT * unit), models)


def _rounded_operands(
    product: StatedProduct, base: Envelope, text: str, dtype: DataType, *modes: str
) -> Envelope:
    fmt = number_format(dtype)
    assert isinstance(fmt, FloatFormat)
    unit = roundoff(fmt)
    drift = _TRUNCATED_OPERANDS if "toward_zero" in modes else _TYPICAL_ROUNDING

    def models(patch: OutputPatch) -> list[Array]:
        part = product.on(patch)
        ways = (partial(round_to, dtype=dtype, rounding=mode, to="f64") for mode in modes)
        return [part.plus_c(rounded(part.a) @ rounded(part.b).T) for rounded in ways]

    return base.plus(
        text,
        lambda sums: unit * (sums.l2 + drift * sums.peak),
        lambda sums: _MOST_OF_OPERANDS * unit * sums.l1,
        models,
    )


def _flushed_operands(product: StatedProduct, base: Envelope) -> Envelope:
    def models(patch: OutputPatch) -> list[Array]:
        part = product.on(patch)
        a = np.where(np.abs(part.a) < subnormal_limit(product.a), 0, part.a)
        b = np.where(np.abs(part.b) < subnormal_limit(product.b), 0, part.b)
        return [part.plus_c(a @ b.T)]

    text = "a device that reads subnormal operands as zero"
    return base.plus(text, lambda sums: sums.flushable, lambda sums: sums.flushable, models)


def _rounded_partials(product: StatedProduct, base: Envelope, fmt: FloatFormat) -> Envelope:
    """Libraries write partial results in the output's type: split-K slices, or a @ b before c."""
    unit, written = roundoff(fmt), partial(round_to, dtype=product.dtype, to=DataType.Double)

    def error(sums: Sums) -> Array:
        size = np.maximum(sums.l2, sums.peak)
        return np.asarray(_TYPICAL_ROUNDING * unit * size + fmt.smallest_subnormal / 4)

    def bound(sums: Sums) -> Array:
        return np.asarray(_MOST_PARTIALS * (unit * sums.l1 + error(sums)))

    def models(patch: OutputPatch) -> list[Array]:
        part, depth, found = product.on(patch), max(product.depth, 1), []
        scale = np.where(part.outer_scale == 0, 1, part.outer_scale)
        half = 2 ** (depth - 1).bit_length() // 2  # the largest power of two below K
        for length in [depth, half, half // 2] if depth >= _SHORTEST_SPLIT else [depth]:
            cuts = [np.s_[:, start : start + length] for start in range(0, depth, length)]
            slices = np.array([part.a[cut] @ part.b[cut].T for cut in cuts])
            found += [written(slices).sum(0), written(slices / scale).sum(0) * scale]
        return [part.plus_c(sums) for sums in found]

    text = f"a kernel that rounds partial results to {product.dtype.name}"
    return base.plus(text, error, bound, models)._replace(is_everywhere=True)


def _may_use_tf32(product: StatedProduct, units: list[KnownUnit]) -> bool:
    if product.target and not units:  # its arithmetic is unknown
        return DataType.TF32 in product.target.matrix_types
    return any(DataType.TF32 in (known.choice.a, known.choice.b) for known in units)


def allowed_envelopes(product: StatedProduct, units: list[KnownUnit]) -> Iterator[Envelope]:
    """What the options allow, the most accurate first. Every kernel may use the first two."""
    unit, name = roundoff(summing_format(product)), product.accumulator.name
    text = f"sums in {name} that round to nearest"
    yield Envelope(text, partial(error_in_order, unit), partial(rigorous_bound, unit))

    text, truncation, most = f"sums in {name} in any order", 0.0, unit
    if product.accumulator is DataType.Float:
        text += ", or on a unit that truncates"
        truncation, most = _TYPICAL_TRUNCATION, _MOST_OF_A_UNIT * unit
    expected = partial(error_in_any_order, unit, truncation)
    base = Envelope(text, expected, partial(rigorous_bound, most))
    yield base
    if product.accumulator in (DataType.Int32, DataType.Double):
        return
    yield _flushed_operands(product, base)

    operands = product.arguments.a, product.arguments.b
    if DataType.Float in (x.dtype for x in operands) and _may_use_tf32(product, units):
        text = "a kernel that reads Float operands as TF32"
        yield _rounded_operands(product, base, text, DataType.TF32, "nearest_even", "toward_zero")
    if any(isinstance(x.stored, BlockTensor) for x in operands):
        for dtype in _SIXTEEN_BITS:
            if dtype in (product.dtype, *(x.dtype for x in operands)):
                text = f"a kernel that dequantizes its operands to {dtype.name}"
                yield _rounded_operands(product, base, text, dtype, "nearest_even")
    has_partials = product.depth >= _SHORTEST_SPLIT or product.c is not None
    has_partials |= bool(product.options.keys() & {"scale_a", "scale_b", "k_slice"})
    if product.dtype in _SIXTEEN_BITS and has_partials and isinstance(product.format, FloatFormat):
        yield _rounded_partials(product, base, product.format)
    for known in units:
        kept = known.choice.unit.bits, known.choice.unit.result_bits
        if (bits := min(each or _FLOAT_LIKE_BITS for each in kept)) < _FLOAT_LIKE_BITS:
            yield _coarse_unit(product, base, known, bits)
