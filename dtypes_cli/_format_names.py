"""From a name on the command line to a format, under --dialect, --target and --define."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import click

import dtypes
from dtypes import DataType, DTypesError, ElementLayout, FloatFormat, IntFormat, InvalidValueError

if TYPE_CHECKING:
    from conversions import BlockFormat

Format: TypeAlias = "ElementLayout | BlockFormat"

_DEFINITIONS = (
    "NAME=e3m3,specials=fn[,bias=3] (ue3m3 has no sign), NAME=int5, NAME=uint5 or "
    "NAME=fp4,block_size=16,scale=e8m0"
)
_FLOAT = re.compile(r"(u?)e(\d{1,4})m(\d{1,4})")
_INTEGER = re.compile(r"(u?)int(\d{1,4})")


def _naming() -> dict[str, Any]:
    """What --dialect and --target have said, and the block formats from --define."""
    meta: dict[str, dict[str, Any]] = click.get_current_context().meta
    return meta.setdefault(__name__, {"dialect": None, "target": None, "blocks": []})


def block_formats() -> list[BlockFormat]:
    """The built-in block formats, then those from --define."""
    from conversions import BlockFormat

    return [*map(BlockFormat.get, BlockFormat.names()), *_naming()["blocks"]]


def read_format(name: str) -> Format:
    """The type, custom format or block format that a name means."""
    with suppress(DTypesError):
        if not isinstance((custom := dtypes.element_layout(name)).dtype, DataType):
            return custom
    try:
        dtype = dtypes.lookup(name, dialect=_naming()["dialect"], target=_naming()["target"])
        return dtypes.element_layout(dtype)
    except DTypesError:
        from conversions._internal import find_block_format  # only now: it brings in NumPy

        if found := find_block_format(name, _naming()["blocks"]):
            return found
        raise


def element_only(fmt: Format) -> ElementLayout:
    """Refuse a block format, in a command that looks at one number at a time."""
    if isinstance(fmt, ElementLayout):
        return fmt
    raise InvalidValueError(
        f"{fmt} is a block format, whose values depend on their block's scale; this command "
        f"takes its element type, {fmt.element.name}, or its scale type, {fmt.scale.name}"
    )


def not_complex(fmt: Format) -> Format:
    """Refuse a complex type, in a command that reads or makes real numbers."""
    if isinstance(fmt, ElementLayout) and fmt.is_complex:
        raise InvalidValueError(
            f"{fmt.name} is complex; use the type of its parts, {fmt.lane_dtype.name}"
        )
    return fmt


def spec_of(fmt: Format) -> Any:
    """A format as the libraries take it."""
    return fmt.dtype if isinstance(fmt, ElementLayout) else fmt


def is_format(name: str) -> bool:
    """Whether a name means a format."""
    try:
        read_format(name)
    except DTypesError:
        return False
    return True


def _setting(text: str) -> Any:
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    if re.fullmatch(r"\d{1,18}x\d{1,18}", text):
        return tuple(map(int, text.split("x")))
    return text


def _define(definition: str) -> None:
    name, _, description = (part.strip() for part in definition.partition("="))
    base, *pairs = (part.strip() for part in description.split(","))
    settings = {key: _setting(value) for key, _, value in (pair.partition("=") for pair in pairs)}
    if len(settings) < len(pairs):
        raise InvalidValueError(f"--define {definition} gives a setting twice")
    is_block = settings.keys() == {"block_size", "scale"}
    # register_format finds a clash between two types itself, and says more about it.
    if is_format(name) and (is_block or not isinstance(read_format(name), ElementLayout)):
        raise InvalidValueError(f"cannot define {name}, which already names a format")
    if is_block:
        from conversions import BlockFormat

        _naming()["blocks"].append(BlockFormat(name, base, **settings))
    elif (found := _FLOAT.fullmatch(base.lower())) and settings.keys() - {"bias"} == {"specials"}:
        widths = int(found[2]), int(found[3])
        dtypes.register_format(FloatFormat(name, *widths, signed=not found[1], **settings))
    elif (found := _INTEGER.fullmatch(base.lower())) and not settings:
        dtypes.register_format(IntFormat(name, int(found[2]), signed=not found[1]))
    else:
        raise InvalidValueError(f"cannot read --define {definition}; write {_DEFINITIONS}")


def _define_all(ctx: click.Context, option: click.Parameter, definitions: tuple[str, ...]) -> None:
    for definition in definitions:
        _define(definition)


def _remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        _naming()[str(option.name)] = dtypes.target(value) if option.name == "target" else value


# These are eager, so that they take effect before any name is read.
_EARLY: dict[str, Any] = {"is_eager": True, "expose_value": False}
define_option = click.option(
    "--define",
    metavar="NAME=SPEC",
    multiple=True,
    callback=_define_all,
    help=f"Name your own format: {_DEFINITIONS}.",
    **_EARLY,
)
dialect_option = click.option(
    "--dialect",
    metavar="DIALECT",
    type=click.Choice(dtypes.dialects(), case_sensitive=False),
    callback=_remember,
    help=f"Read names as one ecosystem does: {', '.join(dtypes.dialects())}.",
    **_EARLY,
)
target_option = click.option(
    "--target",
    metavar="GPU",
    callback=_remember,
    help="The GPU that decides whether a bare fp8 or bf8 is OCP or FNUZ, such as gfx942.",
    **_EARLY,
)
