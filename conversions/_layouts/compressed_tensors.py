"""compressed-tensors, which llm-compressor writes and vLLM and transformers load."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import gcd, lcm
from typing import Any

import numpy as np

from conversions._blocks.format import BlockFormat, BlockSize
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import pack, unpack
from conversions._cast.plan import Array
from conversions._layouts.block_sizes import (
    STATE_IT,
    bits_of,
    block_of,
    format_of,
    grid_of,
    integers,
    stated_group,
    stated_tile,
)
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import (
    GROUPS,
    SCALED_BYTES,
    ZERO_POINTS,
    check_element,
    fit_rows,
    float_scales,
    grouped,
    scale_type,
    word_rows,
    zero_points_of,
)
from conversions._layouts.stack_layout import (
    EXPONENTS,
    FLOATS,
    Convention,
    Declared,
    Decoding,
    InputScale,
    StackLayout,
    StoredWeight,
    WeightStorage,
    Writing,
    as_in_to_layout,
    in_layout,
    undecodable,
)
from dtypes import DataType, IntFormat, InvalidValueError, NumberFormat, number_format, numpy_dtype
from dtypes._internal import Message, quote

SHAPE = "weight_shape"
_FLOAT_ELEMENTS = {4: DataType.FP4, 6: DataType.FP6, 8: DataType.FP8}
_UNDECODED_FORMATS = ("marlin-24", "lut-b")


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)


def _integer_element(
    weight: StoredWeight, declared: Declared, count: int
) -> DataType | NumberFormat:
    words = weight.shape(weight.data)[-1]
    widths = [bits for bits in range(2, 9) if _words(count, bits) == words]
    if not widths:
        raise weight.misfit(weight.data, f"rows of {count} integers of 2 to 8 bits")
    if declared.element and bits_of(declared.element) in widths:
        widths = [bits_of(declared.element)]
    if len(widths) > 1:
        fits = f"integers of {widths[0]} and of {widths[1]} bits both fit; decide with "
        raise InvalidValueError(Message(fits, STATE_IT))
    check_element(weight, declared, element := integers(widths[0], signed=True))
    return element


def _fit_packed(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """Signed integers, stored as q + 2^(bits-1) in words. Zero points are packed down columns."""
    stored = weight.shape(weight.data)
    weight.check(SHAPE, (DataType.Int64, DataType.Int32), (len(stored),))
    shape = tuple(weight.array(SHAPE).tolist())
    if len(shape) < 2 or shape[:-1] != stored[:-1] or shape[-1] < 0:
        raise weight.misfit(SHAPE, f"the shape of the values, not {shape},")
    element = _integer_element(weight, declared, shape[-1])
    bits, block = bits_of(element), block_of(weight, convention.scales, shape, declared.block)
    *lead, rows, columns = grid = grid_of(block, shape)
    zeros = zero_points_of(weight, declared)
    is_packed = zeros and weight.parts[zeros].dtype is DataType.Int32
    if zeros:
        wanted = (
            (*lead, _words(rows, bits), columns) if is_packed else weight.shape(convention.scales)
        )
        weight.check(zeros, (DataType.Int32, DataType.Int8), wanted)
    scheme = "zero_point" if zeros else "symmetric"
    fmt = format_of(element, block, scale_type(weight, convention.scales), scheme)

    def parts() -> tuple[Array, Array, Array | None]:
        # Flipping the top bit of each code turns q + 2^(bits-1) into two's complement.
        flips = pack(np.full(shape[-1], 1 << bits - 1, np.uint8), element)
        data = word_rows(weight.array(weight.data), element, shape[-1]) ^ flips
        points = weight.array(zeros) if zeros else None
        if points is not None and is_packed:
            codes = unpack(word_rows(points.swapaxes(-1, -2), element, rows), element, count=rows)
            points = codes.swapaxes(-1, -2).astype(np.int16) - (1 << bits - 1)
        scales = weight.array(convention.scales).reshape(grid)
        return data, scales, None if points is None else points.reshape(grid)

    return grouped(weight, fmt, shape, GROUPS, parts)


def _refuse_sparse(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    raise undecodable(repr(weight.parts[convention.scales].name), "a sparse weight")


def _block(weights: Settings) -> BlockSize | None:
    strategy = weights.word("strategy")
    if strategy in ("tensor", "channel"):
        return "row" if strategy == "channel" else strategy
    return stated_tile(weights, "block_structure") or stated_group(weights, "group_size")


def _declared(settings: Settings, group: Settings) -> list[Declared]:
    weights, packing = group.child("weights"), group.word("format") or settings.word("format")
    if packing == "dense":
        return []
    kind, bits = weights.word("type") or "int", weights.get("num_bits", int) or 8
    if packing in _UNDECODED_FORMATS:
        raise undecodable(settings.source, quote(packing))
    if kind != "int" and (kind != "float" or bits not in _FLOAT_ELEMENTS):
        raise undecodable(settings.source, f"{quote(kind)} of {bits} bits")
    element = integers(bits, signed=True) if kind == "int" else _FLOAT_ELEMENTS[bits]
    is_asymmetric = weights.get("symmetric", bool) is False
    declared = Declared(settings.source, element, _block(weights), is_asymmetric)
    # Only pack-quantized packs integers. The other formats give even narrow ones a byte each.
    is_bytes = isinstance(number_format(element), IntFormat) and packing != "pack-quantized"
    return [declared, declared._replace(element=DataType.Int8)] if is_bytes else [declared]


def _declare(settings: Settings, layer: str) -> list[Declared]:
    def names_it(owner: Settings, key: str) -> bool:
        return any(
            settings.matches(target[3:], layer) if target.startswith("re:") else target == layer
            for target in owner.items(key, str)
        )

    if names_it(settings, "ignore"):
        return []
    groups = settings.child("config_groups")
    if not groups.values or any(isinstance(group, list) for group in groups.values.values()):
        return [Declared(settings.source)]  # only presets' names, so the tensors must tell
    schemes = [group for group in map(groups.child, groups.values) if group.get("weights", dict)]
    # Other targets are classes, such as "Linear", and a checkpoint does not record those.
    schemes = [scheme for scheme in schemes if names_it(scheme, "targets")] or schemes
    return [declared for scheme in schemes for declared in _declared(settings, scheme)]


NVFP4 = Convention(
    fit_rows,
    **as_in_to_layout("compressed-tensors", "nvfp4"),
    data_types=(DataType.UInt8,),
    scale_types=(DataType.FP8,),
)
MXFP4 = Convention(
    fit_rows,
    **as_in_to_layout("compressed-tensors", "mxfp4"),
    data_types=(DataType.UInt8,),
    scale_types=EXPONENTS,
)
MXFP6 = replace(MXFP4, format="mxfp6_e2m3")
PACKED_INTEGERS = Convention(
    _fit_packed,
    data="weight_packed",
    scales="weight_scale",
    data_types=(DataType.Int32,),
    scale_types=FLOATS,
    needs=(SHAPE,),
    may_have=(ZERO_POINTS, GROUPS),
)
_SPARSE = Convention(
    _refuse_sparse,
    data="compressed",
    scales="bitmask",
    data_types=(*FLOATS, *SCALED_BYTES.data_types),
    scale_types=(DataType.UInt8,),
    may_have=("shape", "row_offsets", "weight_scale"),
)

_INPUTS = InputScale("input_global_scale", (1,), divides=True, is_required=False)
_RECIPE = "compressed_tensors"


def _as_words(rows: Array) -> Array:
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % 4)]).view(np.int32)


def _integer_arrays(band: BlockTensor, shape: tuple[int, ...]) -> dict[str, Array]:
    """Undo `_fit_packed`. Unsigned codes are stored as they are, and so mean 2^(bits-1) less."""
    element = number_format(band.format.element)
    middle, unsigned = element.signed << element.bits - 1, integers(element.bits, signed=False)
    flips = pack(np.full(band.shape[-1], middle, np.uint8), unsigned)
    arrays = {PACKED_INTEGERS.data: _as_words(band.data ^ flips), SHAPE: np.array(shape, np.int64)}
    if band.zero_points is not None:
        codes = (band.zero_points.T.astype(np.int16) + middle).astype(np.uint8)
        arrays[ZERO_POINTS] = _as_words(pack(codes, unsigned)).T
    return arrays | {PACKED_INTEGERS.scales: float_scales(band)}


def _byte_arrays(band: BlockTensor, shape: tuple[int, ...]) -> dict[str, Array]:
    fmt = band.format
    scales = band.scales if fmt == BlockFormat.get("mxfp8_e4m3") else float_scales(band)
    return {
        SCALED_BYTES.data: band.data.view(numpy_dtype(fmt.element)),
        SCALED_BYTES.scales: scales.ravel() if fmt.block_size == "tensor" else scales,
    }


def _strategy(block: BlockSize) -> dict[str, Any]:
    """Undo `_block`."""
    if isinstance(block, str):
        return {"strategy": "channel" if block == "row" else block}
    if isinstance(block, tuple):
        return {"strategy": "block", "block_structure": list(block)}
    return {"strategy": "group", "group_size": block}


def _stored_as(
    fmt: BlockFormat, packing: str, arrays: Any, recipe: str | None, **more: str
) -> WeightStorage:
    element, block = number_format(fmt.element), fmt.block_size
    weights = {
        "num_bits": element.bits,
        "type": "int" if isinstance(element, IntFormat) else "float",
        "symmetric": fmt.scheme.name != "zero_point",
        "dynamic": False,
        **_strategy(block),
        **more,
    }
    rows, columns = (1, 1) if isinstance(block, str) else fmt.block_shape((1, 1))
    word = 32 // gcd(32, element.bits) if packing == "pack-quantized" else 1
    settings = {"weights": weights, "format": packing}
    return WeightStorage(settings, arrays, (rows, lcm(columns, word)), recipe)


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    scheme, rows = fmt.scheme.name, partial(in_layout, "compressed-tensors")
    if fmt == BlockFormat.get("nvfp4"):
        more = {"strategy": "tensor_group", "scale_dtype": "torch.float8_e4m3fn"}
        storage = _stored_as(fmt, "nvfp4-pack-quantized", rows, _RECIPE, **more)
        return storage._replace(tags={NVFP4.scales: DataType.FP8})
    if fmt == BlockFormat.get("mxfp4"):
        return _stored_as(fmt, "mxfp4-pack-quantized", rows, "even", scale_dtype="torch.uint8")
    if fmt == BlockFormat.get("mxfp8_e4m3"):
        return _stored_as(fmt, "mxfp8-quantized", _byte_arrays, "even", scale_dtype="torch.uint8")
    if fmt.element is DataType.FP8 and scheme in ("plain", "power_of_two"):
        recipe = _RECIPE if scheme == "plain" else None
        return _stored_as(fmt, "float-quantized", _byte_arrays, recipe)
    is_grouped = fmt.block_size == "row" or isinstance(fmt.block_size, int)
    if scheme in ("symmetric", "zero_point") and is_grouped:
        return _stored_as(fmt, "pack-quantized", _integer_arrays, _RECIPE)
    return None


def _configs(group: Mapping[str, Any], ignored: list[str], has_inputs: bool) -> dict[str, Any]:
    inputs = group["weights"] | {"dynamic": "local"} if has_inputs else None
    section = {
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], **group, "input_activations": inputs}},
        "ignore": ignored,
    }
    return {"config.json": {"quantization_config": section}}


_WRITING = Writing(
    "nvfp4, mxfp4, mxfp8_e4m3, scaled fp8, and integers by row or group such as int4",
    _storage,
    _configs,
    usual=(
        BlockFormat.get("fp8_row"),
        *(format_of(DataType.Int4, size, DataType.Float, "symmetric") for size in (128, 64, 32)),
        *(format_of(DataType.UInt4, size, DataType.Float, "zero_point") for size in (128, 64, 32)),
        format_of(DataType.Int8, "row", DataType.Float, "symmetric"),
    ),
    scales_like_floats=True,
    inputs=_INPUTS,
)

COMPRESSED_TENSORS = StackLayout(
    "compressed-tensors",
    (NVFP4, MXFP4, MXFP6, PACKED_INTEGERS, SCALED_BYTES, _SPARSE),
    methods=("compressed-tensors", "sparseml"),
    declare=_declare,
    extras=(
        *("input_scale", "input_zero_point", _INPUTS.suffix),
        *("output_scale", "output_zero_point", SHAPE),
    ),
    refused=("weight_codebook", "scale_packed"),
    writing=_WRITING,
)
