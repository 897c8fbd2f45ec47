"""Runs the host's codecs and another's on the same values, and compares every bit."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import conversions
from conversions import BlockFormat, BlockTensor
from conversions._internal import Box, boxes, largest_magnitude, loss_of, plan_quantize
from conversions.checkpoints import Loss
from conversions.testing import explain
from dtypes import ElementLayout, byte_count
from gpu._kernels.block_buffer import BlockBuffer
from gpu._kernels.encode_decode import decode, encode
from gpu._kernels.quantize_buffer import quantize
from gpu._runtime import Buffer, Device

Array: TypeAlias = NDArray[Any]
Options: TypeAlias = dict[str, Any]

PIECE = 1 << 21  # values


def _pieces(shape: tuple[int, ...], block: tuple[int, ...]) -> Iterator[Box]:
    """Indices that cover a shape in pieces of whole blocks and whole packed words."""
    *leading, last = block or (1,) * len(shape)
    return boxes(shape, (*leading, math.lcm(last, 64)), PIECE)


class Result(NamedTuple):
    """What one side made of some values, and a function that encodes them again, for timing."""

    encoded: Array | BlockTensor
    decoded: Array
    encode: Callable[[], object]


def _on_engine(engine: str, values: Array, fmt: Any, options: Options) -> Result:
    """Encode and decode on one of the host's engines."""
    convert = conversions.quantize if isinstance(fmt, BlockFormat) else conversions.encode

    def run() -> Array | BlockTensor:
        return convert(values, fmt, engine=engine, **options)

    if isinstance(encoded := run(), BlockTensor):
        return Result(encoded, encoded.dequantize(engine=engine), run)
    decoded = conversions.decode(encoded, fmt, count=values.shape[-1], engine=engine)
    return Result(encoded, decoded, run)


def _on_device(device: Device, values: Array, fmt: Any, options: Options, to: Any) -> Result:
    """Encode and decode on a device. The values go there as they are, NaN payloads included."""
    source = device.upload_codes(values.view(f"u{values.itemsize}"), values.dtype)
    convert = quantize if isinstance(fmt, BlockFormat) else encode

    def run() -> Buffer | BlockBuffer:
        return convert(source, fmt, **options)

    encoded = run()
    return Result(encoded.read(), decode(encoded, to=to).read(), run)


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _same(ours: Array | BlockTensor, theirs: Array | BlockTensor) -> bool:
    if isinstance(ours, BlockTensor) or isinstance(theirs, BlockTensor):
        return bool(ours == theirs)
    return np.array_equal(_bytes(ours), _bytes(theirs))


def _rate(result: Result, count: int) -> float:
    """Values a second. The call that made the result has compiled what this one needs."""
    start = time.perf_counter()
    result.encode()
    return count / max(time.perf_counter() - start, 1e-9)


def _encode_fault(values: Array, theirs: Result, fmt: Any, options: Options) -> dict[str, Any]:
    found = explain(values, theirs.encoded, fmt, exact_nan=True, **options)
    fault: dict[str, Any] = {"stage": "encode", "causes": found.causes}
    for first in found.differences[:1]:
        fault |= {"part": first.part, "index": first.index, "input": first.input}
        fault |= {"expected": first.expected_code, "observed": first.observed_code}
    return fault


def _decode_fault(values: Array, ours: Result, theirs: Result) -> dict[str, Any]:
    expected, observed = (_bytes(side.decoded).reshape(values.size, -1) for side in (ours, theirs))
    first = int(np.argmax((expected != observed).any(axis=1)))
    return {
        "stage": "decode",
        "causes": [],
        "part": "element",
        "index": tuple(map(int, np.unravel_index(first, values.shape))),
        "input": float(values.ravel()[first]),
        "expected": int.from_bytes(expected[first].tobytes(), "little"),
        "observed": int.from_bytes(observed[first].tobytes(), "little"),
    }


