"""The record that describes a block format, and the built-in ones."""

from dataclasses import dataclass
from typing import TypeAlias

from dtypes import (
    DataType,
    ElementLayout,
    FloatFormat,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
)
from dtypes._internal import check_choice, check_identifier, check_integer, quote

BlockSize: TypeAlias = int | tuple[int, int] | str

_MAX_BLOCK = 1 << 40
_REACH = 2.0**48  # keeps every product of an element and a narrow scale inside float32


def _is_narrow(fmt: NumberFormat) -> bool:
    return fmt.bits <= 16 and fmt.smallest_subnormal >= 1 / _REACH and 0 < fmt.max <= _REACH


def _checked_size(size: object) -> BlockSize:
    if isinstance(size, str):
        return check_choice(size, "block_size", ("row", "tensor"))
    if not isinstance(size, tuple | list) or len(size) != 2:
        return check_integer(size, "block_size", 1, _MAX_BLOCK)
    rows, columns = (check_integer(side, "block_size", 1, _MAX_BLOCK) for side in size)
    return columns if rows == 1 else (rows, columns)


def _checked_element(layout: ElementLayout) -> DataType | NumberFormat:
    fmt = layout.format
    if layout.is_complex or not fmt.signed or not _is_narrow(fmt):
        raise InvalidValueError(
            f"{layout.name} cannot be a block's element; use a signed type of at most 16 bits "
            "whose values lie between 2^-48 and 2^48"
        )
    return layout.lane_dtype


def _checked_scale(layout: ElementLayout) -> DataType | NumberFormat:
    fmt = layout.format
    two_level = isinstance(fmt, FloatFormat) and fmt.has_zero and fmt.has_nan and _is_narrow(fmt)
    if layout.dtype in (DataType.E8M0, DataType.Float) or (two_level and not layout.is_packed):
        return layout.dtype
    raise InvalidValueError(
        f"{layout.name} cannot be a block's scale; use E8M0, Float, or a float of at most 16 bits "
        "with a NaN and a modest range, such as UE4M3 or Half"
    )


@dataclass(frozen=True, init=False)
class BlockFormat:
    """Elements that share a scale in blocks.

    Attributes:
        name: Letters, digits and underscores.
        element: The type of each element.
        block_size: Elements in a block along the axis; or (rows, columns), with the columns along
            the axis and the rows along the last other one; or "row", the whole axis; or "tensor".
        scale: The scale's type, which decides how scales are chosen. E8M0 takes a `scale_rule`.
            Float is the block's maximum over the element's. A narrower float takes a `recipe` and
            comes with a float32 global scale.
    """

    name: str
    element: DataType | NumberFormat
    block_size: BlockSize
    scale: DataType | NumberFormat

    def __init__(self, name: str, element: Spec, block_size: BlockSize, scale: Spec) -> None:
        vars(self).update(
            name=check_identifier(name, "a block format's name"),
            element=_checked_element(element_layout(element)),
            block_size=_checked_size(block_size),
            scale=_checked_scale(element_layout(scale)),
        )

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def get(block_format: "BlockFormat | str") -> "BlockFormat":
        """A built-in format by name, or the record that was given."""
        if isinstance(block_format, BlockFormat):
            return block_format
        if not isinstance(block_format, str):
            raise InvalidTypeError(
                f"{quote(block_format)} is not a block format; use a BlockFormat or one of "
                f"{', '.join(_BUILT_IN)}"
            )
        name = block_format.strip().lower().replace("-", "_")
        if meanings := [known for known in _BUILT_IN if known.startswith(f"{name}_")]:
            raise InvalidValueError(f"{block_format!r} is ambiguous; use {' or '.join(meanings)}")
        return _BUILT_IN[check_choice(name, "block format", _BUILT_IN)]

    @staticmethod
    def names() -> tuple[str, ...]:
        """The names of the built-in formats."""
        return tuple(_BUILT_IN)

    @property
    def has_global_scale(self) -> bool:
        """Whether a float32 scale for the whole tensor goes with the blocks' own."""
        return self.scale not in (DataType.E8M0, DataType.Float)

    def block_shape(self, shape: tuple[int, ...], axis: int = -1) -> tuple[int, ...]:
        """A block's extent on each axis of a tensor. A 0-d tensor counts as one row."""
        shape = shape or (1,)
        axis = check_integer(axis, "axis", -len(shape), len(shape) - 1) % len(shape)
        whole, sizes = [max(extent, 1) for extent in shape], [1] * len(shape)
        if self.block_size == "tensor":
            return tuple(whole)
        if isinstance(self.block_size, tuple):
            sizes[-1 if axis < len(shape) - 1 else axis - 1], sizes[axis] = self.block_size
        else:
            sizes[axis] = whole[axis] if isinstance(self.block_size, str) else self.block_size
        return tuple(sizes)

    def scales_shape(self, shape: tuple[int, ...], axis: int = -1) -> tuple[int, ...]:
        """How many blocks a tensor has along each axis."""
        sizes = self.block_shape(shape, axis)
        return tuple(-(-extent // size) for extent, size in zip(shape or (1,), sizes, strict=True))


_BUILT_IN = {
    fmt.name: fmt
    for fmt in (
        BlockFormat("mxfp8_e4m3", DataType.FP8, 32, DataType.E8M0),
        BlockFormat("mxfp8_e5m2", DataType.BF8, 32, DataType.E8M0),
        BlockFormat("mxfp6_e2m3", DataType.FP6, 32, DataType.E8M0),
        BlockFormat("mxfp6_e3m2", DataType.BF6, 32, DataType.E8M0),
        BlockFormat("mxfp4", DataType.FP4, 32, DataType.E8M0),
        BlockFormat("mxint8", DataType.Int8, 32, DataType.E8M0),
        BlockFormat("nvfp4", DataType.FP4, 16, DataType.UE4M3),
        BlockFormat("fp8_128x128", DataType.FP8, (128, 128), DataType.Float),
        BlockFormat("fp8_1x128", DataType.FP8, 128, DataType.Float),
    )
}
