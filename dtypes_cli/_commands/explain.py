"""`dtypes explain`."""

import math
import re
from pathlib import Path
from typing import Any

import click
import numpy as np

import conversions
import dtypes
from conversions import BlockTensor, EncodedArray, testing
from conversions._internal import array_in, located
from conversions.checkpoints._internal import only_tensor
from dtypes import DataType, ElementLayout, InvalidValueError
from dtypes_cli import _options
from dtypes_cli._format_names import Format, spec_of
from dtypes_cli._input.arrays import Array, hex_option, is_tensor_file, read_file, text_options
from dtypes_cli._input.literals import Parser, encode_exactly, exact, read_code, read_literal
from dtypes_cli._input.text import TextOptions
from dtypes_cli._options import PATH, Command, options_for, underscored
from dtypes_cli._printing import as_flag, print_json

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_RAW_SUFFIXES = (".bin", ".raw")
_SNIFFED_BYTES = 4096
_STORAGE_OPTIONS = ("packed", "order", "scale_layout", "exact_nan")


def _read_shape(ctx: click.Context, option: object, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    bare = re.sub(r"[][() ]", "", text)
    if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18}){0,31},?", bare):
        raise click.BadParameter(f"{text!r} is not a shape such as 128x64.")
    return tuple(map(int, re.findall("[0-9]+", bare)))


def _looks_like_text(data: bytes) -> bool:
    """Whether it is all lines of printable ASCII with a digit, in UTF-8 or UTF-16."""
    start = data[:_SNIFFED_BYTES].lstrip(b"\xef\xbb\xbf\xfe\xff")
    start = start.replace(b"\0", b"") if data.startswith((b"\xff\xfe", b"\xfe\xff")) else start
    return bool(re.fullmatch(rb"[\t\r\n -~]+", start) and re.search(rb"\d[\s,;]", start))


def _is_text(path: Path | None) -> bool:
    return path is not None and (path.suffix.lower() in _TEXT_SUFFIXES or str(path) == "-")


def _unwrapped(output: Any) -> Any:
    """A log may break its lines anywhere, so they are no rows."""
    return np.array(output, object).ravel().tolist() if isinstance(output, list) else output


def _for_file(text: TextOptions, position: int) -> TextOptions:
    """Several --column options are for the files in turn, which may then be one and the same."""
    return text._replace(columns=text.columns[position:][:1]) if text.columns[1:] else text


def _read(path: Path, parse: Parser, text: TextOptions, name: str | None) -> Any:
    """A file's tensor, the numbers in its text as a list, or else its bytes."""
    if is_tensor_file(path):
        return only_tensor(path, name, "choose it with --include NAME")
    if _is_text(path):
        given = read_file(path, parse, text)
        return given.array.tolist() if given.typed else given.array
    data = path.read_bytes()
    with located(str(path)):
        if (array := array_in(data)) is not None:  # a .npy file that came through a pipe
            return array
    if path.suffix.lower() not in _RAW_SUFFIXES and _looks_like_text(data):
        raise InvalidValueError(
            f"{path} could be text or a binary dump; end its name in .txt or .bin to say which"
        )
    return data


def _values(
    given: Any, input_type: DataType | None = None, shape: tuple[int, ...] | None = None
) -> Array:
    """The inputs as the kernel had them."""
    dtype = dtypes.numpy_dtype(input_type or DataType.Float)
    if isinstance(given, BlockTensor | EncodedArray):
        raise InvalidValueError("it is quantized; the kernel's inputs come first, then its output")
    if isinstance(given, bytes):
        if len(given) % dtype.itemsize:
            raise InvalidValueError(
                f"its {len(given):,} bytes are not a whole number of {dtype}; give --input-type"
            )
        values = np.frombuffer(given, dtype)
    elif isinstance(given, list):
        values = encode_exactly(np.array(given, object), dtype).view(dtype)
    elif not input_type:
        values = given
    elif given.dtype.kind in "iu":
        if given.itemsize != dtype.itemsize:
            raise InvalidValueError(f"its {given.dtype} items are not the bits of {dtype}")
        values = given.astype(f"u{given.itemsize}").view(dtype)  # .npy has no bfloat16
    else:
        values = conversions.encode(given, dtype).view(dtype)
    if not values.size:
        raise InvalidValueError("it holds no values")
    if shape is not None and math.prod(shape) != values.size:
        raise InvalidValueError(
            f"it has {values.size:,} values; --shape needs {math.prod(shape):,}"
        )
    return values if shape is None else values.reshape(shape)


