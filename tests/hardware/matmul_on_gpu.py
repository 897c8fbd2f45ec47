"""Record Triton's and cuBLAS's products, sound and faulty, for `matmul_campaign.py --recorded`.

Needs torch with CUDA, Triton, and a GPU with FP8. Operands are not recorded, only their seeds:

    python -m tests.hardware.matmul_on_gpu FILE.npz [--weights model.safetensors] [--part 0/1]
"""

import argparse
import itertools
import json
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from tests.campaigns import matmul_cases as cases

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "bf8": torch.float8_e5m2,
}
DEPTHS = (32, 288, 1024, 4096, 8192, 32768)
SIDES = 64, 128


@triton.jit
def gemm(a, b, d, n, k, stop, TILE: tl.constexpr, SUMS: tl.constexpr, PROMOTE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), SUMS)
    for start in range(0, stop, 32):
        ks = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * k + ks[None, :])
        right = tl.load(b + columns[None, :] * k + ks[:, None])
        if tl.float32 == SUMS:
            total = tl.dot(left, right, total, max_num_imprecise_acc=PROMOTE)
        elif tl.float16 == SUMS and left.dtype == tl.float16:
            total = tl.dot(left, right, total, out_dtype=tl.float16)
        else:
            total = (total + tl.dot(left, right)).to(SUMS)
    tl.store(d + rows[:, None] * n + columns[None, :], total.to(tl.float32))


def uploaded(case, format):
    return [torch.from_numpy(cases.floats(x)).cuda().to(TYPES[format]) for x in (case.a, case.b)]


def in_triton(format, case, tile=64, promote=None, sums=tl.float32, short=0, tiles_short=0):
    a, b = (x.contiguous() for x in uploaded(case, format))
    (m, k), n = a.shape, len(b)
    result = torch.zeros(m, n, device="cuda")
    gemm[m // tile, n // tile - tiles_short](a, b, result, n, k, k - short, tile, sums, promote)
    return case.finish(result.cpu().numpy())


def in_cublas(format, case, fast=False):
    """`fast` allows TF32, FP8's fast accumulation, or split-K in 16 bits."""
    a, b = (x.contiguous() for x in uploaded(case, format))
    flags, out = torch.backends.cuda.matmul, TYPES[case.out]
    flags.allow_tf32 = flags.allow_fp16_reduced_precision_reduction = fast
    flags.allow_bf16_reduced_precision_reduction = fast
    if format == "fp8":
        one = torch.ones((), device="cuda")
        result = torch._scaled_mm(a, b.T, one, one, out_dtype=out, use_fast_accum=fast)
    else:
        result = a @ b.T if out == a.dtype else torch.mm(a, b.T, out_dtype=out)
    return result.float().cpu().numpy()


def shortened(kernel, case):
    return kernel(replace(case, a=case.a[:, :-16], b=case.b[:, :-16]))


def products(format, case, rng):
    """Each kernel's name, its fault or None, and a function that gives its results."""
    triton_kernel, cublas = partial(in_triton, format), partial(in_cublas, format)
    sound = {"triton": triton_kernel, "triton 32": partial(triton_kernel, tile=32)}
    if format in ("fp8", "bf8"):
        sound["triton promoted"] = partial(triton_kernel, promote=32)
    if format != "bf8":
        sound |= {"cublas": cublas, "cublas fast": partial(cublas, fast=True)}
    for name, kernel in sound.items():
        yield name, None, partial(kernel, case)
    narrow = [tl.float16, tl.bfloat16][rng.integers(2)]
    yield "triton", "accumulator", partial(triton_kernel, case, sums=narrow)
    yield "triton", "unwritten_tile", partial(triton_kernel, case, tiles_short=1)
    if case.a.shape[1] > 32:
        yield "triton", "k_tail", partial(triton_kernel, case, short=32)
    name = rng.choice(list(sound))
    yield name, "transposed", partial(cases.transposed, case, sound[name], rng)
    if "cublas" in sound:
        name = rng.choice(["cublas", "cublas fast"])
        yield name, "k_tail", partial(shortened, sound[name], case)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output")
    parser.add_argument("--weights")
    parser.add_argument("--part", default="0/1", help="i/n takes every nth case, from the ith")
    arguments = parser.parse_args()
    weights, (first, step) = cases.trained_values(arguments.weights), arguments.part.split("/")
    index, results = [], {}
    every_case = list(enumerate(itertools.product(TYPES, cases.KINDS, DEPTHS)))
    for seed, (format, kind, k) in every_case[int(first) :: int(step)]:
        rng = np.random.default_rng(seed)
        narrow = {"fp8": "bf16", "bf8": "f16"}.get(format, format)
        recipe = [seed, format, str(rng.choice(["f32", narrow])), kind, (*SIDES, k)]
        for name, fault, compute in products(format, cases.make_case(*recipe, weights), rng):
            results[f"{seed}_{len(index)}"] = compute()
            index.append({"case": recipe, "kernel": str(name), "fault": fault})
    versions = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"
    )
    np.savez_compressed(arguments.output, index=json.dumps(index), device=versions, **results)
    print(f"{len(index)} products on {versions}")


if __name__ == "__main__":
    main()
