"""Hypothesis catches a buggy FP4 kernel, and `explain` says what the bugs are.

Run `pytest -s examples/test_buggy_fp4_kernel.py` to read the reports. The kernels are written in
NumPy so that this runs anywhere; call yours in their place.
"""

import numpy as np
import pytest
from hypothesis import given, settings

from conversions import strategies
from conversions.testing import assert_matches, edge_values, explain

# Halfway between FP4's magnitudes, which are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
THRESHOLDS = np.float32([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])


def pairs(codes):
    """The even and the odd codes, with a zero to fill the last byte."""
    return np.pad(codes, (0, codes.size % 2)).astype(np.uint8).reshape(-1, 2).T


def buggy_kernel(values):
    """Float32 to packed FP4. It looks right, and it has two bugs."""
    magnitudes = (np.abs(values)[:, None] >= THRESHOLDS).sum(axis=1)
    even, odd = pairs(magnitudes | np.signbit(values) << 3)
    return even << 4 | odd


def fixed_kernel(values):
    """Ties go to the even code, and the first value of a pair goes in the low nibble."""
    sizes = np.abs(values)[:, None]
    goes_up = (sizes > THRESHOLDS) | ((sizes == THRESHOLDS) & (np.arange(7) % 2 == 1))
    even, odd = pairs(goes_up.sum(axis=1) | np.signbit(values) << 3)
    return odd << 4 | even


def check(kernel):
    """The property test to copy into your own suite."""

    @settings(deadline=None, derandomize=True, database=None)
    @given(strategies.hard_values("fp4", shape=8))
    def kernel_is_exact(values):
        assert_matches(values, kernel(values), "fp4")

    kernel_is_exact()


def test_hypothesis_catches_the_bug():
    with pytest.raises(AssertionError) as caught:
        check(buggy_kernel)
    print(f"\n{caught.value}")
    assert "nibble_order" in str(caught.value)


def test_edge_values_name_both_bugs():
    values = edge_values("fp4")
    result = explain(values, buggy_kernel(values), "fp4")
    print(f"\n{result}")
    assert result.causes == ["nibble_order", "rounding:nearest_away"]


def test_the_fixed_kernel_is_exact():
    check(fixed_kernel)
    values = edge_values("fp4")
    assert_matches(values, fixed_kernel(values), "fp4")
