"""Block formats against gguf-py, which runs on one thread. Ratios are its time over ours.

Each figure is the best of several calls, with the result's allocation included.
"""

from functools import partial

import gguf
import numpy as np
from speed import in_turns

import conversions

NAMES = ("q4_0", "q4_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4")
SMALL, LARGE = (1536, 576), (4096, 4096)


def on_threads(count, call):
    conversions.set_threads(count)
    call()


def ratios(theirs, *ours):
    """The peer's time over each of ours, on one thread and on all."""
    calls = [partial(on_threads, count, call) for call in ours for count in (1, None)]
    peer, *times = in_turns([theirs, *calls], rounds=2, budget=0.05)
    return [f"{peer / one:.1f}x / {peer / every:.1f}x" for one, every in np.reshape(times, (-1, 2))]


def repeated(rows, shape):
    return np.tile(rows, (shape[0] // len(rows), 1))


def main():
    print("| Format | Dequantize 1536 x 576 | 4096 x 4096 | With `out=` | Quantize 1536 x 576 |")
    print("|---|---|---|---|---|")
    for name in NAMES:
        kind, cells = gguf.GGMLQuantizationType[name.upper()], []
        for shape in SMALL, LARGE:
            some = np.random.default_rng(0).standard_normal((64, shape[1]), np.float32)
            arrays = conversions.quantize(some, name).to_layout("gguf")
            stored = arrays["weight"] = repeated(arrays["weight"], shape)
            ours = [conversions.BlockTensor.from_layout("gguf", arrays, name).dequantize]
            if shape is LARGE:
                ours.append(partial(ours[0], out=np.empty(shape, np.float32)))
            cells += ratios(partial(gguf.quants.dequantize, stored, kind), *ours)
        if name in ("iq4_nl", "nvfp4"):  # gguf-py only reads these
            cells.append("")
        else:
            values = np.random.default_rng(0).standard_normal(SMALL, np.float32)
            theirs = partial(gguf.quants.quantize, values, kind)
            cells += ratios(theirs, partial(conversions.quantize, values, name))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
