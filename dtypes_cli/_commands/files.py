"""`dtypes quantize` and `dequantize`: from one file of tensors to another."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

import conversions
import dtypes
from conversions import BlockTensor, EncodedArray, TensorFile
from conversions._internal import located
from dtypes import ElementLayout, InvalidValueError
from dtypes_cli._formats import Format, naming_options, not_complex
from dtypes_cli._input.arrays import Array
from dtypes_cli._loss import Loss
from dtypes_cli._options import (
    PATH,
    Command,
    axis_option,
    conversion_options,
    float_type_option,
    force_option,
    format_option,
    json_option,
    options_for,
    output_option,
)
from dtypes_cli._output import byte_size, counted, percent, print_json, print_table, say
from dtypes_cli._paths import check_output, cleaning_up_if_terminated, write_npy
from dtypes_cli._progress import progress
from dtypes_cli._tensors import (
    NameFilter,
    filter_options,
    foreign_scales,
    is_quantized,
    size_of,
    why_not_floats,
)

Converter = Callable[[str, Any], Any]

_FILTERED = "left out by the name filter"
_FOREIGN_SUFFIXES = (".npz", ".gguf", ".onnx", ".pt", ".pth")
_MOST_HELD_BYTES = 1 << 28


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
    encoded = EncodedArray(codes, fmt.dtype, count=values.shape[-1] if values.ndim else None)
    loss.add(values, encoded.decode(), fmt.format)
    return encoded


def _why_not_dequantized(file: TensorFile, name: str, is_named: bool) -> str | None:
    if is_quantized(file, name):
        return None
    if why_not_floats(file, name) or dtypes.number_format(dtype := file.dtype(name)).bits > 8:
        return "not quantized"
    return None if is_named else f"plain {dtype.name}, which may need scales; --include takes it"


def _dequantized(tensor: Any, to: dtypes.DataType) -> Array:
    values: Array = tensor
    if isinstance(tensor, BlockTensor):  # float64 is exact, so that a narrow type rounds once
        values = tensor.dequantize(to="float32" if to is dtypes.DataType.Float else "float64")
    elif isinstance(tensor, EncodedArray):
        values = tensor.decode()
    if values.dtype == dtypes.numpy_dtype(to):
        return values
    result = conversions.encode(values, to).view(dtypes.numpy_dtype(to))
    if np.count_nonzero(np.isinf(result)) > np.count_nonzero(np.isinf(values)):
        raise InvalidValueError(f"it has values too large for {to.name}; use a wider --to")
    return result


def _check_output(source: Path, output: Path, force: bool, refused: tuple[str, ...]) -> None:
    check_output(output, source, replace=force)
    if str(output) == "-" or output.suffix.lower() in refused:
        raise InvalidValueError(f"cannot write {output}; name a .safetensors file")


def _chosen(
    file: TensorFile, names: NameFilter, why_not: Callable[[str], str | None], verb: str
) -> tuple[list[str], dict[str, str]]:
    """The tensors to convert, and why each of the others stays as it is."""
    selected = set(names.select(file))
    reasons = {name: why_not(name) if name in selected else _FILTERED for name in file}
    kept = {name: reason for name, reason in reasons.items() if reason}
    for scale, weight in foreign_scales(file):
        if len(kept) == len(file) or not {scale, weight} <= kept.keys():
            raise InvalidValueError(
                f"{file.path}: {weight!r} holds another program's codes, and {scale!r} scales "
                f"them; cannot {verb} either alone, so leave both out with --exclude"
            )
    if len(kept) == len(file):
        why = "; ".join(dict.fromkeys(kept.values())) or "it is empty"
        raise InvalidValueError(f"{file.path} has no tensor to {verb}: {why}")
    return [name for name in file if name not in kept], kept


def _converted(
    file: TensorFile, names: list[str], convert: Converter, scratch: Path
) -> dict[str, Any]:
    """Each tensor's result. To bound the memory, batches are saved and mapped back."""
    results: dict[str, Any] = {}
    batch: dict[str, Any] = {}
    held = 0
    with progress("converting", sum(size_of(file, name) for name in names)) as advance:
        for name in names:
            if held > _MOST_HELD_BYTES:
                conversions.save(path := scratch / str(len(results)), batch)
                results.update(TensorFile(path))
                batch, held = {}, 0
            tensor = file[name]
            with located(f"{file.path}: tensor {name!r}"):
                batch[name] = convert(name, tensor)
            held += _bytes_held(batch[name])
            advance(size_of(file, name))
    return results | batch


def _bytes_held(tensor: Array | EncodedArray | BlockTensor) -> int:
    if isinstance(tensor, BlockTensor):
        return tensor.data.nbytes + tensor.scales.nbytes
    return (tensor.codes if isinstance(tensor, EncodedArray) else tensor).nbytes


def _write(
    file: TensorFile, names: list[str], convert: Converter, output: Path, force: bool
) -> None:
    # Beside the output, since the system's temporary folder may itself be in memory.
    scratch = TemporaryDirectory(".tmp", ".", output.parent, ignore_cleanup_errors=True)
    with cleaning_up_if_terminated(), scratch:
        changed = _converted(file, names, convert, Path(scratch.name))
        check_output(output, file.path, replace=force)  # again, since the work may have been long
        if output.suffix.lower() == ".npy":
            write_npy(changed[names[0]], output)
        else:
            tensors = {name: changed[name] if name in changed else file[name] for name in file}
            conversions.save(output, tensors, metadata=file.metadata)


def _outcome(file: TensorFile, output: Path, kept: dict[str, str]) -> dict[str, Any]:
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
@force_option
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
    _check_output(source, output, force, (".npy", *_FOREIGN_SUFFIXES))
    axis = options.get("axis", -1)
    names, kept = _chosen(
        file,
        NameFilter(include, exclude),
        lambda name: _why_not_quantized(file, name, fmt, axis),
        "quantize",
    )
    losses, total = {name: Loss() for name in names}, Loss()
    _write(
        file,
        names,
        lambda name, tensor: _quantized(np.asarray(tensor), fmt, options, losses[name]),
        output,
        force,
    )
    for loss in losses.values():
        total.merge(loss)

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
    if spoiled := [name for name, loss in losses.items() if loss.became_non_finite]:
        count = total.became_non_finite
        say(f"Finite values that became NaN or Inf: {count:,}, first in {spoiled[0]!r}.")
    if total.non_finite:
        say(f"NaN or Inf in the input, left out of the error: {total.non_finite:,}.")


@click.command()
@click.argument("source", metavar="IN", type=PATH)
@output_option("The file to write: safetensors, or .npy for a single tensor.", required=True)
@float_type_option("--to", "The type of the values. Default: float32.")
@filter_options
@force_option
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
    _check_output(source, output, force, _FOREIGN_SUFFIXES)
    if output.suffix.lower() == ".npy" and (len(file) > 1 or to is dtypes.DataType.BFloat16):
        raise InvalidValueError(
            f"{output} could hold only one tensor, and no bfloat16; write a .safetensors file"
        )
    names, kept = _chosen(
        file,
        NameFilter(include, exclude),
        lambda name: _why_not_dequantized(file, name, bool(include)),
        "dequantize",
    )
    _write(file, names, lambda name, tensor: _dequantized(tensor, to), output, force)

    outcome = _outcome(file, output, kept)
    if json:
        tensors = [{"name": name, "format": file.dtype(name).name} for name in names]
        print_json({"to": to.name, **outcome, "tensors": tensors})
    else:
        _print_outcome(outcome, f"{counted(len(names), 'tensor')} in {to.name}")
