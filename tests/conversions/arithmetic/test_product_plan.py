"""A product is planned once for its options and types, and the plan serves any such operands."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

from conversions import quantize
from conversions.arithmetic import matmul
from conversions.arithmetic._internal import ProductArguments, plan_product, product_options
from conversions.arithmetic._matmul import product_plan
from dtypes import InvalidTypeError, InvalidValueError


def integers(seed, shape, dtype=np.float16):
    """Their sums are exact on every unit."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def tile(seed):
    a, b = integers(seed, (3, 16, 16)), integers(seed + 100, (16, 8))
    return a, b, integers(seed + 200, (3, 16, 8), np.float32)


def test_many_tiles_are_planned_once(engine):
    plan_product.cache_clear()
    with mock.patch.object(product_plan, "choose_unit", wraps=product_plan.choose_unit) as choose:
        for a, b, c in map(tile, range(5)):
            result = matmul(a, b, c, target="sm_80", engine=engine)
            np.testing.assert_array_equal(result, a.astype(np.float32) @ b + c, strict=True)
    assert choose.call_count == 1


def test_a_plan_runs_on_other_arrays_and_keeps_none_of_them(engine):
    options = product_options(target="sm_90", instruction="mma", engine=engine)
    plan = plan_product(options, ProductArguments.read(*tile(0), scale_a=1.0).signature)
    arrays = tile(1)
    result = plan.run(ProductArguments.read(*arrays, scale_a=0.5))
    np.testing.assert_array_equal(result, 0.5 * (arrays[0] @ arrays[1]) + arrays[2])
    references = [weakref.ref(array) for array in (*arrays, result)]
    del arrays, result
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_a_global_scale_counts_though_the_same_types_came_without_one(engine):
    values = np.full((2, 32), 3, np.float32)
    for scale in 1.0, 0.5, 0.25, 1.0:
        tensor = quantize(values, "nvfp4", global_scale=scale)
        result = matmul(tensor, tensor, transpose_b=True, target="sm_100", engine=engine)
        assert result.tolist() == [[32 * 9] * 2] * 2


def test_each_call_checks_the_values_of_c():
    a, b, _ = tile(0)
    matmul(a, b, 0.5, target="sm_80")
    with pytest.raises(InvalidValueError, match=r"cannot hold 0\.1"):
        matmul(a, b, 0.1, target="sm_80")


@pytest.mark.parametrize("wrong", [16.0, [16]])
def test_an_option_that_resembles_a_good_one_is_still_refused(wrong):
    a, b, _ = tile(0)
    matmul(a, b, target="sm_80", k_slice=16)
    with pytest.raises(InvalidTypeError, match="k_slice must be an integer"):
        matmul(a, b, target="sm_80", k_slice=wrong)
