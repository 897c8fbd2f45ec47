"""From a type to the text that a dialect has for it."""

from dtypes._errors import InvalidValueError, quote
from dtypes._formats import IntFormat
from dtypes._model import DataType, Spec, lookup
from dtypes._names._dialects import DIALECTS, fold
from dtypes._names._reading import check_dialect, split_prefix
from dtypes._printed._parsed import ParsedType
from dtypes._records import memoize


def no_such_type(owner: str, dtype: DataType) -> InvalidValueError:
    """The error for a type that a dialect or a numbering lacks."""
    if dtype is DataType.NONE:
        return InvalidValueError(f"{owner} has no type for None, which is not a real type")
    bits = max(dtype.info.element_bits, 8)
    # A dialect without unsigned types, such as LLVM's, carries bits in signed ones.
    kind = "UInt" if owner not in DIALECTS or "UInt8" in DIALECTS[owner] else "Int"
    carrier = f"{kind}32 words" if dtype.info.packing > 1 or bits > 32 else f"{kind}{bits}"
    return InvalidValueError(f"{owner} has no type for {dtype}; its bits can travel as {carrier}")


def spell(spec: Spec, dialect: str) -> str:
    """What a dialect calls a type, without a prefix: `float8_e4m3fn` for FP8 in torch.

    What `parse_type` gave is printed with its shape. Nothing of it is dropped: if the dialect
    cannot say all of it, that is an error.
    """
    if isinstance(spec, ParsedType):  # Equal ones may be spelled differently, so none is cached.
        return _printed(spec, check_dialect(dialect))
    return _name(spec, dialect)


@memoize
def _name(spec: Spec, dialect: str) -> str:
    dtype, dialect = lookup(spec), check_dialect(dialect)
    if dtype.name not in DIALECTS[dialect]:
        raise no_such_type(dialect, dtype)
    return DIALECTS[dialect][dtype.name].partition(",")[0]


def _printed(parsed: ParsedType, dialect: str) -> str:
    if parsed.kind == "scalar":
        return _scalar(parsed, dialect)
    if parsed.kind == "index":
        return "index" if dialect == "mlir" else _name(parsed.element, dialect)
    # Triton's IR is MLIR, and only a pointer to a scalar has a form of Triton's own.
    if dialect == "triton" and parsed.dialect == "mlir" and not _triton(parsed):
        dialect = "mlir"
    if parsed.attributes and parsed.dialect != dialect:
        raise InvalidValueError(
            f"{dialect} cannot say the {quote(parsed.attributes[0])} of {quote(parsed.text)}"
        )
    if text := _SYNTAXES[dialect](parsed) if dialect in _SYNTAXES else _vector(parsed, dialect):
        return text
    raise InvalidValueError(
        f"{dialect} has no way to write {quote(parsed.text)}; spell its .element, and keep its "
        ".shape beside that"
    )


def _scalar(parsed: ParsedType, dialect: str) -> str:
    """A scalar keeps its spelling in its own dialect, where `si8` is not `i8`."""
    element = parsed.element
    if isinstance(element, IntFormat) and (
        dialect == "mlir" or (dialect == "llvm" and element.signed)
    ):
        written = parsed.dialect == dialect and element.name == parsed.text
        return element.name if written else f"{'i' if element.signed else 'ui'}{element.bits}"
    if (parsed.dialect or "mlir") == dialect:
        for name in DIALECTS[dialect].get(element.name, "").split(", "):
            if fold(name) == split_prefix(parsed.text)[1]:
                return name
    return _name(element, dialect)


def _mlir(parsed: ParsedType) -> str | None:
    space = parsed.address_space
    if parsed.inner is None:
        return "!llvm.ptr" if space is None else f"!llvm.ptr<{space}>"
    inner = _printed(parsed.inner, "mlir")
    if parsed.kind == "pointer":
        return f"!tt.ptr<{inner}>" if space is None else f"!tt.ptr<{inner}, {space}>"
    if any(size.startswith("<=") for size in parsed.sizes):
        return None
    head = "!ttg.memdesc" if parsed.kind == "memdesc" else parsed.kind
    return f"{head}<{', '.join(('x'.join((*parsed.sizes, inner)), *parsed.attributes))}>"


def _triton(parsed: ParsedType) -> str | None:
    inner = parsed.inner
    if not inner or parsed.kind != "pointer" or parsed.address_space not in (None, 1):
        return None
    if inner.kind == "scalar":
        _name(inner.element, "triton")  # Refuses a type that Triton lacks.
        # A signature has the second of the spellings: `fp16`, where the first is `float16`.
        name: str | None = DIALECTS["triton"][lookup(inner.element).name].split(", ")[1]
    else:
        name = _triton(inner)
    hint = "".join(each for each in parsed.attributes if each != "const")
    return name and f"*{'k' if 'const' in parsed.attributes else ''}{name}{hint}"


def _llvm(parsed: ParsedType) -> str | None:
    if parsed.inner is None or parsed.kind == "pointer":
        space = "" if parsed.address_space is None else f" addrspace({parsed.address_space})"
        if parsed.inner and parsed.dialect == "llvm":  # Only older LLVM says what is pointed to.
            return f"{_printed(parsed.inner, 'llvm')}{space}*"
        return f"ptr{space}"
    text = _printed(parsed.inner, "llvm")
    if parsed.kind == "vector" and len(parsed.sizes) == 1:
        (size,) = parsed.sizes
        return f"<{size if size.isdigit() else 'vscale x ' + size[1:-1]} x {text}>"
    if parsed.kind != "tensor" or not all(size.isdigit() for size in parsed.sizes):
        return None
    for size in reversed(parsed.sizes):
        text = f"[{size} x {text}]"
    return text


def _xla(parsed: ParsedType) -> str | None:
    if not parsed.inner or parsed.inner.inner or parsed.is_pointer:
        return None
    if parsed.kind not in ("tensor", "vector") or any(size[0] in "*[" for size in parsed.sizes):
        return None
    return f"{_printed(parsed.inner, 'xla')}[{','.join(parsed.sizes)}]{''.join(parsed.attributes)}"


def _vector(parsed: ParsedType, dialect: str) -> str | None:
    """The one name that a dialect without shapes may have for a short vector."""
    from dtypes._names._vectors import VECTORS  # Slow to build, and seldom needed.

    if parsed.kind != "vector" or parsed.is_pointer:
        return None
    lanes = (parsed.element.name, *(parsed.shape or ()))
    names = [name for name, row in VECTORS.get(dialect, {}).items() if row[:2] == lanes]
    # Metal has two for each vector: keep the one that was written.
    if names:
        return next((name for name in names if fold(name) == fold(parsed.text)), names[0])
    return _name(parsed.packed_type, dialect) if parsed.packed_type else None


_SYNTAXES = {"mlir": _mlir, "triton": _triton, "llvm": _llvm, "xla": _xla}
