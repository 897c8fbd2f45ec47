"""`dtypes quantize` and `dequantize`: from one file of tensors to another."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import conversions
import dtypes
from conversions import BlockTensor, EncodedArray, TensorFile
from dtypes import ElementLayout, InvalidValueError
from dtypes_cli._formats import Format, naming_options, not_complex
from dtypes_cli._input.arrays import Array, located
from dtypes_cli._loss import Loss
from dtypes_cli._options import (
    PATH,
    Command,
    axis_option,
    conversion_options,
    float_type_option,
    format_option,
    json_option,
    options_for,
    output_option,
)
from dtypes_cli._output import byte_size, counted, percent, print_json, print_table, say
from dtypes_cli._paths import check_output, cleaning_up_if_terminated, write_npy
from dtypes_cli._progress import progress
from dtypes_cli._tensors import NameFilter, filter_options, is_quantized, size_of, why_not_floats

_FILTERED = "left out by the name filter"

_force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")


def _why_not_quantized(file: TensorFile, name: str, fmt: Format, axis: int) -> str | None:
    if reason := why_not_floats(file, name):
        return reason
    if dtypes.number_format(dtype := file.dtype(name)).bits <= 8:
        return f"already narrow ({dtype.name})"
    rank = len(file.shape(name))
    if not isinstance(fmt, ElementLayout) and not -rank <= axis < rank:
        return f"has no axis {axis}" if rank else "a scalar"
    return None


def _quantized(values: Array, fmt: Format, options: dict[str, Any], loss: Loss) -> object:
    if not isinstance(fmt, ElementLayout):
        tensor = conversions.quantize(values, fmt, **options)
        loss.add_blocks(values, tensor.dequantize(), tensor)
        return tensor
    if fmt.is_packed and not values.ndim:
        fmt = dtypes.element_layout(fmt.lane_dtype)  # words would give a scalar an axis
    codes = conversions.encode(values, fmt.dtype, **options)
    encoded = EncodedArray(codes, fmt.dtype, count=values.shape[-1] if fmt.is_packed else None)
    loss.add(values, encoded.decode(), fmt.format)
    return encoded


def _dequantized(tensor: Any, to: dtypes.DataType) -> Array:
    values: Array
    if isinstance(tensor, BlockTensor):  # float64 is exact, so that a narrow type rounds once
        values = tensor.dequantize(to="float32" if to is dtypes.DataType.Float else "float64")
    else:
        values = tensor.decode()
    result = conversions.encode(values, to).view(dtypes.numpy_dtype(to))
    if np.count_nonzero(np.isinf(result)) > np.count_nonzero(np.isinf(values)):
        raise InvalidValueError(f"it has values too large for {to.name}; use a wider --to")
    return result


def _save(file: TensorFile, changed: Mapping[str, Any], output: Path, force: bool) -> None:
    check_output(output, file.path, replace=force)  # again, since the work may have taken long
    tensors = {name: changed[name] if name in changed else file[name] for name in file}
    if output.suffix.lower() == ".npy":
        return write_npy(next(iter(changed.values())), output)
    with cleaning_up_if_terminated():
        return conversions.save(output, tensors, metadata=file.metadata)


def _chosen(file: TensorFile, kept: Mapping[str, str], verb: str) -> list[str]:
    if len(kept) == len(file):
        reasons = "; ".join(dict.fromkeys(kept.values())) or "it is empty"
        raise InvalidValueError(f"{file.path} has no tensor to {verb}: {reasons}")
    return [name for name in file if name not in kept]


def _outcome(file: TensorFile, output: Path, kept: Mapping[str, str]) -> dict[str, Any]:
    return {
        "input": str(file.path),
        "output": str(output),
        "input_bytes": file.path.stat().st_size,
        "output_bytes": output.stat().st_size,
        "unchanged": [{"name": name, "reason": reason} for name, reason in kept.items()],
    }


def _print_outcome(outcome: dict[str, Any], done: str) -> None:
    sizes = (byte_size(outcome[key]) for key in ("output_bytes", "input_bytes"))
    say("Wrote {} ({}, from {}): {}.".format(outcome["output"], *sizes, done))
    reasons = [entry["reason"] for entry in outcome["unchanged"]]
    for reason in dict.fromkeys(reasons):
        say(f"{counted(reasons.count(reason), 'tensor')} unchanged: {reason}.")


def _loss_row(name: str, loss: Loss) -> dict[str, object]:
    return {
        "Tensor": name,
        "Error": percent(loss.relative_error),
        "Overflow": f"{loss.overflow:,}",
        "Underflow": f"{loss.underflow:,}",
    }


@click.command(cls=Command)
@click.argument("source", metavar="IN", type=PATH)
@format_option("The block format, or a type to round to without scaling.  [required]")
@output_option("The safetensors file to write.", required=True)
@filter_options
@conversion_options
@axis_option
@_force_option
@json_option
@naming_options
def quantize(
    source: Path,
    fmt: Format,
    output: Path,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    force: bool,
    json: bool,
    **given_options: Any,
) -> None:
    """Convert the float tensors of a .safetensors or .npy file, and sum up the error.

    Other tensors and the metadata pass through. Error is the RMS error over the RMS value;
    Overflow counts values beyond the range, and Underflow those that became zero.
    """
    (options,) = options_for([not_complex(fmt)], given_options)
    file = TensorFile(source)
    check_output(output, source, replace=force)
    if output.suffix.lower() == ".npy":
        raise InvalidValueError(f"{output} could not keep the format; write a .safetensors file")
    selected, axis = set(NameFilter(include, exclude).select(file)), options.get("axis", -1)
    reasons = {
        name: _why_not_quantized(file, name, fmt, axis) if name in selected else _FILTERED
        for name in file
    }
    kept = {name: reason for name, reason in reasons.items() if reason}
    losses = {name: Loss() for name in _chosen(file, kept, "quantize")}

    changed, total = {}, Loss()
    with progress("quantizing", sum(size_of(file, name) for name in losses)) as advance:
        for name, loss in losses.items():
            with located(f"{source}: tensor {name!r}"):
                changed[name] = _quantized(np.asarray(file[name]), fmt, options, loss)
            total.merge(loss)
            advance(loss.count)
    _save(file, changed, output, force)

    outcome = _outcome(file, output, kept)
    if json:
        tensors = [{"name": name, **loss.facts()} for name, loss in losses.items()]
        print_json({"format": fmt.name, **outcome, "tensors": tensors, "total": total.facts()})
        return
    rows = [_loss_row(name, loss) for name, loss in (*losses.items(), ("(all)", total))]
    print_table(rows if len(losses) > 1 else rows[:1], left=("Tensor",))
    say()
    _print_outcome(outcome, f"{counted(len(losses), 'tensor')} in {fmt.name}")
    clips = not isinstance(fmt, ElementLayout) or not fmt.format.has_nan or "saturate" in options
    if total.overflow and not clips:
        say("Values that overflowed may now be NaN or Inf; --saturate keeps them finite.")
    if total.non_finite:
        say(f"NaN or Inf in the input, left out of the error: {total.non_finite:,}.")


@click.command()
@click.argument("source", metavar="IN", type=PATH)
@output_option("The file to write: safetensors, or .npy for a single tensor.", required=True)
@float_type_option("--to", "The type of the values. Default: float32.")
@filter_options
@_force_option
@json_option
def dequantize(
    source: Path,
    output: Path,
    to: dtypes.DataType | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    force: bool,
    json: bool,
) -> None:
    """Convert the tensors that `quantize` wrote back to floats.

    Other tensors and the metadata pass through.
    """
    file, to = TensorFile(source), to or dtypes.DataType.Float
    check_output(output, source, replace=force)
    if output.suffix.lower() == ".npy" and (len(file) > 1 or to is dtypes.DataType.BFloat16):
        raise InvalidValueError(
            f"{output} could hold only one tensor, and no bfloat16; write a .safetensors file"
        )
    selected = set(NameFilter(include, exclude).select(file))
    kept = {
        name: "not quantized" if name in selected else _FILTERED
        for name in file
        if name not in selected or not is_quantized(file, name)
    }
    names, changed = _chosen(file, kept, "dequantize"), {}
    with progress("dequantizing", sum(size_of(file, name) for name in names)) as advance:
        for name in names:
            tensor = file[name]
            with located(f"{source}: tensor {name!r}"):
                changed[name] = _dequantized(tensor, to)
            advance(size_of(file, name))
    _save(file, changed, output, force)

    outcome = _outcome(file, output, kept)
    if json:
        tensors = [{"name": name, "format": file.dtype(name).name} for name in names]
        print_json({"to": to.name, **outcome, "tensors": tensors})
    else:
        _print_outcome(outcome, f"{counted(len(names), 'tensor')} in {to.name}")
