"""The codec on a device: headers for users' kernels, and the library's own kernels."""

from gpu._kernels.addition import vector_add, vector_add_reference
from gpu._kernels.blocks import BlockBuffer
from gpu._kernels.codec import decode, encode
from gpu._kernels.foreign import as_buffer, from_dlpack
from gpu._kernels.header import check_names, codec_header
from gpu._kernels.quantizer import quantize
from gpu._kernels.reference import matmul_reference
from gpu._kernels.runs import checked_buffer

__all__ = [
    "BlockBuffer",
    "as_buffer",
    "check_names",
    "checked_buffer",
    "codec_header",
    "decode",
    "encode",
    "from_dlpack",
    "matmul_reference",
    "quantize",
    "vector_add",
    "vector_add_reference",
]
