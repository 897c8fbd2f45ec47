"""A checkpoint as a model: its kind, and what each of its tensors is to a loader."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from conversions._layouts.stored import FLOATS
from conversions.checkpoints import _model_folder
from conversions.checkpoints._checkpoint import Checkpoint, files_of, sections_of
from conversions.checkpoints._gguf_files import gguf_architecture
from conversions.checkpoints._loaders import layer_names, llama_cpp
from conversions.checkpoints._loaders.layer_names import (
    EMBEDDING,
    HEAD,
    NOT_LINEAR,
    ROUTER,
    STACKED_EXPERTS,
)
from conversions.checkpoints._loaders.model_kinds import ModelKind, Trait, kind_of
from conversions.checkpoints._model_tensor import ModelTensor
from dtypes import DataType, spell

_TIED_HEAD = f"{HEAD}, which is tied to the embeddings"
ONLY_FLOATS = "a weight that its loaders take only in floats"
_CONV1D = "a Conv1D layer's weight, which the stacks load only in floats"
# transformers renames a multimodal model's layers as it loads them, by these steps in turn.
_MULTIMODAL_RENAMINGS = (
    (r"^language_model\.model\.|^model\.(?=layers\.)", "model.language_model."),
    (r"^language_model\.(?=lm_head)", ""),
    (r"^(?!model\.|lm_head)", "model."),
    (r"(?<=_tower)\.vision_model\b", ""),
)
# A base model's names gain a prefix as they load into a model with a head, and lose it without.
_BASE_MODULE = r"(embeddings|embed_tokens|wte|word_embeddings|shared|encoder|decoder|layers|h)\."
_GAINED_PREFIXES = ((r"^(?=h\.)", "transformer."), (r"^(?=layers\.|decoder\.layers\.)", "model."))
_LOST_PREFIXES = ((rf"^(?!{_BASE_MODULE})\w+\.(?=\w+\.)", ""),)


class Model:
    """What the headers and configs of a checkpoint say.

    Attributes:
        tensors: Those whose headers fit together.
        sections: What the configs say about quantization: each method with its settings.
        known_kind: None if the records lack its `model_type`. `kind` is then the plain one.
    """

    def __init__(self, checkpoint: Checkpoint, tensors: Mapping[str, ModelTensor]) -> None:
        self.path, self.files, self.tensors = checkpoint.path, files_of(checkpoint), tensors
        self.config, self.sections = _model_folder.config_of(self.files), sections_of(checkpoint)
        self.model_type = self.config.word("model_type")
        self.known_kind = kind_of(self.model_type)
        self.kind = self.known_kind or ModelKind()
        self._is_multimodal = bool(self.config.values.keys() & {"vision_config", "audio_config"})
        self.architecture = "".join(self.config.items("architectures", str)[:1])
        self._is_base = self.architecture.endswith("Model") and "Head" not in self.architecture
        self._gguf_architecture = (
            gguf_architecture(self.files.shards[0]) if self.files.is_gguf else ""
        )

    @cached_property
    def _commonest_float(self) -> DataType:
        sizes: Counter[Any] = Counter()
        for tensor in self.tensors.values():
            sizes[tensor.info.dtype] += 0 if tensor.is_foreign else tensor.size
        return max(FLOATS, key=lambda dtype: sizes[dtype])

    @cached_property
    def float_type(self) -> DataType:
        """As the config states it, or else that of most of the floats."""
        stated = self.config.word("dtype") or self.config.word("torch_dtype")
        named = (dtype for dtype in FLOATS if stated == spell(dtype, "torch"))
        return next(named, self._commonest_float)

    @cached_property
    def roles(self) -> dict[str, str | None]:
        """Why each tensor is not quantized by default, or None for a linear layer's weight."""
        return {name: self._role(name, len(x.info.shape)) for name, x in self.tensors.items()}

    def _role(self, name: str, rank: int) -> str | None:
        if rank < 2:
            return NOT_LINEAR
        role, layer = layer_names.role_of(name, self._is_multimodal), name.removesuffix(".weight")
        if self.files.is_gguf:
            is_needed = llama_cpp.needs_floats(name, self._gguf_architecture)
            return ONLY_FLOATS if is_needed and role != NOT_LINEAR else role
        if rank > 2 or role == NOT_LINEAR:
            return STACKED_EXPERTS if layer_names.stacked_experts(name) else NOT_LINEAR
        if role == HEAD or layer in self.kind.heads:
            is_words = layer.endswith(self.kind.heads)  # and not a classifier
            return _TIED_HEAD if is_words and self._is_tied else HEAD
        if self.kind.floats and re.search(self.kind.floats, layer):
            return ONLY_FLOATS
        return _CONV1D if role is None and Trait.CONV1D in self.kind.traits else role

    @property
    def _is_tied(self) -> bool:
        levels = self.config, self.config.child("text_config")
        stated = [
            level.values["tie_word_embeddings"]
            for level in levels
            if "tie_word_embeddings" in level.values
        ]
        return any(stated) if stated else Trait.TIED in self.kind.traits

    @property
    def may_gain_prefix(self) -> bool:
        has_head = bool(self.architecture) and not self._is_base
        return has_head and any(re.match(_BASE_MODULE, name) for name in self.tensors)

    @property
    def optional_roles(self) -> tuple[str, ...]:
        """Those that are quantized if the caller names them."""
        return (EMBEDDING, HEAD) if self.files.is_gguf else (HEAD, ROUTER, layer_names.TOWER)

    def odd_matrix(self) -> str | None:
        """One that shows the model not to have the plain shape of the kinds that are known."""
        matrices = (name for name, x in self.tensors.items() if len(x.info.shape) > 1)
        return next((name for name in matrices if not layer_names.is_plain(name)), None)

    def stays_float32(self, name: str) -> bool:
        """Whether a tensor is one that the model keeps in float32 when the rest have 16 bits."""
        if self.tensors[name].info.dtype is not DataType.Float or self.tensors[name].is_foreign:
            return False
        is_16_bit = self._commonest_float is not DataType.Float
        is_router = self.roles[name] == ROUTER and Trait.FLOAT32_ROUTERS in self.kind.traits
        return is_router or layer_names.needs_float32(name) or is_16_bit

    def takes_global_scale(self, name: str) -> bool:
        """Whether loaders read a global scale beside the weight, and its name is free."""
        if not self.files.is_gguf:
            return True
        is_free = f"{name.removesuffix('.weight')}.scale" not in self.tensors
        return is_free and llama_cpp.applies_scale(name, self._gguf_architecture, self.tensors)

    def loaded_names(self, layer: str) -> list[str]:
        """What a layer may be called once it is loaded, its stored name first."""
        names, prefixes = [layer], _LOST_PREFIXES if self._is_base else _GAINED_PREFIXES
        general = _MULTIMODAL_RENAMINGS if self._is_multimodal else prefixes
        for pattern, replacement in general:
            names.append(re.sub(pattern, replacement, names[-1]))
        for pattern, replacement in self.kind.renamings:
            names += [re.sub(pattern, replacement, name) for name in names]
        return list(dict.fromkeys(names))

    def fused_matrix(self, name: str) -> str:
        """One name for all the weights that a kernel joins with this one, under one scale."""
        for stored, usual in self.kind.fusions:
            name = name.replace(stored, usual)
        parent, dot, leaf = name.removesuffix(".weight").rpartition(".")
        return parent + dot + layer_names.FIRST_FUSED.get(leaf, leaf)

    def fused_group(self, name: str) -> str:
        """The same for those that must have one format, as all of a layer's experts must."""
        return layer_names.routed_experts(name) or self.fused_matrix(name)
