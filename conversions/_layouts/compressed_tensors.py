"""compressed-tensors, which llm-compressor writes and vLLM and transformers load."""

import re
from collections.abc import Mapping
from dataclasses import replace
from math import gcd, lcm
from typing import Any

import numpy as np

from conversions._arrays import Array
from conversions._blocks.format import BlockFormat, BlockSize
from conversions._cast.codec import pack, unpack
from conversions._layouts.block_sizes import (
    block_of,
    format_of,
    grid_of,
    integer_type,
    needs_config,
)
from conversions._layouts.name_patterns import NamePattern, PatternIndex, exact, regex
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import (
    GROUPS,
    SCALED_BYTES,
    ZERO_POINTS,
    fit_rows,
    grouped_decoding,
    write_rows,
    zero_points_of,
)
from conversions._layouts.stack_layout import (
    EXPERTS,
    Convention,
    Declared,
    Decoding,
    InputScale,
    ModelQuantization,
    StackLayout,
    WeightStorage,
    Writing,
)
from conversions._layouts.stored import EXPONENTS, FLOATS, StoredWeight, as_bytes, bits_of
from dtypes import DataType, IntFormat, InvalidValueError, NumberFormat, byte_count, number_format
from dtypes._internal import quote

SHAPE, _LINEAR = "weight_shape", "Linear"
_FLOAT_ELEMENTS = {4: DataType.FP4, 6: DataType.FP6, 8: DataType.FP8}
_UNDECODED_FORMATS = ("marlin-24", "lut-b")


