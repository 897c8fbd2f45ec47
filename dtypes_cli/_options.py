"""The options that commands share, and the forms of `-f` that click cannot parse by itself."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dtypes import DataType, ElementLayout, InvalidValueError, lookup
from dtypes_cli._format_names import Callback, Format, is_format, read_format

PATH = click.Path(path_type=Path, readable=False)

_FORMAT_FLAGS = ("-f", "--format")
_NEGATIVE_NUMBER = re.compile(r"-([\d.\N{INFINITY}]|inf|nan)", re.IGNORECASE)
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?")
_FLOAT_TYPES = (DataType.Half, DataType.BFloat16, DataType.Float, DataType.Double)
_ELEMENT_OPTIONS = ("saturate", "nan")
_BLOCK_OPTIONS = ("scale_rule", "recipe", "axis")


def _names_a_file(word: str) -> bool:
    could_be = "." in word or os.sep in word or os.path.lexists(word)
    return could_be and not all(map(is_format, filter(None, word.split(","))))


class Command(click.Command):
    """A command that takes negative numbers as operands, `-f A B C`, and a bare first TYPE.

    Args:
        ends_list: Tells an operand that follows `-f A B` from one more format.
        type_first: Whether, without `-f`, the first operand is the format.
    """

    def __init__(
        self,
        *args: Any,
        ends_list: Callable[[str], bool] = _names_a_file,
        type_first: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._ends_list, self._type_first = ends_list, type_first

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        declared = [param for param in self.params if isinstance(param, click.Option)]
        with_value = {flag for option in declared if not option.is_flag for flag in option.opts}
        takes_list = any(option.name == "formats" for option in declared)
        options: list[str] = []
        operands: list[str] = []
        words, in_list, has_format = iter(args), False, False
        for word in words:
            if word == "--":
                operands += words
            elif word.startswith("-") and word != "-" and not _NEGATIVE_NUMBER.match(word):
                in_list = word.startswith("-f") or word.partition("=")[0] == "--format"
                has_format |= in_list
                options.append(word)
                if word in with_value:
                    if (value := next(words, None)) is None:
                        ctx.fail(f"Option '{word}' requires an argument.")
                    options.append(value)
            elif takes_list and in_list and not self._ends_list(word):
                options += ["-f", word]
            else:
                operands.append(word)
        if self._type_first and operands and not has_format:
            options += ["-f", operands.pop(0)]
        return super().parse_args(ctx, [*options, "--", *operands])


def _read_formats(ctx: click.Context, option: object, words: tuple[str, ...]) -> list[Format]:
    names = [name for word in words for name in word.split(",") if name.strip()]
    if words and not names:
        ctx.fail("-f needs the name of a format; `dtypes list` shows them.")
    return list(dict.fromkeys(map(read_format, names)))


def _read_one_format(ctx: click.Context, option: object, words: tuple[str, ...]) -> Format:
    formats = _read_formats(ctx, option, words)
    if not formats:
        ctx.fail("Name one format with -f; `dtypes list` shows them.")
    if len(formats) > 1:
        ctx.fail(f"Name one format, not {len(formats)}.")
    return formats[0]


def format_option(
    help: str = "The format, if it is not the first argument.",
) -> Callable[[Callback], Callback]:
    """`-f` for a command that takes one format. A second is refused, not taken in its place."""
    return click.option(
        *_FORMAT_FLAGS, "fmt", metavar="FORMAT", multiple=True, callback=_read_one_format, help=help
    )


def formats_option(default: str = "") -> Callable[[Callback], Callback]:
    """`-f` for a command that takes several formats. It is required unless there is a default."""
    return click.option(
        *_FORMAT_FLAGS,
        "formats",
        metavar="FORMAT...",
        multiple=True,
        callback=_read_formats,
        help="Formats, with spaces or commas between them." + (default and f" Default: {default}."),
        **({"default": default.replace(",", "").split()} if default else {"required": True}),
    )


def output_option(
    help: str, required: bool = False, metavar: str = "FILE"
) -> Callable[[Callback], Callback]:
    """`-o`."""
    return click.option("-o", "--output", type=PATH, metavar=metavar, required=required, help=help)


def layout_option(flag: str = "--layout") -> Callable[[Callback], Callback]:
    """An option that gives a Checkpoint its `layout`."""
    help = "Whose conventions to read by, such as modelopt or comfyui, where no config says."
    return click.option(flag, metavar="NAME", help=help)


def read_size(ctx: click.Context, option: object, text: str) -> int:
    """A number of bytes, such as 500MB or 4GiB."""
    if not (found := _SIZE.fullmatch(text.strip().upper())):
        raise click.BadParameter(f"{text} is not a size such as 500MB or 4GiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))


def _read_float_type(ctx: click.Context, option: object, name: str | None) -> DataType | None:
    if name is not None and lookup(name) not in _FLOAT_TYPES:
        raise click.BadParameter(f"{name} is not float16, bfloat16, float32 or float64.")
    return None if name is None else lookup(name)


def float_type_option(flag: str, help: str) -> Callable[[Callback], Callback]:
    """An option that names one of the four ordinary float types."""
    return click.option(flag, metavar="TYPE", callback=_read_float_type, help=help)


def underscored(ctx: click.Context, option: object, word: str | None) -> str | None:
    """A word such as toward-zero, as the libraries spell it."""
    return word and word.replace("-", "_")


json_option = click.option("--json", "json", is_flag=True, help="Print JSON.")
force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")

_ROUNDING_OPTIONS = (
    click.option(
        "--rounding",
        metavar="MODE",
        callback=underscored,
        help="nearest_even (the default), nearest_away, toward_zero, up, down, to_odd or "
        "stochastic.",
    ),
    click.option(
        "--saturate",
        is_flag=True,
        default=None,
        help="Take overflow and Inf to the largest finite value.",
    ),
    click.option(
        "--nan",
        type=click.Choice(["raise", "zero", "max"]),
        help="What NaN gives in a format that has none.",
    ),
    click.option("--seed", type=int, help="Fix the result of stochastic rounding."),
)
_SCALING_OPTIONS = (
    click.option(
        "--scale-rule",
        metavar="RULE",
        callback=underscored,
        help="For MX formats: floor (default), ceil, even or rceil (default if stochastic).",
    ),
    click.option(
        "--recipe",
        metavar="NAME",
        callback=underscored,
        help="For other block formats: whose arithmetic to follow, such as compressed_tensors.",
    ),
)
axis_option = click.option(
    "--axis", type=int, help="The axis that blocks run along. Default: the last."
)


def combined(*options: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    """One decorator that adds several options, in this order."""

    def decorate(command: Callback) -> Callback:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


rounding_options = combined(*_ROUNDING_OPTIONS)
conversion_options = combined(*_ROUNDING_OPTIONS, *_SCALING_OPTIONS)
block_options = combined(_ROUNDING_OPTIONS[0], _ROUNDING_OPTIONS[-1], *_SCALING_OPTIONS)
filter_options = combined(
    click.option(
        "--include",
        metavar="PATTERN",
        multiple=True,
        help="Take only tensors whose whole name matches, such as '*.weight'. Repeatable.",
    ),
    click.option(
        "--exclude", metavar="PATTERN", multiple=True, help="Leave out these tensors. Repeatable."
    ),
)


def _applies(option: str, fmt: Format) -> bool:
    if isinstance(fmt, ElementLayout):
        return option not in _BLOCK_OPTIONS
    if option in ("scale_rule", "recipe"):
        return option == fmt.scheme.option
    return option not in _ELEMENT_OPTIONS


def options_for(formats: list[Format], options: dict[str, Any]) -> list[dict[str, Any]]:
    """For each format, the given options that apply to it. One that applies to none is refused."""
    given = {option: value for option, value in options.items() if value is not None}
    if "seed" in given and given.get("rounding") != "stochastic":
        raise InvalidValueError("--seed has no effect without --rounding stochastic")
    for option in given:
        if not any(_applies(option, fmt) for fmt in formats):
            names = " or ".join(fmt.name for fmt in formats)
            raise InvalidValueError(f"--{option.replace('_', '-')} does not apply to {names}")
    return [{key: given[key] for key in given if _applies(key, fmt)} for fmt in formats]
