"""What a model's folder holds beside its shards: the index, the configs and the tokenizer."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from conversions._files.atomic_output import OutputFolder
from conversions._files.writer import FileSlot
from conversions._layouts.settings import Settings
from conversions.checkpoints._shards import INDEX_ENDING, ModelFiles, model_folder, weight_map
from dtypes import DataType, InvalidValueError, numpy_dtype

_CONFIG, _MODELOPT_CONFIG = "config.json", "hf_quant_config.json"
# The files that may say how a model is quantized, and the method of one that names none.
_CONFIG_FILES = {
    _MODELOPT_CONFIG: "modelopt",
    _CONFIG: "",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
# The keys of such a section, and of the inner configs that may have one.
_SECTIONS = ("quantization", "quantization_config", "compression_config")
_LEVELS = ("text_config", "llm_config")
# Where a section names no method, a key that only one stack writes there does.
_METHOD_OF_KEY = {"quant_algo": "modelopt", "config_groups": "compressed-tensors", "bits": "mlx"}
_EXPERTS_TYPE = "expert_dtype"  # DeepSeek-V4 states this outside its quantization_config
# How transformers, peft and diffusers begin the names of their weights, and the config beside each.
MODEL_STEM, ADAPTER_STEM, DIFFUSERS_STEM = "model", "adapter_model", "diffusion_pytorch_model"
_OWN_CONFIGS = {MODEL_STEM: _CONFIG, ADAPTER_STEM: "adapter_config.json", DIFFUSERS_STEM: _CONFIG}
# The model's own weights in other formats, and the state of its training. Beside the new weights
# they would be stale, and some loaders would prefer them.
_OTHER_WEIGHTS = re.compile(
    r"(?i).*\.(gguf|onnx|onnx_data|onnx\.data|tflite|index\.json)"
    r"|((\w+_)?model|weights|consolidated|optimizer)([-.].*)?"
    r"\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|npz)"
)
_BOOKKEEPING = (".git", ".cache", ".DS_Store", "._")  # what git, `hf download` and macOS leave


def configs_in(folder: Path, given: Mapping[str, Any] | None) -> dict[str, Settings]:
    """A folder's config files by name, unless a caller has given a config in their place."""
    if given is not None:
        return {_CONFIG: Settings("config=", given)}
    return {x: Settings.load(folder / x) for x in _CONFIG_FILES if os.path.lexists(folder / x)}


def _sections(config: Settings, is_own_file: bool) -> list[Settings]:
    found = [
        level.child(key)
        for level in (config, *map(config.child, _LEVELS))
        for key in _SECTIONS
        if not isinstance(level.values.get(key), str | bool)  # some models' own switch
    ]
    found = [section for section in found if section.values]
    return found or ([config] if is_own_file or "quant_method" in config.values else [])


def quantization_sections(configs: Mapping[str, Settings]) -> list[tuple[str, Settings]]:
    """What config files, given by name, say about quantization: each method with its settings."""
    found = []
    for name, config in configs.items():
        for section in _sections(config, is_own_file=bool(_CONFIG_FILES[name])):
            implied = (method for key, method in _METHOD_OF_KEY.items() if key in section.values)
            method = section.word("quant_method") or _CONFIG_FILES[name] or next(implied, "")
            if method:
                found.append((method.replace("_", "-"), section))
    return found


def _home_of(source: ModelFiles) -> Path | None:
    """The folder whose other files are the model's. A lone file's neighbours may be anybody's."""
    path = source.path
    if path.is_dir():
        return None if source.is_gguf else model_folder(path)
    stem = stem_of(source)
    is_single = re.fullmatch(rf"{stem}(\.\w+)?\.safetensors", path.name)  # as in model.fp16
    has_config = (path.parent / _OWN_CONFIGS[stem]).is_file()
    return path.parent if has_config and (is_single or path.suffix.lower() == ".json") else None


def model_configs(source: ModelFiles) -> dict[str, Settings]:
    """The config files that are the model's own, by name."""
    return configs_in(home, None) if (home := _home_of(source)) else {}


def config_of(source: ModelFiles) -> Settings:
    """The model's config.json, which is empty if there is none."""
    return model_configs(source).get(_CONFIG, Settings(_CONFIG, {}))


def describes_a_model(config: Settings) -> bool:
    """Whether a config says more than how tensors are quantized."""
    return bool(config.values.keys() - _SECTIONS)


