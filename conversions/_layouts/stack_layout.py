"""The records that describe a stack: its conventions, its configs, and how to write for it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conversions._arrays import Array
from conversions._blocks.format import BlockFormat, BlockSize
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.stored import StoredWeight
from dtypes import DataType, InvalidValueError, NumberFormat, lookup, number_format

PLAIN = "plain"  # the layout of an array that needs no convention
EXPERTS = "experts"  # the last word in the name of a layer's routed experts


class Declared(NamedTuple):
    """What a config, a marker or a caller says of one weight. None leaves a fact to the arrays.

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
            `build` gives its values: as float32, or as blocks of the flattened tensor.
        layout: The stack that is found to follow the convention.
    """

    format: DataType | NumberFormat | BlockFormat | str
    shape: tuple[int, ...]
    build: Callable[[], TensorParts | Array]
    layout: str = PLAIN

    @staticmethod
    def as_stored(weight: StoredWeight) -> "Decoding":
        data = weight.parts[weight.data]
        return Decoding(data.dtype, data.shape, data.read)


@dataclass(frozen=True, eq=False)
class Convention:
    """One way to store a weight. Stacks that agree on one share the record.

    Attributes:
        fit: Checks shapes against the convention, reading nothing but headers and small parts.
        data, scales, global_scale: Suffixes. `scales` is empty if they lie inside the data.
        data_types, scale_types: What those may be stored as.
        global_divides: Whether the global scale divides the blocks' scales.
        global_shape: The shape in which a single global scale is written.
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
    global_shape: tuple[int, ...] = (1,)
    format: str | None = None
    needs: tuple[str, ...] = ()
    may_have: tuple[str, ...] = ()

    @property
    def usual(self) -> BlockFormat:
        assert self.format is not None
        return BlockFormat.get(self.format)

    @property
    def required(self) -> tuple[str, ...]:
        named = (self.data, self.scales, self.global_scale, *self.needs)
        return tuple(suffix for suffix in named if suffix and suffix not in self.may_have)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (*self.required, *self.may_have)

    @property
    def types(self) -> dict[str, tuple[DataType, ...]]:
        """What its elements and scales may be stored as, by suffix."""
        scales = {self.scales: self.scale_types} if self.scales else {}
        return {self.data: self.data_types, **scales}

    def stored_type(self, suffix: str, array: Array, fmt: BlockFormat) -> DataType:
        """The type that the stack gives an array. Bytes are codes, of the first type that fits."""
        if array.dtype != np.uint8:
            return lookup(array.dtype)
        types = [each for each in self.types.get(suffix, ()) if number_format(each).bits == 8]
        own = [each for each in types if suffix == self.data and each == fmt.element]
        return (own or types or [DataType.UInt8])[0]

    def decoding(
        self, weight: StoredWeight, declared: Declared, extras: Collection[str] = ()
    ) -> Decoding:
        """`fit`, once the parts' names and types are checked. `extras` may lie beside them."""
        if missing := [suffix for suffix in self.required if suffix not in weight.parts]:
            raise weight.lacks(missing[0])
        if unused := sorted(weight.parts.keys() - {*self.suffixes, *extras}):
            raise InvalidValueError(f"it has no use for {weight.parts[unused[0]].name!r}")
        for suffix, types in self.types.items():
            weight.check(suffix, types)
        return self.fit(self, weight, declared)

    def nearness(self, weight: StoredWeight) -> tuple[int, ...]:
        """How close it comes to fitting. Of several that do not fit, the nearest explains why."""
        data_fits, *scales_fit = (
            suffix in weight.parts and weight.parts[suffix].dtype in types
            for suffix, types in self.types.items()
        )
        present = len(weight.parts.keys() & set(self.suffixes))
        return data_fits, present, any(scales_fit), bool(self.scales), -len(self.required)


class InputScale(NamedTuple):
    """The calibrated scale of a layer's input, and what a config then says of that input."""

    suffix: str
    shape: tuple[int, ...]
    divides: bool
    settings: Mapping[str, Any]


class WeightStorage(NamedTuple):
    """How a stack is given tensors of one block format.

    Attributes:
        write: Gives the convention's arrays by suffix, with codes as bytes. Those with fewer than
            two axes are the whole tensor's, and the others have the rows that it was given.
        row_multiple: What the length of a row must be a multiple of, for the arrays to hold it.
        multiple: What a weight's rows and columns must be multiples of, for a model to load.
        settings: What a model's config says of them, or nothing if it cannot have such weights.
            Formats with equal settings have the same codes.
        recipe: The stack's own recipe or scale rule, unless that is the format's default.
    """

    convention: Convention
    write: Callable[[Convention, TensorParts], dict[str, Array]]
    row_multiple: int
    multiple: tuple[int, int] = (1, 1)
    settings: Mapping[str, Any] = {}
    recipe: str | None = None
    inputs: InputScale | None = None


