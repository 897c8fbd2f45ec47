"""`KernelKey`: what a matrix kernel computes, how, and for which target."""

import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from conversions import BlockFormat
from dtypes import DataType, DTypesError, FloatFormat, IntFormat, InvalidValueError
from dtypes._internal import check_flag
from gpu._dispatch import field_checks
from gpu._dispatch.field_checks import TYPES, Check, OperandType

LAYOUTS = ("layout_a", "layout_b", "layout_c")
_SHAPES = ("tile_shape", "wave_shape", "warp_tile_shape")
_STAGES = ("pipeline", "scheduler", "epilogue")

SIGNATURE: dict[str, Check] = {
    **dict.fromkeys(LAYOUTS, field_checks.layout),
    **dict.fromkeys(("transpose_a", "transpose_b", "grouped", "structured_sparsity"), check_flag),
    "split_k": field_checks.positive,
    "elementwise_op": field_checks.identifier,
    "num_d_tensors": field_checks.at_least(0),
}
_ALGORITHM: dict[str, Check] = {
    **dict.fromkeys(_SHAPES, field_checks.three_sides),
    "pipeline": field_checks.one_of(
        "mem", *(f"compv{n}" for n in range(1, 7)), "preshuffle_v1", "preshuffle_v2", "wavelet"
    ),
    "scheduler": field_checks.one_of("auto", "intrawave", "interwave"),
    "epilogue": field_checks.one_of(
        "none", "default", "cshuffle", "bias", "activation", "bias_activation"
    ),
    **dict.fromkeys(("block_size", "num_wave_groups"), field_checks.positive),
    **dict.fromkeys(("double_buffer", "persistent", "preshuffle", "transpose_c"), check_flag),
    **dict.fromkeys(("pad_m", "pad_n", "pad_k"), check_flag),
}

# What a type can be besides a DataType.
_RECORDS = {record.__name__: record for record in (FloatFormat, IntFormat, BlockFormat)}


@dataclass(frozen=True, kw_only=True)
class KernelKey:
    """Everything that tells one kernel for C = A B from another.

    The fields are those of AMD's CK Tile dispatcher. A type may be given as any spec, or as a block
    format. `dataclasses.replace` makes a variant.
    """

    # The signature: what is computed.
    dtype_a: OperandType
    dtype_b: OperandType
    dtype_c: OperandType = DataType.Float
    dtype_acc: OperandType = DataType.Float
    layout_a: str = "row_major"
    layout_b: str = "row_major"
    layout_c: str = "row_major"
    transpose_a: bool = False
    transpose_b: bool = False
    grouped: bool = False
    split_k: int = 1
    elementwise_op: str = "PassThrough"
    num_d_tensors: int = 0
    structured_sparsity: bool = False

    # The algorithm: how. Shapes are (m, n, k).
    tile_shape: tuple[int, int, int]
    wave_shape: tuple[int, int, int] = (1, 1, 1)
    warp_tile_shape: tuple[int, int, int] = (1, 1, 1)
    pipeline: str = "mem"
    scheduler: str = "auto"
    epilogue: str = "default"
    block_size: int = 256
    double_buffer: bool = False
    persistent: bool = False
    preshuffle: bool = False
    transpose_c: bool = False
    num_wave_groups: int = 1
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True

    target: str | None = None
    """An architecture ("gfx942") or a kind of device ("opencl"); None if it runs anywhere."""

    def __post_init__(self) -> None:
        field_checks.normalize(self, SIGNATURE | _ALGORITHM)

    @cached_property
    def identifier(self) -> str:
        """One line that spells every field, so that unequal keys never share it.

        Types, layouts, stages and shapes come first, then any other field that is not at its
        default, then the target.
        """
        parts = [_as_text(_to_data(getattr(self, name))) for name in TYPES]
        parts.append("".join(getattr(self, name)[0] for name in LAYOUTS))
        parts += [getattr(self, name) for name in _STAGES]
        parts += ["x".join(map(str, getattr(self, name))) for name in _SHAPES]
        spelled = {*TYPES, *LAYOUTS, *_STAGES, *_SHAPES, "target"}
        for field in dataclasses.fields(self):
            if field.name not in spelled and (value := getattr(self, field.name)) != field.default:
                parts.append(f"{field.name}={value}")
        return "-".join(parts) + (f"@{self.target}" if self.target else "")

    def to_json(self) -> str:
        """An object with the members "signature", "algorithm" and "target"."""
        sections = {"signature": (*TYPES, *SIGNATURE), "algorithm": _ALGORITHM}
        data = {
            section: {name: _to_data(getattr(self, name)) for name in names}
            for section, names in sections.items()
        }
        return json.dumps({**data, "target": self.target})

    @classmethod
    def from_json(cls, text: str | bytes) -> "KernelKey":
        """Undo `to_json`."""
        try:
            data = json.loads(text)
            values = {**data["signature"], **data["algorithm"]}
            types = {name: _type_from(values[name]) for name in TYPES}
            return cls(**values | types, target=data["target"])
        except DTypesError:
            raise
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            fault = f"nothing is known as {error}" if isinstance(error, KeyError) else error
            raise InvalidValueError(
                f"the text is not what KernelKey.to_json writes: {fault}"
            ) from None


def _to_data(value: object) -> Any:
    if isinstance(value, DataType):
        return value.name
    if isinstance(value, FloatFormat | IntFormat | BlockFormat):
        return {type(value).__name__: {name: _to_data(x) for name, x in value._fields().items()}}
    return value


def _type_from(data: Any) -> Any:
    """A name is a member of DataType, so that FP8 stays FP8 whatever the target."""
    if isinstance(data, str):
        return DataType[data]
    ((kind, arguments),) = dict(data).items()
    nested = {
        name: _type_from(arguments[name]) for name in ("element", "scale") if name in arguments
    }
    return _RECORDS[kind](**arguments | nested)


def _as_text(data: Any) -> str:
    """A value for an identifier. A custom format is its arguments in brackets."""
    if not isinstance(data, dict):
        return str(data).replace(" ", "")
    (arguments,) = data.values()
    return f"({','.join(map(_as_text, arguments.values()))})"
