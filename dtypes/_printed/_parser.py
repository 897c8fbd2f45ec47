"""From a type as MLIR, Triton, LLVM, XLA or PTX prints it to a ParsedType."""

import math

from dtypes._architectures import Architecture, architecture
from dtypes._elements import lanes_of
from dtypes._errors import InvalidTypeError, InvalidValueError, Message, quote
from dtypes._formats import IntFormat, NumberFormat
from dtypes._model import DataType, resolve
from dtypes._names._dialects import BY_DIALECT, PREFIXES, fold
from dtypes._names._reading import check_dialect, foreign_name, split_prefix
from dtypes._names._vectors import UNAMBIGUOUS_VECTORS, VECTORS
from dtypes._printed._parsed import ParsedType
from dtypes._records import memoize

_LONGEST, _DEEPEST, _HIGHEST_RANK, _LARGEST = 4096, 32, 64, 2**63 - 1

_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_MLIR_SHAPED = {
    "vector": "vector",
    "tensor": "tensor",
    "memref": "memref",
    "!ttg.memdesc": "memdesc",
}
# The syntaxes that a dialect reads besides its own. Triton's IR is MLIR.
_ALSO_READS = {"triton": ("mlir",), "jax": ("xla",), "cuda": ("ptx",)}
# What each kind can hold, besides a scalar.
_HOLDS = {
    "vector": ("index", "pointer"),
    "tensor": ("index", "pointer", "vector"),
    "memref": ("index", "pointer", "vector", "memref"),
    "memdesc": ("pointer",),
}
# Pointers have 64 bits, except in these address spaces of AMD's GPUs.
_AMD_POINTER_BITS = {2: 32, 3: 32, 5: 32, 6: 32, 7: 160, 8: 128, 9: 192}


@memoize
def parse_type(
    text: str, *, dialect: str | None = None, target: str | Architecture | None = None
) -> ParsedType:
    """Read a type that may have a shape or be a pointer, such as `tensor<?x64xf16>` or `*fp16`.

    The syntax says whose type it is. A `dialect` and a `target` settle names as in `lookup`, and
    the target also how wide a pointer is. `spell` prints the result, in any dialect.
    """
    if (foreign := foreign_name(text)) and foreign[0] == "triton":
        dialect, text = foreign
    if not isinstance(text, str):
        raise InvalidTypeError(f"parse_type reads text such as 'vector<4xf16>', not {quote(text)}")
    reader = _Reader(
        None if dialect is None else check_dialect(dialect),
        None if target is None else architecture(target),
    )
    try:
        if len(text) > _LONGEST:
            raise InvalidValueError(f"it has {len(text)} characters, and the limit is {_LONGEST}")
        return reader.read(str(text), None, 0)
    except InvalidValueError as error:
        raise InvalidValueError(Message(f"cannot read the type {quote(text)}: ", error)) from None


def _split(text: str) -> list[str]:
    """The parts of a text between the commas that stand outside all brackets and strings."""
    parts, start, awaited, in_string, escaped = [], 0, [], False, False
    for at, character in enumerate(text):
        if in_string:
            in_string, escaped = escaped or character != '"', not escaped and character == "\\"
        elif character == '"':
            in_string = True
        elif character in "<>" and (text[at + 1 : at + 2] == "=" or text[at - 1 : at + 1] == "->"):
            pass  # An operator in an affine map, or XLA's bound.
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
            if len(awaited) > _DEEPEST:
                raise InvalidValueError(f"it nests more than {_DEEPEST} deep")
        elif character in ">)]}":
            if not awaited or awaited.pop() != character:
                raise InvalidValueError(f"the {character!r} in {quote(text)} closes nothing")
        elif character == "," and not awaited:
            parts.append(text[start:at].strip())
            start = at + 1
    if awaited or in_string:
        missing = '"' if in_string else awaited[-1]
        raise InvalidValueError(f"a closing {missing!r} is missing")
    parts.append(text[start:].strip())
    if not all(parts):
        raise InvalidValueError("a type, size or attribute is missing")
    return parts


def _number(text: str) -> int:
    text = text.strip()
    if not (text.isascii() and text.isdigit()):
        raise InvalidValueError(f"{quote(text)} stands where a whole number belongs")
    if len(text) > 19 or int(text) > _LARGEST:
        raise InvalidValueError(f"{quote(text)} is too large; the limit is 2^63 - 1")
    return int(text)


def _scalar(element: DataType | NumberFormat, text: str, dialect: str | None) -> ParsedType:
    layout = lanes_of(element)
    bits = layout.lanes * layout.lane_bits
    return ParsedType(kind="scalar", text=text, dialect=dialect, element=element, bits=bits)


