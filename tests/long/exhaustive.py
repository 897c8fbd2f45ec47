"""All 2^32 float32 inputs through the native engine, against ml_dtypes. Run by `make exhaustive`.

Where ml_dtypes has no rule of its own to compare with, we ask for the nearest thing: NaN into a
format without NaN is compared as zero, and an integer type, which ml_dtypes truncates and wraps, is
compared rounding toward zero with both sides clamped.
"""

import multiprocessing
import sys

import ml_dtypes
import numpy as np

import conversions
import dtypes

CHUNK = 1 << 22
FLOATS = [name for name in ml_dtypes.__all__ if name.startswith(("float", "bfloat"))]
INTEGERS = [name for name in ml_dtypes.__all__ if name.startswith(("int", "uint"))]


def mismatches(task):
    name, start = task
    values = (np.arange(CHUNK, dtype=np.uint32) + np.uint32(start)).view(np.float32)
    fmt, options, theirs = dtypes.number_format(name), {}, values
    if not fmt.has_nan:
        options["nan"] = "zero"
        theirs = np.where(np.isnan(values), np.float32(0), values)
    if name in INTEGERS:
        options.update(rounding="toward_zero", saturate=True)
        theirs = np.clip(theirs, fmt.min, fmt.max)
    ours = conversions.encode(values, name, engine="native", **options)
    with np.errstate(all="ignore"):
        return int((ours != theirs.astype(getattr(ml_dtypes, name)).view(ours.dtype)).sum())


def main():
    failed = False
    print(f"ml_dtypes {ml_dtypes.__version__}; {conversions.describe_engines()['native']}")
    with multiprocessing.Pool(conversions.threads(), conversions.set_threads, (1,)) as pool:
        for name in sys.argv[1:] or FLOATS + INTEGERS:
            counts = pool.map(mismatches, [(name, start) for start in range(0, 1 << 32, CHUNK)])
            print(f"{name:20} {len(counts) * CHUNK} inputs, {sum(counts)} mismatches", flush=True)
            failed |= any(counts)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
