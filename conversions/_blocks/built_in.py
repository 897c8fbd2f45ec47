"""The built-in block formats, as the arguments of `BlockFormat`."""

from typing import Any

from conversions._blocks.schemes.codebook import BNB_FP4, IQ4_NL, NF4

# Files of format version 1 may give these by name alone.
FIRST: dict[str, tuple[Any, ...]] = {
    "mxfp8_e4m3": ("FP8", 32, "E8M0"),
    "mxfp8_e5m2": ("BF8", 32, "E8M0"),
    "mxfp6_e2m3": ("FP6", 32, "E8M0"),
    "mxfp6_e3m2": ("BF6", 32, "E8M0"),
    "mxfp4": ("FP4", 32, "E8M0"),
    "mxint8": ("Int8", 32, "E8M0"),
    "nvfp4": ("FP4", 16, "UE4M3"),
    "fp8_128x128": ("FP8", (128, 128), "Float"),
    "fp8_1x128": ("FP8", 128, "Float"),
}
ARGUMENTS = FIRST | {
    "fp8_128x128_e8m0": ("FP8", (128, 128), "E8M0"),
    "fp8_1x128_e8m0": ("FP8", 128, "E8M0"),
    "fp8_row": ("FP8", "row", "Float"),
    "fp8_tensor": ("FP8", "tensor", "Float"),
    "nvfp4_16x16": ("FP4", (16, 16), "UE4M3"),
    "int4_1x128": ("Int4", 128, "BFloat16", "symmetric"),
    "uint4_1x128": ("UInt4", 128, "Half", "zero_point"),
    "q4_0": ("UInt4", 32, "Half", "symmetric"),
    "q4_1": ("UInt4", 32, "Half", "offset"),
    "q8_0": ("Int8", 32, "Half", "symmetric"),
    "iq4_nl": ("UInt4", 32, "Half", "codebook", IQ4_NL),
    "nf4": ("UInt4", 64, "Float", "codebook", NF4),
    "bnb_fp4": ("UInt4", 64, "Float", "codebook", BNB_FP4),
}

# Those whose default recipe is not their scheme's first.
OWN_RECIPES = {
    "fp8_128x128_e8m0": "rceil",
    "fp8_1x128_e8m0": "rceil",
    "nvfp4_16x16": "transformer_engine",
    "q4_0": "q4_0",
    "q4_1": "q4_1",
    "q8_0": "q8_0",
    "iq4_nl": "iq4_nl",
}
