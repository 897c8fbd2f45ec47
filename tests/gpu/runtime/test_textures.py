"""Images and texture arrays, and their layout on the host."""

import itertools

import numpy as np
import pytest

import gpu
from dtypes import DataType, InvalidTypeError, InvalidValueError

SHAPES = [(1,), (9,), (2, 3), (3, 8), (5, 2, 3), (2, 3, 4, 5), (3, 1, 2, 1)]


def place(stored_shape, position):
    """Paddle-Lite's rule for one value: (slice, y, x, lane)."""
    a, b, c, d = (0, 0, 0, *position)[-4:]
    if len(position) == 4:
        run = a * stored_shape[3] + d
        return run // 4, b, c, run % 4
    return (b // 4, c, d, b % 4) if len(position) == 3 else (0, c, d // 4, d % 4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_host_layout_puts_every_value_in_its_place(shape):
    values = np.arange(1, np.prod(shape) + 1).reshape(shape)
    for transpose in itertools.permutations(range(len(shape))):
        stored = values.transpose(transpose)
        places = np.array([place(stored.shape, position) for position in np.ndindex(stored.shape)])
        expected = np.zeros((*(places.max(axis=0)[:3] + 1), 4), values.dtype)
        expected[tuple(places.T)] = stored.ravel()
        texels = gpu.to_texels(values, transpose=transpose)
        np.testing.assert_array_equal(texels, expected, strict=True)
        np.testing.assert_array_equal(gpu.from_texels(texels, shape, transpose=transpose), values)


def test_ragged_and_masked_arrays_are_refused():
    with pytest.raises(InvalidValueError, match="do not form an array"):
        gpu.from_texels([[1], [1, 2]], 3)
    with pytest.raises(InvalidTypeError, match="masked"):
        gpu.to_texels(np.ma.array([1, 2], mask=[False, True]))


def test_texels_of_another_shape_are_refused():
    with pytest.raises(InvalidValueError, match=r"needs \(1, 2, 2, 4\)"):
        gpu.from_texels(np.zeros((1, 2, 1, 4)), (2, 5))


@pytest.mark.parametrize("channel", [np.float32, np.float16])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_travel_both_ways(device, shape, channel):
    values = np.random.default_rng(1).normal(size=shape)
    rounded = values.astype(channel)
    transpose = tuple(reversed(range(len(shape))))
    texture = device.upload_texture(values, channel, transpose=transpose)
    texels = gpu.to_texels(rounded, transpose=transpose)
    np.testing.assert_array_equal(texture.texels(), texels, strict=True)
    assert texture.extent == texels.shape[2::-1]
    assert texture.transpose == transpose
    for memory in (texture, device.upload_image(values, channel)):
        assert memory.shape == shape
        np.testing.assert_array_equal(memory.values(), rounded.astype(np.float32), strict=True)
    for memory in (device.empty_texture(shape, channel), device.empty_image(shape, channel)):
        assert not memory.texels().any()


def test_an_image_has_a_row_of_texels_for_each_row(device):
    image = device.upload_image([[[1, 2, 3, 4, 5]], [[6, 7, 8, 9, 10]]], "half")
    assert (image.extent, image.dtype) == ((2, 2), DataType.Half)
    assert image.texels().tolist() == [[[1, 2, 3, 4], [5, 0, 0, 0]], [[6, 7, 8, 9], [10, 0, 0, 0]]]


def test_what_cannot_be_a_texture_is_refused(device):
    limits = device.limits
    for shape in [(), (0,), (2, 0)]:
        for make in (device.empty_texture, device.empty_image):
            with pytest.raises(InvalidValueError, match="cannot have shape"):
                make(shape, "f32")
    with pytest.raises(InvalidValueError, match="1 to 4 axes"):
        device.empty_texture((1,) * 5, "f32")
    with pytest.raises(InvalidValueError, match=r"an order of \(0, 1\)"):
        device.empty_texture((2, 2), "f32", transpose=(1, 1))
    with pytest.raises(InvalidTypeError, match="Float or Half, not FP8"):
        device.upload_image([1.0], "fp8")
    for shape in [(4 * limits.image_width + 1,), (limits.image_height + 1, 1)]:
        with pytest.raises(InvalidValueError, match="texels"):
            device.empty_image(shape, "f32")
    with pytest.raises(InvalidValueError, match="texels"):
        device.empty_texture((4 * limits.texture_slices + 1, 1, 1), "f32")
