"""Block formats against gguf-py, which runs on one thread. Ratios are its time over ours.

Each figure is the best of several calls, with the result's allocation included.
"""

from functools import partial

import gguf
import numpy as np
from speed import in_turns

import conversions

NAMES = ("q4_0", "q4_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4")
SHAPES = ((1536, 576), (4096, 4096))


def on_threads(count, call):
    conversions.set_threads(count)
    call()


def row(work, values, ours, theirs):
    calls = [partial(on_threads, 1, ours), partial(on_threads, None, ours), theirs]
    alone, together, peer = in_turns(calls, rounds=2, budget=0.05) / values.size * 1e9
    print(f"| {work} | {values.shape} | {together:.2f} | {peer:.2f} ", end="")
    print(f"| {peer / alone:.1f} | {peer / together:.1f} |", flush=True)


def main():
    print("| Work | Shape | Ours, ns a value | gguf-py | Ratio, one thread | Ratio, all |")
    print("|---|---|---|---|---|---|")
    for shape in SHAPES:
        some = np.random.default_rng(0).standard_normal((64, shape[1]), np.float32)
        values = np.tile(some, (shape[0] // 64, 1))
        for name in NAMES:
            kind = gguf.GGMLQuantizationType[name.upper()]
            arrays = conversions.quantize(some, name).to_layout("gguf")
            stored = arrays["weight"] = np.tile(arrays["weight"], (shape[0] // 64, 1))
            tensor = conversions.BlockTensor.from_layout("gguf", arrays, name)
            theirs = partial(gguf.quants.dequantize, stored, kind)
            row(f"dequantize {name}", values, tensor.dequantize, theirs)
            if name.startswith("q") and shape == SHAPES[0]:
                ours = partial(conversions.quantize, values, name)
                row(f"quantize {name}", values, ours, partial(gguf.quants.quantize, values, kind))


if __name__ == "__main__":
    main()
