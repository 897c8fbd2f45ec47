"""`dtypes vectors`."""

import textwrap
from pathlib import Path
from typing import Any

import click
import numpy as np

import conversions
import dtypes
from conversions.testing import edge_values
from dtypes import DataType, ElementLayout, InvalidValueError
from dtypes_cli import _options
from dtypes_cli._bits import hexadecimal
from dtypes_cli._format_names import Format, not_complex, spec_of
from dtypes_cli._input.arrays import Array
from dtypes_cli._options import options_for
from dtypes_cli._output_files import HEADER_SUFFIXES, write_text
from dtypes_cli._printing import as_json, joined

_C_SUFFIXES = (*HEADER_SUFFIXES, ".c")
_MEANINGS = {
    "input_bits": "the inputs, as the bits of {input_type}",
    "codes": "the expected code of each input",
    "value_bits": "what each code decodes to, as the bits of {value_type}",
    "words": "the codes packed into words, lane 0 lowest",
    "data": "the codes packed into bytes, each row from a new byte, the first code lowest",
    "scales": "the code of each block's scale",
    "zero_points": "the zero point of each block",
    "offsets": "the code of each block's offset, in the scale's type",
    "global_scale_bits": "the global scale, as the bits of Float",
}


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}")


def _expected(
    inputs: Array, fmt: Format, options: dict[str, Any]
) -> tuple[Array, dict[str, Array]]:
    """The values that the inputs become, and the bits of each form in which they are stored."""
    if isinstance(fmt, ElementLayout):
        stored = {"codes": conversions.encode(inputs, fmt.lane_dtype, **options)}
        if fmt.is_packed:
            stored["words"] = conversions.encode(inputs, fmt.dtype, **options)
        return conversions.decode(stored["codes"], fmt.lane_dtype), stored
    tensor = conversions.quantize(inputs, fmt, **options)
    stored = {"codes": tensor.codes(), "data": tensor.data}
    stored |= {part.name: getattr(tensor, part.name) for part in fmt.scheme.parts if part.per_block}
    if tensor.global_scale is not None:
        stored["global_scale_bits"] = np.array(tensor.global_scale)
    return tensor.dequantize(), stored


def _c_array(name: str, meaning: str, items: Array) -> str:
    width = 8 * items.itemsize
    listed = joined(hexadecimal(item, width) for item in items.tolist())
    body = textwrap.fill(listed, 100, initial_indent="    ", subsequent_indent="    ")
    return f"/* {meaning} */\nstatic const uint{width}_t {name}[{items.size}] = {{\n{body}\n}};\n"


def _c_header(facts: dict[str, Any], arrays: dict[str, Array]) -> str:
    # The options are in the names, so that one program can include several headers.
    tags = [key if value is True else value for key, value in facts["options"].items()]
    name = "_".join(map(str, ["dt_vectors", facts["format"], *tags])).lower()
    settings = joined(f"{key}={value}" for key, value in facts["options"].items())
    sizes = {"COUNT": facts["count"]}
    if len(facts["shape"]) == 2:
        sizes |= dict(zip(("ROWS", "COLUMNS"), facts["shape"], strict=True))
    return "\n".join(
        [
            f"/* Test vectors for {facts['format']} ({settings or 'default options'}), "
            "written by `dtypes vectors`. */",
            f"#ifndef {name.upper()}_H\n#define {name.upper()}_H\n\n#include <stdint.h>\n",
            "".join(f"#define {name.upper()}_{key} {size}\n" for key, size in sizes.items()),
            *(
                _c_array(f"{name}_{key}", _MEANINGS[key].format(**facts), arrays[key])
                for key in arrays
            ),
            "#endif\n",
        ]
    )


@_options.type_command
@click.option(
    "--language",
    type=click.Choice(["json", "c"], case_sensitive=False),
    help="Default: c if the output's name ends in .h, else json.",
)
@_options.output(help="Write to this file instead of standard output.")
@_options.float_type(
    "--input-type", help="The type of the inputs. Default: float32 if it has every tie."
)
@_options.for_any_format
@_options.force
@_options.json
@_options.naming
def vectors(
    fmt: Format,
    language: str | None,
    output: Path | None,
    input_type: DataType | None,
    force: bool,
    json: bool,
    **given_options: Any,
) -> None:
    """Write a format's hard inputs with their expected codes, for tests in other languages.

    The inputs are the ties and their neighbours, the subnormals, the overflow edge, Inf and NaN.
    """
    if json and language == "c":
        raise click.UsageError("Pass --json or --language c, not both.")
    (options,) = options_for([not_complex(fmt)], given_options)
    if options.get("rounding") == "stochastic" and "seed" not in options:
        raise InvalidValueError("stochastic rounding has no expected codes without --seed")
    inputs = edge_values(spec_of(fmt), to=input_type, saturate=options.get("saturate", False))
    if options.get("nan", "raise") != "raise":
        inputs = np.append(inputs, np.array([np.nan, -np.nan], inputs.dtype))
    values, stored = _expected(inputs, fmt, options)
    arrays = {"input_bits": inputs, **stored, "value_bits": values}
    arrays = {key: _bits(array) for key, array in arrays.items()}
    facts = {
        "format": fmt.name,
        "options": dict(sorted(options.items())),
        "input_type": dtypes.lookup(inputs.dtype).name,
        "value_type": dtypes.lookup(values.dtype).name,
        "shape": inputs.shape,
        "count": inputs.size,
    }
    is_named_as_c = output and output.suffix.lower() in _C_SUFFIXES
    if language == "c" or (is_named_as_c and not (language or json)):
        return write_text(_c_header(facts, arrays), output, force)
    numbers = {"inputs": conversions.round_to(inputs, "float64"), "values": values, **arrays}
    lists = {key: array.reshape(-1).tolist() for key, array in numbers.items()}
    return write_text(as_json(facts | lists) + "\n", output, force)
