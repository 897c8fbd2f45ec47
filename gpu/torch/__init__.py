"""Fake quantization as a torch operator, and narrow arrays to and from torch."""

from gpu.torch._operator import fake_quantize
from gpu.torch._tensors import from_torchao, to_torch, to_torchao

__all__ = ["fake_quantize", "from_torchao", "to_torch", "to_torchao"]
