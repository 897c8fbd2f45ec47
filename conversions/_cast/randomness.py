"""The random bits of stochastic rounding: the caller's, or a function of seed and index."""

import secrets
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, Box, Shape, as_array
from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import check_integer

_LARGEST = 2**64 - 1


class Randomness(NamedTuple):
    """A seed and the index of the first value, or else the caller's bits."""

    seed: int = 0
    offset: int = 0
    bits: Array | None = None

    @staticmethod
    def seeded(rounding: str, seed: object, offset: object, has_bits: bool = False) -> "Randomness":
        """Check the seed and offset, which go unused beside bits. No seed draws a fresh one."""
        offset = check_integer(offset, "offset", 0, _LARGEST)
        if not has_bits:
            if seed is None:
                return Randomness(secrets.randbits(64) if rounding == "stochastic" else 0, offset)
            return Randomness(check_integer(seed, "seed", 0, _LARGEST), offset)
        if rounding != "stochastic":
            raise InvalidValueError(f"random_bits needs rounding='stochastic', not {rounding!r}")
        if seed is not None:
            raise InvalidValueError("give seed or random_bits, not both")
        return NO_RANDOMNESS

    @staticmethod
    def checked(rounding: str, seed: object, offset: object, random_bits: object) -> "Randomness":
        """The record for the keywords of `encode`."""
        is_default = seed is None and type(offset) is int and offset == 0
        if is_default and random_bits is None and rounding != "stochastic":
            return NO_RANDOMNESS
        seeded = Randomness.seeded(rounding, seed, offset, random_bits is not None)
        if random_bits is None:
            return seeded
        bits = as_array(random_bits, "random_bits")
        if bits.dtype.kind != "u":
            raise InvalidTypeError(
                f"random_bits is {bits.dtype}; use uint8, uint16, uint32 or uint64, "
                "whose width says how many of the bits are random"
            )
        return Randomness(bits=bits)

    def broadcast_to(self, shape: Shape) -> "Randomness":
        """The same, with an item of the caller's bits for each value."""
        if self.bits is None:
            return self
        try:
            return Randomness(bits=np.broadcast_to(self.bits, shape))
        except ValueError:
            raise InvalidValueError(
                f"random_bits has shape {self.bits.shape}; the values need {shape}"
            ) from None

    def at(self, indices: Array) -> Array:
        """32 bits for the value at each flat index."""
        if self.bits is not None:
            return _top_bits(self.bits.flat[indices])
        return _draw(self.seed, indices.astype(np.uint64) + np.uint64(self.offset))

    def within(self, box: Box, shape: Shape) -> Array:
        """32 bits for each value in a box of an array, as a contiguous array."""
        if self.bits is not None:
            return _top_bits(np.atleast_1d(self.bits)[box])
        return self.at(np.asarray(np.ravel_multi_index(np.ogrid[box], shape)))


NO_RANDOMNESS = Randomness()


def _top_bits(bits: Array) -> Array:
    """Unsigned integers of any width as the upper bits of uint32s."""
    spare = 32 - 8 * bits.itemsize
    if spare < 0:
        return (bits >> -spare).astype(np.uint32, order="C")
    return bits.astype(np.uint32, order="C") << spare


def _key(seed: int) -> int:
    """The SplitMix64 output function, so that neighbouring seeds give unrelated streams."""
    x = (seed + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _scramble(x: Array) -> Array:
    """A bijection on uint32, with the constants of Chris Wellons' lowbias32."""
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    mixed: Array = x ^ x >> 16
    return mixed


def _draw(seed: int, indices: Array) -> Array:
    """32 bits for each uint64 index."""
    key_high, key_low = divmod(_key(seed), 2**32)
    low, high = indices.astype(np.uint32), (indices >> 32).astype(np.uint32)
    return _scramble((_scramble(low ^ key_low) + high) ^ key_high)
