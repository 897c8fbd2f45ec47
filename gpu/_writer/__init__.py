"""A typed writer of kernels: the same Python calls give OpenCL C, Metal and CUDA."""
