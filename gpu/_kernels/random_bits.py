"""A rounding mode and its random bits, as the kernels of `encode` and `quantize` take them."""

from typing import Any, NamedTuple

from conversions._internal import CastOptions, Randomness
from dtypes import IntFormat, InvalidTypeError, InvalidValueError
from gpu._kernels.buffer_checks import check_beside
from gpu._kernels.cuda_arrays import as_buffer
from gpu._kernels.job_launcher import Job, Varying
from gpu._kernels.lane_walk import Lanes
from gpu._runtime import Buffer


class Rounding(NamedTuple):
    """A rounding mode with its source of random bits."""

    options: CastOptions = CastOptions()
    seed: int | None = None
    offset: int = 0
    bits: Buffer | None = None

    @classmethod
    def checked(
        cls, values: Buffer, options: CastOptions, seed: object, offset: object, random_bits: object
    ) -> "Rounding":
        """The seed or bits under the host's rules, with any bits on the values' device."""
        if isinstance(random_bits := as_buffer(random_bits), Buffer):
            Randomness.seeded(options.rounding, seed, offset, has_bits=True)
            _check_bits(random_bits, values)
            return cls(options, bits=random_bits)
        randomness = Randomness.checked(options.rounding, seed, offset, random_bits)
        if (bits := randomness.broadcast_to(values.shape).bits) is None:
            return cls(options, randomness.seed, randomness.offset)
        return cls(options, bits=values.device.upload_codes(bits, bits.dtype))

    def fields(self, count: int) -> Job:
        """The fields for a job of so many values."""
        width = Lanes.of(self.bits).width if self.bits else 0
        fields = rounding_fields(self.options, width, self.seed or 0, self.offset)
        return {**fields, "is_near": self.offset + count <= 1 << 32}

    def host_randomness(self) -> dict[str, Any]:
        """The keywords that give the host the same random bits."""
        bits = self.bits.read() if self.bits else None
        return {"seed": self.seed, "offset": self.offset, "random_bits": bits}


def rounding_fields(options: CastOptions, bits_width: int, seed: int = 0, offset: int = 0) -> Job:
    """A `Rounding` as runs.inc has it."""
    return {
        "mode": options.c_rounding,
        "bits_width": bits_width,
        "seed": Varying(seed),
        "offset": Varying(offset),
        "is_near": False,
    }


def _check_bits(bits: Buffer, values: Buffer) -> None:
    check_beside(bits, "random_bits", values)
    layout, width, *_ = Lanes.of(bits)
    fmt = layout.format
    if not isinstance(fmt, IntFormat) or fmt.signed or fmt.bits != width or layout.is_packed:
        raise InvalidTypeError(f"random_bits is {layout.name}; use UInt8, UInt16, UInt32 or UInt64")
    if bits.shape != values.shape:
        raise InvalidValueError(
            f"random_bits has shape {bits.shape}; the values need {values.shape}"
        )
