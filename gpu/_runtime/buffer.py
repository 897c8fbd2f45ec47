"""Typed device memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import conversions
from conversions._internal import Rows, Shape
from dtypes import DataType, NumberFormat
from gpu._runtime.backend import Handle

if TYPE_CHECKING:
    from gpu._runtime.protocol import Device


class Buffer:
    """Values of one type in a device's memory, row by row, as `conversions.encode` gives them.

    `Device.upload`, `Device.upload_codes` and `Device.empty` make buffers. The memory is freed
    when the last reference goes.
    """

    def __init__(self, device: Device, storage: Rows, handle: Handle) -> None:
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
