"""The records that describe a stack: its conventions, its configs, and how to write for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from conversions._blocks.format import BlockFormat
from conversions._cast.plan import Array
from conversions._layouts.convention import Convention, Declared
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.stored import StoredWeight
from dtypes import DataType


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


class InputScale(NamedTuple):
    """The global scale of an NVFP4 layer's input. If it is required and not known, it is 1."""

    suffix: str
    shape: tuple[int, ...]
    divides: bool
    is_required: bool


@dataclass(frozen=True, eq=False)
class Writing:
    """What `to_layout` and `convert` need to know of a stack.

    Attributes:
        holds: The formats that it takes, in words.
        storage: Gives None for any other.
        configs: `(settings, layers in floats, whether inputs have scales)` gives what goes into
            each config file.
        usual: The formats that an element type alone stands for, best first.
        scales_like_floats: Whether float scales have the type of the model's other floats.
        whole_models: Whether `convert` writes it too.
    """

    holds: str
    storage: Callable[[BlockFormat], WeightStorage | None]
    configs: Callable[[Mapping[str, Any], list[str], bool], dict[str, Any]] = lambda *_: {}
    usual: tuple[BlockFormat, ...] = ()
    scales_like_floats: bool = False
    inputs: InputScale | None = None
    whole_models: bool = True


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
    extras: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    swaps_axes: bool = False
    misread_nan: tuple[DataType, ...] = (DataType.E8M0,)
    hides_nan: bool = False
    writing: Writing | None = None
