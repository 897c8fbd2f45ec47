"""`dtypes list`."""

from typing import Any

import click

import dtypes
from dtypes import DataType, ElementLayout, FloatFormat
from dtypes_cli._format_names import block_formats, define_option
from dtypes_cli._options import json_option
from dtypes_cli._printing import print_json, print_table, say


def type_facts(layout: ElementLayout) -> dict[str, Any]:
    """What `list` and `info` both say of a type."""
    fmt = layout.format
    is_float = isinstance(fmt, FloatFormat)
    kind = "complex" if layout.is_complex else "float" if is_float else "integer"
    return {
        "name": layout.name,
        "kind": "boolean" if layout.is_bool else kind,
        "bits": layout.lanes * layout.lane_bits,
        "lanes": layout.lanes,
        "lane_type": layout.lane_dtype.name,
        "signed": fmt.signed,
        **{key: getattr(fmt, key, None) for key in ("exponent_bits", "mantissa_bits", "bias")},
        **{key: getattr(fmt, key) for key in ("min", "max", "smallest_subnormal")},
        "has_inf": fmt.has_inf,
        "has_nan": fmt.has_nan,
    }


def block_facts(fmt: Any) -> dict[str, Any]:
    """What `list` and `info` both say of a block format."""
    size = fmt.block_size
    bits: float | None = None
    if not isinstance(size, str):
        element = dtypes.number_format(fmt.element)
        parts = [part.dtype(element, fmt.scale) for part in fmt.scheme.parts if part.per_block]
        count = size if isinstance(size, int) else size[0] * size[1]
        bits = element.bits + sum(dtypes.number_format(part).bits for part in parts) / count
    return {
        "name": fmt.name,
        "kind": "block",
        "element": fmt.element.name,
        "block_size": size,
        "scale": fmt.scale.name,
        "scheme": fmt.scheme.name,
        "has_global_scale": fmt.has_global_scale,
        "bits_per_value": bits,
    }


def block_row(facts: dict[str, Any]) -> dict[str, object]:
    """A block format's facts as text."""
    size, bits = facts["block_size"], facts["bits_per_value"]
    return {
        "Block format": facts["name"],
        "Element": facts["element"],
        "Block": "x".join(map(str, size)) if isinstance(size, tuple) else size,
        "Scale": facts["scale"] + (", and a global Float" if facts["has_global_scale"] else ""),
        "Bits a value": f"{bits:.4g}" if bits else "-",
    }


def _type_row(facts: dict[str, Any]) -> dict[str, object]:
    if facts["lanes"] > 1:
        layout = f"{facts['lanes']} x {facts['lane_type']}"
    elif facts["kind"] == "float":
        layout = f"s{facts['signed']:d} e{facts['exponent_bits']} m{facts['mantissa_bits']}"
    else:
        layout = "signed" if facts["signed"] else "unsigned"
    return {
        "Type": facts["name"],
        "Kind": facts["kind"],
        "Bits": facts["bits"],
        "Layout": layout,
        "Largest": f"{facts['max']:.6g}",
        "Smallest": f"{facts['smallest_subnormal']:.4g}",
        "Specials": " ".join(name for name in ("Inf", "NaN") if facts[f"has_{name.lower()}"]),
    }


@click.command("list")
@click.option("--blocks", is_flag=True, help="List the block formats instead of the types.")
@json_option
@define_option
def list_types(blocks: bool, json: bool) -> None:
    """List the types with their widths and limits, or the block formats."""
    if blocks:
        facts = [block_facts(fmt) for fmt in block_formats()]
    else:
        built_in = [dtype for dtype in DataType if dtype is not DataType.NONE]
        layouts = map(dtypes.element_layout, [*built_in, *dtypes.registered_formats()])
        facts = [type_facts(layout) for layout in layouts]
    if json:
        print_json(facts)
    elif blocks:
        print_table([block_row(each) for each in facts], ("Block format", "Element", "Scale"))
    else:
        print_table([_type_row(each) for each in facts], ("Type", "Kind", "Layout", "Specials"))
        say()
        say(
            "P3109 formats such as binary8p4se work by name too. `dtypes list --blocks` shows the "
            "block formats, such as mxfp4 and nvfp4."
        )