def _word_count(count: int, bits: int) -> int:
    return -(-count * bits // 32)


def _word_rows(words: Array, element: DataType | NumberFormat, count: int) -> Array:
    """The bytes that hold `count` elements of each row of words."""
    return as_bytes(words)[..., : byte_count(count, element)]


def _bias(element: DataType | NumberFormat) -> int:
    """What is added to an integer to store it. The stack takes 2^(bits-1) from every code."""
    return 1 << bits_of(element) - 1 if number_format(element).signed else 0


def _flip_biases(rows: Array, element: DataType | NumberFormat, count: int) -> Array:
    """Flipping each code's top bit turns two's complement into q + 2^(bits-1), and back."""
    flipped: Array = rows ^ pack(np.full(count, _bias(element), np.uint8), element)
    return flipped


def _integer_element(
    weight: StoredWeight, declared: Declared, count: int
) -> DataType | NumberFormat:
    words = weight.shape(weight.data)[-1]
    widths = [bits for bits in range(2, 9) if _word_count(count, bits) == words]
    if not widths:
        raise weight.misfit(weight.data, f"rows of {count} integers of 2 to 8 bits")
    if declared.element and bits_of(declared.element) in widths:
        widths = [bits_of(declared.element)]
    if len(widths) > 1:
        raise needs_config(f"integers of {widths[0]} and of {widths[1]} bits both fit")
    is_signed = declared.element is None or number_format(declared.element).signed
    element = integer_type(widths[0], is_signed)
    weight.check_element(element, declared.element)
    return element


def _fit_packed(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """Integers in 32-bit words, with zero points that are packed down the columns."""
    stored = weight.shape(weight.data)
    weight.check(SHAPE, (DataType.Int64, DataType.Int32), (len(stored),))
    shape = tuple(weight.array(SHAPE).tolist())
    if len(shape) < 2 or shape[:-1] != stored[:-1] or shape[-1] < 0:
        raise weight.misfit(SHAPE, f"the shape of the values, not {shape},")
    element = _integer_element(weight, declared, shape[-1])
    bits, block = bits_of(element), block_of(weight, convention.scales, shape, declared.block)
    *lead, rows, columns = grid = grid_of(block, shape)
    zeros = zero_points_of(weight, declared)
    is_packed = zeros and weight.dtype(zeros) is DataType.Int32
    if zeros:
        packed, plain = (*lead, _word_count(rows, bits), columns), weight.shape(convention.scales)
        weight.check(zeros, (DataType.Int32, DataType.Int8), packed if is_packed else plain)
    scheme = "zero_point" if zeros else "symmetric"
    fmt = format_of(element, block, weight.scale_type(convention.scales), scheme)

    def parts() -> tuple[Array, Array, Array | None]:
        codes = _word_rows(weight.array(weight.data), element, shape[-1])
        data, scales = _flip_biases(codes, element, shape[-1]), weight.array(convention.scales)
        if not zeros:
            return data, scales.reshape(grid), None
        if is_packed:
            packed_columns = _word_rows(weight.array(zeros).mT, element, rows)
            points = unpack(packed_columns, element, count=rows).mT
        else:
            points = weight.array(zeros).astype(np.int16) + (1 << bits - 1)
        return data, scales.reshape(grid), points.astype(np.int16).reshape(grid) - _bias(element)

    return grouped_decoding(weight, fmt, shape, GROUPS, parts)


def _refuse_sparse(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    raise InvalidValueError("it is a sparse weight, which cannot be decoded here")


def _stated_block(weights: Settings) -> BlockSize | None:
    strategy = weights.word("strategy")
    if strategy in ("tensor", "channel"):
        return "row" if strategy == "channel" else strategy
    return weights.tile("block_structure") or weights.group_size("group_size")


def _declared_by_group(settings: Settings, group: Settings) -> list[Declared]:
    weights, packing = group.child("weights"), group.word("format") or settings.word("format")
    if packing == "dense":
        return []
    kind, bits = weights.word("type") or "int", weights.get("num_bits", int) or 8
    if packing in _UNDECODED_FORMATS:
        raise settings.undecodable(quote(packing))
    if kind != "int" and (kind != "float" or bits not in _FLOAT_ELEMENTS):
        raise settings.undecodable(f"{quote(kind)} of {bits} bits")
    element = integer_type(bits, signed=True) if kind == "int" else _FLOAT_ELEMENTS[bits]
    is_asymmetric = weights.get("symmetric", bool) is False
    declared = Declared(settings.source, element, _stated_block(weights), is_asymmetric)
    # Only pack-quantized packs integers. The other formats give even narrow ones a byte each.
    is_bytes = isinstance(number_format(element), IntFormat) and packing != "pack-quantized"
    return [declared, declared._replace(element=DataType.Int8)] if is_bytes else [declared]


def _target(text: str, settings: Settings) -> NamePattern:
    return regex(text.removeprefix("re:"), settings) if text.startswith("re:") else exact(text)


def _ignored(settings: Settings) -> PatternIndex[str]:
    return PatternIndex((_target(text, settings), text) for text in settings.items("ignore", str))


def _weight_groups(settings: Settings) -> list[Settings] | None:
    """The groups that quantize weights, or None if the config only names presets."""
    groups = settings.child("config_groups")
    if not groups.values or any(isinstance(group, list) for group in groups.values.values()):
        return None
    return [group for group in map(groups.child, groups.values) if group.get("weights", dict)]


def _groups_by_target(settings: Settings) -> PatternIndex[Settings]:
    groups = settings.cached(_weight_groups) or []
    return PatternIndex((_target(x, settings), g) for g in groups for x in g.items("targets", str))


def _any_group(settings: Settings) -> list[Declared]:
    """Each different thing that some group declares."""
    if (groups := settings.cached(_weight_groups)) is None:
        return [Declared(settings.source)]
    return list(dict.fromkeys(x for group in groups for x in _declared_by_group(settings, group)))


def _declare(settings: Settings, layer: str) -> list[Declared]:
    if settings.cached(_ignored).matching(layer):
        return []
    if groups := settings.cached(_groups_by_target).matching(layer):
        return [declared for group in groups for declared in _declared_by_group(settings, group)]
    # Other targets are classes, such as "Linear", and a checkpoint does not record those.
    return settings.cached(_any_group)


def _group_of(settings: Settings, names: list[str]) -> Settings | None:
    """The group that takes a linear layer which goes by these names."""
    if any(map(settings.cached(_ignored).matching, names)):
        return None
    targets = settings.cached(_groups_by_target)
    return next((group for name in (*names, _LINEAR) for group in targets.matching(name)), None)


def _quantizes(settings: Settings, names: list[str]) -> bool:
    return bool((group := _group_of(settings, names)) and _declared_by_group(settings, group))


def _activations(settings: Settings, names: list[str]) -> Mapping[str, Any] | None:
    if not (group := _group_of(settings, names)):
        return None
    keys = ("input_activations", "output_activations")
    return {key: found for key in keys if (found := group.get(key, dict))}


def _run_time_step(settings: Settings) -> str | None:
    """A transform that was not folded into the weights."""
    groups = settings.child("transform_config").child("config_groups")
    steps = (step for name in groups.values for step in groups.child(name).items("apply", dict))
    if any(step.get("location") not in ("weight_input", "weight_output") for step in steps):
        return "a transform_config that rotates activations"
    return None


MXFP4 = Convention(
    fit_rows, "weight_packed", "weight_scale", (DataType.UInt8,), EXPONENTS, format="mxfp4"
)
NVFP4 = replace(
    MXFP4,
    scale_types=(DataType.FP8,),
    global_scale="weight_global_scale",
    global_divides=True,
    format="nvfp4",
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

_INPUT_SCALE, _INPUT_GLOBAL_SCALE = "input_scale", "input_global_scale"
_ACTIVATION_PARTS = ("input_zero_point", "output_scale", "output_zero_point")
_RECIPE = "compressed_tensors"


def _as_words(rows: Array) -> Array:
    padding = [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % 4)]
    return np.ascontiguousarray(np.pad(rows, padding)).view(np.int32)


def _float_scales(parts: TensorParts) -> Array:
    own = parts.format.scale
    return parts.float_scales(own if own in FLOATS else DataType.Float)


def _write_packed(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    """Undo `_fit_packed`."""
    if len(parts.shape) < 2:
        raise InvalidValueError(f"integers are packed only in matrices, not in {parts.shape}")
    element = parts.format.element
    words = _as_words(_flip_biases(parts.data, element, parts.shape[-1]))
    arrays = {convention.data: words, SHAPE: np.array(parts.shape, np.int64)}
    if parts.zero_points is not None:
        codes = (parts.zero_points.mT.astype(np.int16) + _bias(element)).astype(np.uint8)
        arrays[ZERO_POINTS] = _as_words(pack(codes, element)).mT
    return arrays | {convention.scales: _float_scales(parts)}


def _write_bytes(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    scales = _float_scales(parts)
    scales = scales.ravel() if parts.format.block_size == "tensor" else scales
    return {convention.data: parts.data, convention.scales: scales}


def _strategy(block: BlockSize) -> dict[str, Any]:
    """Undo `_stated_block`."""
    if isinstance(block, str):
        return {"strategy": "channel" if block == "row" else block}
    if isinstance(block, tuple):
        return {"strategy": "block", "block_structure": list(block)}
    return {"strategy": "group", "group_size": block}


def _dynamic_inputs(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Servers' FP8 kernels take FP8 inputs, in blocks as long as the weights' or by token."""
    inputs = {key: value for key, value in weights.items() if key != "block_structure"}
    size = weights.get("group_size") or weights.get("block_structure", (None, None))[1]
    strategy = {"strategy": "group", "group_size": size} if size else {"strategy": "token"}
    return inputs | strategy | {"dynamic": True}


def _group(fmt: BlockFormat, packing: str, **more: str) -> dict[str, Any]:
    """What one of the config's groups says of weights in this format."""
    element = number_format(fmt.element)
    weights = {
        "num_bits": element.bits,
        "type": "int" if isinstance(element, IntFormat) else "float",
        "symmetric": fmt.scheme.name != "zero_point",
        "dynamic": False,
        **_strategy(fmt.block_size),
        **more,
    }
    inputs = _dynamic_inputs(weights) if fmt.element is DataType.FP8 else None
    return {"weights": weights, "format": packing, "input_activations": inputs}


# The convention, packing and recipe of each built-in format that has a packing of its own.
_MICROSCALED = {
    "nvfp4": (NVFP4, "nvfp4-pack-quantized", _RECIPE),
    "mxfp4": (MXFP4, "mxfp4-pack-quantized", "even"),
    "mxfp8_e4m3": (SCALED_BYTES, "mxfp8-quantized", "even"),
}


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    """The stack reads short tiles but no short group, and servers load only whole ones of both."""
    scheme, block = fmt.scheme.name, fmt.block_size
    rows, columns = (1, 1) if isinstance(block, str) else fmt.block_shape((1, 1))
    size = block if isinstance(block, int) else 1
    if fmt.name in _MICROSCALED and fmt == BlockFormat.get(fmt.name):
        convention, packing, recipe = _MICROSCALED[fmt.name]
        more = {"scale_dtype": "torch.uint8"}
        if fmt.has_global_scale:
            more = {"strategy": "tensor_group", "scale_dtype": "torch.float8_e4m3fn"}
        group = _group(fmt, packing, **more)
        local = group["weights"] | {"dynamic": "local"}
        inputs = (
            InputScale(_INPUT_GLOBAL_SCALE, (1,), True, local) if fmt.has_global_scale else None
        )
        return WeightStorage(convention, write_rows, size, (rows, columns), group, recipe, inputs)
    if fmt.element is DataType.FP8 and scheme in ("plain", "power_of_two"):
        group, own = _group(fmt, "float-quantized"), _RECIPE if scheme == "plain" else None
        static = group["weights"] | {"strategy": "tensor"}
        inputs = InputScale(_INPUT_SCALE, (1,), False, static) if isinstance(block, str) else None
        return WeightStorage(SCALED_BYTES, _write_bytes, size, (rows, columns), group, own, inputs)
    if scheme in ("symmetric", "zero_point") and (block == "row" or isinstance(block, int)):
        multiple = (rows, lcm(columns, 32 // gcd(32, bits_of(fmt.element))))  # whole words
        group = _group(fmt, "pack-quantized")
        return WeightStorage(PACKED_INTEGERS, _write_packed, size, multiple, group, _RECIPE)
    return None


def _targets(layers: list[str], may_gain_prefix: bool) -> list[str]:
    def pattern(layer: str) -> str:
        prefix = r"(\w+\.)?" if may_gain_prefix else ""
        return rf"re:{prefix}{re.escape(layer)}(\.|$)"

    modules = [pattern(x) if x.endswith(EXPERTS) else x for x in layers]
    return list(dict.fromkeys([*modules, *map(pattern, layers if may_gain_prefix else ())]))


def _configs(model: ModelQuantization) -> dict[str, Any]:
    """One group takes every linear layer that is not ignored. Each of several names its own."""
    groups = []
    for settings, activations, layers in model.groups:
        is_alone = len(model.groups) == 1
        targets = [_LINEAR, *model.heads] if is_alone else _targets(layers, model.may_gain_prefix)
        groups.append({"targets": targets, **settings, **activations})
    packings = {group["format"] for group in groups}
    groups += model.kv_cache.get("config_groups", ())
    section = {
        "quant_method": "compressed-tensors",
        "format": packings.pop() if len(packings) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        **model.kv_cache,
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": _targets(model.ignored, model.may_gain_prefix),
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
    quantizes=_quantizes,
    takes_every_layer=True,
)

COMPRESSED_TENSORS = StackLayout(
    "compressed-tensors",
    (NVFP4, MXFP4, MXFP6, PACKED_INTEGERS, SCALED_BYTES, _SPARSE),
    methods=("compressed-tensors", "sparseml"),
    declare=_declare,
    activations=_activations,
    run_time_step=_run_time_step,
    extras=(_INPUT_SCALE, _INPUT_GLOBAL_SCALE, *_ACTIVATION_PARTS, SHAPE),
    refused=("weight_codebook", "scale_packed"),
    writing=_WRITING,
)
