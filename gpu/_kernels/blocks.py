"""A block-scaled tensor in a device's memory, and how its blocks are described to kernels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversions import BlockFormat, BlockTensor
from conversions._internal import METHODS, code_form
from dtypes import DataType, InvalidTypeError, InvalidValueError, byte_count, element_layout
from gpu._kernels.jobs import Job, Launcher, Varying, format_fields
from gpu._kernels.runs import Lanes, Walk, check_beside, checked_buffer, result_buffer
from gpu._runtime import Buffer, Device, Shape, as_shape, ceil_div

_WHOLE = 1 << 62  # the side of a block that spans its axis, whatever the length


class Blocking(NamedTuple):
    """A tensor's division into blocks, and the way that their scales work: see blocks.inc."""

    format: BlockFormat
    shape: Shape
    axis: int
    method: str
    global_scale: np.float32 | None = None

    @property
    def sides(self) -> tuple[int, int, int]:
        """A block's height and width, and the axis that its height runs along."""
        rank = len(self.shape or (1,))
        *lead, width = self.format.block_shape((_WHOLE,) * rank, self.axis)
        height = max(lead, default=1)
        return height, width, lead.index(height) if lead else 0

    def walk(self, *forms: Lanes, lanes: int = 0) -> Walk:
        """Rows join into one only if that leaves every element in the block of the same index."""
        height, width, _ = self.sides
        tiles_rows = height == 1 and (self.shape or (1,))[-1] % width == 0
        may_join = tiles_rows or self.format.block_size == "tensor"
        return Walk.over(self.shape, *forms, lanes=lanes, may_join=may_join)

    def fields(self) -> Job:
        *lead, columns = self.shape or (1,)
        block_height, block_width, axis = self.sides
        if self.format.block_size == "tensor" or block_height == 1:
            lead, axis = [math.prod(lead)], 0
        between, scale = math.prod(lead[axis + 1 :]), element_layout(self.format.scale)
        return {
            "element": format_fields(element_layout(self.format.element)),
            "scale": format_fields(scale),
            "method": METHODS.index(self.method),
            "global_scale": Varying(_bits_of(self.global_scale)),
            "scale_width": code_form(scale).width,
            "height": Varying(lead[axis]),
            "between": 1 if between == 1 else Varying(between),
            "block_height": block_height,
            "block_width": block_width,
            "blocks_down": Varying(ceil_div(lead[axis], block_height)),
            "blocks_across": Varying(ceil_div(columns, block_width)),
        }


def _bits_of(global_scale: np.float32 | None) -> int:
    return int((np.float32(1) if global_scale is None else global_scale).view(np.uint32))


