"""The codec on a device: headers for users' kernels, and the library's own kernels."""
