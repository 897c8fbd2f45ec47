"""A stored weight's block format, of which the shape of its scales shows the block's size."""

from functools import cache

from conversions._blocks.format import BlockFormat, BlockSize
from conversions._layouts.stored import StoredWeight
from dtypes import DataType, IntFormat, InvalidValueError, NumberFormat
from dtypes._internal import Message, Remedy

_COMMON_SIDE = 128  # where this fits, no other size is taken for a rival


def needs_config(rivals: str) -> InvalidValueError:
    config = Remedy("config", words="the model's config.json beside it, or config=")
    return InvalidValueError(Message(f"{rivals}, and decode differently; decide with ", config))


def integer_type(bits: int, signed: bool) -> DataType | NumberFormat:
    """The element of that many bits."""
    if not 2 <= bits <= 8:
        raise InvalidValueError(f"its integers would have {bits} bits; 2 to 8 can be decoded")
    name = f"{'Int' if signed else 'UInt'}{bits}"
    return DataType.__members__.get(name) or IntFormat(name.lower(), bits, signed=signed)


@cache
def format_of(
    element: DataType | NumberFormat,
    block: BlockSize,
    scale: DataType | NumberFormat,
    scheme: str | None = None,
    codebook: tuple[float, ...] | None = None,
    name: str = "",
) -> BlockFormat:
    """The built-in format with these facts, or else one that is named after them."""
    rows, columns = block if isinstance(block, tuple) else (1, block)
    words = [name or element.name, block if isinstance(block, str) else f"{rows}x{columns}"]
    words += [scale.name] if scale is not DataType.Float else []
    words += [scheme] if scheme in ("zero_point", "offset") else []
    fmt = BlockFormat("_".join(words).lower(), element, block, scale, scheme, codebook)
    built_in = map(BlockFormat.get, BlockFormat.names())
    return next((b for b in built_in if vars(b) | {"name": fmt.name} == vars(fmt)), fmt)


def grid_of(block: BlockSize, shape: tuple[int, ...]) -> tuple[int, ...]:
    """How many such blocks lie along each axis."""
    return format_of(DataType.FP8, block, DataType.Float).scales_shape(shape)


def _is_grid(stored: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Stacks add and drop axes of length 1. With the same number of axes, their places matter."""
    if len(stored) == len(grid):
        return stored == grid
    return [n for n in stored if n != 1] == [n for n in grid if n != 1]


def _likely_sides(extent: int, count: int) -> list[int]:
    """The likely sizes that cut an axis into `count` blocks, of which the last may be short."""
    if not 1 <= count <= extent:
        return []
    least = -(-extent // count)
    power = 1 << (least - 1).bit_length()
    sizes = [power] if -(-extent // power) == count else []
    is_rival = least % 8 == 0 and count > 1 and power not in (least, _COMMON_SIDE)
    return [*sizes, least] if extent % count == 0 and (is_rival or not sizes) else sizes


def _tiles(shape: tuple[int, ...], stored: tuple[int, ...]) -> list[BlockSize]:
    """The likely blocks that give a weight of this shape scales of the stored shape."""
    if len(stored) == 2 * len(shape) and set(stored[1::2]) == {1}:
        stored = stored[::2]  # ModelOpt keeps an axis for the inside of each block
    if len(stored) != len(shape) or stored[:-2] != shape[:-2] or len(shape) < 2:
        return []
    tiles: list[BlockSize] = []
    for rows in _likely_sides(shape[-2], stored[-2]):
        for columns in _likely_sides(shape[-1], stored[-1]):
            # An axis with one block shows only that the block is long enough: take it as square.
            side = max(rows, columns)
            tile = (
                side if stored[-2] == 1 < shape[-2] else rows,
                side if stored[-1] == 1 else columns,
            )
            tiles.append(columns if tile[0] == 1 else tile)
    return tiles


def block_of(
    weight: StoredWeight,
    scales: str,
    shape: tuple[int, ...],
    stated: BlockSize | None,
    usual: tuple[BlockSize, ...] = (),
    stored: tuple[int, ...] | None = None,
) -> BlockSize:
    """The stated block, or else the first likely one, for which the scales have the right shape.

    `stored` is the scales' shape, if the stack keeps them transposed or padded.
    """
    stored = weight.shape(scales) if stored is None else stored
    # In a tensor of experts, a scale "for the tensor" is one for each matrix.
    whole: list[BlockSize] = ["tensor"]
    whole += [(shape[-2], shape[-1])] if len(shape) > 2 and all(shape) else []
    choices = whole if stated == "tensor" else [stated] if stated else [*usual, *whole, "row"]
    for block in choices:
        if _is_grid(stored, grid_of(block, shape)):
            return block
    if stated:
        blocks = f"one scale a {stated}" if isinstance(stated, str) else f"blocks of {stated}"
        raise weight.misfit(scales, f"a grid of {grid_of(stated, shape)} for {blocks}")
    if not (tiles := _tiles(shape, stored)):
        raise weight.misfit(scales, f"a grid of equal blocks over the shape {shape}")
    if len(tiles) > 1:
        raise needs_config(f"blocks of {tiles[0]} and of {tiles[1]} both fit its scales")
    return tiles[0]
