"""`Device`, and the memory that it holds. Each names the other, so they share this file."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import conversions
from conversions._internal import CPU, Rows, as_array, as_codes, as_shape, capsule
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec, element_layout, numpy_dtype
from dtypes._internal import check_instance
from gpu._runtime.backend import Allocation, Backend, Limits, Memory, Shape, ShapeLike
from gpu._runtime.program import Program, define_lines
from gpu._runtime.sharing import as_exported
from gpu._runtime.texels import (
    CHANNELS,
    TexelLayout,
    from_texels,
    image_texel_shape,
    rows_from_texels,
    rows_to_texels,
    texel_type,
    to_texels,
)

_CACHED_PROGRAMS = 512
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

# No backend has a buffer of no bytes, so an empty Buffer holds an unused word.
_PLACEHOLDER_BYTES = 4


class Device(Backend):
    """A processor with its own memory that compiles and runs kernels. Get one from `device()`.

    Every call waits until the device has finished, and any thread may make it.
    """

    def __init__(self, name: str, limits: Limits) -> None:
        super().__init__(name, limits)
        self._program = functools.lru_cache(_CACHED_PROGRAMS)(functools.partial(Program, self))

    def upload(self, values: ArrayLike, dtype: Spec, **options: Any) -> Buffer:
        """Encode `values` on the host, with `conversions.encode`'s options, into a new buffer."""
        values = as_array(values, "values")
        storage = self._fitting(Rows(values.shape, element_layout(dtype)))
        return self._buffer(storage, conversions.encode(values, dtype, **options))

    def upload_codes(self, codes: ArrayLike, dtype: Spec, *, count: int | None = None) -> Buffer:
        """Copy ready codes into a new buffer. `count` is the number of values in a packed row."""
        codes = as_codes(codes)
        storage = self._fitting(Rows.of_codes(codes, element_layout(dtype), count))
        # Kernels may read a row's last element whole, so its spare lanes must be zero.
        return self._buffer(storage, storage.zero_padded(storage.checked(codes)))

    def empty(self, shape: ShapeLike, dtype: Spec) -> Buffer:
        """Make a buffer for values of `shape`, with every bit zero."""
        return self._buffer(self._fitting(Rows(as_shape(shape), element_layout(dtype))), None)

    def upload_image(self, values: ArrayLike, dtype: Spec, **options: Any) -> Image:
        """Encode `values` as Float or Half into a new 2-D image, four to a texel, row by row."""
        values = as_array(values, "values")
        shape, dtype = values.shape, texel_type(dtype)
        self._check_texels(image_texel_shape(shape), shape, dtype)
        return Image._of(self, shape, rows_to_texels(_channels(values, dtype, options)))

    def empty_image(self, shape: ShapeLike, dtype: Spec) -> Image:
        """Make a 2-D image of zeros for values of `shape`."""
        shape, dtype = as_shape(shape), texel_type(dtype)
        self._check_texels(image_texel_shape(shape), shape, dtype)
        return Image._of(self, shape, np.zeros(image_texel_shape(shape), numpy_dtype(dtype)))

    def upload_texture(
        self,
        values: ArrayLike,
        dtype: Spec,
        *,
        transpose: Sequence[int] | None = None,
        **options: Any,
    ) -> Texture:
        """Encode a tensor as Float or Half into a new texture array, laid out by `to_texels`."""
        values = as_array(values, "values")
        layout, dtype = TexelLayout.of(values.shape, transpose), texel_type(dtype)
        self._check_texels(layout.texel_shape, layout.shape, dtype)
        texels = to_texels(_channels(values, dtype, options), transpose=layout.transpose)
        return Texture._of(self, layout.shape, texels, transpose=layout.transpose)

    def empty_texture(
        self, shape: ShapeLike, dtype: Spec, *, transpose: Sequence[int] | None = None
    ) -> Texture:
        """Make a texture array of zeros for a tensor of `shape`."""
        layout, dtype = TexelLayout.of(shape, transpose), texel_type(dtype)
        self._check_texels(layout.texel_shape, layout.shape, dtype)
        texels = np.zeros(layout.texel_shape, numpy_dtype(dtype))
        return Texture._of(self, layout.shape, texels, transpose=layout.transpose)

    def compile(self, source: str, defines: Mapping[str, str | int] | None = None) -> Program:
        """Build `source`, in this device's language, with the macros in `defines` set.

        Builds are cached on the device by source and macros.
        """
        check_instance(source, str, "source must be text")
        source = define_lines(defines) + source
        if found := _NOT_TEXT.search(source):
            raise InvalidValueError(f"source has {found[0]!r}, which no compiler reads; remove it")
        return self._program(source)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            f"{self!r} and its memory cannot be pickled or deep-copied; keep what read() gives"
        )

    def __repr__(self) -> str:
        return f"<Device {self.kind}: {self.name}>"

    def _buffer(self, storage: Rows, codes: NDArray[Any] | None) -> Buffer:
        if codes is None or not storage.nbytes:
            return Buffer(self, storage, self._allocate(storage.nbytes or _PLACEHOLDER_BYTES, None))
        data = np.ascontiguousarray(codes, storage.code_type).reshape(-1).view(np.uint8)
        return Buffer(self, storage, self._allocate(data.size, data))

    def _fitting(self, storage: Rows, nbytes: int = 0) -> Rows:
        """Refuse values that no allocation holds. Texels take `nbytes`, with their spare lanes."""
        nbytes, most = nbytes or storage.nbytes, self.limits.allocation_bytes
        if nbytes > most:
            raise InvalidValueError(
                f"{storage.layout.name} values of shape {storage.shape} take {nbytes:,} bytes, but "
                f"{self.name} allocates at most {most:,} at once; split them"
            )
        return storage

    def _check_texels(self, texel_shape: Shape, shape: Shape, dtype: DataType) -> None:
        slices, height, width, _ = (1, *texel_shape)[-4:]
        most = self.limits
        if width > most.image_width or height > most.image_height or slices > most.texture_slices:
            raise InvalidValueError(
                f"shape {shape} needs {width} x {height} x {slices} texels (width, height, "
                f"slices), but {self.name} allows {most.image_width} x {most.image_height} x "
                f"{most.texture_slices}; use another shape, or a buffer"
            )
        nbytes = math.prod(texel_shape) * numpy_dtype(dtype).itemsize
        self._fitting(Rows(shape, element_layout(dtype)), nbytes)


