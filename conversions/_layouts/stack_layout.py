"""The records that describe a stack: its layout, and each convention in which it stores a weight.

A weight's arrays are known by their suffixes: "weight_scale" stands for "<layer>.weight_scale".
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from conversions._blocks.format import BlockFormat, BlockSize
from conversions._blocks.layouts import TensorParts, Translator
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions._files.tensor_parts import Tensor
from conversions._layouts.settings import Settings
from conversions.checkpoints._shards import StoredTensor
from dtypes import DataType, InvalidValueError, NumberFormat

WEIGHT = "weight"
FLOATS = (DataType.Float, DataType.BFloat16, DataType.Half)
FP8S = (DataType.FP8, DataType.BF8, DataType.FP8_FNUZ, DataType.BF8_FNUZ)
EXPONENTS = (DataType.UInt8, DataType.E8M0)  # E8M0 scales, as bytes or under their own tag


def part_names(name: str, suffix: str) -> list[str]:
    """What a weight's part may be called. A writer takes the first.

    Stacked experts are parameters of their own, such as "experts.down_proj". Some stacks put the
    whole suffix after that name, and others only what follows the word "weight".
    """
    if name.endswith(WEIGHT):
        return [name.removesuffix(WEIGHT) + suffix]
    short = [name + suffix.removeprefix(WEIGHT)] if suffix.startswith(WEIGHT) else []
    return [*short, f"{name}_{suffix}"]


@dataclass(frozen=True)
class StoredWeight:
    """A tensor with all that belongs to it, before any convention is chosen.

    Attributes:
        name: What the checkpoint lists it as.
        data: The suffix of its elements.
        parts: Its stored tensors, by suffix.
    """

    name: str
    data: str
    parts: Mapping[str, StoredTensor]

    @property
    def layer(self) -> str:
        return self.name.removesuffix(".weight")

    def shape(self, suffix: str) -> tuple[int, ...]:
        return self.parts[suffix].shape

    def array(self, suffix: str) -> Array:
        return np.asarray(self.parts[suffix].read())

    def floats(self, suffix: str) -> Array:
        return round_to(self.array(suffix), DataType.Float)

    def json(self, suffix: str) -> Settings:
        """A marker: text that is kept as a tensor of bytes."""
        return Settings.parse(repr(self.parts[suffix].name), self.array(suffix).tobytes())

    def lacks(self, suffix: str) -> InvalidValueError:
        return InvalidValueError(
            f"{part_names(self.name, suffix)[0]!r} is missing; if it lies in another shard, open "
            "the whole folder"
        )

    def misfit(self, suffix: str, wanted: str) -> InvalidValueError:
        others = "" if suffix == self.data else f" where {self.parts[self.data]}"
        return InvalidValueError(f"{self.parts[suffix]}, but must be {wanted}{others}")

    def check(self, suffix: str, types: tuple[DataType, ...], *shapes: tuple[int, ...]) -> None:
        """Refuse a part unless it has one of these types and, if any are given, shapes."""
        if suffix not in self.parts:
            raise self.lacks(suffix)
        if self.parts[suffix].dtype not in types:
            raise self.misfit(suffix, " or ".join(dtype.name for dtype in types))
        if shapes and self.shape(suffix) not in shapes:
            raise self.misfit(suffix, f"of shape {' or '.join(map(str, dict.fromkeys(shapes)))}")


class Declared(NamedTuple):
    """What a config or a marker says of one weight. None leaves a fact to the tensors.

    Attributes:
        source: Who says so. It is empty when a layout is tried on names, types and shapes alone.
        variant: The stack's own word for one of its conventions.
    """

    source: str = ""
    element: DataType | NumberFormat | None = None
    block: BlockSize | None = None
    has_zero_points: bool = False
    variant: str = ""


class Decoding(NamedTuple):
    """What a weight is under one convention, and how to get it.

    Attributes:
        format: The tensor's format. If no BlockTensor can hold it, this is a name for it, and
            `build` gives its values as float32.
    """

    format: DataType | NumberFormat | BlockFormat | str
    shape: tuple[int, ...]
    build: Callable[[], Tensor]


@dataclass(frozen=True, eq=False)
class Convention:
    """One way to store a weight. Stacks that agree on one share the record.

    Attributes:
        fit: Checks shapes against the convention, reading nothing but headers and small parts.
        data, scales, global_scale: Suffixes.
        data_types, scale_types: What those may be stored as. A writer takes the first that fits.
        global_divides: Whether the global scale divides the blocks' scales.
        format: The built-in format whose element and block it has, unless a config says otherwise.
        needs, may_have: The suffixes of its other parts.
    """

    fit: Callable[["Convention", StoredWeight, Declared], Decoding]
    data: str
    scales: str
    data_types: tuple[DataType, ...]
    scale_types: tuple[DataType, ...]
    global_scale: str | None = None
    global_divides: bool = False
    format: str | None = None
    needs: tuple[str, ...] = ()
    may_have: tuple[str, ...] = ()

    @property
    def required(self) -> tuple[str, ...]:
        return (self.data, self.scales, *filter(None, [self.global_scale]), *self.needs)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (*self.required, *self.may_have)


def as_in_to_layout(layout: str, block_format: str) -> dict[str, Any]:
    """A convention's names and the direction of its global scale, where `to_layout` has them."""
    row = Translator(layout, BlockFormat.get(block_format), "", False).layout
    facts = ("data", "scales", "global_scale", "global_divides")
    return {"format": block_format} | {fact: getattr(row, fact) for fact in facts}


