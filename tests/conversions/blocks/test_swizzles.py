"""The swizzles against the offset of each scale, worked out one at a time."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversions import swizzle, unswizzle
from dtypes import InvalidTypeError, InvalidValueError


def cublas_offset(r, c, columns):
    return (r // 128 * (columns // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4


def amd_offset(r, c, columns):
    tile = r // 32 * 32 * columns + c // 8 * 256
    return tile + c % 4 * 64 + r % 16 * 4 + c % 8 // 4 * 2 + r % 32 // 16


RULES = {"cublas": (128, 4, cublas_offset), "amd": (32, 8, amd_offset)}
layouts = pytest.mark.parametrize("layout", RULES)


def random_scales(shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


def expected(scales, layout):
    height, width, offset = RULES[layout]
    *batch, rows, columns = scales.shape
    padded_columns = columns + -columns % width
    result = np.zeros((*batch, (rows + -rows % height) * padded_columns), np.uint8)
    for r, c in np.ndindex(rows, columns):
        result[..., offset(r, c, padded_columns)] = scales[..., r, c]
    return result.ravel()


@layouts
@given(st.lists(st.integers(0, 3), max_size=2), st.integers(0, 270), st.integers(0, 18))
def test_every_scale_is_at_its_offset_and_comes_back(layout, batch, rows, columns):
    scales = random_scales((*batch, rows, columns))
    data = swizzle(scales, layout)
    np.testing.assert_array_equal(data, expected(scales, layout), strict=True)
    np.testing.assert_array_equal(unswizzle(data, layout, scales.shape), scales, strict=True)


@layouts
@pytest.mark.parametrize("shape", [(), (9,)])
def test_fewer_than_two_axes_are_one_row(layout, shape):
    scales = random_scales(shape)
    data = swizzle(scales, layout)
    assert data.tolist() == expected(scales.reshape(1, -1), layout).tolist()
    np.testing.assert_array_equal(unswizzle(data, layout, shape), scales, strict=True)


@layouts
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e8m0fnu, ml_dtypes.float8_e4m3fn])
def test_float8_and_strided_scales_keep_their_bits(layout, dtype):
    scales = random_scales((10, 130)).T[::-1, ::2]
    assert swizzle(scales.view(dtype), layout).tolist() == expected(scales, layout).tolist()


@layouts
def test_unswizzle_ignores_the_padding_and_takes_bytes(layout):
    scales = random_scales((3, 5))
    data = swizzle(scales, layout)
    data[data == 0] = 255
    assert unswizzle(data.tobytes(), layout, (3, 5)).tolist() == scales.tolist()


@layouts
def test_results_never_share_memory(layout):
    scales = random_scales((128, 8))
    data = swizzle(scales, layout)
    assert not np.shares_memory(data, scales)
    assert not np.shares_memory(unswizzle(data, layout, scales.shape), data)


def test_bad_arguments_are_refused():
    scales = random_scales((2, 2))
    with pytest.raises(InvalidValueError, match="'nvidia'; use cublas, amd"):
        swizzle(scales, "nvidia")
    with pytest.raises(InvalidTypeError, match="float32"):
        swizzle(scales.astype(np.float32), "amd")
    with pytest.raises(InvalidValueError, match=r"4 bytes.*take 512"):
        unswizzle(scales, "cublas", (2, 2))
    with pytest.raises(InvalidValueError, match="-1"):
        unswizzle(scales, "cublas", (-1, 2))
    with pytest.raises(InvalidValueError, match="too large"):
        unswizzle(b"", "cublas", (0, 2**62, 2**62))
