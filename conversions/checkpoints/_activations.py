"""A source's settings for activations and the KV cache, which are carried over or else lost."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conversions import BlockFormat, round_to
from conversions._arrays import Array, narrow, widen
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import StoredTensor
from conversions.checkpoints._model import Model
from conversions.checkpoints._tensor_plans import WRITINGS, TensorPlan, storage_of
from dtypes import DataType

# The suffixes of an input's calibrated scale, and whether it divides.
_INPUT_SCALES = {"input_global_scale": True, "input_scale": False, "activation_scale": False}
_CACHE_SCALES = ("k_scale", "v_scale")
_LEAST_SCALE = 2.0**-126  # below this, float32 may not hold the reciprocal


class Carried(NamedTuple):
    """What a conversion keeps of them.

    Attributes:
        kv_cache: The config's keys for it.
        lost: The names of the calibrated arrays and the settings that the target has no place for.
        stale: Those of them that the source's own config leaves unused.
    """

    plans: dict[str, TensorPlan]
    kv_cache: dict[str, Any]
    lost: list[str]
    stale: set[str]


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
    if not (layout.writing and (settings := next(own, None))):
        return None
    return layout.writing.activations(settings, model.loaded_names(tensor.weight.layer))


def _is_calibrated(declared: Mapping[str, Any]) -> bool:
    inputs = declared.get("input_activations")
    return isinstance(inputs, Mapping) and inputs.get("dynamic") is not True


def input_scale_faults(model: Model) -> dict[str, str]:
    """The weights whose layers need a scale for their input, and have none that is sound."""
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
        elif declared[name]:
            faults[name] = "its input has no scale, though the config says that it has"
        elif model.tensors[name].info.format in calibrated:
            faults[name] = "its input has no scale, though other layers' have"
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
    scale, wanted = _input_scale(model, name), storage.inputs
    if declared == {} or not (scale and wanted and prod(scale[0].shape) == 1):
        return plan
    values = _values(scale[0])
    array = narrow(values if scale[1] == wanted.divides else 1 / values).reshape(wanted.shape)
    activations = {"input_activations": wanted.settings}
    return plan._replace(activations=activations, input_scale={wanted.suffix: array})


def _cache_settings(model: Model) -> dict[str, Any]:
    found = (item for _, settings in model.sections for item in settings.values.items())
    return {key: x for key, x in found if key.startswith("kv_cache") and x and x != "none"}


def carry_activations(model: Model, plans: dict[str, TensorPlan], layout: str) -> Carried:
    """Add to the plans what the layout can hold. A format's input scales are all kept, or none."""
    settings, plans, lost = _cache_settings(model), dict(plans), []
    methods = LAYOUTS[layout].methods if layout in WRITINGS else ()
    keeps_cache = bool(settings) and all(method in methods for method, _ in model.sections)
    stale: set[str] = set()
    spoilt = {model.tensors[name].info.format for name in input_scale_faults(model)}
    for name, tensor in model.tensors.items():
        if not (tensor.is_foreign and plans[name].format):
            continue
        plan = plans[name]
        if tensor.info.format not in spoilt:
            plan = _with_activations(model, name, plan, layout)
        others = [x.name for x in tensor.calibration if x.name not in plan.copied]
        cache = [x for x in others if keeps_cache and x.endswith(_CACHE_SCALES)]
        if (scale := _input_scale(model, name)) and _declared(model, name) == {}:
            stale.add(scale[0].name)
        translated = tuple(_INPUT_SCALES) if plan.input_scale else ()
        lost += [x for x in others if x not in cache and not x.endswith(translated)]
        plans[name] = plan._replace(copied=(*plan.copied, *cache))
    if keeps_cache:
        return Carried(plans, settings, lost, stale)
    return Carried(plans, {}, [*settings, *lost], stale)
