"""Finding a checkpoint's files, and the tensors that they store."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from conversions._files.reader import read_header
from conversions._files.schema import tensor_label
from conversions._layouts.settings import Settings
from conversions._layouts.stored import StoredTensor
from dtypes import InvalidValueError
from dtypes._internal import quote

INDEX_ENDING = ".safetensors.index.json"
_SINGLE, _INDEX = "model.safetensors", f"model{INDEX_ENDING}"
_NUMBERED = re.compile(r"(.*-)(\d{5,6})(-of-(\d{5,6})\.(?:safetensors|gguf))")


class ModelFiles(NamedTuple):
    """Where a checkpoint is. The paths are absolute, so they outlast a change of directory.

    Attributes:
        path: The file or folder that was opened.
        nbytes: The size of the shards together.
    """

    path: Path
    shards: tuple[Path, ...]
    is_gguf: bool
    nbytes: int


def model_folder(folder: Path) -> Path:
    """The folder itself, or the snapshot of `main` if it is a model's in Hugging Face's cache."""
    if (ref := folder / "refs" / "main").is_file():
        commit = ref.read_bytes().strip()
        if commit.isalnum() and (snapshot := folder / "snapshots" / commit.decode()).is_dir():
            return snapshot
    return folder


def whole_series(files: list[Path]) -> list[Path]:
    """These files, with the rest of each numbered series, such as model-00001-of-00003."""
    shards, seen = set(files), set()
    for file in files:
        if not (found := _NUMBERED.fullmatch(file.name)):
            continue
        start, digits, ending, count = found.groups()
        if (series := (file.parent, start, len(digits), ending)) in seen:
            continue
        seen.add(series)
        for number in range(int(count) + 1):
            shard = file.with_name(f"{start}{number:0{len(digits)}}{ending}")
            if shard in shards or shard.is_file():
                shards.add(shard)
            elif number:  # gpt-oss counts from 0, up to the same number, and the others from 1
                raise InvalidValueError(f"{shard} is missing; {file.name} is of the same series")
    return sorted(shards)


def _listed(folder: Path, ending: str) -> list[Path]:
    """macOS leaves a hidden "._" twin beside each file that it copies to another system."""
    return sorted(path for path in folder.glob(f"*{ending}") if not path.name.startswith("."))


def files_in(folder: Path) -> list[Path]:
    """What to open in a folder: one index, or safetensors files, or one model's GGUF files."""
    indexes, single = _listed(folder, INDEX_ENDING), folder / _SINGLE
    if (usual := folder / _INDEX) in indexes:
        # Merging shards often leaves their index behind. transformers takes the single file too.
        is_stale = single.is_file() and single not in weight_map(usual).values()
        return [single if is_stale else usual]
    shards = _listed(folder, ".safetensors")
    # Mistral publishes the same weights twice, the second time under its own names.
    shards = [path for path in shards if not path.name.startswith("consolidated")] or shards
    if shards and not indexes:
        return whole_series(shards)
    choices = indexes or _listed(folder, ".gguf")
    if not choices:
        pickles = _listed(folder, ".bin") + _listed(folder, ".pt") + _listed(folder, ".pth")
        inner = sorted({path.parent.name for path in folder.glob("*/*.safetensors")})
        hint = f"; name one of the folders in it, {quote(inner)}" if inner else ""
        hint = f"; {pickles[0].name} is a pickle, and those are never read" if pickles else hint
        raise InvalidValueError(f"{folder} has no .safetensors or .gguf file{hint}")
    if whole_series(choices[:1]) != choices:
        names = [path.name for path in choices]
        raise InvalidValueError(f"{folder} holds several models, {quote(names)}; name one file")
    return choices[:1]


def weight_map(index: Path) -> dict[str, Path]:
    """Each tensor's shard. The names must stay in the folder; links there may lead anywhere."""
    settings = Settings.load(index)
    entries = Settings(str(index), settings.need("weight_map", dict))
    shards: dict[str, Path] = {}
    for name in entries.values:
        if (entry := entries.need(name, str)) not in shards:
            path = PureWindowsPath(entry)  # which takes both kinds of slash, and drives
            if path.anchor or ".." in path.parts or "\0" in entry:
                raise InvalidValueError(
                    f"{index} puts {tensor_label(name)} in {quote(entry)}, which is outside its "
                    "folder; an entry must be the name of a file in that folder"
                )
            shards[entry] = index.parent.joinpath(*path.parts)
    return {name: shards[entry] for name, entry in entries.values.items()}


def _indexed_shards(index: Path, homes: dict[str, Path]) -> list[Path]:
    """The shards that an index lists, which must all be there and make up whole series."""
    if not homes:
        raise InvalidValueError(f"{index} lists no tensor; fetch it again, or delete it")
    samples = {shard: name for name, shard in reversed(homes.items())}
    shards = sorted(samples)
    if missing := [shard for shard in shards if not shard.is_file()]:
        raise InvalidValueError(
            f"{missing[0]} is missing, and {index.name} puts {tensor_label(samples[missing[0]])} "
            f"there; {len(missing)} of its {len(shards)} shards must still be fetched"
        )
    if omitted := [shard for shard in whole_series(shards) if shard not in samples]:
        raise InvalidValueError(
            f"{index} lists nothing in {omitted[0].name}, which is of the same series as its other "
            "shards; fetch the index again, or delete it to read the whole series"
        )
    return shards


def by_name(tensors: list[StoredTensor], homes: Mapping[str, Path]) -> dict[str, StoredTensor]:
    """The tensors of several files. Only an index, `homes`, can choose between two of one name."""
    named: dict[str, StoredTensor] = {}
    for tensor in tensors:
        if homes.get(tensor.name, tensor.file) == tensor.file:
            if first := named.get(tensor.name):
                raise InvalidValueError(
                    f"{first.file} and {tensor.file.name} both hold {tensor_label(tensor.name)}, "
                    "and no index chooses between them; name one file"
                )
            named[tensor.name] = tensor
    return named


def open_shards(files: list[Path]) -> dict[str, StoredTensor]:
    """Read the headers of some safetensors files, or of those that one index lists."""
    index, homes = files[0], {}
    if index.suffix.lower() == ".json":
        homes = weight_map(index)
        files = _indexed_shards(index, homes)
    tensors = by_name([each for file in files for each in read_header(file)[0].values()], homes)
    for name, shard in homes.items():
        if name not in tensors:
            raise InvalidValueError(
                f"{shard} lacks {tensor_label(name)}, which {index.name} puts there; the index and "
                "the shard may be of different revisions"
            )
    return tensors
