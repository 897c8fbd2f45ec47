"""What leaves each weight of a quantized model readable, and yet spoils its loading or serving."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from conversions import BlockFormat
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import is_not_listed
from conversions._layouts.stack_layout import Writing
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._activations import input_scale_faults
from conversions.checkpoints._loaders import layer_names
from conversions.checkpoints._loaders.layer_names import EMBEDDING, HEAD, STACKED_EXPERTS
from conversions.checkpoints._loaders.model_kinds import Trait
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_folder import describes_a_model
from dtypes._internal import quote

_GLOBAL_SCALES = {x.global_scale for layout in LAYOUTS.values() for x in layout.conventions}
# The layers that every server fuses. Others, such as an indexer's, may well differ in format.
_ALWAYS_FUSED = re.compile(r"\b(([qkv]|gate|up)_proj|w[13])\.weight$")
_WITH_HEAD = re.compile(r"For(Causal|Masked)LM|LMHead|Generation")  # in a class's name
_LAYER_NUMBER = re.compile(r"\blayers\.(\d+)\.")

Faults = Iterator[tuple[str, str]]  # a tensor's name, and what is wrong with it


def unequal_global_scales(model: Model, names: Collection[str]) -> Faults:
    """Those of the weights whose global scale is not that of the first in their fused matrix."""
    firsts: dict[str, tuple[str, float]] = {}
    for name in names:
        tensor = model.tensors[name]
        if isinstance(tensor.info.dtype, BlockFormat) and not model.files.is_gguf:
            for suffix in tensor.weight.parts.keys() & _GLOBAL_SCALES:
                scale = float(np.max(tensor.weight.floats(str(suffix))))
                first, wanted = firsts.setdefault(model.fused_matrix(name), (name, scale))
                if scale != wanted and first != name:
                    fault = (
                        f"its global scale is {scale:.9g}, but kernels fuse it with {quote(first)}"
                    )
                    yield name, f"{fault}, whose is {wanted:.9g}"


def _split_groups(model: Model) -> Faults:
    groups = defaultdict(list)
    for name in filter(_ALWAYS_FUSED.search, model.tensors):
        groups[model.fused_group(name)].append(name)
    for first, *others in groups.values():
        kinds = {x: getattr(model.tensors[x].info.dtype, "element", None) for x in (first, *others)}
        for name in (name for name in others if kinds[name] != kinds[first]):
            formats = model.tensors[name].info.format, model.tensors[first].info.format
            yield (
                name,
                f"it is {formats[0]}, but kernels fuse it with {quote(first)} in {formats[1]}",
            )


def _is_served(model: Model) -> bool:
    return bool(model.sections) and Trait.NOT_SERVED not in model.kind.traits


def _is_loaded(model: Model, name: str) -> bool:
    """Layers that draft tokens lie apart, or after the model's own, and loaders skip them."""
    count = model.config.get("num_hidden_layers", int)
    number = _LAYER_NUMBER.search(name)
    return "mtp" not in name and not (count and number and int(number[1]) >= count)


def _float_layers(model: Model, takes_every_layer: bool) -> Iterator[tuple[str, list[str]]]:
    """Each tensor of floats that a config could call quantized, with its layer's names."""
    takes_any = takes_every_layer and model.known_kind
    for name, role in model.roles.items():
        info = model.tensors[name].info
        if (
            model.tensors[name].is_foreign
            or info.dtype not in FLOATS
            or not _is_loaded(model, name)
        ):
            continue
        if role == STACKED_EXPERTS and len(info.shape) > 2 and _is_served(model):
            experts = str(layer_names.stacked_experts(name))
            yield (
                name,
                [*model.loaded_names(experts), *model.loaded_names(f"{experts}.0.gate_proj")],
            )
        elif (role is None and layer_names.is_plain(name)) or (takes_any and role in (None, HEAD)):
            yield name, model.loaded_names(name.removesuffix(".weight"))


def _tied_head(model: Model) -> tuple[str, str] | None:
    """The embeddings and the output layer, if the model has one that is in no file."""
    head = model.kind.heads[-1]  # the kind's own
    tables = [name for name, role in model.roles.items() if role == EMBEDDING]
    has_head = _WITH_HEAD.search(model.architecture)
    is_stored = any(name.endswith(f"{head}.weight") for name in model.tensors)
    return (tables[0], head) if has_head and tables and not is_stored else None


def _contradicted(model: Model, writing: Writing, settings: Settings) -> Faults:
    fault = f"is in floats, but {settings.source} says that it is quantized"
    for name, layers in _float_layers(model, writing.takes_every_layer):
        if writing.quantizes(settings, layers):
            yield name, f"it {fault}"
    for name, tensor in model.tensors.items():  # under the other stacks' lists, reading refuses it
        if tensor.is_foreign and not is_not_listed(settings, [tensor.weight.layer]):
            yield name, f"it is quantized, but {settings.source} says that it is in floats"
    tied = writing.takes_every_layer and _tied_head(model)
    if tied and writing.quantizes(settings, model.loaded_names(tied[1])):
        yield tied[0], f"the layer {quote(tied[1])}, which is tied to it, {fault}"


def _config_mismatches(model: Model) -> Faults:
    foreign = {name: x.info.layout for name, x in model.tensors.items() if x.is_foreign}
    if describes_a_model(model.config) and not model.sections:
        for name in foreign:
            yield name, f"it is quantized, but {model.config.source} does not say so"
    if Trait.RENAMES in model.kind.traits:
        return
    for method, settings in model.sections:
        for layout in LAYOUTS.values():
            if method in layout.methods and layout.writing:
                yield from _contradicted(model, layout.writing, settings)


def serving_faults(model: Model) -> dict[str, list[str]]:
    """What is wrong with each tensor that has any such fault."""
    faults = defaultdict(list)
    for name, fault in (
        *input_scale_faults(model, describes_a_model(model.config)).items(),
        *unequal_global_scales(model, model.tensors),
        *(_split_groups(model) if _is_served(model) else ()),
        *_config_mismatches(model),
    ):
        faults[name].append(fault)
    return faults
