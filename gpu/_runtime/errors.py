"""What can go wrong on a device, beyond a bad argument."""

from dtypes import DTypesError, InvalidValueError


class DeviceError(DTypesError, RuntimeError):
    """There is no usable device, or the device failed to do what was asked."""


class CompileError(InvalidValueError):
    """Kernel source does not build. The message holds the compiler's log."""
