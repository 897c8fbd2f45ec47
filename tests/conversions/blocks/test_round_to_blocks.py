"""`round_to` with a block format."""

import numpy as np
import pytest

from conversions import BlockFormat, quantize, round_to
from dtypes import InvalidTypeError, InvalidValueError

VALUES = np.random.default_rng(0).normal(size=(40, 70))


def test_it_quantizes_and_dequantizes(engine):
    assert round_to([48, 56, -11, 1], "MXFP4", saturate=True).tolist() == [48, 48, -12, 0]
    for fmt, options in [
        *((name, {}) for name in BlockFormat.names()),
        (BlockFormat("own", "fp6", 8, "e8m0"), {"axis": 0, "scale_rule": "rceil"}),
        ("nvfp4", {"recipe": "torchao", "global_scale": 0.1}),
        ("mxfp4", {"rounding": "stochastic", "seed": 1, "offset": 9}),
        ("mxfp4", {"rounding": "stochastic", "random_bits": np.uint8(200)}),
        ("fp8_row", {"scales": 0.5}),
    ]:
        wanted = quantize(VALUES, fmt, **options).dequantize(to="float16")
        out = np.empty_like(wanted)
        assert round_to(VALUES, fmt, to="float16", out=out, engine=engine, **options) is out
        assert out.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mxfp4", 7.0),
        ("mxfp6_e2m3", 7.9),
        ("mxfp6_e3m2", 31.0),
        ("mxfp8_e4m3", 500.0),
        ("mxfp8_e5m2", -63000.0),
        ("mxint8", 1.999),
        (BlockFormat("own", "FP4", 32, "E8M0"), 7.0),
    ],
    ids=str,
)
def test_stochastic_rounding_under_a_power_of_two_is_unbiased(name, value, engine):
    values = np.full((512, 32), value, np.float32)
    options = {"rounding": "stochastic", "seed": 0, "engine": engine}
    clipped = round_to(values, name, scale_rule="floor", **options)
    assert np.ptp(clipped) == 0
    rounded = round_to(values, name, **options)
    assert abs(rounded.mean(dtype=float) - value) < abs(clipped[0, 0] - value) / 20
    assert (rounded == round_to(values, name, scale_rule="rceil", **options)).all()


def test_options_that_do_not_apply_are_refused():
    for options in ({"nan": "zero"}, {"wrap": True}, {"flush_subnormals": "inputs"}):
        with pytest.raises(InvalidValueError, match="are for types"):
            round_to(VALUES, "mxfp4", **options)
    with pytest.raises(InvalidTypeError, match="axis is an option of block formats"):
        round_to(VALUES, "fp4", axis=0)
    with pytest.raises(InvalidTypeError, match="scale_rule"):
        round_to(VALUES, "mxfp4", scale_rul="ceil")
