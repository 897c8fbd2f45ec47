"""Reading a tensor's values a band of whole rows at a time, which bounds the memory in use."""

from collections.abc import Iterator
from math import lcm
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from conversions import BlockTensor, EncodedArray, decode
from conversions._arrays import Array, Box, boxes
from conversions._blocks.quantizer import largest_magnitude
from conversions._files.mapped_file import all_but
from conversions._layouts.gguf import GGUF
from conversions.checkpoints._gguf_files import gguf_rows
from conversions.checkpoints._model_tensor import ModelTensor, build_tensor
from dtypes import DataType, Spec

BAND = 1 << 21  # values
_REPACKED: set[object] = set()  # the kinds of tensor that are known to need reading whole


def outline_of(tensor: ModelTensor, any_scales: bool = False) -> tuple[Array | BlockTensor, bool]:
    """The tensor, and whether it has zeros in place of its elements, which then stay in the file.

    The zeros take no memory, and a band of the real elements can later take their place. That is
    done for a tensor of several bands, if it keeps its elements as they are stored.
    """
    info, span = tensor.info, tensor.elements.span
    kind = info.layout, info.format, tensor.elements.dtype, len(info.shape)
    if tensor.size > BAND and kind not in _REPACKED:
        found = tensor.read(fetch := all_but(span), any_scales)
        # A band of a single row of blocks need not start on a byte.
        kept = found.data if isinstance(found, BlockTensor) and len(info.shape) > 1 else found
        is_whole = isinstance(kept, np.ndarray) and kept.nbytes == span.size
        if is_whole and np.may_share_memory(kept, fetch(span)) and np.asarray(kept).flags["C"]:
            return cast(Array | BlockTensor, found), True
        _REPACKED.add(kind)
        del found, kept  # before as much memory is taken again
    whole = tensor.read(any_scales=any_scales)
    return whole.decode() if isinstance(whole, EncodedArray) else whole, False


class Bands:
    """Reads one tensor of a checkpoint in bands.

    Attributes:
        shape: That of the values, with the last two axes swapped if it is `transposed`. A scalar
            has one axis.
        alignment: What a band's start must be a multiple of, on each axis.
    """

    def __init__(self, tensor: ModelTensor, transposed: bool = False) -> None:
        self._tensor, self._transposed = tensor, transposed
        self.shape = self._stored_shape = tensor.info.shape or (1,)
        self.alignment = (1,) * len(self.shape)
        # GGUF's rows stand alone, so even those that only its own package decodes come in bands.
        self._in_gguf = tensor.info.layout == GGUF
        # BFloat16 is read as bits: importing ml_dtypes takes as long as converting a small model.
        self._is_bits = tensor.info.dtype is DataType.BFloat16
        if not (self._in_gguf or self._is_bits):
            self._outline, self._is_in_file = outline_of(tensor)
            outline = self._outline
            if isinstance(outline, BlockTensor) and not isinstance(outline.format.block_size, str):
                self.alignment = outline.format.block_shape(outline.shape, outline.axis)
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

    def _from_file(self, box: Box, item: DTypeLike) -> Array:
        """A band's elements as they are stored, in rows of items of this type."""
        rows = [side.stop - side.start for side in box[:-1]]
        data = self._tensor.elements.span.band(box, self._stored_shape)
        return data.view(item).reshape(*rows, -1)

    def stored(self, box: Box) -> Array | BlockTensor:
        """A band with its codes and scales, if it has any."""
        if self._in_gguf:
            decoding, start = gguf_rows(self._tensor.weight, box[:-1]), tuple(x.start for x in box)
            return cast(Array | BlockTensor, build_tensor(decoding, start))
        if self._is_bits:
            return decode(self._from_file(box, np.uint16), DataType.BFloat16)
        if not isinstance(outline := self._outline, BlockTensor):
            items = np.atleast_1d(outline)
            return self._from_file(box, items.dtype) if self._is_in_file else items[box]
        band = outline[box] if outline.shape else outline
        if self._is_in_file:
            vars(band)["data"] = self._from_file(box, np.uint8)
        return band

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
        bits = self._from_file(box, np.uint16)
        ends = np.array([bits.max(), bits.view(np.int16).max()]).astype(np.uint16)
        return float(np.abs(decode(ends, DataType.BFloat16)).max())
