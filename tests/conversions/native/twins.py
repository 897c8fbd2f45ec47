"""Every input under every scale, for the native engine's twins of its general loops.

The portable instruction set has no twin of `quantize`, so it stands for the general path; the other
tests hold that to NumPy and to exact fractions.
"""

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

from conversions import BlockFormat, _native, quantize

MX = ("mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2")
LOW_HALVES = np.uint32([0, 1, 0x8000, 0xFFFF])  # of a float32, where only being zero may matter
_LEAST = 1 << 17  # values, for every twin to take part


def on_each_set(work):
    """What a function gives on each instruction set, with the portable one last."""
    try:
        results = []
        for index in range(len(_native.INSTRUCTION_SETS)):
            _native.instruction_set = index
            results.append(work())
        return results
    finally:
        _native.instruction_set = 0


def magnitudes(source):
    """The bits of each finite 16-bit magnitude in order, or of float32s on and around those."""
    if source == "float32":
        return (np.arange(0x7F80, dtype=np.uint32)[:, None] << 16 | LOW_HALVES).ravel()
    return np.arange(0x7C00 if source == "float16" else 0x7F80, dtype=np.uint16)


def in_blocks(values, largest, size):
    """Blocks that hold each value once, and `largest` at a place that moves along."""
    count = -(-values.size // (size - 1) // 128) * 128
    blocks = np.full((count, size), largest, values.dtype)
    others = np.arange(size) != np.arange(count)[:, None] % size
    blocks[others] = np.resize(values, count * (size - 1))
    return blocks


def differences(name, source, every=1, **options):
    """How many values were tried, and the instruction sets whose tensor was not the general path's.

    Each magnitude is tried as a block's largest. Then each scale gets, with both signs, every
    magnitude that can lie under it; or, with `every`, only that share of the scales do.
    """
    size, sizes = BlockFormat.get(name).block_size, magnitudes(source)
    sign = sizes.dtype.type(1 << 8 * sizes.itemsize - 1)
    tried, wrong = 0, set()

    def compare(bits):
        nonlocal tried
        values = np.tile(bits, (-(-_LEAST // bits.size), 1)).view(source)
        *twins, general = on_each_set(lambda: quantize(values, name, **options))
        wrong.update(_native.INSTRUCTION_SETS[i] for i, x in enumerate(twins) if x != general)
        tried += bits.size
        return general.scales.ravel()[: len(bits)]

    alone = np.zeros((sizes.size, size), sizes.dtype)
    alone[np.arange(sizes.size), np.arange(sizes.size) % size] = sizes
    compare(alone | sign)
    scales = compare(alone)
    lasts = np.flatnonzero(np.append(scales[1:] != scales[:-1], True))
    for last in np.union1d(lasts[::-every], lasts[: 24 // every]):
        under = sizes[: last + 1]
        compare(in_blocks(np.concatenate([under, under | sign]), sizes[last], size))
    return tried, sorted(wrong)


def cases(global_scales):
    """The format, source and options of each call that a twin takes."""
    for source in ("bfloat16", "float16", "float32"):
        for name in MX:
            for rule in BlockFormat.get(name).scheme.recipes:
                yield name, source, {"scale_rule": rule.name}
    for source in ("bfloat16", "float16"):
        for recipe in BlockFormat.get("nvfp4").scheme.recipes:
            for scale in global_scales:
                yield "nvfp4", source, {"recipe": recipe.name, "global_scale": scale}
