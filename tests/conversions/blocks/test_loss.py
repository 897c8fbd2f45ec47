"""The error statistics, on both engines and each instruction set, against plain Python."""

import math

import ml_dtypes
import numpy as np
import pytest

from conversions import _native, quantize, round_to
from conversions._blocks.loss import loss_of
from dtypes import number_format

VALUES = np.random.default_rng(0).standard_normal(70_001) * 10.0 ** (np.arange(70_001) % 7 - 4)


@pytest.fixture(params=["numpy", *_native.INSTRUCTION_SETS], autouse=True)
def loops(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr("conversions._blocks.loss._natively", lambda *_: None)
    else:
        index = _native.INSTRUCTION_SETS.index(request.param)
        monkeypatch.setattr(_native, "instruction_set", index)


@pytest.mark.native
@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, ">f4", "float64"])
def test_sums_and_counts(dtype):
    values = VALUES.astype(dtype)
    rounded = round_to(values, "fp6")
    pairs = list(zip(values.astype(float).tolist(), rounded.tolist(), strict=True))
    squares = math.fsum((x - y) ** 2 for x, y in pairs) / math.fsum(x * x for x, _ in pairs)
    assert loss_of(values, rounded, number_format("fp6")).to_dict() == {
        "count": 70_001,
        "overflow": sum(abs(x) > 7.5 for x, _ in pairs),
        "underflow": sum(x != 0 and y == 0 for x, y in pairs),
        "non_finite": 0,
        "became_non_finite": 0,
        "relative_error": pytest.approx(math.sqrt(squares), rel=1e-12),
        "max_error": max(abs(x - y) for x, y in pairs),
    }


def test_nan_and_inf_stay_out_of_the_error():
    loss = loss_of(np.float32([np.nan, np.inf, 9, 4]), np.float32([0, 1, np.inf, 3]), None)
    assert (loss.non_finite, loss.became_non_finite, loss.underflow) == (2, 1, 0)
    assert (loss.relative_error, loss.max_error) == (0.25, 1)


@pytest.mark.parametrize(
    ("name", "options", "values", "clipped"),
    [
        ("mxfp4", {}, [7, -6.5, 6, 5.5, 4.2], 2),
        ("q4_0", {}, [-8, 7.6, 7, 3.2], 1),
        ("q8_0", {"scales": 1.0}, [127.4, -300, 126.4], 2),
        ("nf4", {"scales": 1.0}, [1.5, -2, 1, 0.75], 2),
    ],
)
def test_a_value_overflows_only_beyond_its_blocks_last_code(name, options, values, clipped):
    tensor = quantize(values := np.float32(values), name, **options)
    assert loss_of(values, tensor.dequantize(), tensor).overflow == clipped
