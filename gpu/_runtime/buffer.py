"""Typed device memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import conversions
from dtypes import DataType, ElementLayout, InvalidTypeError, InvalidValueError, NumberFormat
from gpu._runtime.backend import Handle
from gpu._runtime.shapes import Shape, as_array, as_shape, ceil_div

if TYPE_CHECKING:
    from gpu._runtime.protocol import Device

_WORD_BITS = 32


@dataclass(frozen=True)
class Storage:
    """How values of one shape and type lie in memory: as `conversions.encode` lays them."""

    shape: Shape
    layout: ElementLayout

    @classmethod
    def of_codes(cls, shape: Shape, layout: ElementLayout, count: int | None) -> Storage:
        """Describe an array of codes, whose rows hold `count` values or else are full."""
        row = shape[-1] if shape else 1
        elements, spare_words = divmod(row, _units_per_element(layout))
        if spare_words:
            raise InvalidValueError(
                f"rows of {row} words do not hold whole {layout.name} elements, "
                f"which take {_units_per_element(layout)} words each"
            )
        most = elements * _values_per_element(layout)
        if count is None:
            return cls((*shape[:-1], most) if shape or layout.is_packed else (), layout)
        (count,) = as_shape((count,), "count")
        fewest = max(0, most - _values_per_element(layout) + 1)
        if not fewest <= count <= most:
            raise InvalidValueError(
                f"count is {count}, but rows of {row} {layout.name} codes "
                f"hold from {fewest} to {most} values"
            )
        return cls((*shape[:-1], count), layout)

    @property
    def count(self) -> int:
        """Values in a row."""
        return self.shape[-1] if self.shape else 1

    @property
    def code_bits(self) -> int:
        """Bits in use in each item of the array of codes."""
        return _WORD_BITS if self.layout.is_packed else self.layout.format.bits

    @property
    def code_type(self) -> np.dtype[Any]:
        """The unsigned integer that holds a code, or a word of packed codes."""
        return np.dtype(f"u{np.min_scalar_type((1 << self.code_bits) - 1).itemsize}")

    @property
    def code_shape(self) -> Shape:
        """The shape of the array of codes."""
        if not self.layout.is_packed:
            return self.shape
        elements = ceil_div(self.count, _values_per_element(self.layout))
        return (*self.shape[:-1], elements * _units_per_element(self.layout))

    @property
    def nbytes(self) -> int:
        """Bytes of all the codes."""
        return math.prod(self.code_shape) * self.code_type.itemsize

    def checked(self, codes: NDArray[Any]) -> NDArray[Any]:
        """Return `codes` in their container, refusing bits that no value accounts for."""
        name, bits = self.layout.name, self.code_bits
        if self.layout.is_packed and codes.itemsize < self.code_type.itemsize:
            raise InvalidTypeError(
                f"{name} codes are uint32 words, not {codes.dtype}; "
                "packed bytes become words with .view(numpy.uint32)"
            )
        if codes.size and (codes.min() < 0 or int(codes.max()) >> bits):
            where = _first_index(codes >> bits != 0)
            raise InvalidValueError(
                f"code {codes[where]} at index {where} does not fit {name}, "
                f"whose codes run from 0 to {(1 << bits) - 1}"
            )
        codes = np.asarray(codes, self.code_type, order="C").reshape(self.code_shape)
        self._check_padding(codes)
        return codes

    def _check_padding(self, codes: NDArray[Any]) -> None:
        """Kernels may read a row's last element whole, so its spare lanes must be zero."""
        used_lanes = self.count % _values_per_element(self.layout)
        if not used_lanes:
            return
        last = np.ascontiguousarray(codes[..., -_units_per_element(self.layout) :])
        bits = np.unpackbits(last.view(np.uint8), axis=-1, bitorder="little")
        stray = bits[..., used_lanes * self.layout.lane_bits :].any(axis=-1)
        if stray.any():
            raise InvalidValueError(
                f"row {_first_index(np.atleast_1d(stray))} has set bits after its {self.count} "
                f"{self.layout.name} values; pad with zeros, or give the full count"
            )


def _values_per_element(layout: ElementLayout) -> int:
    return 1 if layout.is_complex else layout.lanes


def _units_per_element(layout: ElementLayout) -> int:
    """Items of the code array that one element takes."""
    return layout.lanes * layout.lane_bits // _WORD_BITS if layout.is_packed else 1


def _first_index(mask: NDArray[np.bool_]) -> Shape:
    return tuple(int(index) for index in np.unravel_index(mask.argmax(), mask.shape))


def as_code_array(codes: ArrayLike) -> NDArray[Any]:
    """Read `codes` as an array of integers."""
    array = as_array(codes, "codes")
    if array.dtype.kind == "f" and isinstance(codes, list | tuple):
        # NumPy reads a list as floats if it is empty, or has integers on both sides of 2^63.
        items = np.array(codes, object)
        if all(isinstance(item, int) and item >= 0 for item in items.flat):
            return items.astype(np.uint64)
    if array.dtype.kind not in "iu":
        raise InvalidTypeError(
            f"codes must be integers, not {array.dtype}; to encode values, use upload()"
        )
    return array


class Buffer:
    """Values of one type in a device's memory, row by row, as `conversions.encode` gives them.

    `Device.upload`, `Device.upload_codes` and `Device.empty` make buffers. The memory is freed
    when the last reference goes.
    """

    def __init__(self, device: Device, storage: Storage, handle: Handle) -> None:
        self._device = device
        self._storage = storage
        self._handle = handle

    @property
    def device(self) -> Device:
        """The device that holds the memory."""
        return self._device

    @property
    def dtype(self) -> DataType | NumberFormat:
        """The type of the elements."""
        return self._storage.layout.dtype

    @property
    def shape(self) -> Shape:
        """The shape of the values, without the lanes that pad a packed row."""
        return self._storage.shape

    @property
    def nbytes(self) -> int:
        """The size on the device, padding included."""
        return self._storage.nbytes

    def read(self) -> NDArray[Any]:
        """Copy the codes to the host: one for each value, or uint32 words for a packed type."""
        codes = np.empty(self._storage.code_shape, self._storage.code_type)
        if codes.size:
            self._device._read(self._handle, codes.reshape(-1).view(np.uint8))
        return codes

    def values(self) -> NDArray[Any]:
        """Copy the codes to the host and decode them there."""
        count = self._storage.count if self._storage.layout.is_packed else None
        values = conversions.decode(self.read(), self.dtype, count=count)
        return np.asarray(values).reshape(self.shape)

    def __repr__(self) -> str:
        return f"<Buffer {self._storage.layout.name} {self.shape} on {self._device.name}>"
