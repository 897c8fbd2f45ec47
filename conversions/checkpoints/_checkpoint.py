"""`Checkpoint`: a model's tensors by name, each joined with its scales."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import numpy as np

from conversions._blocks.format import BlockFormat
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions._files.encoded import EncodedArray
from conversions._files.mapped_file import Fetch, FileSpan, all_but
from conversions._files.schema import located, tensor_label
from conversions._files.tensor_file import as_path
from conversions._files.tensor_parts import Tensor
from conversions._layouts.gguf import GGUF
from conversions._layouts.settings import Settings
from conversions._layouts.stacks import LAYOUTS, layout_name
from conversions._layouts.stored import StoredTensor, StoredWeight
from conversions.checkpoints._config_files import CONFIG_FILES, quantization_sections
from conversions.checkpoints._gguf_reader import is_gguf, open_gguf
from conversions.checkpoints._layout_detection import (
    PLAIN,
    Chosen,
    LayoutDetector,
    as_in_gguf,
    as_stored,
    build_tensor,
)
from conversions.checkpoints._shards import ModelFiles, files_in, model_folder, open_shards
from conversions.checkpoints._weight_grouping import alone, holds_codes, join
from dtypes import DataType, InvalidTypeError, InvalidValueError, NumberFormat, Spec, numpy_dtype
from dtypes._internal import quote


class TensorInfo(NamedTuple):
    """What a checkpoint's headers say about one tensor.

    Attributes:
        format: The name of its type or block format, such as "BFloat16", "nvfp4" or "q4_k".
        dtype: The type or block format of `checkpoint[name]`. It is Float for a format that no
            BlockTensor holds, whose values are decoded on reading.
        shape: The shape of its values.
        nbytes: The bytes that it takes in the files, with all its parts.
        file: The shard that holds its elements.
        layout: Whose convention it follows, or "plain" if it needs none.
    """

    format: str
    dtype: DataType | NumberFormat | BlockFormat
    shape: tuple[int, ...]
    nbytes: int
    file: Path
    layout: str


def _configs(folder: Path, given: Mapping[str, Any] | None) -> dict[str, Settings]:
    if given is not None:
        return {"config.json": Settings("config=", given)}
    return {
        name: Settings.load(folder / name)
        for name in CONFIG_FILES
        if os.path.lexists(folder / name)
    }


class Checkpoint(Mapping[str, Tensor]):
    """A model's tensors, read from their files only when they are asked for.

    A quantized weight is one item, "<layer>.weight", whatever arrays its stack keeps it in.

    Args:
        path: A safetensors, .npy or GGUF file, a shard index, or a model's folder.
        layout: Whose conventions to follow, over what configs and markers say. With "plain", each
            stored array is an item of its own.
        config: What to go by in place of the config files: the content of a config.json.

    Attributes:
        path: As given.
        files: The files that hold the tensors.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        layout: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = as_path(path)
        if layout is not None:
            layout = layout_name(layout, "layout", [*LAYOUTS, PLAIN])
        if config is not None and not isinstance(config, Mapping):
            raise InvalidTypeError(f"config must be a mapping, as JSON gives, not {quote(config)}")
        # The random number tells this checkpoint from one opened later, after its files changed.
        self._arguments = uuid4(), self.path.absolute(), layout, config
        files = files_in(model_folder(self.path)) if self.path.is_dir() else [self.path]
        in_gguf = is_gguf(files[0])
        if layout not in (None, PLAIN) and in_gguf != (layout == GGUF):
            kind = "a GGUF file" if in_gguf else "no GGUF file"
            raise InvalidValueError(f"{files[0]} is {kind}, so it cannot be in the {layout} layout")
        self._choose: Callable[[StoredWeight], Chosen]
        if in_gguf:
            weights = open_gguf(files[0], joins=layout != PLAIN)
            self._choose = as_stored if layout == PLAIN else as_in_gguf
        elif layout == PLAIN:
            weights = {name: alone(tensor) for name, tensor in open_shards(files).items()}
            self._choose = as_stored
        else:
            weights = join(open_shards(files))
            parts = [part for weight in weights.values() for part in weight.parts.values()]
            # A lone file of floats needs no config, and the one beside it may be anybody's.
            has_codes = any(holds_codes(part.dtype) and not part.is_typed for part in parts)
            is_needed = has_codes or self.path.is_dir() or self.path.suffix.lower() == ".json"
            configs = _configs(files[0].parent, config) if is_needed else {}
            self._choose = LayoutDetector(weights, quantization_sections(configs), layout).choose
        self._weights = {name: weights[name] for name in sorted(weights)}
        self._infos: dict[str, TensorInfo] = {}
        stored = (part for weight in weights.values() for part in weight.parts.values())
        sizes = {part.file: part.span.file.size for part in stored}
        self.files = tuple(sorted(sizes))
        shards = tuple(file.absolute() for file in self.files)
        self._model_files = ModelFiles(self.path.absolute(), shards, in_gguf, sum(sizes.values()))

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r})"

    def __reduce__(self) -> tuple[Callable[[bytes], "Checkpoint"], tuple[bytes]]:
        """A pickle holds only the arguments, and opens the files again."""
        return Checkpoint._reopened, (pickle.dumps(self._arguments),)

    @classmethod
    @lru_cache(maxsize=1)
    def _reopened(cls, arguments: bytes) -> "Checkpoint":
        """A worker gets the same checkpoint with each job, and reads its headers only once."""
        _, path, layout, config = pickle.loads(arguments)
        return cls(path, layout=layout, config=config)

    # Mapping's own comparison would decode every tensor, and then ask arrays for their truth.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self._weights)

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __getitem__(self, name: str) -> Tensor:
        return tensor_of(self, name, FileSpan.view)

    def _chosen(self, name: str, fetch: Fetch) -> Chosen:
        """How a tensor is decoded, from arrays whose bytes `fetch` gives."""
        weight = self._weights[name]
        parts = {
            x: part._replace(read=partial(part.read, fetch)) for x, part in weight.parts.items()
        }
        return self._choose(replace(weight, parts=parts))

    def info(self, name: str) -> TensorInfo:
        """A tensor's format, shape, size and shard, without decoding it."""
        if name not in self._infos:
            self._infos[name] = self._info(name)
        return self._infos[name]

    def _info(self, name: str) -> TensorInfo:
        stored = stored_tensors(self, name)
        with naming(self, name):
            layout, (fmt, shape, *_) = self._chosen(name, all_but(stored[0].span))
        label, dtype = (fmt, DataType.Float) if isinstance(fmt, str) else (fmt.name, fmt)
        nbytes = sum(part.nbytes for part in stored)
        return TensorInfo(label, dtype, shape, nbytes, stored[0].file, layout)

    def parts(self, name: str) -> dict[str, Tensor]:
        """The arrays that belong to a tensor, under their names in the files and as stored there.

        They include what its values do not depend on, such as the scale of the layer's input.
        """
        with naming(self, name):
            return {x.name: x.read(FileSpan.view) for x in self._weights[name].parts.values()}

    def read(self, name: str, to: Spec = "float32") -> Array:
        """A tensor's values in a new array, rounded to the nearest of the type `to`."""
        target, tensor = numpy_dtype(to), tensor_of(self, name)
        with naming(self, name):
            if isinstance(tensor, BlockTensor):
                return tensor.dequantize(to=to)
            values = tensor.decode() if isinstance(tensor, EncodedArray) else tensor
            if values.dtype == target:
                return np.require(values, requirements=["W", "C"])
            return round_to(values, to, to=to)


