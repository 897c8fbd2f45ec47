"""Choosing tensors: by a caller's patterns, by type, and by what a name says of its layer."""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import numpy as np

from conversions._blocks.format import BlockFormat
from conversions._cast.plan import Array
from conversions._files.encoded import EncodedArray
from conversions._layouts.settings import Settings
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import StoredTensor
from conversions.checkpoints._checkpoint import Checkpoint, stored_tensors
from conversions.checkpoints._layout_detection import PLAIN
from dtypes import FloatFormat, InvalidTypeError, InvalidValueError, element_layout, number_format
from dtypes._internal import quote

Patterns: TypeAlias = str | Iterable[str]

FILTERED = "left out by the name filter"
EMBEDDING, HEAD, ROUTER = "an embedding table", "the output layer", "a router of experts"
NOT_LINEAR, TOWER = "not a linear layer's weight", "part of an image or audio encoder"

# A checkpoint does not record its layers' classes, so their names must tell: those of transformers
# and of llama.cpp. The first that matches the end of a layer's name counts.
_ROLES = {
    EMBEDDING: r"\w*(embed|embd)\w*(\.\d+)?|\w*emb|wte|wpe|shared|token_types|\w*_bias|attn_rel_b",
    HEAD: r"lm_head(\.\w+)?|(model\.)?output|head|score|classifier|cls(\.\w+)*|proj_out",
    ROUTER: r"gate|router(\.\w+)?|shared_expert_gate|ffn_gate_inp\w*",
    NOT_LINEAR: r"\w*(norm|conv\dd|shortconv\.conv|time_mix_(first|lerp_fused|[wavg][012]))\w*",
}
# Layers that vLLM, SGLang and TensorRT-LLM join into one matrix.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("wq", "wk", "wv"),
    ("query", "key", "value"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
_TOWER = re.compile(
    r"(^|\.)((vision|audio)_(tower|model|encoder)|visual|embed_(vision|audio)|\w+_projector)\."
)
# transformers renames a multimodal model's layers as it loads them, by these steps in turn.
_RENAMINGS = (
    (r"^language_model\.model\.|^model\.(?=layers\.)", "model.language_model."),
    (r"^language_model\.(?=lm_head)", ""),
    (r"^(?!model\.|lm_head)", "model."),
    (r"(?<=_tower)\.vision_model\b", ""),
)
_EXTRAS = tuple(x for layout in LAYOUTS.values() for x in layout.extras if "scale" in x)
_FIRST_OF = {leaf: leaves[0] for leaves in _FUSED for leaf in leaves}


def role_of(name: str) -> str | None:
    """What a matrix is by its name, or None if it is a linear layer's weight."""
    layer, _, leaf = name.rpartition(".")
    if leaf != "weight":
        return NOT_LINEAR
    found = (role for role, ending in _ROLES.items() if re.search(rf"(?i)(^|\.)({ending})$", layer))
    return next(found, None)


def is_multimodal(config: Settings) -> bool:
    return bool(config.values.keys() & {"vision_config", "audio_config"})


def is_in_tower(name: str) -> bool:
    """Whether a multimodal model's weight lies outside its language model."""
    return bool(_TOWER.search(name))


def loaded_names(layer: str) -> list[str]:
    """What a multimodal model's layer may be called once it is loaded, its stored name first."""
    names = [layer]
    for pattern, replacement in _RENAMINGS:
        names.append(re.sub(pattern, replacement, names[-1]))
    return list(dict.fromkeys(names))


def fused_name(name: str) -> str:
    """One name for all the weights that a fused kernel joins with this one."""
    return re.sub(r"\w+(?=\.weight$)", lambda leaf: _FIRST_OF.get(leaf[0], leaf[0]), name)


def _patterns(given: Patterns, role: str) -> list[str]:
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidTypeError(f"{role} takes patterns such as '*.weight', not {quote(given)}")
    return patterns


def select(
    path: Path, names: Mapping[str, Collection[str]], include: Patterns, exclude: Patterns
) -> list[str]:
    """The names that pass, each of which also goes by the other names that it maps to.

    A pattern that matches nothing is probably a slip, so it is refused.
    """

    def matching(pattern: str) -> set[str]:
        found = {
            name
            for name, others in names.items()
            if any(each == pattern or fnmatchcase(each, pattern) for each in (name, *others))
        }
        if names and not found:
            raise InvalidValueError(
                f"{path}: no tensor's name matches {pattern!r}; a pattern covers a whole name "
                f"such as {next(iter(names))!r}, with * for any text"
            )
        return found

    wanted = set().union(*map(matching, _patterns(include, "include"))) or set(names)
    wanted = wanted.difference(*map(matching, _patterns(exclude, "exclude")))
    return [name for name in names if name in wanted]


def selected(checkpoint: Checkpoint, include: Patterns, exclude: Patterns) -> list[str]:
    """The tensors that pass. A pattern that names a weight's scales stands for the weight."""
    names = {name: [x.name for x in stored_tensors(checkpoint, name)] for name in checkpoint}
    return select(checkpoint.path, names, include, exclude)


def extras_of(checkpoint: Checkpoint, name: str) -> list[StoredTensor]:
    """The calibrated scales that lie with a weight and leave its values alone."""
    return [x for x in stored_tensors(checkpoint, name)[1:] if x.name.endswith(_EXTRAS)]


def is_foreign(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is quantized in another stack's way."""
    return checkpoint.info(name).layout != PLAIN


def is_quantized(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is stored as blocks or codes, and not as an array of its values."""
    if is_foreign(checkpoint, name) or isinstance(checkpoint.info(name).dtype, BlockFormat):
        return True
    return stored_tensors(checkpoint, name)[0].is_typed and isinstance(
        checkpoint[name], EncodedArray
    )


def why_not_floats(checkpoint: Checkpoint, name: str) -> str | None:
    """Why a tensor is neither an array of real floats nor another stack's weight, or else None."""
    if is_foreign(checkpoint, name):
        return None
    dtype = checkpoint.info(name).dtype
    if not isinstance(dtype, BlockFormat):
        layout = element_layout(dtype)
        if layout.is_complex or not isinstance(layout.format, FloatFormat):
            return f"not real floats ({dtype.name})"
    return f"already quantized ({dtype.name})" if is_quantized(checkpoint, name) else None


def is_narrow(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is an array of floats of at most 8 bits, with no scales."""
    is_floats = not is_foreign(checkpoint, name) and not why_not_floats(checkpoint, name)
    return is_floats and number_format(checkpoint.info(name).dtype).bits <= 8


def float_values(checkpoint: Checkpoint, name: str) -> Array:
    """A tensor that `why_not_floats` lets through: as it is stored, or else decoded."""
    return checkpoint.read(name) if is_foreign(checkpoint, name) else np.asarray(checkpoint[name])
