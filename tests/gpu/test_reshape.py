"""`flatten` and `reshape` on texture arrays."""

import itertools

import numpy as np
import pytest

import gpu
from dtypes import InvalidTypeError, InvalidValueError

SHAPES = [(30,), (5, 6), (5, 2, 3), (3, 1, 2, 5)]


def orders(shape):
    return list(itertools.permutations(range(len(shape))))


@pytest.mark.parametrize("channel", [np.float32, np.float16])
@pytest.mark.parametrize(("before", "after"), list(itertools.product(SHAPES, SHAPES)), ids=str)
def test_every_pair_of_ranks_with_every_transpose(device, before, after, channel):
    values = np.arange(1, 31, dtype=channel).reshape(before) / 7
    pairs = max(len(orders(before)), len(orders(after)))
    both = zip(itertools.cycle(orders(before)), itertools.cycle(orders(after)[::-1]))
    for stored, wanted in itertools.islice(both, pairs):
        texture = device.upload_texture(values, channel, transpose=stored)
        result = gpu.reshape(texture, after, transpose=wanted)
        expected = gpu.to_texels(values.reshape(after), transpose=wanted)
        np.testing.assert_array_equal(result.texels(), expected, strict=True)
        reference = gpu.reshape_reference(texture, after, transpose=wanted)
        np.testing.assert_array_equal(reference, expected, strict=True)


def test_spare_lanes_are_zero_not_the_next_row(device):
    result = gpu.reshape(device.upload_texture([1, 2, 3, 4, 5, 6], "f32"), (2, -1))
    assert result.texels().tolist() == [[[[1, 2, 3, 0]], [[4, 5, 6, 0]]]]


def test_every_half_but_nan_keeps_its_bits(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = np.where(np.isnan(halves), 0, halves)
    result = gpu.reshape(device.upload_texture(halves.reshape(4, 16, 32, 32), "f16"), (256, 256))
    np.testing.assert_array_equal(result.texels().ravel().view(np.uint16), halves.view(np.uint16))


@pytest.mark.parametrize(
    ("axis", "shape"), [(0, (1, 120)), (1, (2, 60)), (2, (6, 20)), (4, (120, 1)), (-1, (24, 5))]
)
def test_flatten(device, axis, shape):
    values = np.arange(120).reshape(2, 3, 4, 5)
    texture = device.upload_texture(values, "f32", transpose=(0, 2, 3, 1))
    np.testing.assert_array_equal(gpu.flatten(texture, axis).values(), values.reshape(shape))
    np.testing.assert_array_equal(texture.values(), values)
    assert gpu.flatten(texture).shape == (2, 60)


@pytest.mark.parametrize("shape", [(5,), (4, -1), (-1, -1), (-2, -3), (0, -1), ()], ids=str)
def test_a_shape_of_another_size_is_refused(device, shape):
    with pytest.raises(InvalidValueError, match=r"cannot reshape \(2, 3\)"):
        gpu.reshape(device.empty_texture((2, 3), "f32"), shape)


def test_other_bad_arguments_are_refused(device):
    texture = device.empty_texture((2, 3), "f32")
    with pytest.raises(InvalidValueError, match="1 to 4 axes"):
        gpu.reshape(texture, (1, 1, 1, 2, 3))
    with pytest.raises(InvalidValueError, match="from -2 to 2"):
        gpu.flatten(texture, 3)
    with pytest.raises(InvalidTypeError, match="not Buffer"):
        gpu.flatten(device.empty((2, 3), "f32"))