def data_shape(block_format: BlockFormat, shape: Shape) -> Shape:
    """The shape of the bytes that hold a tensor's elements."""
    *lead, columns = shape or (1,)
    return (*lead, byte_count(columns, block_format.element))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class BlockBuffer:
    """A `conversions.BlockTensor` in a device's memory, with the same fields.

    `gpu.quantize` makes one from values, `BlockBuffer.upload` from a BlockTensor, and this class
    from its parts: `data`, a UInt8 buffer, and `scales`, a buffer of the format's scale type.
    """

    format: BlockFormat
    shape: Shape
    axis: int
    data: Buffer
    scales: Buffer
    global_scale: np.float32 | None
    global_divides: bool

    def __init__(
        self,
        data: Buffer,
        scales: Buffer,
        block_format: BlockFormat | str,
        shape: Shape,
        *,
        axis: int = -1,
        global_scale: object = None,
        global_divides: bool = False,
    ) -> None:
        fmt, shape = BlockFormat.get(block_format), as_shape(shape)
        for role, part, dtype, needed in (
            ("data", data, DataType.UInt8, data_shape(fmt, shape)),
            ("scales", scales, fmt.scale, fmt.scales_shape(shape, axis)),
        ):
            check_beside(checked_buffer(part, role), role, data)
            if (part.dtype, part.shape) != (dtype, needed):
                raise InvalidValueError(
                    f"{role} is {part!r}; this format and shape need {dtype.name} of shape {needed}"
                )
        no_data, no_scales = np.empty(0, np.uint8), _as_stored(np.empty(0, np.uint32), fmt)
        empty = BlockTensor(
            no_data, no_scales, fmt, (0,), global_scale=global_scale, global_divides=global_divides
        )
        vars(self).update(
            format=fmt,
            shape=shape,
            axis=int(axis) % max(len(shape), 1),
            data=data,
            scales=scales,
            global_scale=empty.global_scale,
            global_divides=empty.global_divides,
        )

    @classmethod
    def upload(cls, tensor: BlockTensor, device: Device) -> "BlockBuffer":
        """Copy a tensor from the host, bit for bit."""
        if not isinstance(tensor, BlockTensor) or not isinstance(device, Device):
            raise InvalidTypeError(
                f"upload takes a conversions.BlockTensor and a gpu.Device, not "
                f"{type(tensor).__name__} and {type(device).__name__}"
            )
        codes = tensor.scales.view(f"u{tensor.scales.itemsize}")
        return cls(
            device.upload_codes(tensor.data, DataType.UInt8),
            device.upload_codes(codes, tensor.format.scale),
            tensor.format,
            tensor.shape,
            **_placement(tensor),
        )

    @property
    def device(self) -> Device:
        """The device that holds the memory."""
        return self.data.device

    def read(self) -> BlockTensor:
        """Copy the tensor to the host."""
        scales = _as_stored(self.scales.read(), self.format)
        return BlockTensor(self.data.read(), scales, self.format, self.shape, **_placement(self))

    def values(self) -> NDArray[Any]:
        """Copy the tensor to the host and dequantize it there."""
        return self.read().dequantize()

    def __repr__(self) -> str:
        return f"<BlockBuffer {self.format} {self.shape}, axis {self.axis}, on {self.device.name}>"


def _placement(tensor: BlockTensor | BlockBuffer) -> dict[str, Any]:
    return {name: getattr(tensor, name) for name in ("axis", "global_scale", "global_divides")}


def _as_stored(codes: NDArray[Any], block_format: BlockFormat) -> NDArray[Any]:
    """Scale codes as a BlockTensor keeps them."""
    if block_format.scale is DataType.Float:
        return codes.view(np.float32)
    return codes.astype(code_form(element_layout(block_format.scale)).item, copy=False)


def element_form(data: Buffer, block_format: BlockFormat) -> Lanes:
    """How the bytes of a block-scaled tensor hold its elements."""
    element = element_layout(block_format.element)
    return Lanes(element, element.format.bits, data.nbytes)


def default_method(block_format: BlockFormat) -> str:
    """The scale rule or recipe that applies when none is named."""
    if block_format.has_global_scale:
        return "modelopt"
    return "floor" if block_format.scale is DataType.E8M0 else "plain"


def stored_blocking(tensor: BlockBuffer) -> Blocking:
    """A blocking that reads the stored scales as the method that chose them did."""
    method = "compressed_tensors" if tensor.global_divides else default_method(tensor.format)
    return Blocking(tensor.format, tensor.shape, tensor.axis, method, tensor.global_scale)


def dequantize(tensor: BlockBuffer, out: Buffer | None) -> Buffer:
    """The values as a Float buffer."""
    result = result_buffer(out, tensor.shape, element_layout(DataType.Float), tensor.scales)
    if result.nbytes:
        source, target = element_form(tensor.data, tensor.format), Lanes.of(result)
        blocking = stored_blocking(tensor)
        walk = blocking.walk(source, target)
        job = {**walk.job(source=source, target=target), "blocking": blocking.fields()}
        launcher = Launcher(tensor.device, "dequantize", job, walk.size)
        launcher.run("dequantize", tensor.data, tensor.scales, result, items=walk.runs)
        launcher.check(tensor.read)
    return result
