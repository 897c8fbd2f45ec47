"""`matmul_tolerance`: the tolerances with which `assert_close` passes every sound kernel."""

from typing import Any

import numpy as np

from conversions.testing._products.exact_sums import exact_sums
from conversions.testing._products.recognize import known_units, run_on
from conversions.testing._products.sound_arithmetic import allowed_envelopes
from conversions.testing._products.stated_product import StatedProduct, doubles
from conversions.testing._verdict.intervals import rounding_error, roundoff
from conversions.testing._verdict.patches import OutputPatch, index_of_largest
from dtypes import DataType, FloatFormat, InvalidValueError, Spec

_SAMPLED_TERMS = 1 << 28  # in the patch on which each unit is run
_SAMPLED_OUTPUTS = 1 << 14  # the most in that patch
_MARGIN = 2.5  # the largest error of many outputs, over the largest of a sample's


def matmul_tolerance(a: object, b: object, dtype: Spec = None, **options: Any) -> dict[str, float]:
    """`rtol` and `atol` for `torch.testing.assert_close`, or NumPy's `assert_allclose`.

    They are for a comparison with the exact product, in float64 or rounded to `dtype`. `rtol` is
    a last place of `dtype`. `atol` is the largest error that sound sums of these operands may have.

    Args:
        a, b: The operands, as `conversions.arithmetic.matmul` takes them.
        dtype: The type of the kernel's result; by default Float.
        options: Those of `matmul`. With a `target`, its units' own errors count: it reads Float as
            TF32, and may keep only 13 bits of FP8 products. Without one, sums are as accurate as
            the accumulator.
    """
    product = StatedProduct(a, b, options | {"dtype": dtype}, DataType.Float)
    fmt, names_a_unit = product.format, bool(product.options.keys() & {"target", "instruction"})
    units, refusal = known_units(product, product.unit_accumulator)
    if refusal:
        raise InvalidValueError(refusal)
    units = [known for known in units if names_a_unit or not known.targets]
    rtol = 2 * roundoff(fmt) if isinstance(fmt, FloatFormat) else 0.0
    if 0 in product.shape or product.accumulator is DataType.Int32:
        return {"rtol": rtol, "atol": 0.0}
    with np.errstate(all="ignore"):
        sums = exact_sums(product, product.a.values, product.b.values, product.c)
        strictest, *_ = allowed_envelopes(product, units)
        limits = strictest.limit(sums)
        outputs = int(np.clip(_SAMPLED_TERMS // max(product.depth, 1), 1, _SAMPLED_OUTPUTS))
        patch = product.on(
            OutputPatch.spread_over(product.shape, outputs, index_of_largest(limits))
        )
        exact, sizes = patch.of(sums.exact), sums.l2 + sums.peak
        # Errors that lean one way have no useful formula, so the units are run on a sample.
        share = 0.0
        for known in units:
            wide = {"dtype": DataType.Double, "accumulator": known.choice.accumulator}
            errors = np.abs(doubles(run_on(patch, known.options | wide)) - exact) / patch.of(sizes)
            share = max(share, errors.max(where=np.isfinite(errors), initial=0))
        limits = limits + _MARGIN * share * sizes
        if product.c is not None and fmt.bits == 16:  # libraries may write a @ b, and then add c
            limits = limits + rounding_error(sums.exact - product.c, fmt)
    return {"rtol": rtol, "atol": float(limits.max()) + fmt.smallest_subnormal}