def stem_of(source: ModelFiles) -> str:
    """What the name of each file of weights must start with, for its loader to find it."""
    first = source.shards[0].name if source.shards else ""
    return next((stem for stem in _OWN_CONFIGS if first.startswith(stem)), MODEL_STEM)


def shard_names(stem: str, count: int) -> list[str]:
    numbered = [f"{stem}-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    return [f"{stem}.safetensors"] if count == 1 else numbered


def companions_of(source: ModelFiles, is_quantized: bool) -> tuple[list[Path], list[str]]:
    """The files to copy, such as the tokenizer, and the names of all that is left behind."""
    home = _home_of(source)
    converted, rewritten = (
        {source.path, *source.shards},
        {*_CONFIG_FILES, stem_of(source) + INDEX_ENDING},
    )
    copied, left = [], []
    for entry in sorted(home.iterdir()) if home else ():
        name = entry.name
        if entry in converted or name in rewritten or name.startswith(_BOOKKEEPING):
            continue
        # The config that says how such a file's tensors are quantized is about to be rewritten.
        needs_old_config = is_quantized and entry.suffix == ".safetensors"
        is_file = entry.is_file() or not entry.exists()  # copying a broken link is the error
        if (
            not is_file
            or name.startswith(".")
            or _OTHER_WEIGHTS.fullmatch(name)
            or needs_old_config
        ):
            left.append(f"{name}/" if entry.is_dir() else name)
        else:
            copied.append(entry)
    return copied, left


def _earlier_output(folder: Path, stem: str) -> set[str]:
    """The shards and descriptions that a folder's own index and config show to be a model's."""
    names: set[str] = set()
    if stem != MODEL_STEM and (folder / _OWN_CONFIGS[stem]).is_file():  # one shard has no index
        names |= {_OWN_CONFIGS[stem], *shard_names(stem, 1)}
    with suppress(OSError, InvalidValueError):  # it lacks one of the two, or that is damaged
        listed = (shard.name for shard in weight_map(folder / (stem + INDEX_ENDING)).values())
        is_shard = re.compile(rf"{stem}(-\d{{5,}}-of-\d{{5,}})?\.safetensors").fullmatch
        names |= {stem + INDEX_ENDING, _CONFIG, *filter(is_shard, listed)}
        methods = dict(quantization_sections({_CONFIG: Settings.load(folder / _CONFIG)}))
        names |= {_MODELOPT_CONFIG} if "modelopt" in methods else set()
    return names


def output_folder(path: Path, source: ModelFiles, copied: list[Path], force: bool) -> OutputFolder:
    """A target that replaces only what an earlier conversion of this model wrote, in any format."""
    if path.suffix.lower() in (".gguf", ".safetensors"):
        raise InvalidValueError(
            f"cannot write {path}: only a GGUF source converts to a file; name a folder"
        )

    def strangers_among(names: set[str]) -> set[str]:
        # Without an earlier output, even a copy's name proves nothing.
        earlier = _earlier_output(path, stem_of(source))
        return names - earlier - {file.name for file in copied} if earlier else names

    inputs = source.path, *source.shards
    return OutputFolder(path, *inputs, force=force, strangers_among=strangers_among)


def _unquantized(config: Mapping[str, Any], dtype: DataType | None) -> dict[str, Any]:
    """A config without its quantization, and with the floats' new type if they have one."""
    result = {
        key: _unquantized(value, dtype) if key in _LEVELS and isinstance(value, dict) else value
        for key, value in config.items()
        if not (key in _SECTIONS and isinstance(value, dict)) and key != _EXPERTS_TYPE
    }
    stated = result.keys() & {"dtype", "torch_dtype"}
    return result | (dict.fromkeys(stated, numpy_dtype(dtype).name) if dtype else {})


def write_descriptions(
    folder: Path,
    stem: str,
    shards: Mapping[str, Mapping[str, FileSlot]],
    config: Settings,
    additions: Mapping[str, Mapping[str, Any]],
    dtype: DataType | None,
) -> None:
    """Write the index and the configs. `additions` has, by file, what a layout puts there."""
    total = sum(slot.size for slots in shards.values() for slot in slots.values())
    homes = {name: shard for shard, slots in shards.items() for name in slots}
    index = {"metadata": {"total_size": total}, "weight_map": dict(sorted(homes.items()))}
    model = _unquantized(config.values, dtype) | dict(additions.get(_CONFIG, {}))
    indexes = {stem + INDEX_ENDING: index} if stem == MODEL_STEM or len(shards) > 1 else {}
    for name, content in {**additions, _CONFIG: model, **indexes}.items():
        if content:
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")
