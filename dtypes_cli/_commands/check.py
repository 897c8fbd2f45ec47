"""`dtypes check`."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import conversions
import gpu
from conversions._internal import located
from conversions.testing import edge_values
from dtypes import ElementLayout, IntFormat, InvalidValueError
from dtypes_cli._comparison import Comparison
from dtypes_cli._formats import Format, naming_options, spec_of
from dtypes_cli._options import (
    PATH,
    Command,
    axis_option,
    conversion_options,
    formats_option,
    json_option,
    options_for,
)
from dtypes_cli._output import (
    byte_size,
    counted,
    joined,
    percent,
    print_facts,
    print_json,
    print_table,
    say,
)
from dtypes_cli._progress import progress
from dtypes_cli._tensors import NameFilter, filter_options, size_of, why_not_floats
from gpu._internal import devices_of

_DEFAULT_FORMATS = "FP8x4, BF8x4, FP6x16, BF6x16, FP4x8, BFloat16x2, mxfp4, nvfp4"
_SAMPLE_SHAPE = (512, 1024)
_SHOWN_FAULTS = 3


def _rival(kind: str | None) -> tuple[gpu.Device | str | None, str | None]:
    """What the host is compared with, and why that is not hardware if it is not."""
    try:
        return gpu.device(kind), None
    except gpu.DeviceError as error:
        if kind is not None:
            raise
        if on_cuda := devices_of("cuda"):
            return on_cuda[0], None
        # With no hardware, the only device that can be listed is the emulator.
        others: list[gpu.Device | str] = [*gpu.devices(), *conversions.engines()[1:]]
        return next(iter(others), None), str(error)


def _settled(fmt: Format, options: dict[str, Any]) -> dict[str, Any]:
    """Options under which both sides take every value, and draw the same random bits."""
    if options.get("rounding") == "stochastic":
        options = {"seed": secrets.randbits(32)} | options
    if isinstance(fmt, ElementLayout):
        return {"nan": "zero", "saturate": isinstance(fmt.format, IntFormat)} | options
    return options


def _tensors(
    source: Path | None, names: NameFilter
) -> tuple[Mapping[str, Any], dict[str, int], dict[str, str]]:
    """The tensors, the sizes of those to check, and why the others are skipped."""
    if source is None:
        if names.include or names.exclude:
            raise click.UsageError("--include and --exclude need a FILE.")
        sample = np.random.default_rng(0).standard_normal(_SAMPLE_SHAPE, np.float32)
        return {"sample": sample}, {"sample": sample.size}, {}
    file, sizes, skipped = conversions.TensorFile(source), {}, {}
    for name in names.select(file):
        if reason := why_not_floats(file, name) or ("" if size_of(file, name) else "empty"):
            skipped[name] = reason
        else:
            sizes[name] = size_of(file, name)
    if not sizes:
        reasons = "; ".join(dict.fromkeys(skipped.values())) or "there is no tensor"
        raise InvalidValueError(f"{source} has no float values to check: {reasons}")
    return file, sizes, skipped


def _verdict(comparison: Comparison) -> str:
    if comparison.faults:
        return "mismatch"
    if not comparison.compared:
        return "not compared"
    return "engines agree" if isinstance(comparison.rival, str) else "pass"


def _facts(comparison: Comparison) -> dict[str, Any]:
    is_device = isinstance(comparison.rival, gpu.Device)
    return {
        "format": comparison.format.name,
        "verdict": _verdict(comparison),
        "options": comparison.options,
        "compared": comparison.compared,
        "packed_bytes": comparison.packed_bytes,
        **comparison.loss.facts(),
        "host_values_per_second": comparison.host_rate,
        "device_values_per_second": comparison.rival_rate if is_device else None,
        "mismatches": [{"tensor": name, **fault} for name, fault in comparison.faults.items()],
        "skipped": [{"name": name, "reason": why} for name, why in comparison.refusals.items()],
    }


def _millions(rate: float | None) -> str:
    return "-" if rate is None else f"{rate / 1e6:.{0 if rate >= 1e7 else 2}f}"


def _row(facts: dict[str, Any], has_device: bool) -> dict[str, object]:
    return {
        "Format": facts["format"],
        "Size": byte_size(facts["packed_bytes"]),
        "Error": percent(facts["relative_error"]),
        "Overflow": f"{facts['overflow']:,}",
        "Underflow": f"{facts['underflow']:,}",
        "Host": _millions(facts["host_values_per_second"]),
        **({"Device": _millions(facts["device_values_per_second"])} if has_device else {}),
        "Verdict": "MISMATCH" if facts["mismatches"] else facts["verdict"],
    }


def _in_words(name: str, fault: dict[str, Any]) -> str:
    text = f"{name}: {fault['stage']} differs in {fault['tensor']}"
    if "expected" in fault:
        place = f"index {list(fault['index'])}" if "index" in fault else f"a {fault['part']}"
        text += (
            f", first at {place} (input {fault['input']!r}): "
            f"{fault['observed']:#x} where the host has {fault['expected']:#x}"
        )
    return f"{text}." + (f" This fits: {joined(fault['causes'])}." if fault["causes"] else "")


def _print_report(report: dict[str, Any]) -> None:
    engine, device, results = report["engine"], report["device"], report["formats"]
    size = f"{counted(report['tensors'], 'tensor')}, {counted(report['values'], 'value')}"
    sample = f"a built-in sample ({report['values']:,} normal values, and each format's edges)"
    print_facts(
        {
            "Input": f"{report['input']} ({size})" if report["input"] else sample,
            "Host": f"{engine} engine: {conversions.describe_engines()[engine]}",
            "Device": f"{device['name']} ({device['kind']})" if device else "none",
        }
    )
    say()
    print_table([_row(facts, bool(device)) for facts in results], left=("Format", "Verdict"))
    say()
    say("Error is relative RMS, of finite results. Speeds are million values a second.")
    if non_finite := max(facts["non_finite"] for facts in results):
        say(f"NaN or Inf in the input, left out of the error: {non_finite:,}.")
    for entry in report["skipped"]:
        say(f"Skipped {entry['name']}: {entry['reason']}.")
    for facts in results:
        for entry in facts["skipped"]:
            say(f"Skipped {entry['name']} for {facts['format']}: {entry['reason']}.")
        for fault in facts["mismatches"][:_SHOWN_FAULTS]:
            say(_in_words(facts["format"], fault))
        if more := facts["mismatches"][_SHOWN_FAULTS:]:
            say(f"{facts['format']} differs in {counted(len(more), 'more tensor')}.")
    if not device:
        instead = "The native engine was compared with the NumPy engine instead."
        if report["compared_with"] is None:
            instead = "There is only one engine, so no bits were compared."
        say(f"No device was checked. {instead} `dtypes doctor` says what to install.")
    elif report["no_device_reason"]:
        say(
            "No OpenCL, Metal or CUDA device works here, so the kernels ran on the Metal emulator. "
            "`dtypes doctor` says why, and what to install."
        )


def _compare_edges(comparison: Comparison) -> None:
    options = {key: value for key, value in comparison.options.items() if key != "axis"}
    edges = edge_values(spec_of(comparison.format), saturate=options.get("saturate", False))
    comparison.compare("the edge values", np.ascontiguousarray(edges.real), options, [0, 0])


@click.command(cls=Command)
@click.argument("source", metavar="[FILE]", type=PATH, required=False)
@formats_option(_DEFAULT_FORMATS)
@click.option(
    "--device",
    "kind",
    metavar="KIND",
    help="opencl, metal, cuda or metal-emulator, which must then work. Default: the best.",
)
@filter_options
@conversion_options
@axis_option
@json_option
@naming_options
def check(
    source: Path | None,
    formats: list[Format],
    kind: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    json: bool,
    **given_options: Any,
) -> None:
    """Encode and decode on the host and on a device, and compare every bit.

    FILE is a .safetensors or .npy file; without one, a built-in sample is used. The exit status
    is 1 if any bit differs. Where no OpenCL, Metal or CUDA device works, the Metal emulator runs
    the kernels; without that too, the host's two engines are compared.
    """
    options = options_for(formats, given_options)
    tensors, sizes, skipped = _tensors(source, NameFilter(include, exclude))
    rival, absence = _rival(kind)
    comparisons = [
        Comparison(fmt, _settled(fmt, each), rival)
        for fmt, each in zip(formats, options, strict=True)
    ]
    with progress("checking", sum(sizes.values()) * len(formats)) as advance:
        for name in sizes:
            tensor = tensors[name]
            for comparison in comparisons:
                with located(f"{source or 'built-in'}: tensor {name!r}"):
                    comparison.add(name, tensor, advance)
                if source is None:
                    _compare_edges(comparison)

    is_device = isinstance(rival, gpu.Device)
    report: dict[str, Any] = {
        "input": source and str(source),
        "tensors": len(sizes),
        "values": sum(sizes.values()),
        "engine": conversions.engines()[0],
        "compared_with": "device" if is_device else rival,
        "device": {"kind": rival.kind, "name": rival.name}
        if isinstance(rival, gpu.Device)
        else None,
        "no_device_reason": absence,
        "skipped": [{"name": name, "reason": reason} for name, reason in skipped.items()],
        "formats": [_facts(comparison) for comparison in comparisons],
    }
    (print_json if json else _print_report)(report)
    if differing := [each.format.name for each in comparisons if each.faults]:
        raise InvalidValueError(f"the bits differ from the host's for {joined(differing)}")
    if unchecked := [each.format.name for each in comparisons if not each.loss.count]:
        raise InvalidValueError(f"every tensor was skipped for {joined(unchecked)}")
