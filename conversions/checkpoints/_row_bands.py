"""Reading a tensor's values a band of whole rows at a time, which bounds the memory in use."""

from collections.abc import Iterator
from math import lcm
from typing import cast

import numpy as np

from conversions._arrays.chunks import Box, boxes
from conversions._blocks.quantizer import largest_magnitude
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import decode
from conversions._cast.plan import Array
from conversions._layouts.gguf import GGUF
from conversions._layouts.stacks import LAYOUTS
from conversions.checkpoints._checkpoint import Checkpoint, stored_tensors, stored_weight
from conversions.checkpoints._gguf_reader import gguf_rows
from conversions.checkpoints._layout_detection import build_tensor
from conversions.checkpoints._lazy_tensor import LazyTensor
from dtypes import DataType, Spec

BAND = 1 << 21  # values


def is_transposed(checkpoint: Checkpoint, name: str) -> bool:
    """Whether the model's own float parameter has a weight's last two axes the other way round."""
    layout = LAYOUTS.get(checkpoint.info(name).layout)
    return bool(layout and layout.swaps_axes) and not name.endswith("weight")


class Bands:
    """Reads one tensor of a checkpoint in bands.

    Attributes:
        shape: That of the values, with the last two axes swapped if it is `transposed`. A scalar
            has one axis.
        alignment: What a band's start must be a multiple of, on each axis.
    """

    def __init__(self, checkpoint: Checkpoint, name: str, transposed: bool = False) -> None:
        info, self._transposed = checkpoint.info(name), transposed
        self.shape = info.shape or (1,)
        self.alignment = (1,) * len(self.shape)
        # GGUF's rows stand alone, so even those that only its own package decodes come in bands.
        self._in_gguf = stored_weight(checkpoint, name) if info.layout == GGUF else None
        # BFloat16 is read as bits: importing ml_dtypes takes as long as converting a small model.
        self._is_bits = info.dtype is DataType.BFloat16
        self._span = stored_tensors(checkpoint, name)[0].span
        self._tensor = (
            None if self._is_bits or self._in_gguf else LazyTensor(checkpoint, name, BAND)
        )
        tensor = self._tensor and self._tensor.outline
        if isinstance(tensor, BlockTensor) and not isinstance(tensor.format.block_size, str):
            self.alignment = tensor.format.block_shape(tensor.shape, tensor.axis)
        if self._in_gguf or len(self.shape) > 1:
            self.alignment = (*self.alignment[:-1], self.shape[-1])
        if transposed:
            self.shape = (*self.shape[:-2], self.shape[-1], self.shape[-2])
            self.alignment = (*self.alignment[:-2], *self.shape[-2:])

    def boxes(self, *alignments: tuple[int, ...]) -> Iterator[Box]:
        """Bands that cover the tensor in order, and that have these other alignments too."""
        # Once glibc has freed an array this large, it keeps the memory of smaller ones for reuse.
        # Otherwise every band faults in new pages, which takes a quarter of the time.
        np.empty(14 * BAND, np.uint8)
        alignment = [lcm(*sides) for sides in zip(self.alignment, *alignments, strict=True)]
        # A band's values are consecutive only if it has all of each axis after its first long one.
        first = next((axis for axis, side in enumerate(alignment) if side > 1), len(alignment))
        alignment[first + 1 :] = self.shape[first + 1 :]
        return boxes(self.shape, alignment, BAND)

    def stored(self, box: Box) -> Array | BlockTensor:
        """A band with its codes and scales, if it has any."""
        if self._in_gguf:
            start = tuple(side.start for side in box)
            band = build_tensor(GGUF, gguf_rows(self._in_gguf, box[:-1]), start)
            return cast(Array | BlockTensor, band)
        return self._tensor[box] if self._tensor else decode(self._bits(box), DataType.BFloat16)

    def _bits(self, box: Box) -> Array:
        sides = [side.stop - side.start for side in box]
        return self._span.band(box, self.shape).view(np.uint16).reshape(sides)

    def values(self, box: Box, to: Spec = None) -> Array:
        """A band's values: floats exactly, or else dequantized `to` a type."""
        band = self.stored((*box[:-2], box[-1], box[-2]) if self._transposed else box)
        values = np.atleast_1d(band.dequantize(to=to)) if isinstance(band, BlockTensor) else band
        return np.ascontiguousarray(values.swapaxes(-1, -2)) if self._transposed else values

    def largest(self, box: Box) -> float:
        """A band's largest magnitude, which is not finite if any value is not."""
        if not self._is_bits:
            return largest_magnitude(self.values(box))
        # The largest as uint16 is the most negative value, and as int16 the most positive.
        bits = self._bits(box)
        ends = np.array([bits.max(), bits.view(np.int16).max()]).astype(np.uint16)
        return float(np.abs(decode(ends, DataType.BFloat16)).max())
