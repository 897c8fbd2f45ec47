"""The checks of the buffers that the library's kernels read and write."""

from dtypes import ElementLayout, InvalidTypeError, InvalidValueError, element_layout
from gpu._kernels.cuda_arrays import as_buffer
from gpu._runtime import Buffer, Shape


def _overlap(first: Buffer, second: Buffer) -> bool:
    start, other = first._allocation.address, second._allocation.address
    return first is second or (start != 0 and -second.nbytes < other - start < first.nbytes)


def checked_buffer(given: object, role: str) -> Buffer:
    """The argument, which must be a Buffer."""
    if not isinstance(given, Buffer):
        kind = type(given).__name__
        remedies = {"BlockBuffer": "gpu.decode makes one", "BlockTensor": "use BlockBuffer.upload"}
        remedy = remedies.get(kind, "Device.upload makes one")
        raise InvalidTypeError(f"{role} must be a gpu.Buffer, not {kind}; {remedy}")
    return given


def check_beside(buffer: Buffer, role: str, other: Buffer) -> None:
    """Refuse a buffer that is not on the same device as another."""
    if buffer.device is not other.device:
        raise InvalidValueError(
            f"{role} is on {buffer.device!r}, but the other data is on {other.device!r}; "
            "upload both to one device"
        )


def check_operands(a: Buffer, b: Buffer) -> None:
    """Refuse anything but two buffers of real numbers on one device."""
    for role, operand in ("a", a), ("b", b):
        if element_layout(checked_buffer(operand, role).dtype).is_complex:
            raise InvalidTypeError(
                f"{role} is {operand!r}; pass real and imaginary parts separately"
            )
    check_beside(b, "b", a)


def result_buffer(out: object, shape: Shape, layout: ElementLayout, *inputs: Buffer) -> Buffer:
    """A new buffer beside the inputs, or else the caller's, which must be just such a one."""
    if out is None:
        return inputs[0].device.empty(shape, layout.dtype)
    result = checked_buffer(as_buffer(out, may_copy=False), "out")
    check_beside(result, "out", inputs[0])
    if result.shape != shape or element_layout(result.dtype) != layout:
        raise InvalidValueError(
            f"out is {result!r}; this call gives {layout.name} of shape {shape}"
        )
    if any(_overlap(result, each) for each in inputs):
        raise InvalidValueError("out is also an input; pass a separate buffer")
    if result._allocation.is_read_only:
        raise InvalidValueError("out is read-only; pass an array that can be written")
    return result
