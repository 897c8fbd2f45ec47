"""A typed writer of kernels: the same Python calls give OpenCL C and Metal."""

from gpu._writer.gather import gather_rows
from gpu._writer.info import TileInfo
from gpu._writer.launch import WrittenKernel
from gpu._writer.sampler import TensorSampler
from gpu._writer.tensor import Tensor
from gpu._writer.tile import Tile
from gpu._writer.writer import KernelWriter

__all__ = [
    "KernelWriter",
    "Tensor",
    "TensorSampler",
    "Tile",
    "TileInfo",
    "WrittenKernel",
    "gather_rows",
]
