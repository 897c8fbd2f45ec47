"""Counter-based random bits: a function of the seed and the element's index, and nothing else."""

import numpy as np

from conversions._cast.plan import Array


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


def draw(seed: int, indices: Array) -> Array:
    """32 bits for each uint64 index."""
    key_high, key_low = divmod(_key(seed), 2**32)
    low, high = indices.astype(np.uint32), (indices >> 32).astype(np.uint32)
    return _scramble((_scramble(low ^ key_low) + high) ^ key_high)
