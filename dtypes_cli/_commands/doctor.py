"""`dtypes doctor`."""

import platform
from importlib import metadata
from typing import Any

import click

import conversions
import gpu
from dtypes_cli import _options
from dtypes_cli._printing import print_facts, print_json
from gpu._internal import devices_of

_KINDS = ("opencl", "metal", "cuda", "metal-emulator")
_EXTRAS = {"pyopencl": "opencl", "cuda-core": "cuda", "matplotlib": "plot", "hypothesis": "testing"}
_PACKAGES = ("gpu-dtypes", "numpy", "ml_dtypes", "safetensors", *_EXTRAS)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _backend(kind: str) -> dict[str, Any]:
    try:
        gpu.device(kind)
    except gpu.DeviceError as error:
        return {"devices": [], "problem": str(error)}
    return {"devices": [each.name for each in devices_of(kind)], "problem": None}


def _absence(package: str) -> str:
    extra = _EXTRAS.get(package)
    return "not installed" + (f": pip install 'gpu-dtypes[{extra}]'" if extra else "")


@click.command()
@_options.json
def doctor(json: bool) -> None:
    """Show which engines, devices and extras work here, and what to install for the others."""
    system = {"python": platform.python_version(), "platform": platform.platform()}
    versions = {package: _version(package) for package in _PACKAGES}
    engines = conversions.describe_engines()
    backends = {kind: _backend(kind) for kind in _KINDS}
    if json:
        details = {
            name: {"available": name in conversions.engines(), "detail": detail}
            for name, detail in engines.items()
        }
        print_json({**system, "packages": versions, "engines": details, "backends": backends})
        return
    print_facts(system)
    print_facts({name: version or _absence(name) for name, version in versions.items()}, "Packages")
    print_facts(engines, "Engines")
    found = {kind: each["problem"] or "; ".join(each["devices"]) for kind, each in backends.items()}
    print_facts(found, "Devices")
