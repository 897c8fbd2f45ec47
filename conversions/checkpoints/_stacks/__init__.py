"""The stacks' layouts, one module each. GGUF is a container of its own, and is not among these."""

from conversions.checkpoints._stacks.awq import AWQ
from conversions.checkpoints._stacks.bitsandbytes import BITSANDBYTES
from conversions.checkpoints._stacks.comfyui import COMFYUI
from conversions.checkpoints._stacks.compressed_tensors import COMPRESSED_TENSORS
from conversions.checkpoints._stacks.deepseek import DEEPSEEK
from conversions.checkpoints._stacks.gpt_oss import GPT_OSS
from conversions.checkpoints._stacks.gptq import GPTQ, GPTQ_V2
from conversions.checkpoints._stacks.mlx import MLX
from conversions.checkpoints._stacks.modelopt import MODELOPT

# Where nothing tells the stacks that share a convention apart, the first gets the credit.
LAYOUTS = {
    layout.name: layout
    for layout in (
        *(COMPRESSED_TENSORS, MODELOPT, DEEPSEEK, GPT_OSS, COMFYUI, MLX),
        *(AWQ, GPTQ, GPTQ_V2, BITSANDBYTES),
    )
}
