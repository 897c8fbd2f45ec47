"""One tensor of a checkpoint: what its headers say, and how to read it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conversions import BlockFormat, BlockTensor
from conversions._arrays import Array
from conversions._blocks.tensor import from_parts
from conversions._files.mapped_file import Fetch, FileSpan, all_but
from conversions._files.schema import located, tensor_label
from conversions._files.tensor_parts import Tensor
from conversions._layouts.parts import TensorParts
from conversions._layouts.stack_layout import PLAIN, Decoding
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import StoredTensor, StoredWeight
from conversions.checkpoints._layout_detection import AS_STORED
from dtypes import DataType, FloatFormat, NumberFormat, element_layout, number_format

_EXTRAS = {suffix for layout in LAYOUTS.values() for suffix in layout.extras}
_CALIBRATED = tuple(suffix for suffix in _EXTRAS if "scale" in suffix or "zero_point" in suffix)


class TensorInfo(NamedTuple):
    """What a checkpoint's headers say about one tensor.

    Attributes:
        format: The name of its type or block format, such as "BFloat16", "nvfp4" or "q4_k".
        dtype: The type or block format of `checkpoint[name]`. It is Float for a format that no
            BlockTensor holds, whose values are decoded on reading.
        shape: The shape of its values.
        nbytes: The bytes that it takes in the files, with all its parts.
        file: The shard that holds its elements.
        layout: Whose convention it follows, or "plain" if it needs none.
    """

    format: str
    dtype: DataType | NumberFormat | BlockFormat
    shape: tuple[int, ...]
    nbytes: int
    file: Path
    layout: str


def build_tensor(
    decoding: Decoding, start: tuple[int, ...] = (), any_scales: bool = False
) -> Tensor:
    """The tensor that a decoding stands for.

    Args:
        start: The index of a band's first value.
        any_scales: Take even a NaN scale from which the stack gets finite values.
    """
    if not isinstance(parts := decoding.build(), TensorParts):
        return parts
    if (layout := LAYOUTS[decoding.layout]).hides_nan and not any_scales:
        parts.refuse_nan_scales(layout.misread_nan, AS_STORED, start)
    tensor = from_parts(parts)
    is_flattened = isinstance(decoding.format, str)
    return tensor.dequantize().reshape(decoding.shape) if is_flattened else tensor


class ModelTensor:
    """A stored weight, whose decoding `detect` finds when it is first needed.

    Attributes:
        elements: How its file lists its codes or values.
        stored: The same for all its parts, with the elements first.
    """

    def __init__(self, weight: StoredWeight, detect: Callable[[StoredWeight], Decoding]) -> None:
        self.name, self.weight, self._detect = weight.name, weight, detect
        self.elements = weight.parts[weight.data]
        self.stored = list({weight.data: self.elements, **weight.parts}.values())

    def naming(self) -> AbstractContextManager[None]:
        """Put its file and name before the message of any of our errors."""
        return located(f"{self.elements.file}: {tensor_label(self.name)}")

    def _decoding(self, fetch: Fetch) -> Decoding:
        parts = self.weight.parts.items()
        fetched = {suffix: x._replace(read=partial(x.read, fetch)) for suffix, x in parts}
        return self._detect(replace(self.weight, parts=fetched))

    @cached_property
    def info(self) -> TensorInfo:
        with self.naming():
            fmt, shape, _, layout = self._decoding(all_but(self.elements.span))
        label, dtype = (fmt, DataType.Float) if isinstance(fmt, str) else (fmt.name, fmt)
        nbytes = sum(part.nbytes for part in self.stored)
        return TensorInfo(label, dtype, shape, nbytes, self.elements.file, layout)

    def read(self, fetch: Fetch = FileSpan.read, any_scales: bool = False) -> Tensor:
        """What `checkpoint[name]` gives, by default as a copy."""
        with self.naming():
            return build_tensor(self._decoding(fetch), any_scales=any_scales)

    def float_values(self) -> Array:
        """An array of floats as it is stored, or another stack's weight as float32."""
        tensor = self.read()
        return tensor.dequantize() if isinstance(tensor, BlockTensor) else np.asarray(tensor)

    @property
    def size(self) -> int:
        return prod(self.info.shape)

    @property
    def calibration(self) -> list[StoredTensor]:
        """What lies with it and leaves its values alone, such as the scale of its layer's input."""
        return [part for part in self.stored[1:] if part.name.endswith(_CALIBRATED)]

    @property
    def is_foreign(self) -> bool:
        """Whether it is quantized in another stack's way."""
        return self.info.layout != PLAIN

    @property
    def is_quantized(self) -> bool:
        """Whether it is stored as blocks or codes, and not as an array of its values."""
        return self.is_foreign or self.elements.is_typed

    @property
    def is_narrow(self) -> bool:
        """Whether it is an array of floats of at most 8 bits, with no scales."""
        is_floats = not self.is_foreign and not self.why_not_floats
        return is_floats and number_format(self.info.dtype).bits <= 8

    @property
    def is_transposed(self) -> bool:
        """Whether the model's own float parameter has its last two axes the other way round."""
        swaps_axes = self.is_foreign and LAYOUTS[self.info.layout].swaps_axes
        return swaps_axes and not self.name.endswith("weight")

    @property
    def why_not_floats(self) -> str | None:
        """Why it is neither an array of real floats nor another stack's weight, or else None."""
        if self.is_foreign:
            return None
        if not isinstance(dtype := self.info.dtype, BlockFormat):
            layout = element_layout(dtype)
            if layout.is_complex or not isinstance(layout.format, FloatFormat):
                return f"not real floats ({dtype.name})"
        return f"already quantized ({dtype.name})" if self.is_quantized else None
