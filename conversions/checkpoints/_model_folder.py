"""What a model's folder holds beside its shards: the index, the configs and the tokenizer."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conversions._files.slot_writer import FileSlot
from conversions._layouts.settings import Settings
from conversions.checkpoints._checkpoint import Checkpoint
from conversions.checkpoints._config_files import (
    CONFIG_FILES,
    LEVELS,
    SECTIONS,
    quantization_sections,
)
from conversions.checkpoints._shards import INDEX, SINGLE, model_folder
from dtypes import DataType, InvalidValueError, numpy_dtype

CONFIG = "config.json"
_EXPERTS_TYPE = "expert_dtype"  # DeepSeek-V4 states this outside its quantization_config
# Files of weights, which would only be stale copies beside the new ones.
_WEIGHTS = (
    *(".safetensors", ".index.json", ".gguf", ".npy", ".npz", ".bin", ".pt", ".pth", ".ckpt"),
    *(".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".tflite"),
)


def home_of(source: Checkpoint) -> Path | None:
    """The folder whose other files are the model's. A lone file's neighbours may be anybody's."""
    path = source.path
    if path.is_dir():
        return model_folder(path)
    is_models = path.suffix.lower() == ".json" or path.name == SINGLE
    return path.parent if is_models and (path.parent / CONFIG).is_file() else None


def config_of(home: Path | None) -> Settings:
    """The model's config.json, which is empty if there is none."""
    if not (home and (home / CONFIG).exists()):
        return Settings(CONFIG, {})
    config = Settings.load(home / CONFIG)
    if any(_rotates_inputs(section) for _, section in quantization_sections({CONFIG: config})):
        raise InvalidValueError(
            f"{config.source} has a transform_config that rotates activations as the model runs, "
            "and the weights are wrong without it; convert the unquantized model instead"
        )
    return config


def _rotates_inputs(section: Settings) -> bool:
    """Whether compressed-tensors has a transform that was not folded into the weights."""
    groups = section.child("transform_config").child("config_groups")
    steps = (step for name in groups.values for step in groups.child(name).items("apply", dict))
    return any(step.get("location") not in ("weight_input", "weight_output") for step in steps)


def shard_names(count: int) -> list[str]:
    numbered = [f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count)]
    return [SINGLE] if count == 1 else numbered


def copy_companions(home: Path, folder: Path) -> list[str]:
    """Copy the tokenizer and the like. Gives the names of the folders that were left behind."""
    entries = [entry for entry in sorted(home.iterdir()) if not entry.name.startswith(".")]
    for entry in entries:
        is_replaced = entry.name in CONFIG_FILES or entry.name.lower().endswith(_WEIGHTS)
        if not is_replaced and (entry.is_file() or not entry.exists()):  # a broken link is an error
            shutil.copyfile(entry, folder / entry.name)
    return [f"{entry.name}/" for entry in entries if entry.is_dir()]


def _unquantized(config: Mapping[str, Any], dtype: DataType | None) -> dict[str, Any]:
    """A config without its quantization, and with the floats' new type if they have one."""
    result = {
        key: _unquantized(value, dtype) if key in LEVELS and isinstance(value, dict) else value
        for key, value in config.items()
        if not (key in SECTIONS and isinstance(value, dict)) and key != _EXPERTS_TYPE
    }
    stated = result.keys() & {"dtype", "torch_dtype"}
    return result | (dict.fromkeys(stated, numpy_dtype(dtype).name) if dtype else {})


def write_descriptions(
    folder: Path,
    shards: Mapping[str, Mapping[str, FileSlot]],
    config: Settings,
    additions: Mapping[str, Mapping[str, Any]],
    dtype: DataType | None,
) -> None:
    """Write the index and the configs. `additions` has, by file, what a layout puts there."""
    total = sum(slot.size for slots in shards.values() for slot in slots.values())
    homes = {name: shard for shard, slots in shards.items() for name in slots}
    index = {"metadata": {"total_size": total}, "weight_map": dict(sorted(homes.items()))}
    model = _unquantized(config.values, dtype) | dict(additions.get(CONFIG, {}))
    for name, content in {**additions, CONFIG: model, INDEX: index}.items():
        if content:
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")
