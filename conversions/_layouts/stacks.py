"""Every stack's layout, by the name that `layout=` takes."""

from collections.abc import Collection

from conversions._layouts.awq import AWQ
from conversions._layouts.bitsandbytes import BITSANDBYTES
from conversions._layouts.comfyui import COMFYUI
from conversions._layouts.compressed_tensors import COMPRESSED_TENSORS
from conversions._layouts.deepseek import DEEPSEEK
from conversions._layouts.gguf import GGUF, GGUF_LAYOUT
from conversions._layouts.gpt_oss import GPT_OSS
from conversions._layouts.gptq import GPTQ, GPTQ_V2
from conversions._layouts.mlx import MLX
from conversions._layouts.modelopt import MODELOPT
from conversions._layouts.quark import QUARK
from dtypes._internal import check_choice

# Where nothing tells the stacks that share a convention apart, the first gets the credit.
_WRITTEN = (COMPRESSED_TENSORS, MODELOPT, DEEPSEEK, GPT_OSS)
_ONLY_READ = (COMFYUI, MLX, AWQ, GPTQ, GPTQ_V2, BITSANDBYTES, QUARK)
SAFETENSORS_LAYOUTS = {layout.name: layout for layout in _WRITTEN + _ONLY_READ}
LAYOUTS = SAFETENSORS_LAYOUTS | {GGUF: GGUF_LAYOUT}


def layout_name(given: object, role: str, choices: Collection[str]) -> str:
    """One of the choices, which a caller may write with capitals or underscores."""
    spelling = given.lower().replace("_", "-") if isinstance(given, str) else given
    return check_choice(spelling, role, choices)