def _shaped(
    kind: str,
    text: str,
    dialect: str | None,
    sizes: list[str],
    inner: ParsedType,
    attributes: list[str] | None = None,
) -> ParsedType:
    if len(sizes) > _HIGHEST_RANK:
        raise InvalidValueError(f"it has more than {_HIGHEST_RANK} sizes")
    if inner.kind != "scalar" and inner.kind not in _HOLDS[kind]:
        raise InvalidValueError(f"a {kind} cannot hold a {inner.kind}")
    if kind == "vector" and {"?", "*", "0", "[0]"} & set(sizes):
        raise InvalidValueError("a vector's sizes have to be known and positive")
    known = math.prod(int(size) for size in sizes if size.isdigit())
    if known * (inner.bits or 1) > 8 * _LARGEST:
        raise InvalidValueError("it is too large; the limit is 2^63 - 1 bytes")
    is_static = inner.bits is not None and all(size.isdigit() for size in sizes)
    return ParsedType(
        kind=kind,
        text=text,
        dialect=dialect,
        element=inner.element,
        inner=inner,
        sizes=tuple(sizes),
        attributes=tuple(attributes or ()),
        bits=known * (inner.bits or 0) if is_static else None,
    )


class _Reader:
    """Reads one type. A method for each syntax answers None if the text is not in it."""

    def __init__(self, dialect: str | None, target: Architecture | None) -> None:
        self.dialect, self.target = dialect, target

    def read(self, text: str, around: str | None, depth: int) -> ParsedType:
        """A type, which stands inside one of the dialect `around` if that is given."""
        if depth > _DEEPEST:
            raise InvalidValueError(f"it nests more than {_DEEPEST} deep")
        text, *others = _split(text)
        if others:
            raise InvalidValueError("it lists several types; read one at a time")
        syntaxes = {"mlir": self.mlir, "triton": self.triton, "llvm": self.llvm, "xla": self.xla}
        for syntax, method in syntaxes.items():
            if around in (None, syntax) and (found := method(text, depth + 1)):
                if self.dialect and syntax not in _dialects_read_by(self.dialect):
                    raise InvalidValueError(f"that is {syntax} syntax, not {self.dialect}")
                return found
        return self.named(text, around)

    def pointer(
        self,
        text: str,
        dialect: str,
        inner: ParsedType | None,
        space: str | None = None,
        attributes: tuple[str, ...] = (),
    ) -> ParsedType:
        number = None if space is None else _number(space)
        is_nvidia = self.target is not None and self.target.name.startswith("sm_")
        return ParsedType(
            kind="pointer",
            text=text,
            dialect=dialect,
            element=inner.element if inner else DataType.NONE,
            inner=inner,
            address_space=number,
            attributes=attributes,
            bits=64 if is_nvidia else _AMD_POINTER_BITS.get(number or 0, 64),
        )

    def mlir(self, text: str, depth: int) -> ParsedType | None:
        """`vector<[4]x2xf16>`, `memref<?xf32, 3>`, `!tt.ptr<f16, 1>`, `!llvm.ptr<3>`, `index`."""
        if text == "index":
            return _scalar(DataType.Int64, text, "mlir")._replace(kind="index")
        if text == "!llvm.ptr":
            return self.pointer(text, "mlir", None)
        head, _, body = (part.strip() for part in text.partition("<"))
        if head not in (*_MLIR_SHAPED, "!tt.ptr", "!llvm.ptr") or not body.endswith(">"):
            return None
        first, *rest = _split(body[:-1])
        if head == "!llvm.ptr":
            return self.pointer(text, "mlir", None, body[:-1])
        if head == "!tt.ptr":
            inner = self.read(first, "mlir", depth)
            return self.pointer(text, "mlir", inner, ",".join(rest) or None)

        kind, sizes = _MLIR_SHAPED[head], []
        while first[:1] and first[0] in "0123456789?*[-":
            size, _, first = (part.strip() for part in first.partition("x"))
            if kind == "vector" and size[0] + size[-1] == "[]":
                sizes.append(f"[{_number(size[1:-1])}]")
            else:
                sizes.append(size if size in ("?", "*") else str(_number(size)))
        if "*" in sizes and len(sizes) > 1:
            raise InvalidValueError("`*` stands for all the sizes, so it comes alone")
        if rest and kind == "vector":
            raise InvalidValueError("a vector has no attributes")
        return _shaped(kind, text, "mlir", sizes, self.read(first, "mlir", depth), rest)

    def triton(self, text: str, depth: int) -> ParsedType | None:
        """A signature's `*fp16`, constant `*kfp16` and aligned `*fp16:16`; `pointer<fp16>`."""
        head, _, body = text.partition("<")
        if head in ("pointer", "const_pointer") and body.endswith(">"):
            name, is_constant, hint = body[:-1], head != "pointer", ""
        elif text.startswith("*"):
            name, colon, hint = text[1:].removeprefix("k").partition(":")
            is_constant, hint = text[1:2] == "k", colon and f":{_number(hint)}"
        else:
            return None
        attributes = tuple(filter(None, ("const" if is_constant else "", hint)))
        return self.pointer(text, "triton", self.read(name, "triton", depth), None, attributes)

    def llvm(self, text: str, depth: int) -> ParsedType | None:
        """`<4 x half>`, `<vscale x 4 x i8>`, `[2 x [3 x float]]`, `ptr addrspace(3)`, `half*`."""
        pointee, marker, space = text.removesuffix("*").rstrip().rpartition(" addrspace(")
        if not (marker and space.endswith(")")):
            pointee, space = text.removesuffix("*"), ""
        number = space[:-1] if space else None
        if text.endswith("*"):
            return self.pointer(text, "llvm", self.read(pointee, "llvm", depth), number)
        if pointee.strip() == "ptr":
            return self.pointer(text, "llvm", None, number)
        if text[0] + text[-1] not in ("<>", "[]"):
            return None
        is_vector, body = text[0] == "<", text[1:-1].strip()
        is_scalable = is_vector and body.startswith("vscale")
        count, _, rest = (body.partition("x")[2] if is_scalable else body).partition("x")
        sizes = [f"[{_number(count)}]" if is_scalable else str(_number(count))]
        inner = self.read(rest, "llvm", depth)
        if not is_vector and inner.kind == "tensor" and inner.inner:  # An array of arrays.
            sizes, inner = [*sizes, *inner.sizes], inner.inner
        return _shaped("vector" if is_vector else "tensor", text, "llvm", sizes, inner)

    def xla(self, text: str, depth: int) -> ParsedType | None:
        """`bf16[8,128]{1,0:T(8,128)}`, `f32[]`, `s8[<=16,?]`."""
        name, _, rest = text.partition("[")
        listed, closed, layout = (part.strip() for part in rest.partition("]"))
        if not (closed and name.strip().isidentifier()):
            return None
        sizes = [_xla_size(size) for size in _split(listed)] if listed else []
        if layout:
            order = layout[1:-1].partition(":")[0].strip()
            axes = sorted(map(_number, order.split(","))) if order else []
            if layout[0] + layout[-1] != "{}" or axes != list(range(len(sizes))):
                raise InvalidValueError("a layout lists every axis once, in braces, as in {1,0}")
        inner = self.read(name, "xla", depth)
        return _shaped("tensor", text, "xla", sizes, inner, [layout] if layout else None)

    def named(self, text: str, around: str | None) -> ParsedType:
        """A type that is one name: a scalar, or a short vector such as `e4m3x2` or `Halfx2`."""
        prefix, key = split_prefix(text)
        owner = PREFIXES.get(prefix) or around or self.dialect
        dialects = _dialects_read_by(owner) if owner else (UNAMBIGUOUS_VECTORS.get(key),)
        for candidate in () if around else dialects:
            for name, (lane, count, bits) in VECTORS.get(candidate or "", {}).items():
                if fold(name) == key:
                    inner = _scalar(DataType[lane], lane, None)
                    vector = _shaped("vector", text, candidate, [str(count)], inner)
                    return vector._replace(bits=bits)

        element = self.element(text, around)
        layout = lanes_of(element)
        if layout.is_packed and not layout.is_complex:
            inner = _scalar(layout.lane_dtype, layout.lane_dtype.name, None)
            return _shaped("vector", text, owner, [str(layout.lanes)], inner)
        return _scalar(element, text, owner)

    def element(self, text: str, around: str | None) -> DataType | NumberFormat:
        if text.startswith("complex"):
            text = "".join(text.split())
        key = fold(text)
        dialects = (around, *_dialects_read_by(self.dialect or ""))
        # Unless a dialect was asked for, a shape may also hold any name that is unambiguous.
        dialect = next((each for each in dialects if each and key in BY_DIALECT[each]), None)
        if not dialect and {"mlir", "llvm"} & {*dialects} and (integer := _odd_integer(key)):
            return integer
        dialect = dialect or self.dialect
        return resolve(text, dialect, self.target.fp8_flavor == "fnuz" if self.target else None)


def _dialects_read_by(dialect: str) -> tuple[str, ...]:
    return (dialect, *_ALSO_READS.get(dialect, ()))


def _xla_size(size: str) -> str:
    if size.startswith("<="):
        return f"<={_number(size[2:])}"
    return size if size == "?" else str(_number(size))


def _odd_integer(name: str) -> IntFormat | None:
    """MLIR and LLVM have integers of every width, such as `i24` and `ui3`."""
    kind = name.rstrip("0123456789")
    if kind not in ("i", "si", "ui") or kind == name:
        return None
    bits = _number(name[len(kind) :])
    return IntFormat(f"{kind}{bits}", bits, signed=kind != "ui")
