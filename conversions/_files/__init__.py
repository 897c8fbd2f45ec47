"""Tensors in safetensors files, with their types."""
