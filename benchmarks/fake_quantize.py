"""Time `gpu.torch.fake_quantize` on an NVIDIA GPU against a copy and against compiled torchao.

    python benchmarks/fake_quantize.py

Times are end to end, from a BFloat16 tensor to a new one: the median of batches of calls, by the
host's clock, with one wait after each batch. Our result is first checked against the host's.
"""

import statistics
import time
from functools import partial

import torch
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

import conversions
import gpu.torch

SMALL_TARGET = 40e-6


def torchao_mx(x, element):
    return mx_tensor.MXTensor.to_mx(x, element, 32).dequantize(x.dtype)


def torchao_nvfp4(x):
    scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
    return nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale).dequantize(x.dtype)


# Each format's share of a copy's bandwidth to reach, and its peer.
CASES = {
    "mxfp4": (0.8, partial(torchao_mx, element=torch.float4_e2m1fn_x2)),
    "mxfp8_e4m3": (0.8, partial(torchao_mx, element=torch.float8_e4m3fn)),
    "nvfp4": (0.55, torchao_nvfp4),
}


def seconds(call, calls):
    times = []
    for _ in range(8):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def main():
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    small, values = x[0, :4096].clone(), x.float().cpu().numpy()
    copy = seconds(x.clone, 100)
    print(f"{torch.cuda.get_device_name()}: a copy of 2^26 values takes {copy * 1e6:.0f} µs")
    for name, (target, peer) in CASES.items():
        expected = torch.from_numpy(conversions.quantize(values, name).dequantize()).to(x)
        assert torch.equal(gpu.torch.fake_quantize(x, name), expected)
        ours = seconds(partial(gpu.torch.fake_quantize, x, name), 100)
        quick = seconds(partial(gpu.torch.fake_quantize, small, name), 1000)
        tracked = seconds(
            partial(gpu.torch.fake_quantize, small.clone().requires_grad_(), name), 1000
        )
        theirs = seconds(partial(torch.compile(peer, fullgraph=True, dynamic=False), x), 100)
        print(
            f"{name:11}{ours * 1e6:5.0f} µs, {copy / ours:4.0%} of a copy (target {target:.0%}); "
            f"compiled torchao {theirs * 1e6:.0f} µs, so {theirs / ours:.2f}x; 4,096 values "
            f"{quick * 1e6:.0f} µs, {tracked * 1e6:.0f} with a gradient "
            f"(target {SMALL_TARGET * 1e6:.0f})"
        )


if __name__ == "__main__":
    main()