class Buffer(Memory[Device]):
    """Values of one type in a device's memory, row by row, as `conversions.encode` gives them.

    `Device.upload`, `Device.upload_codes` and `Device.empty` make buffers. The memory is freed
    when the last reference goes.
    """

    _kind = "buffer"

    @property
    def nbytes(self) -> int:
        """The size on the device, padding included."""
        return self._storage.nbytes

    def read(self) -> NDArray[Any]:
        """Copy the codes to the host: one for each value, or uint32 words for a packed type."""
        codes = np.empty(self._storage.code_shape, self._storage.code_type)
        if codes.size:
            self.device._read(self._handle, codes.reshape(-1).view(np.uint8))
        return codes

    def values(self) -> NDArray[Any]:
        """Copy the codes to the host and decode them there."""
        return np.asarray(self._encoded().decode()).reshape(self.shape)

    def _encoded(self) -> conversions.EncodedArray:
        count = self._storage.count if self._storage.layout.is_packed else None
        return conversions.EncodedArray(self.read(), self.dtype, count=count)

    @property
    def _allocation(self) -> Allocation:
        """Its place in memory. The address is 0 on a device that shares no memory."""
        return self._handle if isinstance(self._handle, Allocation) else Allocation(0)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device._dlpack_device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Share a CUDA buffer's memory, or copy any buffer to the host if `dl_device` asks so.

        All work on the buffer has finished, so it is ready on whatever `stream`.
        """
        place = dl_device or self.__dlpack_device__()
        if place == (CPU, 0) and copy is not False:
            codes = self.read()
            memory = Allocation(codes.ctypes.data, codes)
        elif place == self.__dlpack_device__() and isinstance(self._handle, Allocation):
            memory = (self.device._buffer(self._storage, self.read()) if copy else self)._handle
        else:
            raise BufferError(
                f"{self!r} cannot be shared with DLPack device {place}: only CUDA buffers share "
                "their memory, on their own GPU; read() and values() copy to the host"
            )
        (shape, strides, _), dtype = as_exported(self._storage)
        flags = {"is_read_only": memory.is_read_only, "is_copy": memory is not self._handle}
        return capsule(memory.address, shape, dtype, place, memory, max_version, strides, **flags)


@dataclass(frozen=True, eq=False, repr=False)
class _Texels(Memory[Device]):
    """What images and textures share."""

    extent: Shape
    """Width and height in texels, then a texture's slices: a grid of one thread a texel."""

    @classmethod
    def _of(cls, device: Device, shape: Shape, texels: NDArray[Any], **fields: Shape) -> Self:
        storage, extent = Rows(shape, element_layout(texels.dtype)), texels.shape[-2::-1]
        return cls(device, storage, device._allocate_texels(texels), extent, **fields)

    def texels(self) -> NDArray[Any]:
        """Copy the texels to the host as float32 or float16, spare lanes included."""
        texels = np.empty((*self.extent[::-1], CHANNELS), numpy_dtype(self.dtype))
        self.device._read_texels(self._handle, texels)
        return texels


class Image(_Texels):
    """A 2-D image of four-channel texels (`image2d_t`, `texture2d`).

    Each row of the values, along the last axis, is one row of texels.
    """

    _kind = "image"

    def values(self) -> NDArray[np.float32]:
        """Copy the values to the host."""
        return rows_from_texels(self.texels(), self.shape).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Texture(_Texels):
    """A tensor of rank 1 to 4 in an array of 2-D images (`image2d_array_t`, `texture2d_array`).

    The values lie where `to_texels` puts them.
    """

    _kind = "texture"
    transpose: Shape
    """Stored axis `i` is the tensor's axis `transpose[i]`."""

    def values(self) -> NDArray[np.float32]:
        """Copy the values to the host."""
        values = from_texels(self.texels(), self.shape, transpose=self.transpose)
        return values.astype(np.float32, copy=False)


def _channels(values: ArrayLike, dtype: DataType, options: dict[str, Any]) -> NDArray[Any]:
    return np.asarray(conversions.encode(values, dtype, **options)).view(numpy_dtype(dtype))
