"""`matmul_tolerance`: the tolerances with which `assert_close` passes every sound kernel."""

from typing import Any

import numpy as np

from conversions.testing._products.envelopes import envelopes, roundoff
from conversions.testing._products.given import GivenProduct, doubles
from conversions.testing._products.judge import worst
from conversions.testing._products.recognize import known_units, run_on
from conversions.testing._products.sums import measure, rounding_error
from dtypes import DataType, FloatFormat, InvalidValueError, Spec

_SIMULATED = 1 << 28  # products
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
    given = GivenProduct(a, b, options | {"dtype": dtype}, DataType.Float)
    fmt, is_placed = given.format, bool(given.options.keys() & {"target", "instruction"})
    units, refusal = known_units(given, given.unit_accumulator)
    if refusal:
        raise InvalidValueError(refusal)
    units = [known for known in units if is_placed or not known.targets]
    rtol = 2 * roundoff(fmt) if isinstance(fmt, FloatFormat) else 0.0
    if 0 in given.shape or given.accumulator is DataType.Int32:
        return {"rtol": rtol, "atol": 0.0}
    with np.errstate(all="ignore"):
        sums = measure(given, given.a.values, given.b.values, given.c)
        strictest, *_ = envelopes(given, units)
        limits = strictest.limit(sums)
        patch = given.patch(
            int(np.clip(_SIMULATED // max(given.depth, 1), 1, 1 << 14)), worst(limits)
        )
        exact, sizes = patch.of(sums.exact), patch.of(sums.spread + sums.peak)
        # Errors that lean one way have no useful formula, so the units are run on a sample.
        share = 0.0
        for known in units:
            wide = {"dtype": DataType.Double, "accumulator": known.choice.accumulator}
            errors = np.abs(doubles(run_on(patch, known.options | wide)) - exact) / sizes
            share = max(share, errors.max(where=np.isfinite(errors), initial=0))
        limits = limits + _MARGIN * share * (sums.spread + sums.peak)
        if given.c is not None and fmt.bits == 16:  # libraries may write a @ b, and then add c
            products = np.nan_to_num(sums.exact - given.c, posinf=0, neginf=0)
            limits = limits + rounding_error(products, fmt)
    return {"rtol": rtol, "atol": float(limits.max()) + fmt.smallest_subnormal}
