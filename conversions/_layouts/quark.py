"""AMD's Quark: FP8 and MXFP4 in the same arrays as ModelOpt's, under a config of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conversions._blocks.format import BlockSize
from conversions._layouts import modelopt
from conversions._layouts.name_patterns import PatternIndex, regex, wildcard
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import SCALED_BYTES, float_inputs
from conversions._layouts.stack_layout import Declared, StackLayout
from conversions._layouts.stored import FP8S
from dtypes import DataType
from dtypes._internal import quote

_ELEMENTS = {"fp8_e4m3": DataType.FP8, "fp8_e5m2": DataType.BF8, "fp4": DataType.FP4}
_FP8_SCALES = {"scale_format": (None, "float32", "e8m0")}
# What the other keys must be, for each element's family and qscheme. Shapes do not show it all:
# a square matrix may have a scale for each column, and E5M3 scales are bytes as E8M0 ones are.
_DECODED: dict[tuple[str, str], dict[str, tuple[object, ...]]] = {
    ("fp8", "per_tensor"): {**_FP8_SCALES},
    ("fp8", "per_channel"): {**_FP8_SCALES, "ch_axis": (0, -2)},
    ("fp8", "per_block"): {**_FP8_SCALES},
    ("fp4", "per_group"): {"scale_format": ("e8m0",), "group_size": (32,), "ch_axis": (-1, 1)},
}
_INPUT_BITS = {"fp4": 4, "fp6_e2m3": 6, "fp8_e4m3": 8}
_BLOCKS: dict[str, BlockSize] = {"per_tensor": "tensor", "per_channel": "row", "per_group": 32}


def _one_or_more(settings: Settings, key: str) -> list[Settings]:
    """The objects under a key that holds either a list of them or a single one."""
    if isinstance(settings.values.get(key), list):
        return [Settings(settings.source, each) for each in settings.items(key, dict)]
    return [settings.child(key)] if settings.get(key, dict) else []


def _declared_by(layer_config: Settings) -> list[Declared]:
    if not (stages := _one_or_more(layer_config, "weight")):
        return []
    if len(stages) > 1:
        raise layer_config.undecodable(f"quantized by Quark in {len(stages)} stages")
    weight = stages[0]
    dtype, scheme = weight.word("dtype"), weight.word("qscheme")
    name, wanted = f"Quark's {quote(f'{dtype} {scheme}')}", _DECODED.get((dtype[:3], scheme))
    if dtype not in _ELEMENTS or wanted is None:
        raise weight.undecodable(name)
    for key, allowed in wanted.items():
        if (value := weight.values.get(key)) not in allowed:
            raise weight.undecodable(f"{name} with {key} {quote(value)}")
    block = _BLOCKS.get(scheme) or weight.tile("block_size")
    return [Declared(weight.source, _ELEMENTS[dtype], block)]


def _excluded(settings: Settings) -> PatternIndex[str]:
    """Quark's patterns are wildcards, and vLLM also takes regular expressions."""
    return PatternIndex(
        (regex(text[3:], settings) if text.startswith("re:") else wildcard(text), text)
        for text in settings.items("exclude", str)
    )


def _layer_patterns(settings: Settings) -> PatternIndex[str]:
    patterns = settings.child("layer_quant_config").values
    return PatternIndex((wildcard(pattern), pattern) for pattern in patterns)


def _layer_configs(settings: Settings, layer: str) -> list[Settings]:
    """Each entry that may be a layer's own."""
    if patterns := settings.cached(_layer_patterns).matching(layer):
        best = layer if layer in patterns else patterns[0]
        return [settings.child("layer_quant_config").child(best)]
    # A checkpoint does not record a layer's class, so the entry of any class may be its own.
    classes = settings.child("layer_type_quant_config")
    overall = Settings(settings.source, settings.need("global_quant_config", dict))
    return [*map(classes.child, classes.values), overall]


def _activations(settings: Settings, names: list[str]) -> Mapping[str, Any] | None:
    """Dynamic ones beside MXFP4. Those of FP8 are as usual, and static ones show by their scale."""
    config = _layer_configs(settings, names[0])[-1]
    is_fp4 = any(declared.element is DataType.FP4 for declared in _declared_by(config))
    for inputs in _one_or_more(config, "input_tensors") if is_fp4 else ():
        if inputs.get("is_dynamic", bool) and (bits := _INPUT_BITS.get(inputs.word("dtype"))):
            return float_inputs(bits, inputs.get("group_size", int) or "row")
    return None


def _declare(settings: Settings, layer: str) -> list[Declared]:
    if settings.cached(_excluded).matching(layer):
        return []
    if (stored := settings.child("export").word("weight_format")) not in ("", "real_quantized"):
        raise settings.undecodable(f"exported by Quark as {quote(stored)}")
    return [x for config in _layer_configs(settings, layer) for x in _declared_by(config)]


def _run_time_step(settings: Settings) -> str | None:
    """Other rotations are folded into the weights or, as r3 does, cancel within the attention."""
    for algorithm in _one_or_more(settings, "algo_config"):
        if algorithm.word("name") == "svdquant":
            return "an algo_config whose svdquant adds a low-rank correction"
        for key in ("online_r1_rotation", "r4"):
            if algorithm.get(key, bool):
                return f"an algo_config whose {key} rotates activations"
        if algorithm.child("online_config").items("online_rotation_layers", str):
            return "an algo_config whose online_config rotates activations"
    return None


QUARK = StackLayout(
    "quark",
    (modelopt.MXFP4, replace(SCALED_BYTES, data_types=FP8S, may_have=())),
    methods=("quark",),
    declare=_declare,
    activations=_activations,
    run_time_step=_run_time_step,
    extras=("input_scale", "input_zero_point", "output_scale", "output_zero_point"),
    refused=("input_rotation", "input_prescale"),
)
