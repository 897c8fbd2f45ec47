"""Our side of every layout: a block tensor's arrays, and the changes that layouts need of them."""

from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, as_bits, at, narrow, packed_shape, widen
from conversions._blocks.format import BlockFormat, block_parts
from conversions._cast.codec import decode, pack, unpack
from dtypes import DataType, InvalidValueError, number_format
from dtypes._internal import Message


def _with_row_length(rows: Array, length: int) -> Array:
    result = np.zeros((*rows.shape[:-1], length), rows.dtype)
    result[..., : rows.shape[-1]] = rows[..., :length]
    return result


class TensorParts(NamedTuple):
    """The attributes of a BlockTensor. They are checked only when one is made of them."""

    data: Array
    scales: Array
    format: BlockFormat
    shape: tuple[int, ...]
    axis: int = -1
    global_scale: np.float32 | Array | None = None
    global_divides: bool = False
    zero_points: Array | None = None
    offsets: Array | None = None

    @staticmethod
    def of(tensor: object) -> "TensorParts":
        return TensorParts(*(getattr(tensor, name) for name in TensorParts._fields))

    def float_scales(self, dtype: object = DataType.Float) -> Array:
        return decode(as_bits(self.scales), self.format.scale, to=dtype)

    def resized(self, shape: tuple[int, ...]) -> "TensorParts":
        """A copy whose rows are cut, or padded with code 0, to the length in this shape."""
        arrays = {
            name: _with_row_length(getattr(self, name), grid[-1])
            for name, (_, grid) in block_parts(self.format, shape, self.axis).items()
        }
        data = _with_row_length(self.data, packed_shape(shape, self.format.element)[-1])
        if shape and (spare := -shape[-1] * number_format(self.format.element).bits % 8):
            data[..., -1] &= 0xFF >> spare
        return self._replace(data=data, shape=shape, **arrays)  # type: ignore[arg-type]

    def transposed(self) -> "TensorParts":
        """The same blocks with the last two axes swapped, so that they run down the columns."""
        (*lead, rows, columns), element = self.shape, self.format.element
        if number_format(element).bits < 8:
            data = pack(unpack(self.data, element, count=columns).mT, element)
        else:
            data = self.data.mT
        return self._replace(
            data=data, scales=self.scales.mT, shape=(*lead, columns, rows), axis=-2
        )

    def directed(self, divides: bool) -> "TensorParts":
        """With a global scale that divides, or that multiplies. Its reciprocal is rounded."""
        if self.global_scale is None or self.global_divides == divides:
            return self
        scale = np.ravel(self.global_scale)
        inverse = narrow(1 / widen(scale))
        if (beyond := scale[np.isinf(inverse)]).size:
            raise InvalidValueError(
                f"the layout needs the reciprocal of the global scale {beyond[0]!s}, which is "
                "beyond float32"
            )
        inverse = inverse.reshape(self.global_scale.shape)
        return self._replace(global_scale=inverse, global_divides=divides)

    def refuse_nan_scales(
        self, types: tuple[DataType, ...], advice: object, start: tuple[int, ...] = ()
    ) -> None:
        """Refuse NaN in scales of these types. `start` is the index of a band's first value."""
        code = number_format(self.format.scale).nan_code
        if self.format.scale in types and (is_nan := as_bits(self.scales) == code).any():
            # Pad the band's grid in front, so that the index is the one in the whole tensor.
            before = self.format.scales_shape(start) if start else (0,) * is_nan.ndim
            is_nan = np.pad(is_nan, [(count, 0) for count in before])
            problem = (
                f"scale code {code} {at(int(is_nan.argmax()), is_nan.shape)} is NaN, but readers "
                "of this layout take it for a number; "
            )
            raise InvalidValueError(Message(problem, advice))
