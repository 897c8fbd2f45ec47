"""Peak memory beyond the input and the result, at 2^24 values and at ten times that. Linux only.

Each figure is the growth of a fresh process's resident high-water mark during one call.
"""

import logging
import multiprocessing
import re
import time
from itertools import product
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import conversions
from conversions.testing import explain

WORK = {
    "encode FP4x8": lambda x, engine: conversions.encode(x, "FP4x8", engine=engine),
    "encode FP8, transposed, stochastic": lambda x, engine: conversions.encode(
        x.T, "FP8", rounding="stochastic", engine=engine
    ),
    "decode FP8x4": lambda x, engine: conversions.decode(
        x.view(np.uint32)[:, :1024], "FP8x4", engine=engine
    ),
    "quantize mxfp4": lambda x, engine: conversions.quantize(x, "mxfp4", engine=engine),
    "quantize nvfp4, axis 0": lambda x, engine: conversions.quantize(
        x, "nvfp4", axis=0, engine=engine
    ),
}


def status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def torchao_mxfp4():
    logging.disable(logging.WARNING)
    import torch
    from torchao.prototype.mx_formats.mx_tensor import to_mx

    return lambda x, _: to_mx(torch.from_numpy(x), torch.float4_e2m1fn_x2, 32)[1]


def extra_mebibytes(name, engine, rows):
    call = torchao_mxfp4() if engine == "torchao" else WORK[name]
    values = np.random.default_rng(0).standard_normal((rows, 4096), np.float32)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = status("VmRSS")
    result = call(values, engine)
    return max(status("VmHWM") - before - result.nbytes, 0) / 2**20


def explain_multiple(kind, dtype):
    """What `explain` needs for an output that no cause fits, as a multiple of its input."""
    values = np.random.default_rng(0).standard_normal((10240, 4096), np.float32).astype(kind)
    make = conversions.quantize if dtype in conversions.BlockFormat.names() else conversions.encode
    observed = make(values[::-1], dtype)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status("VmRSS"), time.perf_counter()
    assert not explain(values, observed, dtype).matches
    return (status("VmHWM") - before) / values.nbytes, time.perf_counter() - start


def main():
    print("| Work | Engine | Extra MiB at 2^24 | At 10 x 2^24 |\n|---|---|---|---|")
    rows = [(name, engine) for name in WORK for engine in conversions.engines()]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, engine in [*rows, ("quantize mxfp4", "torchao")]:
            small, large = (pool.apply(extra_mebibytes, (name, engine, n)) for n in (4096, 40960))
            print(f"| {name} | {engine} | {small:.0f} | {large:.0f} |", flush=True)
        for kind, dtype in product((np.float32, bfloat16), ("nvfp4", "FP8", "Half")):
            multiple, seconds = pool.apply(explain_multiple, (kind, dtype))
            work = f"explain {kind.__name__} as {dtype}"
            print(f"{work}: {multiple:.2f} times the input (target 2), {seconds:.1f} s")


if __name__ == "__main__":
    main()