class LayerGroup(NamedTuple):
    """Layers of which a config says the same.

    Attributes:
        settings: Those of their `WeightStorage`.
        activations: Their `input_activations` and `output_activations` in compressed-tensors'
            words, unless they are as usual for the format.
    """

    settings: Mapping[str, Any]
    activations: Mapping[str, Any]
    layers: list[str]


class ModelQuantization(NamedTuple):
    """What a model's config must say. A name that ends in "experts" stands for all within it.

    Attributes:
        ignored: The layers that stay in floats.
        heads: The output layers that are quantized, which servers take only by name.
        kv_cache: The keys that describe the KV cache, and under `config_groups` the groups for
            attention's own inputs, from a source in the same layout.
        may_gain_prefix: Whether the names are a base model's, which loads inside one with a head.
    """

    groups: list[LayerGroup]
    ignored: list[str]
    heads: list[str]
    kv_cache: Mapping[str, Any]
    may_gain_prefix: bool


@dataclass(frozen=True, eq=False)
class Writing:
    """What `to_layout` and `convert` need to know of a stack.

    Attributes:
        holds: The formats that it takes, in words.
        storage: Gives None for any other.
        configs: Gives what goes into each config file.
        usual: The formats that an element type alone stands for, best first.
        scales_like_floats: Whether float scales have the type of the model's other floats.
        mixes: Whether a model may have several formats.
        only_keeps: Whether `convert` writes it only with the codes of a source that is in it.
        quantizes: `(settings, names)` tells whether a config quantizes the layer with these names.
        takes_every_layer: Whether loaders take every linear layer at the config's word, and leave
            out none by themselves, not even a tied output layer.
    """

    holds: str
    storage: Callable[[BlockFormat], WeightStorage | None]
    configs: Callable[[ModelQuantization], dict[str, Any]] = lambda _: {}
    usual: tuple[BlockFormat, ...] = ()
    scales_like_floats: bool = False
    mixes: bool = True
    only_keeps: bool = False
    quantizes: Callable[[Settings, list[str]], bool] = lambda *_: False
    takes_every_layer: bool = False


@dataclass(frozen=True, eq=False)
class StackLayout:
    """How one stack stores a model.

    Attributes:
        name: What `layout=` takes.
        methods: Its `quant_method` in a config, with hyphens.
        declare: `(settings, layer)` gives each thing that its config allows a layer to be, and
            nothing if the config leaves that layer alone.
        mark: Reads a marker that lies with the weight itself, and which outranks any config.
        activations: `(settings, names)` gives the `LayerGroup.activations` that a config states for
            the linear layer with these names, or None if it leaves them to the arrays.
        check_label: `(settings, weight)` refuses a weight that fits the convention which its config
            names, but whose contents belie that. It is not asked if a caller named the layout.
        run_time_step: Says what a config has the model do as it runs, if its weights are wrong
            without that: "a rotation that transforms activations".
        extras: The suffixes of what belongs to a weight but leaves its values alone, such as the
            scale of its input.
        refused: The suffixes of parts that change a weight's values in a way that we do not decode.
        swaps_axes: Whether the model's float parameter has the last two axes the other way round.
        misread_nan: The scale types whose NaN code the stack takes for a number. Most compute
            2^(code - 127) for every E8M0 code, which makes that one Inf.
        hides_nan: Whether the stack even gets finite values from such a block.
        writing: How to write it, unless it is only read.
    """

    name: str
    conventions: tuple[Convention, ...]
    methods: tuple[str, ...] = ()
    declare: Callable[[Settings, str], list[Declared]] = lambda settings, _: [
        Declared(settings.source)
    ]
    mark: Callable[[StoredWeight], Declared | None] = lambda _: None
    activations: Callable[[Settings, list[str]], Mapping[str, Any] | None] = lambda *_: None
    check_label: Callable[[Settings, StoredWeight], None] = lambda *_: None
    run_time_step: Callable[[Settings], str | None] = lambda _: None
    extras: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    swaps_axes: bool = False
    misread_nan: tuple[DataType, ...] = (DataType.E8M0,)
    hides_nan: bool = False
    writing: Writing | None = None
