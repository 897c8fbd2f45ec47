"""Whole models, in the conventions of the stacks that quantize them."""

from conversions.checkpoints._checkpoint import Checkpoint, TensorInfo

__all__ = ["Checkpoint", "TensorInfo"]
