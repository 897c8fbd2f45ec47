"""Register the library's matmul kernels beside one of your own, and let timing choose."""

import numpy as np

import gpu

SOURCE = """
GPU_KERNEL void naive(GPU_GLOBAL const uchar *a, GPU_GLOBAL const uchar *b, GPU_GLOBAL float *c,
                      GPU_VALUE(uint) k GPU_THREAD_IDS) {
    const uint column = GPU_GLOBAL_ID(0), row = GPU_GLOBAL_ID(1), n = GPU_GLOBAL_SIZE(0);
    float sum = 0;
    for (uint i = 0; i < k; i++)
        sum += dt_decode_fp8(a[row * k + i]) * dt_decode_fp8(b[i * n + column]);
    c[row * n + column] = sum;
}
"""


class NaiveKernel(gpu.KernelInstance):
    """One thread for each result."""

    def __init__(self):
        key = gpu.KernelKey(dtype_a="fp8", dtype_b="fp8", tile_shape=(1, 1, 1))
        super().__init__(key, "naive")

    def refusal(self, problem):
        if max(problem.m, problem.n, problem.k) > 4096:
            return "its sides are at most 4096"
        return super().refusal(problem)

    def run(self, problem, a, b, c):
        language = a.device.language
        source = gpu.combine_sources(language, gpu.codec_header(language, ["fp8"]), SOURCE)
        kernel = a.device.compile(source).kernel("naive")
        return kernel(a, b, c, np.uint32(problem.k), grid=(problem.n, problem.m))


device = gpu.device()
random = np.random.default_rng(0)
a = device.upload(random.standard_normal((96, 200)), "fp8")
b = device.upload(random.standard_normal((200, 80)), "fp8")
c = device.empty((96, 80), "float")

problem = gpu.Problem.of(a, b)
registry = gpu.Registry([NaiveKernel(), gpu.MatmulKernel(problem, (32, 32, 16))])
for kernel in registry:
    seconds = kernel.run(problem, a, b, c)
    assert kernel.validate(problem, a, b, c)
    print(f"{kernel.name:16} {seconds * 1e6:8.0f} us, within the error bound")

dispatcher = gpu.Dispatcher(registry, "timed")
print("fastest:", dispatcher.select(problem, a, b, c).name)
product = gpu.matmul(a, b, dispatcher=dispatcher)  # the winner is remembered
assert gpu.matmul_reference(a, b).accepts(product.values())

try:
    dispatcher.select(gpu.Problem(96, 80, 200, "fp8", "fp4"))
except gpu.NoKernelError as error:
    print(error)
