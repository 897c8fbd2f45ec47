"""Where a tensor's values lie among the four-channel texels of a texture array.

The layout is that of Paddle-Lite's Metal backend. A tensor is transposed, then padded on the
left to the stored shape (A, B, C, D), and one run of values is cut into fours:

    rank   slices         height  width        the run that fills the lanes
    4      ceil(A*D / 4)  B       C            a * D + d
    3      ceil(B / 4)    C       D            b
    1, 2   1              C       ceil(D / 4)  d
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conversions._internal import as_array, as_integers, as_shape
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec, element_layout
from gpu._runtime.backend import Shape, ShapeLike, ceil_div

CHANNELS = 4
MAX_RANK = 4


def texel_type(dtype: Spec) -> DataType:
    """Resolve the type of a texel's channels."""
    layout = element_layout(dtype)
    if layout.dtype is not DataType.Float and layout.dtype is not DataType.Half:
        raise InvalidTypeError(
            f"images and textures hold Float or Half, not {layout.name}; use a buffer for that"
        )
    return layout.dtype


@dataclass(frozen=True)
class TexelLayout:
    """A tensor's shape, and the order in which a texture array stores its axes."""

    shape: Shape
    transpose: Shape

    @classmethod
    def of(cls, shape: ShapeLike, transpose: Sequence[int] | None) -> "TexelLayout":
        """Check a user's shape and transpose."""
        shape = as_shape(shape)
        if not 1 <= len(shape) <= MAX_RANK or 0 in shape:
            raise InvalidValueError(
                f"a texture cannot have shape {shape}: it needs 1 to {MAX_RANK} axes, none empty"
            )
        axes = tuple(range(len(shape)))
        order = axes if transpose is None else as_integers(transpose, "transpose")
        if tuple(sorted(order)) != axes:
            raise InvalidValueError(
                f"transpose {order} does not fit shape {shape}: it must be an order of {axes}"
            )
        return cls(shape, order)

    @property
    def stored_shape(self) -> Shape:
        """The shape after the transpose."""
        return tuple(self.shape[axis] for axis in self.transpose)

    @property
    def texel_shape(self) -> Shape:
        """(slices, height, width, 4)."""
        match self.stored_shape:
            case (batch, height, width, depth):
                return (ceil_div(batch * depth, CHANNELS), height, width, CHANNELS)
            case (depth, height, width):
                return (ceil_div(depth, CHANNELS), height, width, CHANNELS)
            case stored:
                return (1, *image_texel_shape(stored))


def image_texel_shape(shape: Shape) -> Shape:
    """(height, width, 4) of an image that has a row of texels for each row of values."""
    if not shape or 0 in shape:
        raise InvalidValueError(
            f"an image cannot have shape {shape}: it needs at least one axis, none empty"
        )
    return (math.prod(shape[:-1]), ceil_div(shape[-1], CHANNELS), CHANNELS)


def rows_to_texels(values: NDArray[Any]) -> NDArray[Any]:
    """Cut each row into texels, with zeros in the spare lanes."""
    height, width, _ = image_texel_shape(values.shape)
    rows = np.zeros((height, width * CHANNELS), values.dtype)
    rows[:, : values.shape[-1]] = values.reshape(height, -1)
    return rows.reshape(height, width, CHANNELS)


def rows_from_texels(texels: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Undo `rows_to_texels`."""
    return texels.reshape(math.prod(shape[:-1]), -1)[:, : shape[-1]].reshape(shape)


def to_texels(values: ArrayLike, *, transpose: Sequence[int] | None = None) -> NDArray[Any]:
    """Lay a tensor of rank 1 to 4 out as a texture array holds it: (slices, height, width, 4).

    Stored axis `i` is the tensor's axis `transpose[i]`. Spare lanes are zero.
    """
    values = as_array(values, "values")
    layout = TexelLayout.of(values.shape, transpose)
    stored = values.transpose(layout.transpose)
    slices, height, width, _ = layout.texel_shape
    if stored.ndim <= 2:
        return rows_to_texels(stored)[np.newaxis]
    runs = np.moveaxis(stored, 0, 2).reshape(height, width, -1)
    texels = rows_to_texels(runs).reshape(height, width, slices, CHANNELS)
    return np.ascontiguousarray(np.moveaxis(texels, 2, 0))


def from_texels(
    texels: ArrayLike, shape: ShapeLike, *, transpose: Sequence[int] | None = None
) -> NDArray[Any]:
    """Undo `to_texels`, giving the tensor of `shape`."""
    texels = as_array(texels, "texels")
    layout = TexelLayout.of(shape, transpose)
    if texels.shape != layout.texel_shape:
        raise InvalidValueError(
            f"texels have shape {texels.shape}, but a tensor of shape {layout.shape} "
            f"with transpose {layout.transpose} needs {layout.texel_shape}"
        )
    if len(layout.shape) <= 2:
        stored = rows_from_texels(texels, layout.stored_shape)
    else:
        first, height, width, *depth = layout.stored_shape
        run_shape = (height, width, first * math.prod(depth))
        runs = rows_from_texels(np.moveaxis(texels, 0, 2), run_shape)
        stored = np.moveaxis(runs.reshape(height, width, first, *depth), 2, 0)
    return stored.transpose(np.argsort(layout.transpose)).copy()
