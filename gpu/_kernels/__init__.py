"""The codec on a device: headers for users' kernels, and the library's own kernels."""

from gpu._kernels.header import codec_header

__all__ = ["codec_header"]
