"""How other stacks store quantized tensors, in one module for each."""
