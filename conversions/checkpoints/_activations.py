"""A source's settings for activations and the KV cache, which are carried over or else lost."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conversions import BlockFormat, round_to
from conversions._arrays import Array, narrow, widen
from conversions._layouts.compressed_tensors import COMPRESSED_TENSORS
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import StoredTensor
from conversions.checkpoints._model import Model
from conversions.checkpoints._tensor_plans import WRITINGS, TensorPlan, storage_of
from dtypes import DataType

# The suffixes of an input's calibrated scale, and whether it divides.
_INPUT_SCALES = {"input_global_scale": True, "input_scale": False, "activation_scale": False}
_CACHE_PART = re.compile(r"\.([qkv]|kv|prob)_(scale|zero_point)$")
_LEAST_SCALE = 2.0**-126  # below this, float32 may not hold the reciprocal


class Carried(NamedTuple):
    """What a conversion keeps of them.

    Attributes:
        kv_cache: The config's keys for it.
        lost: The names of the calibrated arrays and the settings that the target has no place for.
        unwanted: Those that the source leaves unused, or whose weight is asked for in floats.
    """

    plans: dict[str, TensorPlan]
    kv_cache: dict[str, Any]
    lost: list[str]
    unwanted: set[str]


def _input_scale(model: Model, name: str) -> tuple[StoredTensor, bool] | None:
    parts = model.tensors[name].weight.parts
    return next(((parts[x], divides) for x, divides in _INPUT_SCALES.items() if x in parts), None)


def _values(part: StoredTensor) -> Array:
    return widen(round_to(part.read(), DataType.Float).ravel())


def _declared(model: Model, name: str) -> Mapping[str, Any] | None:
    """What the source's config says of a layer's activations, or None if only its arrays tell."""
    tensor = model.tensors[name]
    layout = LAYOUTS[tensor.info.layout]
    own = (settings for method, settings in model.sections if method in layout.methods)
    names = model.loaded_names(tensor.weight.layer)
    return next((layout.activations(settings, names) for settings in own), None)


def _is_calibrated(declared: Mapping[str, Any]) -> bool:
    inputs = declared.get("input_activations")
    return isinstance(inputs, Mapping) and inputs.get("dynamic") is not True


def input_scale_faults(model: Model, by_config: bool = True) -> dict[str, str]:
    """The weights whose layers need a scale for their input, and have none that is sound.

    Without `by_config`, none is missed in a format of which no weight has one.
    """
    declared = {x: _declared(model, x) for x, tensor in model.tensors.items() if tensor.is_foreign}
    scales = {
        x: _input_scale(model, x) for x, y in declared.items() if y is None or _is_calibrated(y)
    }
    calibrated = {model.tensors[name].info.format for name, scale in scales.items() if scale}
    faults = {}
    for name, scale in scales.items():
        if scale:
            values = _values(scale[0])
            if (unfit := values[~(np.isfinite(values) & (values >= _LEAST_SCALE))]).size:
                faults[name] = f"its input's scale {scale[0].name!r} is {unfit[0]:g}"
        elif model.tensors[name].info.format in calibrated:
            faults[name] = "its input has no scale, though other layers' have"
        elif by_config and declared[name]:
            faults[name] = "its input has no scale, though the config says that it has"
    return faults


def _with_activations(model: Model, name: str, plan: TensorPlan, layout: str) -> TensorPlan:
    """A weight's plan with its layer's activations, which go with the format that they were for."""
    tensor, declared = model.tensors[name], _declared(model, name)
    old, new = tensor.info.dtype, plan.format
    if not (isinstance(old, BlockFormat) and isinstance(new, BlockFormat)):
        return plan
    storage, own = storage_of(layout, new), WRITINGS[layout].storage(old)
    if not own or own.settings != storage.settings:
        return plan
    if declared and tensor.info.layout == layout:
        return plan._replace(activations=declared, copied=tuple(x.name for x in tensor.calibration))
    if declared and not _is_calibrated(declared) and layout == COMPRESSED_TENSORS.name:
        return plan._replace(activations=declared)
    scale, wanted = _input_scale(model, name), storage.inputs
    if declared == {} or not (scale and wanted and prod(scale[0].shape) == 1):
        return plan
    values = _values(scale[0])
    array = narrow(values if scale[1] == wanted.divides else 1 / values).reshape(wanted.shape)
    activations = {"input_activations": wanted.settings}
    return plan._replace(activations=activations, input_scale={wanted.suffix: array})


def _cache_settings(model: Model) -> dict[str, Any]:
    """The config's keys for the KV cache, and its groups that quantize attention's own inputs."""
    found: dict[str, Any] = {}
    for _, settings in model.sections:
        keys = (key for key in settings.values if key.startswith("kv_cache"))
        groups = settings.child("config_groups").values.values()
        others = [x for x in groups if isinstance(x, dict) and not x.get("weights")]
        found |= {key: settings.values[key] for key in keys}
        found["config_groups"] = [group for group in others if group.get("input_activations")]
    return {key: value for key, value in found.items() if value and value != "none"}


def carry_activations(model: Model, plans: dict[str, TensorPlan], layout: str) -> Carried:
    """Add to the plans what the layout can hold. A format's input scales are all kept, or none."""
    settings, plans, unwanted = _cache_settings(model), dict(plans), set[str]()
    methods = LAYOUTS[layout].methods if layout in WRITINGS else ()
    keeps_cache = bool(settings) and all(method in methods for method, _ in model.sections)
    lost = [] if keeps_cache else list(settings)
    spoilt = {model.tensors[name].info.format for name in input_scale_faults(model)}
    for name, tensor in model.tensors.items():
        plan = plans[name]
        if settings and not keeps_cache and _CACHE_PART.search(name):
            lost.append(name)
            del plans[name]
        if not (tensor.is_foreign and plan.format):
            continue
        if tensor.info.format not in spoilt:
            plan = _with_activations(model, name, plan, layout)
        others = [x.name for x in tensor.calibration if x.name not in plan.copied]
        cache = [x for x in others if keeps_cache and _CACHE_PART.search(x)]
        translated = tuple(_INPUT_SCALES) if plan.input_scale else ()
        lost += [x for x in others if x not in cache and not x.endswith(translated)]
        if (isinstance(plan.format, DataType) and not plan.reason) or _declared(model, name) == {}:
            unwanted.update(others)
        plans[name] = plan._replace(copied=(*plan.copied, *cache))
    return Carried(plans, settings if keeps_cache else {}, lost, unwanted)
