"""The rounding options that `encode` and `quantize` share."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtypes import IntFormat, InvalidTypeError, InvalidValueError
from gpu._kernels.jobs import Job, Varying, constant
from gpu._kernels.runs import Form, check_beside
from gpu._runtime import Buffer


class Rounding(NamedTuple):
    """A rounding mode with its source of random bits."""

    mode: str = "nearest_even"
    seed: int | None = None
    offset: int = 0
    bits: Buffer | None = None

    @classmethod
    def checked(
        cls,
        values: Buffer,
        on_host: Callable[..., object],
        mode: str,
        seed: int | None,
        offset: int,
        random_bits: Any,
    ) -> "Rounding":
        """Let the host's function judge the options, on no values, and upload any random bits."""
        no_bits = None if random_bits is None else _emptied(random_bits, values)
        no_values = np.empty(0, np.complex64 if Form.of(values).layout.is_complex else np.float32)
        on_host(no_values, rounding=mode, seed=seed, offset=offset, random_bits=no_bits)
        if random_bits is None:
            fresh = seed is None and mode == "stochastic"
            return cls(mode, secrets.randbits(64) if fresh else seed, offset)
        is_there = isinstance(random_bits, Buffer)
        return cls(mode, bits=random_bits if is_there else _uploaded(random_bits, values))

    def fields(self) -> Job:
        return {
            "mode": constant(self.mode),
            "bits_width": Form.of(self.bits).width if self.bits else 0,
            "seed": Varying(self.seed or 0),
            "offset": Varying(self.offset),
        }

    def host_options(self) -> dict[str, Any]:
        """The options with which the host rounds alike."""
        bits = self.bits.read() if self.bits else None
        return {
            "rounding": self.mode,
            "seed": self.seed,
            "offset": self.offset,
            "random_bits": bits,
        }


def _emptied(bits: object, values: Buffer) -> NDArray[Any]:
    """An empty array of the random bits' type."""
    if not isinstance(bits, Buffer):
        return np.asanyarray(bits).ravel()[:0]
    check_beside(bits, "random_bits", values)
    layout, width, _ = Form.of(bits)
    fmt = layout.format
    if not isinstance(fmt, IntFormat) or fmt.signed or fmt.bits != width or layout.is_packed:
        raise InvalidTypeError(f"random_bits is {layout.name}; use UInt8, UInt16, UInt32 or UInt64")
    if bits.shape != values.shape:
        raise InvalidValueError(
            f"random_bits has shape {bits.shape}; the values need {values.shape}"
        )
    return np.empty(0, f"u{width // 8}")


def _uploaded(random_bits: Any, values: Buffer) -> Buffer:
    bits = np.asarray(random_bits)
    try:
        spread = np.broadcast_to(bits, values.shape)
    except ValueError:
        raise InvalidValueError(
            f"random_bits has shape {bits.shape}; the values need {values.shape}"
        ) from None
    return values.device.upload_codes(spread, bits.dtype)
