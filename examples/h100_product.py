"""The bits that torch._scaled_mm gives on an H100 for two trained matrices, without a GPU."""

import hashlib

from huggingface_hub import hf_hub_download

from conversions import BlockFormat, TensorFile, quantize
from conversions.arithmetic import matmul

weights = TensorFile(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
fp8 = BlockFormat("fp8_with_one_scale", "fp8", "tensor", "float32")
a, b = (quantize(weights[f"model.layers.0.mlp.{x}_proj.weight"], fp8) for x in ("gate", "up"))

product = matmul(a, b, transpose_b=True, target="sm_90", library="torch")
print(product.shape, "starts with", *(f"{bits:08x}" for bits in product.view("uint32")[0, :4]))
print("SHA-256", hashlib.sha256(product).hexdigest())