Source: TypeAlias = Checkpoint | str | os.PathLike[str]


def opened(source: Source, layout: str | None = None) -> Checkpoint:
    """A caller's checkpoint, or the one at a path."""
    if not isinstance(source, Checkpoint):
        return Checkpoint(source, layout=layout)
    if layout is not None:
        raise InvalidValueError(f"{source} is open already; give it the layout, or pass its path")
    return source


def stored_weight(checkpoint: Checkpoint, name: str) -> StoredWeight:
    return checkpoint._weights[name]


def stored_tensors(checkpoint: Checkpoint, name: str) -> list[StoredTensor]:
    """How the files list a tensor's parts, with its elements first."""
    weight = checkpoint._weights[name]
    return list(({weight.data: weight.parts[weight.data]} | dict(weight.parts)).values())


def files_of(checkpoint: Checkpoint) -> ModelFiles:
    return checkpoint._model_files


def naming(checkpoint: Checkpoint, name: str) -> AbstractContextManager[None]:
    """Put a tensor's file and name before the message of any of our errors."""
    weight = checkpoint._weights[name]
    return located(f"{weight.parts[weight.data].file}: {tensor_label(name)}")


def tensor_of(
    checkpoint: Checkpoint, name: str, fetch: Fetch = FileSpan.read, any_scales: bool = False
) -> Tensor:
    """What `checkpoint[name]` gives, by default as a copy.

    With `any_scales`, a NaN scale that the tensor's stack would misread is no error.
    """
    with naming(checkpoint, name):
        layout, decoding = checkpoint._chosen(name, fetch)
        return build_tensor(PLAIN if any_scales else layout, decoding)
