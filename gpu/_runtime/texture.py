"""Images and texture arrays: device memory that kernels read and write by texel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dtypes import DataType, InvalidTypeError, Spec, element_layout
from gpu._runtime.backend import Handle
from gpu._runtime.shapes import Shape
from gpu._runtime.texels import TexelLayout, from_texels, image_texel_shape, rows_from_texels

if TYPE_CHECKING:
    from gpu._runtime.protocol import Device

CHANNEL_TYPES: dict[DataType, np.dtype[Any]] = {
    DataType.Float: np.dtype(np.float32),
    DataType.Half: np.dtype(np.float16),
}


def texel_type(dtype: Spec) -> DataType:
    """Resolve the type of a texel's channels."""
    layout = element_layout(dtype)
    if not isinstance(layout.dtype, DataType) or layout.dtype not in CHANNEL_TYPES:
        raise InvalidTypeError(
            f"images and textures hold Float or Half, not {layout.name}; use a buffer for that"
        )
    return layout.dtype


class _Texels:
    """What images and textures share."""

    def __init__(
        self, device: Device, shape: Shape, texel_shape: Shape, dtype: DataType, handle: Handle
    ) -> None:
        self._device = device
        self._shape = shape
        self._texel_shape = texel_shape
        self._dtype = dtype
        self._handle = handle

    @property
    def device(self) -> Device:
        """The device that holds the memory."""
        return self._device

    @property
    def dtype(self) -> DataType:
        """The type of each channel: Float or Half."""
        return self._dtype

    @property
    def shape(self) -> Shape:
        """The shape of the values."""
        return self._shape

    @property
    def extent(self) -> Shape:
        """Width and height in texels, then a texture's slices: a grid of one thread a texel."""
        return self._texel_shape[-2::-1]

    def texels(self) -> NDArray[Any]:
        """Copy the texels to the host as float32 or float16, spare lanes included."""
        texels = np.empty(self._texel_shape, CHANNEL_TYPES[self._dtype])
        self._device._read_texels(self._handle, texels)
        return texels

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._dtype} {self._shape} on {self._device.name}>"


class Image(_Texels):
    """A 2-D image of four-channel texels (`image2d_t`, `texture2d`).

    Each row of the values, along the last axis, is one row of texels.
    """

    def __init__(self, device: Device, shape: Shape, dtype: DataType, handle: Handle) -> None:
        super().__init__(device, shape, image_texel_shape(shape), dtype, handle)

    def values(self) -> NDArray[np.float32]:
        """Copy the values to the host."""
        return rows_from_texels(self.texels(), self._shape).astype(np.float32)


class Texture(_Texels):
    """A tensor of rank 1 to 4 in an array of 2-D images (`image2d_array_t`, `texture2d_array`).

    The values lie where `to_texels` puts them.
    """

    def __init__(
        self, device: Device, layout: TexelLayout, dtype: DataType, handle: Handle
    ) -> None:
        super().__init__(device, layout.shape, layout.texel_shape, dtype, handle)
        self._transpose = layout.transpose

    @property
    def transpose(self) -> Shape:
        """Stored axis `i` is the tensor's axis `transpose[i]`."""
        return self._transpose

    def values(self) -> NDArray[np.float32]:
        """Copy the values to the host."""
        values = from_texels(self.texels(), self._shape, transpose=self._transpose)
        return values.astype(np.float32, copy=False)
