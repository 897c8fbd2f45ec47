"""Host speed against the peers and against the memory limit, as one table. Run by `make bench`.

Each figure is the best of several calls, with the result's allocation included. A peer's column is
its time over ours, so above 1 we are faster. The limit is a loop that only moves the same bytes on
the same threads (move.c); its column is its time over ours, in percent.
"""

import argparse
import ctypes
import logging
import os
import platform
import re
import subprocess
import tempfile
import time
from functools import cache, partial
from pathlib import Path

# Huge pages, which NumPy asks for by itself, are torch's best case. It reads this when imported.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
logging.disable(logging.WARNING)

import gguf  # noqa: E402
import ml_dtypes  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor  # noqa: E402

import conversions  # noqa: E402
import dtypes  # noqa: E402
from conversions import _native  # noqa: E402
from conversions._arrays import allocate  # noqa: E402

HERE = Path(__file__).parent
PEERS = ("ml_dtypes", "torch", "torchao", "gguf", "compiled")
HEADLINE = r"^(encode|decode) (FP8|FP4x8|BFloat16)$|^quantize (mxfp4|mxfp8_e4m3|nvfp4)$"
LAYOUTS = [dtypes.element_layout(t) for t in dtypes.DataType if t is not dtypes.DataType.NONE]
TYPES = [t.name for t in LAYOUTS if t.format.bits <= 8 and not t.is_bool] + ["Half", "BFloat16"]
CUSTOM = dtypes.FloatFormat("custom", 3, 3, specials="fn", bias=5)
TORCH_ELEMENTS = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8_e4m3": torch.float8_e4m3fn}


def seconds(call, budget=0.15):
    """The best time of a call. Short calls are timed in batches."""
    call()
    start = time.perf_counter()
    call()
    times = [time.perf_counter() - start]
    batch, stop = max(int(2e-4 / times[0]), 1), start + budget
    while time.perf_counter() < stop or (len(times) < 5 and times[0] < 0.5):
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
    return min(times)


def in_turns(calls, rounds, budget):
    """The best time of each call. They take turns, so that all meet the same machine state."""
    return np.min([[seconds(call, budget) for call in calls] for _ in range(rounds)], 0)


@cache
def mover():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "move.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
        include = HERE.parent / "conversions" / "_native" / "runtime"
        sources = HERE / "move.c", include / "threads.c"
        subprocess.run(["cc", *flags, "-I", include, *sources, "-o", library], check=True)
        move = ctypes.CDLL(str(library)).move
    move.argtypes = [ctypes.c_void_p, ctypes.c_int] * 2 + [ctypes.c_size_t] * 2
    return move


