"""`flatten` and `reshape` on texture arrays, and their NumPy reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conversions._internal import as_integers
from dtypes import Array, DataType, InvalidValueError, Struct, numpy_dtype
from dtypes._internal import check_instance, check_integer
from gpu._library import combine_sources, library_source
from gpu._runtime import Shape, ShapeLike, Texture, ceil_div, to_texels

_RANK = 4
_GROUP_SIDE = 8
_FIELDS = ("input_shape", "input_transpose", "output_shape", "output_transpose")
_PARAMETERS = Struct("ReshapeParameters", dict.fromkeys(_FIELDS, Array(DataType.Int32, _RANK)))


def reshape(
    texture: Texture, shape: ShapeLike, *, transpose: Sequence[int] | None = None
) -> Texture:
    """Copy a texture's values, in row-major order, into a new texture of `shape`, on its device.

    One size may be -1. `transpose` is the order in which the result stores its axes. The
    result's spare lanes are zero.
    """
    device, shape = _checked_texture(texture).device, _resolved_shape(shape, texture)
    result = device.empty_texture(shape, texture.dtype, transpose=transpose)
    language = device.language
    source = combine_sources(language, _PARAMETERS.declaration(language), library_source("reshape"))
    fields = dict(zip(_FIELDS, (*_as_rank_4(texture), *_as_rank_4(result)), strict=True))
    width, height, slices = result.extent
    device.compile(source).kernel("reshape")(
        texture,
        result,
        _PARAMETERS.pack(fields, language),
        np.uint32(len(texture.shape)),
        np.uint32(len(result.shape)),
        grid=(*(ceil_div(side, _GROUP_SIDE) * _GROUP_SIDE for side in (width, height)), slices),
        group=(_GROUP_SIDE, _GROUP_SIDE),
    )
    return result


def flatten(texture: Texture, axis: int = 1) -> Texture:
    """Reshape a texture to a matrix: the axes before `axis` make its rows, the rest its columns."""
    shape = _checked_texture(texture).shape
    axis = check_integer(axis, f"an axis of shape {shape}", -len(shape), len(shape))
    return reshape(texture, (math.prod(shape[:axis]), -1))


def reshape_reference(
    texture: Texture, shape: ShapeLike, *, transpose: Sequence[int] | None = None
) -> NDArray[Any]:
    """Compute with NumPy the texels that `reshape` must give for the same arguments."""
    values = _checked_texture(texture).values().reshape(_resolved_shape(shape, texture))
    return to_texels(values, transpose=transpose).astype(numpy_dtype(texture.dtype))


def _checked_texture(texture: object) -> Texture:
    return check_instance(texture, Texture, "expected a gpu.Texture from Device.upload_texture")


def _resolved_shape(shape: ShapeLike, texture: Texture) -> Shape:
    """Replace a -1 with the size that keeps the number of values."""
    sizes = as_integers(shape, "shape")
    count = math.prod(texture.shape)
    known = math.prod(size for size in sizes if size != -1)
    resolved = tuple(count // known if size == -1 and known else size for size in sizes)
    if sizes.count(-1) > 1 or math.prod(resolved) != count or any(size < 0 for size in resolved):
        raise InvalidValueError(
            f"cannot reshape {texture.shape} to {sizes}: the sizes must multiply to {count}, "
            "and at most one may be -1"
        )
    return resolved


def _as_rank_4(texture: Texture) -> tuple[Shape, Shape]:
    """Give the shape and transpose with leading axes of size 1 that stay in place."""
    padding = _RANK - len(texture.shape)
    moved = (axis + padding for axis in texture.transpose)
    return (1,) * padding + texture.shape, (*range(padding), *moved)
