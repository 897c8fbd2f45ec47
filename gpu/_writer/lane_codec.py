"""Between a tensor's items and a tile's lanes: which types may meet, and the code for it."""

from conversions._internal import ROUNDINGS
from dtypes import DataType, ElementLayout, IntFormat, InvalidTypeError, can_cast
from dtypes._internal import check_choice, check_flag
from gpu._writer.expressions import Value, grouped
from gpu._writer.lane_operations import clamped
from gpu._writer.parameters import TensorArgument
from gpu._writer.tile_types import C_TYPES, kind_of

_ROUNDINGS = [mode for mode in ROUNDINGS if mode != "stochastic"]  # a store has no random bits


def can_load(layout: ElementLayout, dtype: DataType) -> bool:
    """Whether a tile of `dtype` takes a tensor's values unchanged."""
    tile, tensor = kind_of(dtype), kind_of(layout.dtype)
    kinds_agree = tile in (tensor, "float") or (tile != "bool" and tensor != "float")
    return kinds_agree and can_cast(layout.dtype, dtype)


def check_load(tensor: TensorArgument, tile: Value) -> None:
    """Refuse a load that would change a value."""
    if not can_load(tensor.layout, tile.info.dtype):
        holders = [str(dtype) for dtype in C_TYPES if can_load(tensor.layout, dtype)]
        raise InvalidTypeError(
            f"a {tile.info.dtype} tile cannot hold the {tensor.layout.name} values of "
            f"{tensor.name!r}; tiles that can: {', '.join(holders) or 'none'}"
        )


def decoded(tensor: TensorArgument, tile: Value, index: str) -> str:
    """Spell the value at `index` of the buffer's `row` as a lane of `tile`."""
    layout, c_name = tensor.layout, C_TYPES[tile.info.dtype]
    item = f"row[{index}]"
    if layout.is_packed:
        item = f"dt_get_lane_{tile.body.codec(layout.dtype)}(row, {index})"
    if not tensor.is_plain and tile.kind == "float":
        return f"dt_decode_{tile.body.codec(layout.dtype)}({item})"
    if not tensor.is_plain and layout.format.signed:
        sign = f"{1 << layout.format.bits - 1:#x}u"
        return f"({c_name})(({item} ^ {sign}) - {sign})"  # Sign extension.
    return item if tensor.item_type == c_name else f"({c_name}){item}"


def encoded(tensor: TensorArgument, tile: Value, rounding: str, saturate: bool) -> str:
    """Spell the lane at `$r`, `$c` of `tile` as an item or code of the tensor."""
    check_flag(saturate, "saturate")
    check_choice(rounding, "rounding for a store", _ROUNDINGS)
    layout, kind = tensor.layout, kind_of(tensor.layout.dtype)
    is_exact = can_cast(tile.info.dtype, layout.dtype)
    refusal = f"a {tile.info.dtype} tile cannot be stored to {layout.name} tensor {tensor.name!r}"
    if kind != tile.kind and (kind == "float" or "bool" in (kind, tile.kind)):
        raise InvalidTypeError(f"{refusal}; .cast() it first")
    # The host raises for a value outside an integer type. A kernel can only saturate it.
    if isinstance(layout.format, IntFormat) and not (is_exact or saturate):
        raise InvalidTypeError(f"{refusal}, where a value may not fit; pass saturate=True")

    if tile.kind != "float":
        lane = tile.text if is_exact else clamped(tile, layout.format)
        if tensor.is_plain or not layout.format.signed:
            return f"({tensor.item_type}){grouped(lane)}"
        return f"(uint){grouped(lane)} & {(1 << layout.format.bits) - 1:#x}u"
    if layout.dtype is DataType.Float and not saturate:
        return tile.text
    name = tile.body.codec(layout.dtype)
    item = f"dt_encode_{name}{'_sat' if saturate else ''}({tile.text})"
    if rounding != "nearest_even":
        item = f"dt_encode_{name}_with({tile.text}, DT_{rounding.upper()}, {int(saturate)}, 0)"
    return f"GPU_BITCAST(float, {item})" if layout.dtype is DataType.Float else item