@dataclass
class Comparison:
    """One format's totals over a file.

    Attributes:
        rival: A device, the name of a second engine, or None if there is neither.
        compared: How many values went through both sides.
        faults: The first difference in each tensor that has one.
        refusals: By tensor, why this format could not take it.
    """

    format: ElementLayout | BlockFormat
    options: Options
    rival: Device | str | None
    loss: Loss = field(default_factory=Loss)
    packed_bytes: int = 0
    compared: int = 0
    host_rate: float | None = None
    rival_rate: float | None = None
    faults: dict[str, dict[str, Any]] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    _timed_size: int = 0

    @property
    def spec(self) -> Any:
        """The format as the codecs take it."""
        return self.format.dtype if isinstance(self.format, ElementLayout) else self.format

    def add(self, name: str, tensor: Array, advance: Callable[[int], None]) -> None:
        """Compare a tensor, a piece at a time, and add it to the totals."""
        tensor, fmt, options = np.atleast_1d(tensor), self.format, self.options
        block: tuple[int, ...] = ()
        if isinstance(fmt, BlockFormat):
            if refusal := self._why_refused(tensor, fmt):
                self.refusals[name] = refusal
                return advance(tensor.size)
            block = fmt.block_shape(tensor.shape, options.get("axis", -1))
            if fmt.has_global_scale and len(list(_pieces(tensor.shape, block))) > 1:
                options = options | {"global_scale": self._global_scale(tensor, fmt)}
            self.packed_bytes += 4 * fmt.has_global_scale
        for piece in _pieces(tensor.shape, block):
            values = np.ascontiguousarray(tensor[piece], tensor.dtype.newbyteorder("="))
            ours, theirs = self.compare(name, values, options, [part.start for part in piece])
            self._count(values, ours, theirs)
            advance(values.size)
        return None

    def compare(
        self, name: str, values: Array, options: Options, origin: list[int]
    ) -> tuple[Result, Result | None]:
        """Run both sides on values that start at this index of a tensor, and note a difference."""
        fmt, ours = self.spec, _on_engine(conversions.engines()[0], values, self.spec, options)
        if self.rival is None:
            return ours, None
        if isinstance(self.rival, str):
            theirs = _on_engine(self.rival, values, fmt, options)
        else:
            theirs = _on_device(self.rival, values, fmt, options, ours.decoded.dtype)
        self.compared += values.size
        if name in self.faults:
            return ours, theirs
        if not _same(ours.encoded, theirs.encoded):
            self.faults[name] = _encode_fault(values, theirs, fmt, options)
        elif not _same(ours.decoded, theirs.decoded):
            self.faults[name] = _decode_fault(values, ours, theirs)
        if (fault := self.faults.get(name, {})).get("part") == "element":
            fault["index"] = tuple(map(sum, zip(fault["index"], origin, strict=False)))
        else:
            fault.pop("index", None)  # a scale's would count from the start of the piece
        return ours, theirs

    def _count(self, values: Array, ours: Result, theirs: Result | None) -> None:
        if isinstance(tensor := ours.encoded, BlockTensor):
            self.loss += loss_of(values, ours.decoded, tensor)
            self.packed_bytes += tensor.nbytes - 4 * tensor.format.has_global_scale
        elif isinstance(self.format, ElementLayout):
            self.loss += loss_of(values, ours.decoded, self.format.format)
            row = values.shape[-1]
            self.packed_bytes += values.size // row * byte_count(row, self.format.dtype)
        if values.size > self._timed_size:
            self._timed_size, self.host_rate = values.size, _rate(ours, values.size)
            self.rival_rate = _rate(theirs, values.size) if theirs else None

    def _why_refused(self, tensor: Array, fmt: BlockFormat) -> str | None:
        if not -tensor.ndim <= (axis := self.options.get("axis", -1)) < tensor.ndim:
            return f"has no axis {axis}"
        if plan_quantize(fmt).shares_a_scale and not np.isfinite(largest_magnitude(tensor)):
            return "has NaN or Inf, which would spoil the scale of the whole tensor"
        return None

    def _global_scale(self, tensor: Array, fmt: BlockFormat) -> object:
        """The whole tensor's, which its pieces must share."""
        recipe = self.options.get("recipe")
        return conversions.quantize([largest_magnitude(tensor)], fmt, recipe=recipe).global_scale
