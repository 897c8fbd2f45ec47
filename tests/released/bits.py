"""A sample of the bits that release 1.0.0 gives, as one digest a case.

bits.json was written by running this file on that release, commit 1cbfd6b. Never write it again.
"""

import hashlib
import json
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np

import conversions
from conversions import BlockFormat
from dtypes import FloatFormat

ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd", "stochastic"]
TYPES = [
    *("FP8", "BF8", "FP8_FNUZ", "BF8_FNUZ", "FP6", "BF6", "FP4", "E8M0", "UE4M3", "TF32"),
    *("Half", "BFloat16", "Int4", "UInt8", "Int32", "FP4x8", "FP6x16", "FP8x4", "Halfx2"),
]
RULES = [{"scale_rule": rule} for rule in ("floor", "ceil", "even", "rceil")]
RECIPES = [{"recipe": recipe} for recipe in ("modelopt", "torchao", "compressed_tensors")]
MX = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"]
BLOCKS = [
    *product(MX, RULES),
    *product(["nvfp4"], RECIPES),
    *product(["nvfp4"], [{**recipe, "global_scale": 0.37} for recipe in RECIPES]),
    *product(["fp8_128x128", "fp8_1x128"], [{}]),
    *product(
        [BlockFormat("e2m2_48", FloatFormat("e2m2", 2, 2, specials="none"), 48, "E8M0")], RULES
    ),
    *product([BlockFormat("half_scales", "Int4", (4, 16), "Half")], RECIPES),
    *product([BlockFormat("by_row", "BF8", "row", "Float")], [{}]),
    *product([BlockFormat("by_tensor", "Int8", "tensor", "Float")], [{}]),
]


def values():
    """Floats from a hash, which no NumPy version changes. Each row has a magnitude of its own."""
    bits = np.frombuffer(hashlib.shake_128(b"bits").digest(4 * 130 * 150), "<u4").reshape(130, 150)
    exponents = np.arange(130, dtype=np.uint32)[:, None] % 40 + 100
    sample = ((bits & 0x81FFFFFF) + (exponents << 23)).view(np.float32)
    sample[3] = 0
    sample[4, ::3] = -0.0
    sample[5] = (bits[5] & 0x807FFFFF).view(np.float32)
    return sample


def digest(arrays):
    content = b"".join(np.ascontiguousarray(array).tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest()[:16]


def cast(dtype, engine):
    sample = np.append(values()[:40], np.float32([np.inf, -np.inf, np.nan]))
    for rounding in ROUNDINGS:
        options = {"rounding": rounding, "seed": 7, "nan": "zero", "engine": engine}
        for saturate in [True] if "Int" in dtype else [False, True]:
            codes = conversions.encode(sample, dtype, saturate=saturate, **options)
            yield from (codes, conversions.decode(codes, dtype, engine=engine))


def quantize(block_format, options, engine):
    for kind, axis, rounding in [
        (np.float32, -1, "nearest_even"),
        (ml_dtypes.bfloat16, -1, "nearest_even"),
        (np.float16, 0, "up"),
        (np.float64, -1, "stochastic"),
    ]:
        sample = values().astype(kind)
        more = {"axis": axis, "rounding": rounding, "seed": 7, "engine": engine}
        tensor = conversions.quantize(sample, block_format, **options, **more)
        yield from (tensor.data, tensor.scales, np.float32(tensor.global_scale or 0))
        yield from (tensor.dequantize(to=to, engine=engine) for to in ("float32", "float64"))


CASES = {dtype: partial(cast, dtype) for dtype in TYPES} | {
    " ".join(map(str, [block_format, *options.values()])): partial(quantize, block_format, options)
    for block_format, options in BLOCKS
}

if __name__ == "__main__":
    print(json.dumps({name: digest(case("numpy")) for name, case in CASES.items()}, indent=2))