def limit(source, count, out_bits, reads=1):
    """A call that moves a conversion's bytes. A global scale has to read the input twice."""
    move, address, in_bits = mover(), source.ctypes.data, 8 * source.nbytes // count

    def call():
        out = allocate((count * out_bits // 8,), np.dtype(np.uint8))
        threads = _native.team(count)
        for bits in (0,) * (reads - 1) + (out_bits,):
            move(address, in_bits, out.ctypes.data, bits, count, threads)

    return call


def plain_torch_mx(x, name):
    """MX quantization with the floor rule, and NVFP4, for torch.compile to fuse."""
    blocks = x.float().view(-1, 16 if name == "nvfp4" else 32)
    largest = blocks.abs().amax(-1, keepdim=True)
    if name == "nvfp4":
        whole = largest.max() / 2688
        scales = (largest / (6 * whole)).clamp(2**-9, 448).to(torch.float8_e4m3fn)
        y = blocks / (scales.float() * whole)
    else:
        field = ((largest.view(torch.int32) >> 23) - (2 if name == "mxfp4" else 8)).clamp(0, 254)
        scales, y = field.to(torch.uint8), blocks * ((254 - field) << 23).view(torch.float32)
    if name == "mxfp8_e4m3":
        return y.clamp(-448, 448).to(torch.float8_e4m3fn), scales
    size = y.abs().clamp(max=6)
    low, middle, high = (size * 2).round(), size.round() + 2, (size / 2).round() + 4
    codes = torch.where(size < 2, low, torch.where(size < 4, middle, high)) + 8 * (y < 0)
    return (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8), scales


def as_torch(array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(dtypes.torch_dtype(array.dtype))


def cast_peers(array, dtype):
    """The peers' casts of an array to a type. They do not pack."""
    peers = {}
    if array.dtype == dtypes.numpy_dtype(dtype):
        return peers
    peers["ml_dtypes"] = partial(array.astype, dtypes.numpy_dtype(dtype))
    try:
        cast = partial(as_torch(array).to, dtypes.torch_dtype(dtype))
        cast()
    except (dtypes.DTypesError, RuntimeError):
        return peers
    return {**peers, "torch": cast}


def decoding(x, name, **options):
    layout = dtypes.element_layout(name)
    codes = conversions.encode(x, name, saturate=True)
    ours = partial(conversions.decode, codes, name, **options)
    values, peers = ours(), {}
    if name != "UE4M3":
        peers = cast_peers(values.astype(dtypes.numpy_dtype(layout.lane_dtype)), values.dtype)
    return ours, peers, limit(codes, x.size, 8 * values.itemsize)


def encoding(x, dtype, **options):
    layout = dtypes.element_layout(dtype)
    options["saturate"] = isinstance(layout.format, dtypes.IntFormat)
    ours = partial(conversions.encode, x, dtype, **options)
    has_peer = dtype not in ("UE4M3", CUSTOM) and "rounding" not in options
    peers = cast_peers(x, layout.lane_dtype) if has_peer else {}
    return ours, peers, limit(x, x.size, 8 * ours().nbytes // x.size)


def quantizing(x, name, axis=-1, compiled=True):
    tensor, peers = as_torch(x), {}
    ours = partial(conversions.quantize, x, name, axis=axis)
    if axis == -1:
        if compiled:
            torch.compiler.reset()
            peers["compiled"] = partial(torch.compile(plain_torch_mx, dynamic=False), tensor, name)
        if name == "nvfp4":
            peers["torchao"] = lambda: nvfp4_tensor.nvfp4_quantize(
                tensor, 16, tensor.abs().max().float() / 2688
            )
        else:
            peers["torchao"] = partial(mx_tensor.to_mx, tensor, TORCH_ELEMENTS[name], 32)
    if (name, axis, x.dtype) == ("mxfp4", -1, np.float32):
        peers["gguf"] = partial(gguf.quants.quantize, x, gguf.GGMLQuantizationType.MXFP4)
    return ours, peers, limit(x, x.size, 8 * ours().data.nbytes // x.size, 1 + (name == "nvfp4"))


def dequantizing(x, name):
    tensor, peers = conversions.quantize(x, name), {}
    if name in TORCH_ELEMENTS:
        element = TORCH_ELEMENTS[name]
        scales, data = mx_tensor.to_mx(as_torch(x), element, 32)
        peers["torchao"] = partial(mx_tensor.to_dtype, data, scales, element, 32, torch.float32)
    return tensor.dequantize, peers, limit(tensor.data, x.size, 32)


def rows(x):
    """Each row's name, and a function that prepares its calls."""
    is_single = x.dtype == np.float32
    for name in TYPES:
        if is_single or name != "BFloat16":
            yield f"encode {name}", partial(encoding, x, name)
        if is_single:
            yield f"decode {name}", partial(decoding, x, name)
    for rounding in ("up", "stochastic"):
        yield f"encode FP8, {rounding}", partial(encoding, x, "FP8", rounding=rounding, seed=0)
    yield "encode a custom E3M3", partial(encoding, x, CUSTOM)
    if is_single:
        yield "encode FP8 from float64", lambda: encoding(x.astype(np.float64), "FP8")
        for name in ("FP8", "FP6", "FP4"):
            yield f"encode {name}, NumPy engine", partial(encoding, x, name, engine="numpy")
            yield f"decode {name}, NumPy engine", partial(decoding, x, name, engine="numpy")
    for name in ("mxfp4", "mxfp8_e4m3", "nvfp4"):
        yield f"quantize {name}", partial(quantizing, x, name)
        yield f"quantize {name}, axis 0", partial(quantizing, x, name, 0)
        if is_single:
            yield f"dequantize {name}", partial(dequantizing, x, name)


def processor():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def describe():
    print(f"{processor()}; native engine: {conversions.describe_engines()['native']}")
    print(", ".join(f"{m.__name__} {m.__version__}" for m in (np, ml_dtypes, torch)), end="\n\n")


def measure(pattern, x, threads):
    conversions.set_threads(threads)
    torch.set_num_threads(threads)
    size = f"2^{x.size.bit_length() - 1}" if x.size > 64 else x.size
    for name, prepare in rows(x):
        if not re.search(pattern, name):
            continue
        ours, peers, moving = prepare()
        if x.size <= 1 << 16:
            own, least, *others = in_turns([ours, moving, *peers.values()], 30, 0.01)
        else:
            others = [seconds(call) for call in peers.values()]
            own, least = in_turns([ours, moving], 3, 0.06)
        times = dict(zip(peers, others, strict=True))
        ratios = [f"{times[peer] / own:.3g}x" if peer in times else "" for peer in PEERS]
        share = f"{least / own:.0%}" if x.size > 64 else ""
        cells = [name, x.dtype, size, threads, f"{own * 1e3:.3g}", *ratios, share]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[6, 16, 24, 28], metavar="LOG2")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, conversions.threads()])
    parser.add_argument("--inputs", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--rows", help="a pattern; by default all at 2^24, and a few elsewhere")
    options = parser.parse_args()
    describe()
    print("| Work | Input | Values | Threads | Ours, ms |", " | ".join(PEERS), "| Limit |")
    print("|---" * (6 + len(PEERS)) + "|")
    for log2 in options.sizes:
        shape = (1 << log2 // 2, -1) if log2 > 10 else (1, -1)
        values = np.random.default_rng(0).standard_normal(1 << log2, np.float32).reshape(shape)
        for input_type in options.inputs:
            for threads in dict.fromkeys(options.threads):
                pattern = options.rows or ("" if log2 == 24 else HEADLINE)
                measure(pattern, values.astype(input_type, copy=False), threads)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
