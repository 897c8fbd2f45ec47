"""Numbers to bits and back on the host: rounding, packing, block scaling and files."""

from conversions._blocks.format import BlockFormat
from conversions._blocks.quantizer import quantize
from conversions._blocks.round_to import round_to
from conversions._blocks.swizzles import swizzle, unswizzle
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import decode, encode, pack, transcode, unpack
from conversions._cast.engines import describe_engines, engines
from conversions._files.encoded import EncodedArray
from conversions._files.reader import TensorFile, load
from conversions._files.writer import save
from conversions._native import set_threads, threads
from conversions._native.portable.source import codec_source
from dtypes._internal import publish_classes

__all__ = [
    "BlockFormat",
    "BlockTensor",
    "EncodedArray",
    "TensorFile",
    "codec_source",
    "decode",
    "describe_engines",
    "encode",
    "engines",
    "load",
    "pack",
    "quantize",
    "round_to",
    "save",
    "set_threads",
    "swizzle",
    "threads",
    "transcode",
    "unpack",
    "unswizzle",
]

publish_classes(globals())
