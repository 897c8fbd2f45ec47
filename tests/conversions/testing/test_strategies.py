import subprocess
import sys

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import conversions
import dtypes
from conversions import strategies

ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd", "stochastic"]
any_type = (
    strategies.data_types() | strategies.float_formats(max_bits=32) | strategies.int_formats()
)
shapes = st.lists(st.integers(0, 9), max_size=3).map(tuple)


def smallest(strategy, condition):
    return find(strategy, condition, settings=settings(max_examples=3000))


@settings(max_examples=200)
@given(st.data(), any_type, shapes, st.sampled_from(ROUNDINGS))
def test_hard_values_can_always_be_encoded(data, dtype, shape, rounding):
    to = data.draw(st.sampled_from([None, "float16", "bfloat16", "float32", "float64"]))
    values = data.draw(strategies.hard_values(dtype, shape, to=to))
    assert values.shape == conversions.round_to(values, dtype, rounding=rounding).shape == shape


@settings(max_examples=200)
@given(st.data(), any_type, shapes)
def test_codes_are_shaped_as_encode_gives_them(data, dtype, shape):
    codes = data.draw(strategies.codes(dtype, shape, finite=True))
    model = conversions.encode(np.zeros(shape), dtype)
    assert (codes.shape, codes.dtype) == (model.shape, model.dtype)
    assert np.isfinite(conversions.decode(codes, dtype)).all()


@given(st.data(), any_type)
def test_representable_values_survive_rounding(data, dtype):
    values = data.draw(strategies.representable_values(dtype))
    np.testing.assert_array_equal(conversions.round_to(values, dtype, rounding="up"), values)


@given(st.data(), any_type, st.sampled_from(["low_first", "high_first"]))
def test_packed_arrays_hold_their_codes(data, dtype, order):
    packed, codes = data.draw(strategies.packed_arrays(dtype, order=order))
    assert (conversions.unpack(packed, dtype, count=codes.size, order=order) == codes).all()


@given(strategies.block_tensors())
def test_block_tensors_dequantize(tensor):
    assert tensor.dequantize().shape == tensor.shape


@given(st.data(), strategies.block_formats(), st.sampled_from(["float16", "float32", "float64"]))
def test_hard_values_can_always_be_quantized(data, block_format, to):
    values = data.draw(strategies.hard_values(block_format, (2, 50), to=to))
    assert conversions.quantize(values, block_format).shape == (2, 50)


@given(strategies.float_formats(max_bits=5), strategies.data_types(kind="float", packed=True))
def test_filters_hold(fmt, dtype):
    assert fmt.bits <= 5
    assert dtype.info.packing > 1
    assert not dtype.info.is_integral


@pytest.mark.parametrize(
    "condition",
    [
        *(
            lambda fmt, kind=kind: fmt.specials == kind
            for kind in ("ieee", "fn", "fnuz", "p3109", "none", "scale")
        ),
        lambda fmt: fmt.exponent_bits == 0,
        lambda fmt: fmt.mantissa_bits == 0 and fmt.signed,
        lambda fmt: fmt.smallest_subnormal < 2.0**-149 < fmt.max,
        lambda fmt: fmt.smallest_normal < 2.0**128 < fmt.max,
        lambda fmt: fmt.max < 2.0**-149,
    ],
)
def test_float_formats_reach_every_kind(condition):
    assert condition(smallest(strategies.float_formats(), condition))


def test_a_wrong_tie_shrinks_to_the_first_one():
    def differs(values):
        away = conversions.encode(values, "fp4", rounding="nearest_away")
        return (away != conversions.encode(values, "fp4")).any()

    assert smallest(strategies.hard_values("fp4"), differs).tolist() == [0.25]


@pytest.mark.parametrize("wanted", [464, np.nextafter(np.float32(464), 500), 2.0**-10, -np.inf])
def test_hard_values_reach_the_edges(wanted):
    assert smallest(strategies.hard_values("fp8"), lambda x: wanted in x).tolist() == [wanted]


def test_float64_is_used_only_where_it_is_needed():
    types = [smallest(strategies.hard_values(name), np.size).dtype for name in ("bf16", "f32")]
    assert types == [np.float32, np.float64]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: strategies.data_types(kind="real"), "the kinds are"),
        (lambda: strategies.float_formats(max_bits=64), "from 2 to 32"),
        (lambda: strategies.hard_values("fp8", to="int8"), "inputs cannot be Int8"),
        (lambda: smallest(strategies.codes("fp8", -1), np.size), "extent of shape"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(dtypes.InvalidValueError, match=message):
        make()


def test_only_the_strategies_need_hypothesis():
    script = (
        "import sys; sys.modules['hypothesis'] = None; import conversions.testing; print('fine'); "
        "import conversions.strategies"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "fine\n"
    assert "gpu-dtypes[testing]" in run.stderr
