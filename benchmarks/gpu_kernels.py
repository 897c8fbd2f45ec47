"""Time the device kernels against a copy kernel and, where torch sees a GPU, against torch.

    python benchmarks/gpu_kernels.py [--log2-count 28] [--side 4096] [--device cuda]

Times are medians from the device's own timers, so they leave out allocation and launch. Bandwidth
counts the bytes read and written. Each result is checked against the host before it is timed.
"""

import argparse
import statistics
from functools import partial
from unittest import mock

import numpy as np

import conversions
import gpu

RUNS = 9
TARGETS = {"encode FP8, stochastic": 0.9, "quantize nvfp4": 0.55, "quantize fp8_128x128": 0.8}
COPY = """
GPU_KERNEL void copy(GPU_GLOBAL const uint4 *source, GPU_GLOBAL uint4 *target GPU_THREAD_IDS) {
    target[GPU_GLOBAL_ID(0)] = source[GPU_GLOBAL_ID(0)];
}
"""


def device_seconds(call):
    """The median time that the kernels launched by a call take together."""
    launch, totals = gpu.Kernel.__call__, []

    def timed(*arguments, **sizes):
        seconds = launch(*arguments, **sizes)
        totals[-1] += seconds
        return seconds

    with mock.patch.object(gpu.Kernel, "__call__", timed):
        for _ in range(RUNS):
            totals.append(0.0)
            call()
    return statistics.median(totals)


def cuda_torch():
    """torch, if it is installed and has a GPU."""
    try:
        import torch
    except ImportError:
        return None
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch if torch.cuda.is_available() else None


def torch_seconds(torch, call):
    times = []
    for _ in range(3 * RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # keeps the GPU busy while the timed call is queued
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def codecs(device, values, torch):
    floats, spare = device.upload(values, "fp32"), device.empty(values.shape, "fp32")
    copy = device.compile(gpu.combine_sources(device.language, COPY)).kernel("copy")
    copies = {"copy kernel": device_seconds(lambda: copy(floats, spare, grid=values.size // 4))}
    if torch:
        tensor = torch.from_numpy(values).cuda()
        copies["torch copy"] = torch_seconds(torch, partial(torch.empty_like(tensor).copy_, tensor))
    ceiling = 2 * values.nbytes / min(copies.values())

    def report(name, seconds, nbytes):
        rate = nbytes / seconds
        print(
            f"{name:28}{seconds * 1e3:9.3f} ms{rate / 1e9:8.0f} GB/s{rate / ceiling:6.0%} of copy"
            + (f" (target {TARGETS[name]:.0%})" if name in TARGETS else "")
        )
        return seconds

    for name, seconds in copies.items():
        report(name, seconds, 2 * values.nbytes)
    if torch:  # A global scale costs a pass like this one, before any value can be scaled.
        report("torch max", torch_seconds(torch, tensor.max), values.nbytes)
    for dtype in ("FP8", "BF8x4", "FP6x16", "FP4x8", "BFloat16x2"):
        codes = gpu.encode(floats, dtype)
        assert np.array_equal(codes.read(), conversions.encode(values, dtype))
        assert np.array_equal(gpu.decode(codes, out=spare).values(), codes.values())
        moved = values.nbytes + codes.nbytes
        report(
            f"encode {dtype}", device_seconds(partial(gpu.encode, floats, dtype, out=codes)), moved
        )
        ours = report(
            f"decode {dtype}", device_seconds(partial(gpu.decode, codes, out=spare)), moved
        )
        if torch and dtype == "FP8":
            to_fp8 = partial(tensor.to, torch.float8_e4m3fn)
            report("torch encode FP8", torch_seconds(torch, to_fp8), moved)
            theirs = report("torch decode FP8", torch_seconds(torch, to_fp8().float), moved)
            print(f"decode FP8 is {theirs / ours:.2f}x torch's")
    stochastic = partial(gpu.encode, floats, "FP8", rounding="stochastic", seed=1)
    report("encode FP8, stochastic", device_seconds(stochastic), values.nbytes + values.size)
    for name in ("mxfp4", "mxfp8_e4m3", "nvfp4", "fp8_128x128"):
        tensor = gpu.quantize(floats, name).read()
        assert tensor == conversions.quantize(values, name)
        seconds = device_seconds(partial(gpu.quantize, floats, name))
        report(f"quantize {name}", seconds, values.nbytes + tensor.nbytes)


def products(device, values, torch):
    floats, operations = device.upload(values, "fp32"), 2 * len(values) ** 3
    peer = None
    if torch:
        tensor = torch.from_numpy(values).cuda()
        peer = torch_seconds(torch, partial(torch.matmul, tensor, tensor))
        print(f"{'cuBLAS float32':28}{peer * 1e3:9.3f} ms{operations / peer / 1e12:8.2f} TFLOP/s")
    operands = {name: gpu.encode(floats, name) for name in ("FP8x4", "FP6x16", "FP4x8")}
    operands |= {name: gpu.quantize(floats, name) for name in ("mxfp4", "nvfp4")}
    for name, operand in operands.items():
        transposed = isinstance(operand, gpu.BlockBuffer)  # so that blocks run along k in both
        multiply = partial(gpu.matmul, operand, operand, transpose_b=transposed)
        reference = gpu.matmul_reference(operand, operand, transpose_b=transposed)
        assert reference.accepts(multiply().values())
        seconds = device_seconds(multiply)
        share = f"{peer / seconds:6.0%} of cuBLAS" if peer else ""
        rate = operations / seconds / 1e12
        print(f"{'matmul ' + name:28}{seconds * 1e3:9.3f} ms{rate:8.2f} TFLOP/s{share}")


def main():
    torch = cuda_torch()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--log2-count", type=int, default=28 if torch else 22, choices=range(12, 32)
    )
    parser.add_argument("--side", type=int, default=4096 if torch else 768)
    parser.add_argument("--device", help="a kind of device; by default the best")
    options = parser.parse_args()
    device, random = gpu.device(options.device), np.random.default_rng(0)
    print(f"{device!r}: 2^{options.log2_count} values; matrices of side {options.side}")
    codecs(device, random.standard_normal((2**options.log2_count // 4096, 4096), np.float32), torch)
    products(device, random.standard_normal((options.side, options.side), np.float32), torch)


if __name__ == "__main__":
    main()