def _in_rows_of(output: Any, values: Array) -> Array:
    """A raw dump has no shape, so it takes the rows of an output that has one."""
    rows = getattr(output, "shape", ())[:-1]
    fits = 0 not in rows and values.size % math.prod(rows) == 0
    return values.reshape(*rows, -1) if fits else values


def _observed(fmt: Format, data: Any, scales: Any, global_scale: str | None) -> Any:
    """The kernel's output as `explain` takes it."""
    data = data.codes if isinstance(data, EncodedArray) else data
    if isinstance(fmt, ElementLayout) or isinstance(data, BlockTensor):
        if scales is not None or global_scale is not None:
            raise click.UsageError("--scales and --global-scale go with a block format's raw data.")
        return data
    if scales is None:
        raise click.UsageError(f"{fmt} needs the kernel's scales too: --scales FILE.")
    return data, scales, None if global_scale is None else exact(read_literal(global_scale))


@click.command(cls=Command)
@click.argument("values_path", metavar="VALUES", type=PATH)
@click.argument("observed_path", metavar="OBSERVED", type=PATH)
@_options.one_format(help="The format that the kernel should write.  [required]")
@click.option("--scales", type=PATH, metavar="FILE", help="The block scales that the kernel wrote.")
@click.option("--global-scale", metavar="NUMBER", help="The global scale that the kernel wrote.")
@click.option("--shape", metavar="MxN", callback=_read_shape, help="The shape of the values.")
@_options.float_type(
    "--input-type", help="The type of the kernel's inputs. For raw or text: float32."
)
@click.option("--include", metavar="NAME", help="The tensor to take from a file of several.")
@click.option(
    "--packed/--no-packed",
    default=None,
    help="Whether the output is packed, or has one code an item. By default its size tells.",
)
@click.option(
    "--order",
    metavar="ORDER",
    default="low_first",
    callback=underscored,
    help="Of codes in a byte: low_first (the default) or high_first.",
)
@click.option("--scale-layout", metavar="NAME", help="The scales' swizzle: cublas or amd.")
@click.option("--exact-nan", is_flag=True, help="Compare the signs and payloads of NaNs too.")
@_options.for_any_format
@_options.axis
@hex_option
@text_options
@_options.json
@_options.naming
def explain(
    values_path: Path,
    observed_path: Path,
    fmt: Format,
    scales: Path | None,
    global_scale: str | None,
    shape: tuple[int, ...] | None,
    input_type: DataType | None,
    include: str | None,
    text: TextOptions,
    json: bool,
    **given_options: Any,
) -> None:
    """Compare what a kernel wrote with the right bits, and name the faults that reproduce it.

    VALUES holds the kernel's inputs and OBSERVED its output. Each is a .npy or .safetensors file,
    text (.txt, .csv, .tsv), or a raw little-endian dump. The exit status is 1 if the bits
    are wrong. The options say what the kernel is meant to do.
    """
    storage = {key: given_options.pop(key) for key in _STORAGE_OPTIONS}
    (options,) = options_for([fmt], given_options)
    if text.columns and not any(map(_is_text, (values_path, observed_path, scales))):
        raise click.UsageError("--column applies only to text files.")
    if text.is_hex and not any(map(_is_text, (observed_path, scales))):
        raise click.UsageError("--hex applies only to codes in text: .txt, .csv or .tsv.")
    given = _read(values_path, read_literal, _for_file(text, 0)._replace(is_hex=False), include)
    with located(str(values_path)):
        values = _values(given, input_type, shape)
    data = _unwrapped(_read(observed_path, read_code, _for_file(text, 1), include))
    if isinstance(given, bytes) and shape is None:
        values = _in_rows_of(data, values)
    are_floats = getattr(fmt, "scale", None) is DataType.Float
    scale_parser = read_literal if are_floats else read_code
    scale_data = scales and _unwrapped(_read(scales, scale_parser, _for_file(text, 2), None))
    if are_floats and isinstance(scale_data, list):  # with --hex, they are the floats' bits
        scale_data = conversions.decode(scale_data, "f32") if text.is_hex else _values(scale_data)
    observed = _observed(fmt, data, scale_data, global_scale)
    with located(f"{values_path} and {observed_path}"):
        explanation = testing.explain(values, observed, spec_of(fmt), **options, **storage)
    if json:
        print_json(explanation.to_dict())
    else:
        click.echo(explanation._text(as_flag))
    click.get_current_context().exit(0 if explanation.matches else 1)
