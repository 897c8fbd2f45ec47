"""A registry of matrix kernels, the choice among them, and `matmul`, which makes that choice."""

from gpu._dispatch.dispatcher import Dispatcher, NoKernelError
from gpu._dispatch.instance import KernelInstance
from gpu._dispatch.key import KernelKey
from gpu._dispatch.problem import Problem
from gpu._dispatch.product import MatmulKernel, matmul
from gpu._dispatch.registry import Priority, Registry

__all__ = [
    "Dispatcher",
    "KernelInstance",
    "KernelKey",
    "MatmulKernel",
    "NoKernelError",
    "Priority",
    "Problem",
    "Registry",
    "matmul",
]
