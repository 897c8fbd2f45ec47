"""Runs the host's codecs and another's on the same values, and compares every bit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import conversions
from conversions import BlockFormat, BlockTensor
from conversions._internal import boxes, loss_of, plan_quantize
from conversions.checkpoints import Loss
from conversions.testing import edge_values, explain
from dtypes import DataType, InvalidValueError, NumberFormat, byte_count, number_format
from gpu._kernels.block_buffer import BlockBuffer
from gpu._kernels.encode_decode import decode, encode
from gpu._kernels.quantize_buffer import quantize
from gpu._runtime import Buffer, Device

Array: TypeAlias = NDArray[Any]
Options: TypeAlias = dict[str, Any]

PIECE = 1 << 21  # values
_WHOLE_WORDS = 64  # values of any type fill whole packed words


class RoundTrip(NamedTuple):
    """What one side made of some values, and a function that encodes them again, for timing."""

    encoded: Array | BlockTensor
    decoded: Array
    encode: Callable[[], object]


def _on_engine(engine: str, values: Array, fmt: Any, options: Options) -> RoundTrip:
    """Encode and decode on one of the host's engines."""
    convert = conversions.quantize if isinstance(fmt, BlockFormat) else conversions.encode

    def run() -> Array | BlockTensor:
        return convert(values, fmt, engine=engine, **options)

    if isinstance(encoded := run(), BlockTensor):
        return RoundTrip(encoded, encoded.dequantize(engine=engine), run)
    decoded = conversions.decode(encoded, fmt, count=values.shape[-1], engine=engine)
    return RoundTrip(encoded, decoded, run)


def _on_device(device: Device, values: Array, fmt: Any, options: Options, to: Any) -> RoundTrip:
    """Encode and decode on a device. The values go there as they are, NaN payloads included."""
    source = device.upload_codes(values.view(f"u{values.itemsize}"), values.dtype)
    convert = quantize if isinstance(fmt, BlockFormat) else encode

    def run() -> Buffer | BlockBuffer:
        return convert(source, fmt, **options)

    encoded = run()
    return RoundTrip(encoded.read(), decode(encoded, to=to).read(), run)


def _same(ours: Array | BlockTensor, theirs: Array | BlockTensor) -> bool:
    if isinstance(ours, BlockTensor) or isinstance(theirs, BlockTensor):
        return bool(ours == theirs)
    return ours.tobytes() == theirs.tobytes()


def _rate(result: RoundTrip, count: int) -> float:
    """Values a second. The call that made the result has compiled what this one needs."""
    start = time.perf_counter()
    result.encode()
    return count / max(time.perf_counter() - start, 1e-9)


def _encode_fault(values: Array, theirs: RoundTrip, fmt: Any, options: Options) -> dict[str, Any]:
    found = explain(values, theirs.encoded, fmt, exact_nan=True, **options)
    fault: dict[str, Any] = {"stage": "encode", "causes": found.causes}
    for first in found.differences[:1]:
        fault |= {"part": first.part, "index": first.index, "input": first.input}
        fault |= {"expected": first.expected_code, "observed": first.observed_code}
    return fault


def _decode_fault(values: Array, ours: RoundTrip, theirs: RoundTrip) -> dict[str, Any]:
    expected, observed = (side.decoded.view(f"u{side.decoded.itemsize}") for side in (ours, theirs))
    first = np.unravel_index(np.argmax(expected != observed), values.shape)
    return {
        "stage": "decode",
        "causes": [],
        "part": "element",
        "index": tuple(map(int, first)),
        "input": float(values[first]),
        "expected": int(expected[first]),
        "observed": int(observed[first]),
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

    format: DataType | NumberFormat | BlockFormat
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

    def add(self, name: str, tensor: Array, advance: Callable[[int], None]) -> None:
        """Compare a tensor, a piece at a time, and add it to the totals."""
        tensor, fmt, options = np.atleast_1d(tensor), self.format, self.options
        block = (1,) * tensor.ndim
        if not isinstance(fmt, BlockFormat):
            self.packed_bytes += math.prod(tensor.shape[:-1]) * byte_count(tensor.shape[-1], fmt)
        elif (whole := self._quantized(name, tensor, fmt)) is not None:
            self.packed_bytes += whole.nbytes
            block = fmt.block_shape(tensor.shape, whole.axis)
            # Pieces must share the tensor's global scale. Of one piece, each side derives its own.
            if fmt.has_global_scale and tensor.size > PIECE:
                options = options | {"global_scale": whole.global_scale}
        else:
            return advance(tensor.size)
        for piece in boxes(tensor.shape, (*block[:-1], math.lcm(block[-1], _WHOLE_WORDS)), PIECE):
            values = np.ascontiguousarray(tensor[piece], tensor.dtype.newbyteorder("="))
            ours, theirs = self._compare(name, values, options, [part.start for part in piece])
            self._count(values, ours, theirs)
            advance(values.size)
        return None

    def add_edges(self) -> None:
        """Compare the format's edge values, which stay out of the error and the speeds."""
        options = {key: value for key, value in self.options.items() if key != "axis"}
        edges = edge_values(self.format, saturate=options.get("saturate", False))
        self._compare("the edge values", np.ascontiguousarray(edges.real), options, [0, 0])

    def _quantized(self, name: str, tensor: Array, fmt: BlockFormat) -> BlockTensor | None:
        """A whole tensor in blocks. If `quantize` refuses it, the reason is noted instead."""
        if not -tensor.ndim <= (axis := self.options.get("axis", -1)) < tensor.ndim:
            self.refusals[name] = f"has no axis {axis}"
            return None
        try:
            return conversions.quantize(tensor, fmt, **self.options)
        except InvalidValueError as error:
            self.refusals[name] = str(error)
        # If zeros are refused too, the options are at fault, and that error is the caller's.
        conversions.quantize(np.broadcast_to(np.float32(0), tensor.shape), fmt, **self.options)
        if plan_quantize(fmt).shares_a_scale and not np.isfinite(tensor).all():
            self.refusals[name] = "has NaN or Inf, which would spoil the scale of the whole tensor"
        return None

    def _compare(
        self, name: str, values: Array, options: Options, origin: list[int]
    ) -> tuple[RoundTrip, RoundTrip | None]:
        """Run both sides on values that start at this index of a tensor, and note a difference."""
        fmt, ours = self.format, _on_engine(conversions.engines()[0], values, self.format, options)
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

    def _count(self, values: Array, ours: RoundTrip, theirs: RoundTrip | None) -> None:
        into = ours.encoded if isinstance(ours.encoded, BlockTensor) else number_format(self.format)
        self.loss += loss_of(values, ours.decoded, into)
        if values.size > self._timed_size:
            self._timed_size, self.host_rate = values.size, _rate(ours, values.size)
            self.rival_rate = _rate(theirs, values.size) if theirs else None

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the totals, for JSON."""
        is_device = isinstance(self.rival, Device)
        verdict = "not compared" if not self.compared else "pass" if is_device else "engines agree"
        return {
            "format": self.format.name,
            "verdict": "mismatch" if self.faults else verdict,
            "options": self.options,
            "compared": self.compared,
            "packed_bytes": self.packed_bytes,
            **self.loss.to_dict(),
            "host_values_per_second": self.host_rate,
            "device_values_per_second": self.rival_rate if is_device else None,
            "mismatches": [{"tensor": name, **fault} for name, fault in self.faults.items()],
            "skipped": [{"name": name, "reason": why} for name, why in self.refusals.items()],
        }
