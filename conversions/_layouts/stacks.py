"""The stacks' layouts, one module each. GGUF is a container of its own, and is not among these."""

from conversions._layouts.awq import AWQ
from conversions._layouts.bitsandbytes import BITSANDBYTES
from conversions._layouts.comfyui import COMFYUI
from conversions._layouts.compressed_tensors import COMPRESSED_TENSORS
from conversions._layouts.deepseek import DEEPSEEK
from conversions._layouts.gpt_oss import GPT_OSS
from conversions._layouts.gptq import GPTQ, GPTQ_V2
from conversions._layouts.mlx import MLX
from conversions._layouts.modelopt import MODELOPT

# Where nothing tells the stacks that share a convention apart, the first gets the credit.
LAYOUTS = {
    layout.name: layout
    for layout in (
        *(COMPRESSED_TENSORS, MODELOPT, DEEPSEEK, GPT_OSS, COMFYUI, MLX),
        *(AWQ, GPTQ, GPTQ_V2, BITSANDBYTES),
    )
}
