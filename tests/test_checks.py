"""Every package checks flags, integers and choices in the same way."""

import numpy as np
import pytest

import conversions
import dtypes
import gpu

TAKE_A_FLAG = [
    lambda flag: conversions.encode([1e9], "fp8", saturate=flag).tolist(),
    lambda flag: dtypes.FloatFormat("flagged", 4, 3, specials="ieee", signed=flag),
    lambda flag: dtypes.promote("Half", "Float", strict=flag),
    lambda flag: gpu.KernelKey(dtype_a="f16", dtype_b="f16", tile_shape=(8, 8, 8), pad_m=flag),
]


@pytest.mark.parametrize("call", TAKE_A_FLAG)
def test_numpys_bool_is_a_flag_and_text_is_not(call):
    assert call(np.True_) == call(True)
    with pytest.raises(dtypes.InvalidTypeError, match="True or False"):
        call("false")


@pytest.mark.parametrize("error", [dtypes.InvalidTypeError, dtypes.InvalidValueError])
def test_a_choice_of_the_wrong_kind_is_caught_as_either_error(error):
    with pytest.raises(error, match="unknown rounding 3"):
        conversions.encode([1.0], "fp8", rounding=3)
    with pytest.raises(error, match="unknown specials 3"):
        dtypes.FloatFormat("chosen", 4, 3, specials=3)
