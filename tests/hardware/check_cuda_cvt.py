"""Compare the CUDA header's saturating FP8 and BF8 encoders with the hardware's, on every float32.

Needs nvcc and an NVIDIA GPU that has `cvt.rn.satfinite` (sm_89 or later):

    python -m tests.hardware.check_cuda_cvt

A NaN must give a NaN, of either sign: the hardware drops the sign and has its own payload.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gpu

PROGRAM = r"""
#include <cstdio>

__device__ unsigned long long compared, differences;

#define CHECK(name, ptx_type)                                                                   \
    __global__ void check_##name() {                                                            \
        unsigned first = (blockIdx.x * blockDim.x + threadIdx.x) << 8, seen = 0, wrong = 0;     \
        for (; seen < 256; seen++) {                                                            \
            float x = __uint_as_float(first + seen);                                            \
            unsigned short pair;                                                                \
            asm("cvt.rn.satfinite." ptx_type ".f32 %0, %1, %1;" : "=h"(pair) : "f"(x));         \
            unsigned ours = dt_encode_##name##_sat(x), theirs = pair & 0xff;                    \
            bool both_nan = isnan(dt_decode_##name(ours)) && isnan(dt_decode_##name(theirs));   \
            wrong += isnan(x) ? !both_nan : ours != theirs;                                     \
        }                                                                                       \
        atomicAdd(&compared, seen);                                                             \
        if (wrong) atomicAdd(&differences, wrong);                                              \
    }
CHECK(fp8, "e4m3x2")
CHECK(bf8, "e5m2x2")

static bool passes(const char *name, void (*check)()) {
    unsigned long long seen = 0, wrong = 0;
    cudaMemcpyToSymbol(compared, &seen, sizeof seen);
    cudaMemcpyToSymbol(differences, &wrong, sizeof wrong);
    check<<<1 << 16, 256>>>();
    cudaMemcpyFromSymbol(&seen, compared, sizeof seen);
    cudaMemcpyFromSymbol(&wrong, differences, sizeof wrong);
    cudaError_t error = cudaGetLastError();
    printf("%s: %llu inputs, %llu differ (%s)\n", name, seen, wrong, cudaGetErrorString(error));
    return error == cudaSuccess && seen == 1ull << 32 && wrong == 0;
}

int main() {
    cudaDeviceProp device;
    if (cudaGetDeviceProperties(&device, 0) == cudaSuccess) printf("%s\n", device.name);
    return !(passes("FP8", check_fp8) & passes("BF8", check_bf8));
}
"""


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "check.cu"), Path(folder, "check")
        source.write_text(gpu.codec_header("cuda", ["fp8", "bf8"]) + PROGRAM)
        for flush in ("-ftz=false", "-ftz=true"):
            print(flush, flush=True)
            subprocess.run(["nvcc", "-arch=sm_89", flush, source, "-o", program], check=True)
            if status := subprocess.run([program], check=False).returncode:
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
