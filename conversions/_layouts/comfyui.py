"""ComfyUI: ModelOpt's names, but the first element in the high bits, and scales in cuBLAS tiles."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from conversions._blocks.swizzles import SWIZZLES, unswizzle
from conversions._layouts import modelopt
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import SCALED_BYTES, read_global_scale, swap_nibbles
from conversions._layouts.stack_layout import Convention, Declared, Decoding, StackLayout
from conversions._layouts.stored import EXPONENTS, FLOATS, StoredWeight
from dtypes import DataType
from dtypes._internal import quote

_MARKER, _FILE_MARKER = "comfy_quant", "_quantization_metadata"
_FORMATS = {
    "nvfp4": Declared(element=DataType.FP4),
    "mxfp8": Declared(element=DataType.FP8),
    "float8_e4m3fn": Declared(element=DataType.FP8),
    "float8_e5m2": Declared(element=DataType.BF8),
    "int8_tensorwise": Declared(element=DataType.Int8),
}


def _fit_tiled(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    fmt = convention.usual
    weight.check_element(fmt.element, declared.element)
    if len(shape := weight.values_shape(fmt.element)) != 2:
        raise weight.misfit(weight.data, "a matrix")
    if not declared.source:  # comfy-kitchen tags its scales, where other stacks store bytes
        weight.check(convention.scales, (DataType.FP8, DataType.E8M0))
    grid = fmt.scales_shape(shape)
    (_, rows, columns), _ = SWIZZLES["cublas"].grid(grid)
    weight.check(convention.scales, convention.scale_types, (rows, columns), (rows * columns,))
    overall = read_global_scale(convention, weight, shape)

    def build() -> TensorParts:
        data = weight.packed_rows()
        data = swap_nibbles(data) if fmt.element is DataType.FP4 else data
        scales = unswizzle(weight.array(convention.scales).view(np.uint8), "cublas", grid)
        return TensorParts(data, scales, fmt, shape, global_scale=overall)

    return Decoding(fmt, shape, build)


@lru_cache(maxsize=4)
def _layers(text: str) -> Settings:
    return Settings.parse(f"the metadata {_FILE_MARKER!r}", text).child("layers")


def _marker(weight: StoredWeight) -> Settings | None:
    """A layer's own marker, or its entry in the file's, whose names may lack the model's prefix."""
    if _MARKER in weight.parts:
        return weight.json(_MARKER)
    if not (text := weight.parts[weight.data].metadata.get(_FILE_MARKER)):
        return None
    layers, name = _layers(text), weight.layer
    while name and name not in layers.values:
        name = name.partition(".")[2]
    if isinstance(entry := layers.values.get(name), str):
        return Settings(layers.source, {"format": entry})
    return layers.child(name) if name else None


def _mark(weight: StoredWeight) -> Declared | None:
    if (marker := _marker(weight)) is None:
        return None
    if marker.values.get("convrot") or marker.child("params").values.get("convrot"):
        raise marker.undecodable("rotated by ComfyUI's convrot")
    if (name := marker.need("format", str)) not in _FORMATS:
        raise marker.undecodable(f"ComfyUI's {quote(name)}")
    return _FORMATS[name]._replace(source=marker.source)


_NVFP4 = replace(modelopt.NVFP4, fit=_fit_tiled)
_MXFP8 = Convention(
    _fit_tiled, "weight", "weight_scale", (DataType.FP8,), EXPONENTS, format="mxfp8_e4m3"
)
_BYTES = replace(SCALED_BYTES, scale_types=FLOATS)

COMFYUI = StackLayout(
    "comfyui",
    (_NVFP4, _MXFP8, _BYTES, replace(_BYTES, scales="scale_weight")),
    mark=_mark,
    extras=(_MARKER, "input_scale", "scale_input"),
    refused=("pre_quant_scale",),
)