class WeightStorage(NamedTuple):
    """How a stack is given weights of one block format.

    Attributes:
        settings: What its config says of them. Formats with equal settings have the same codes.
        arrays: `(band, shape)` gives, by suffix, the arrays for some rows of a weight of that
            shape. Those with fewer than two axes are the whole weight's.
        multiple: What a weight's rows and columns must be multiples of, for the stack to load it.
        recipe: The stack's own recipe or scale rule, unless that is the format's default.
        tags: By suffix, the type that the file gives an array of codes.
    """

    settings: Mapping[str, Any]
    arrays: Callable[[BlockTensor, tuple[int, ...]], dict[str, Array]]
    multiple: tuple[int, int]
    recipe: str | None = None
    tags: Mapping[str, DataType] = {}


class InputScale(NamedTuple):
    """The global scale of an NVFP4 layer's input. If it is required and not known, it is 1."""

    suffix: str
    shape: tuple[int, ...]
    divides: bool
    is_required: bool


@dataclass(frozen=True, eq=False)
class Writing:
    """What `convert` needs to know of a stack.

    Attributes:
        holds: The formats that it takes, in words.
        storage: Gives None for any other.
        configs: `(settings, layers in floats, whether inputs have scales)` gives what goes into
            each config file.
        usual: The formats that an element type alone stands for, best first.
        scales_like_floats: Whether float scales have the type of the model's other floats.
    """

    holds: str
    storage: Callable[[BlockFormat], WeightStorage | None]
    configs: Callable[[Mapping[str, Any], list[str], bool], dict[str, Any]] = lambda *_: {}
    usual: tuple[BlockFormat, ...] = ()
    scales_like_floats: bool = False
    inputs: InputScale | None = None


def in_layout(layout: str, band: BlockTensor, shape: tuple[int, ...]) -> dict[str, Array]:
    """A weight's `arrays` as `to_layout` has them, but with the scales left as codes."""
    translator = Translator(layout, band.format, "", allow_inexact=True)
    translator.layout = replace(translator.layout, scale_type=DataType.UInt8)
    return translator.write(TensorParts(*(getattr(band, x) for x in TensorParts._fields)))


@dataclass(frozen=True, eq=False)
class StackLayout:
    """How one stack stores a model.

    Attributes:
        name: What `layout=` takes.
        methods: Its `quant_method` in a config, with hyphens.
        declare: `(settings, layer)` gives each thing that its config allows a layer to be, and
            nothing if the config leaves that layer alone.
        mark: Reads a marker that lies with the weight itself, and which outranks any config.
        extras: The suffixes of what belongs to a weight but leaves its values alone, such as the
            scale of its input.
        refused: The suffixes of parts that change a weight's values in a way that we do not decode.
        swaps_axes: Whether the model's float parameter has the last two axes the other way round.
        writing: How to write it, if `convert` can.
    """

    name: str
    conventions: tuple[Convention, ...]
    methods: tuple[str, ...] = ()
    declare: Callable[[Settings, str], list[Declared]] = lambda settings, _: [
        Declared(settings.source)
    ]
    mark: Callable[[StoredWeight], Declared | None] = lambda _: None
    extras: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    swaps_axes: bool = False
    writing: Writing | None = None


def undecodable(source: str, what: str) -> InvalidValueError:
    return InvalidValueError(f"{source} says that it is {what}, which cannot be decoded here")
