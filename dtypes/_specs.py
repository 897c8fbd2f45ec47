"""From any way of naming a type to a DataType, a number format or an element's layout."""

from __future__ import annotations

import sys

from dtypes._enums import DataType
from dtypes._errors import InvalidTypeError, InvalidValueError, quote
from dtypes._formats import NumberFormat, encoding
from dtypes._names._dialects import BY_DIALECT
from dtypes._names._reading import check_dialect, read_name, split_prefix
from dtypes._support import Record, memoize
from dtypes._table import COMPLEX, FORMATS, LANES, PADDED_BITS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias

    from dtypes._targets import Target

# A DataType, a name, a format record, a VariableType that is a value, or a NumPy, ml_dtypes,
# torch or JAX dtype. No narrower annotation admits dtypes of libraries that may be absent.
Spec: TypeAlias = object

_BY_FORMAT = {format: dtype for dtype, format in FORMATS.items()}
# Later rows of the table win, so a plain unsigned format is UInt1 or UInt32, not Bool or Raw32.
_BY_ENCODING = {encoding(format): dtype for dtype, format in FORMATS.items()}


class ElementLayout(Record):
    """How one element of a type divides into numbers, or *lanes*. Lane 0 is in the lowest bits."""

    dtype: DataType | NumberFormat
    """The type, or the format record if it is not a built-in one."""
    lane_dtype: DataType | NumberFormat
    """The type of one lane: FP4 for FP4x8, Bool for Bool32, Float for ComplexFloat."""
    format: NumberFormat
    """The format of one lane."""
    lanes: int
    lane_bits: int
    """The room that a lane takes: its format's bits, but 8 for UE4M3 and 32 for TF32."""

    @property
    def name(self) -> str:
        """The name of the type or format."""
        return self.dtype.name

    @property
    def is_packed(self) -> bool:
        """Whether there are several lanes, as in FP4x8, Bool32 and ComplexFloat."""
        return self.lanes > 1

    @property
    def is_complex(self) -> bool:
        """Whether the lanes are a real and an imaginary part."""
        return self.dtype in COMPLEX

    @property
    def is_bool(self) -> bool:
        """Whether the lanes are booleans."""
        return self.lane_dtype is DataType.Bool


def _foreign_name(spec: object) -> tuple[str, str] | None:
    """The dialect and name of another library's dtype. Whoever has one has imported its library."""
    if (torch := sys.modules.get("torch")) and isinstance(spec, getattr(torch, "dtype", ())):
        return "torch", str(spec).removeprefix("torch.")
    if numpy := sys.modules.get("numpy"):
        if isinstance(spec, type):
            if issubclass(spec, numpy.generic):
                return "numpy", spec.__name__
            spec = getattr(spec, "dtype", None)  # jax.numpy.float32 is a class that wraps a dtype.
        if isinstance(spec, numpy.dtype):
            return "numpy", spec.name
    return None


def _resolve(
    spec: Spec, dialect: str | None = None, fnuz: bool | None = None
) -> DataType | NumberFormat:
    if isinstance(spec, str):
        spec = read_name(spec, dialect, fnuz)
    if isinstance(spec, DataType):
        return spec
    if isinstance(spec, NumberFormat):
        return _BY_FORMAT.get(spec, spec)
    if foreign := _foreign_name(spec):
        library, name = foreign
        if name not in BY_DIALECT[library]:
            raise InvalidValueError(
                f"{quote(spec)} has no DataType; `dtypes list` shows the types that there are"
            )
        return BY_DIALECT[library][name]

    from dtypes._variables import VariableType  # That module is built on this one.

    if isinstance(spec, VariableType):
        if spec.is_pointer:
            raise InvalidValueError(
                f"'{spec}' is a pointer, not an element type; use its .dereferenced()"
            )
        return spec.data_type
    given = (
        f"the class {spec.__name__}"
        if isinstance(spec, type)
        else f"{type(spec).__name__} {quote(spec)}"
    )
    raise InvalidTypeError(
        "a type is a DataType, a name such as 'fp8', a format record or a NumPy, torch or JAX "
        f"dtype, not {given}"
    )


@memoize
def lookup(
    spec: Spec, *, dialect: str | None = None, target: str | Target | None = None
) -> DataType:
    """The DataType that a spec stands for.

    With a `dialect`, a name is read only as that ecosystem reads it. A `target` decides whether
    a bare `fp8` or `bf8` is OCP or FNUZ. A custom format gives the built-in type with the same
    codes, if there is one; `number_format` takes every format.
    """
    fnuz = None
    if target is not None:
        from dtypes import _targets  # Loaded on first use.

        fnuz = _targets.target(target).fp8_flavor == "fnuz"
    found = _resolve(spec, None if dialect is None else check_dialect(dialect), fnuz)
    if isinstance(found, DataType):
        return found
    if encoding(found) not in _BY_ENCODING:
        raise InvalidValueError(
            f"{found.name} is a custom format, which has no DataType; number_format, can_cast, "
            "common_type and the codecs take it as it is"
        )
    return _BY_ENCODING[encoding(found)]


@memoize
def lanes_of(spec: Spec) -> ElementLayout:
    """`element_layout` for callers that need a type's values, but not its bytes."""
    dtype = _resolve(spec)
    if not isinstance(dtype, DataType):
        return ElementLayout(
            dtype=dtype, lane_dtype=dtype, format=dtype, lanes=1, lane_bits=dtype.bits
        )
    if dtype is DataType.NONE:
        raise InvalidValueError(
            "DataType.NONE stands for a type that is not known yet, so it has no size or "
            "values; give a real type, such as Float"
        )
    lane, lanes = LANES.get(dtype, (dtype, 1))
    format = FORMATS[lane]
    bits = PADDED_BITS.get(lane, format.bits)
    return ElementLayout(dtype=dtype, lane_dtype=lane, format=format, lanes=lanes, lane_bits=bits)


@memoize
def element_layout(spec: Spec) -> ElementLayout:
    """The lanes of one element of any type, custom formats included."""
    layout = lanes_of(spec)
    name = split_prefix(spec)[1] if isinstance(spec, str) else (_foreign_name(spec) or ("",))[-1]
    # Taking this for one FP4 an element would lose every second value without a word.
    if name == "float4_e2m1fn_x2":
        raise InvalidValueError(
            "torch's float4_e2m1fn_x2 holds two FP4 values in each byte; name the type FP4, and "
            "go to and from those bytes (a uint8 view) with conversions.pack and unpack"
        )
    return layout


def number_format(spec: Spec) -> NumberFormat:
    """The format of a type's numbers: of a lane if it is packed, of a part if it is complex."""
    return lanes_of(spec).format
