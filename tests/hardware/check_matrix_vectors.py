"""Compare `matmul`, on every engine, with other people's recordings of real matrix units.

    python -m tests.hardware.check_matrix_vectors vectors.npz

The file's keys are `GPU_path_input_accumulator|array`. Its arrays are a, b, c and d, and for block
scales sa and sb. They hold float32 values, with one case of d = a . b + c in each row.
"""

import argparse
import sys

import numpy as np

import conversions
from conversions.arithmetic import matmul

TARGETS = {
    "V100": "sm_70",
    "RTX2060": "sm_75",
    "A100": "sm_80",
    "Ada": "sm_89",
    "H100": "sm_90",
    "B200": "sm_100",
    "RTX5070Ti": "sm_120",
    "CDNA2": "gfx90a",
    "CDNA3": "gfx942",
}
# float32 operands are read as TF32, and the recordings have bits set below TF32's last.
TYPES = {
    "f32": "Float",
    "tf32": "Float",
    "f16": "Half",
    "bf16": "BFloat16",
    "e4m3": "FP8",
    "e5m2": "BF8",
    "e5m2fnuz": "BF8_FNUZ",
    "e3m2": "BF6",
    "e2m3": "FP6",
    "e2m1": "FP4",
}
# By the recording's path, or its path and input. Any other runs on `mma`.
INSTRUCTIONS = {
    "wgmma": "wgmma",
    "m8n8k4": "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32",
    "paper": "mfma",
    "paper_tf32": "v_mfma_f32_16x16x8_xf32",
    "paperhalfk": "v_mfma_f32_16x16x8bf16",
}
SCALES = {"mx": ("E8M0", 32), "mxfp4": ("E8M0", 32), "nvfp4": ("UE4M3", 16)}


def operand(values, scales, dtype, path):
    """A batch of matrices with one row each."""
    if dtype == "Float":
        return values[:, None]
    codes = conversions.encode(values[:, None], dtype)
    if path not in SCALES:
        return conversions.EncodedArray(codes, dtype)
    scale, block = SCALES[path]
    format = conversions.BlockFormat(path, dtype, block, scale)
    return conversions.BlockTensor(
        conversions.pack(codes, dtype),
        conversions.encode(scales[:, None], scale),
        format,
        codes.shape,
        global_scale=1.0 if format.has_global_scale else None,
    )


def mismatches(recordings, name, engine):
    gpu, path, inputs, accumulator = name.split("_")
    a, b, c, d, sa, sb = (
        recordings.get(f"{name}|{key}") for key in ["a", "b", "c", "d", "sa", "sb"]
    )
    types = [TYPES[each] for each in inputs.split("-")]
    result = matmul(
        operand(a, sa, types[0], path),
        operand(b, sb, types[-1], path),
        c[:, None, None],
        target=TARGETS[gpu],
        instruction=INSTRUCTIONS.get(f"{path}_{inputs}", INSTRUCTIONS.get(path, "mma")),
        transpose_b=True,
        accumulator=TYPES[accumulator],
        engine=engine,
    ).reshape(-1)
    bits = f"u{result.itemsize}"
    if gpu.startswith("CDNA"):  # these are printed values, without NaN's bits or zero's sign
        return np.count_nonzero((result != d) & ~(np.isnan(result) & np.isnan(d)))
    expected = np.where(np.isnan(d), np.iinfo(bits).max >> 1, d.astype(result.dtype).view(bits))
    return np.count_nonzero(result.view(bits) != expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="the .npz file of recordings")
    recordings = dict(np.load(parser.parse_args().path))
    names = sorted({key.partition("|")[0] for key in recordings})
    cases = failures = 0
    for name in names:
        wrong = {engine: mismatches(recordings, name, engine) for engine in conversions.engines()}
        count = len(recordings[f"{name}|d"])
        cases, failures = cases + count, failures + sum(wrong.values())
        print(f"{name:30} {count:4} cases", *(f"  {each}: {n} wrong" for each, n in wrong.items()))
    print(f"{cases} cases in {len(names)} sets, {failures} wrong")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
