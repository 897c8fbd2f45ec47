"""The rounding options that `encode` and `quantize` share."""

from typing import Any, NamedTuple

from conversions._internal import ROUNDINGS, randomness, seeded, spread_bits
from dtypes import IntFormat, InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice
from gpu._kernels.foreign import as_buffer
from gpu._kernels.jobs import Job, Varying
from gpu._kernels.runs import Lanes, check_beside
from gpu._runtime import Buffer


class Rounding(NamedTuple):
    """A rounding mode with its source of random bits."""

    mode: str = "nearest_even"
    seed: int | None = None
    offset: int = 0
    bits: Buffer | None = None

    @classmethod
    def checked(
        cls, values: Buffer, mode: str, seed: int | None, offset: int, random_bits: object
    ) -> "Rounding":
        """The options under the host's rules, with any random bits beside the values."""
        mode = check_choice(mode, "rounding", ROUNDINGS)
        if isinstance(random_bits := as_buffer(random_bits), Buffer):
            seeded(mode, seed, offset, has_bits=True)
            _check_bits(random_bits, values)
            return cls(mode, bits=random_bits)
        seed, offset, bits = spread_bits(randomness(mode, seed, offset, random_bits), values.shape)
        if bits is None:
            return cls(mode, seed, offset)
        return cls(mode, bits=values.device.upload_codes(bits, bits.dtype))

    def fields(self, count: int) -> Job:
        """The fields for a job of so many values."""
        width = Lanes.of(self.bits).width if self.bits else 0
        fields = rounding_fields(self.mode, width, self.seed or 0, self.offset)
        return {**fields, "is_near": self.offset + count <= 1 << 32}

    def host_options(self) -> dict[str, Any]:
        """The options with which the host rounds alike."""
        bits = self.bits.read() if self.bits else None
        return {
            "rounding": self.mode,
            "seed": self.seed,
            "offset": self.offset,
            "random_bits": bits,
        }


def rounding_fields(mode: str, bits_width: int, seed: int = 0, offset: int = 0) -> Job:
    """A `Rounding` as runs.inc has it."""
    return {
        "mode": ROUNDINGS.index(mode),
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
