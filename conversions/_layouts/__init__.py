"""How other stacks store quantized tensors, in one module for each. `stacks.py` lists them.

`to_layout`, `from_layout`, `Checkpoint` and `convert` all go by these. Since BlockTensor calls
them, they give and take its `TensorParts`. This file imports nothing, so they load on first use.
"""
