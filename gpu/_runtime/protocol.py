"""The `Device` protocol: what users call, above the five operations that a backend supplies."""

import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

import conversions
from conversions._internal import Rows, as_array, as_codes
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec, element_layout
from gpu._runtime.backend import EntryPoints, Handle, Language, Limits
from gpu._runtime.buffer import Buffer
from gpu._runtime.program import Program, define_lines
from gpu._runtime.shapes import Shape, ShapeLike, as_shape
from gpu._runtime.texels import TexelLayout, image_texel_shape, rows_to_texels, to_texels
from gpu._runtime.texture import CHANNEL_TYPES, Image, Texture, texel_type

_CACHED_PROGRAMS = 512
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

# Neither OpenCL nor Metal has a buffer of no bytes, so an empty Buffer holds an unused word.
_PLACEHOLDER_BYTES = 4


class Device(ABC):
    """A processor with its own memory that compiles and runs kernels. Get one from `device()`.

    Every call waits until the device has finished, and any thread may make it.
    """

    kind: ClassVar[str]
    """The backend: "opencl", "metal" or "metal-emulator"."""
    language: ClassVar[Language]
    """The language of its kernels: "opencl" or "metal"."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name = name
        self.limits = limits
        self._program = functools.lru_cache(_CACHED_PROGRAMS)(
            lambda source: Program(self, source, self._build(source))
        )

    def upload(self, values: ArrayLike, dtype: Spec, **options: Any) -> Buffer:
        """Encode `values` on the host, with `conversions.encode`'s options, into a new buffer."""
        values = as_array(values, "values")
        storage = Rows(values.shape, element_layout(dtype))
        self._check_allocation(storage.nbytes, storage.shape, storage.layout.name)
        return self._buffer(storage, conversions.encode(values, dtype, **options))

    def upload_codes(self, codes: ArrayLike, dtype: Spec, *, count: int | None = None) -> Buffer:
        """Copy ready codes into a new buffer. `count` is the number of values in a packed row."""
        codes = as_codes(codes)
        storage = Rows.of_codes(codes, element_layout(dtype), count)
        self._check_allocation(storage.nbytes, storage.shape, storage.layout.name)
        # Kernels may read a row's last element whole, so its spare lanes must be zero.
        return self._buffer(storage, storage.zero_padded(storage.checked(codes)))

    def empty(self, shape: ShapeLike, dtype: Spec) -> Buffer:
        """Make a buffer for values of `shape`, with every bit zero."""
        storage = Rows(as_shape(shape), element_layout(dtype))
        self._check_allocation(storage.nbytes, storage.shape, storage.layout.name)
        return self._buffer(storage, None)

    def upload_image(self, values: ArrayLike, dtype: Spec, **options: Any) -> Image:
        """Encode `values` as Float or Half into a new 2-D image, four to a texel, row by row."""
        values = as_array(values, "values")
        shape, dtype = values.shape, texel_type(dtype)
        self._check_image(shape, dtype)
        texels = rows_to_texels(_channels(values, dtype, options))
        return Image(self, shape, dtype, self._allocate_texels(texels))

    def empty_image(self, shape: ShapeLike, dtype: Spec) -> Image:
        """Make a 2-D image of zeros for values of `shape`."""
        shape, dtype = as_shape(shape), texel_type(dtype)
        self._check_image(shape, dtype)
        texels = np.zeros(image_texel_shape(shape), CHANNEL_TYPES[dtype])
        return Image(self, shape, dtype, self._allocate_texels(texels))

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
        return Texture(self, layout, dtype, self._allocate_texels(texels))

    def empty_texture(
        self, shape: ShapeLike, dtype: Spec, *, transpose: Sequence[int] | None = None
    ) -> Texture:
        """Make a texture array of zeros for a tensor of `shape`."""
        layout, dtype = TexelLayout.of(shape, transpose), texel_type(dtype)
        self._check_texels(layout.texel_shape, layout.shape, dtype)
        texels = np.zeros(layout.texel_shape, CHANNEL_TYPES[dtype])
        return Texture(self, layout, dtype, self._allocate_texels(texels))

    def compile(self, source: str, defines: Mapping[str, str | int] | None = None) -> Program:
        """Build `source`, in this device's language, with the macros in `defines` set.

        Builds are cached on the device by source and macros.
        """
        if not isinstance(source, str):
            raise InvalidTypeError(f"source must be text, not {type(source).__name__}")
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

    def _check_allocation(self, nbytes: int, shape: Shape, type_name: str) -> None:
        if nbytes > self.limits.allocation_bytes:
            raise InvalidValueError(
                f"{type_name} values of shape {shape} take {nbytes:,} bytes, but {self.name} "
                f"allocates at most {self.limits.allocation_bytes:,} at once; split them"
            )

    def _check_image(self, shape: Shape, dtype: DataType) -> None:
        if not shape or 0 in shape:
            raise InvalidValueError(
                f"an image cannot have shape {shape}: it needs at least one axis, none empty"
            )
        self._check_texels((1, *image_texel_shape(shape)), shape, dtype)

    def _check_texels(self, texel_shape: Shape, shape: Shape, dtype: DataType) -> None:
        slices, height, width, _ = texel_shape
        most = self.limits
        if width > most.image_width or height > most.image_height or slices > most.texture_slices:
            raise InvalidValueError(
                f"shape {shape} needs {width} x {height} x {slices} texels (width, height, "
                f"slices), but {self.name} allows {most.image_width} x {most.image_height} x "
                f"{most.texture_slices}; use another shape, or a buffer"
            )
        nbytes = math.prod(texel_shape) * CHANNEL_TYPES[dtype].itemsize
        self._check_allocation(nbytes, shape, str(dtype))

    @abstractmethod
    def _allocate(self, nbytes: int, data: NDArray[np.uint8] | None) -> Handle:
        """Make a buffer that holds a copy of `data`, or zeros."""

    @abstractmethod
    def _read(self, handle: Handle, out: NDArray[np.uint8]) -> None:
        """Fill `out` from the start of a buffer."""

    @abstractmethod
    def _allocate_texels(self, texels: NDArray[Any]) -> Handle:
        """Copy (height, width, 4) into an image, or (slices, height, width, 4) into an array."""

    @abstractmethod
    def _read_texels(self, handle: Handle, out: NDArray[Any]) -> None:
        """Fill `out`, shaped as the texels were, from an image or texture array."""

    @abstractmethod
    def _build(self, source: str) -> EntryPoints:
        """Compile `source`, or raise `CompileError`."""


def _channels(values: ArrayLike, dtype: DataType, options: dict[str, Any]) -> NDArray[Any]:
    return np.asarray(conversions.encode(values, dtype, **options)).view(CHANNEL_TYPES[dtype])
