"""Kernels with planted faults, made from gfloat, ml_dtypes and NumPy: nothing of this project's."""

import gfloat
import ml_dtypes
import numpy as np
from gfloat import formats

FP4, FP6, BF6 = ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn
FP8, BF8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
FP8_FNUZ, BF8_FNUZ = ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz

_FORMATS = {
    FP4: formats.format_info_ocp_e2m1,
    FP8: formats.format_info_ocp_e4m3,
    BF8: formats.format_info_ocp_e5m2,
    np.float16: formats.format_info_binary16,
}
_MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}


def cast(values, to, rounding=None, saturate=False):
    """One code for each value."""
    with np.errstate(all="ignore"):
        if saturate:
            top = float(ml_dtypes.finfo(to).max)
            values = np.clip(values, -top, top)
        if rounding:
            wide = values.astype(np.float64)
            values = gfloat.round_ndarray(_FORMATS[to], wide, _MODES[rounding], sat=to is FP4)
        narrow = np.asarray(values).astype(to, order="C")
    return narrow.view(f"u{narrow.itemsize}")


def nibbles(codes, high_first=False):
    """Pairs of 4-bit codes as bytes, with a zero after an odd row."""
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    first, second = codes[..., ::2], codes[..., 1::2]
    return np.ascontiguousarray(first << 4 | second if high_first else second << 4 | first)


def sixes(codes, high_first=False):
    """One row of 6-bit codes as bytes."""
    order = "big" if high_first else "little"
    bits = np.unpackbits(codes[:, None], axis=1, bitorder=order)
    return np.packbits(bits[:, 2:] if high_first else bits[:, :6], bitorder=order)


def mx(values, to, rule="floor", rounding=None, saturate=True, magnitude=np.abs):
    """The codes and E8M0 scales of rows that are whole blocks of 32."""
    blocks = values.astype(np.float64).reshape(*values.shape[:-1], -1, 32)
    largest, info = magnitude(blocks).max(axis=-1), ml_dtypes.finfo(to)
    top = np.floor(np.log2(float(info.max)))
    floor = np.floor(np.log2(largest))
    exponents = {
        "floor": floor - top,
        "ceil": np.ceil(np.log2(largest)) - top,
        "even": np.floor(np.log2(largest + 2.0 ** (floor - info.nmant - 1))) - top,
        "rceil": np.ceil(np.log2(largest / float(info.max))),
    }[rule]
    codes = cast(blocks / 2.0 ** exponents[..., None], to, rounding, saturate)
    return codes.reshape(values.shape), (exponents + 127).astype(np.uint8)


def nvfp4(values, recipe="modelopt", global_scale=None, magnitude=np.abs):
    """The data, scales and global scale, in float32 arithmetic."""
    blocks = values.reshape(*values.shape[:-1], -1, 16)
    largest, six, span = magnitude(blocks).max(-1, keepdims=True), np.float32(6), np.float32(2688)
    if recipe == "compressed_tensors":
        whole = span / largest.max()
        scales = (whole * (largest / six)).clip(0, 448).astype(FP8)
        scales[scales == 0] = 0.125
        scaled = blocks / (scales.astype(np.float32) / whole)
    else:
        whole = largest.max() / span if global_scale is None else global_scale
        if recipe == "torchao":
            scales = (largest / six / whole).clip(2.0**-6, 448).astype(FP8)
            scaled = blocks * (1 / whole / scales.astype(np.float32))
        else:
            scales = (largest / (six * whole)).clip(2.0**-9, 448).astype(FP8)
            scaled = blocks / (scales.astype(np.float32) * whole)
    return nibbles(cast(scaled, FP4).reshape(values.shape)), scales[..., 0], whole


def swizzled(scales, layout, padded_rows=32, filler=0):
    """Scales in the tile order of cuBLAS or of AMD's matrix units."""
    (rows, columns), (r, c) = scales.shape, np.indices(scales.shape)
    if layout == "cublas":
        height, width = rows + -rows % 128, columns + -columns % 4
        at = (r // 128 * (width // 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4
    else:
        height, width = rows + -rows % padded_rows, columns + -columns % 8
        at = r // 32 * 32 * width + c // 8 * 256 + c % 4 * 64 + r % 16 * 4 + c % 8 // 4 * 2
        at += r % 32 // 16
    flat = np.full(height * width, filler, np.uint8)
    flat[at] = scales.view(np.uint8)
    return flat


def unfinished(array, count, filler=0):
    """A copy whose last items were never written."""
    array = array.copy()
    array.reshape(-1)[-count:] = filler
    return array


def spread(*shape, low=-12, high=12, seed=0):
    """Float32 values over many binades."""
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(low, high, shape)).astype(np.float32)
