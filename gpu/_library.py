"""The kernel library: sources kept as files in the package, and how they join into a program."""

import functools
import re
from importlib import resources

from dtypes import InvalidValueError
from dtypes._internal import check_choice, check_instance

_FOLDER = resources.files(__package__) / "_sources"
_SUFFIX = ".inc"
_PRELUDES = {"opencl": "prelude.cl", "metal": "prelude.metal", "cuda": "prelude.cuh"}

_LIBRARY_INCLUDE = re.compile(r'^#include "(\w+)\.inc"[ \t]*$', re.M)
_PREAMBLE = re.compile(r"^[ \t]*(?:#include <metal_stdlib>|using namespace metal;)", re.M)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_KERNEL = re.compile(
    r"\b(?:GPU_KERNEL|(?:__)?kernel|__global__)\b[^;{}#]*?\bvoid\s+(\w+)\s*\([^;{}]*\{"
)
# GPU_LOCAL on a variable, and not on what a pointer or reference leads to, nor on a parameter.
_GROUP_MEMORY = re.compile(r"\bGPU_LOCAL\b(?=[\w\s,]+(?:\[[^\]]*\][\w\s,]*)*;)")


def library_source(name: str) -> str:
    """Give the text of the library's source `name`, such as "reshape"."""
    return _read(check_choice(name, "library source", _names()) + _SUFFIX)


def check_language(language: object) -> None:
    """Refuse a language that no device compiles."""
    check_choice(language, "kernel language", _PRELUDES)


def combine_sources(language: str, *sources: str) -> str:
    """Join sources into one program for "opencl", "metal" or "cuda", after the portable prelude.

    Metal's `#include` and `using` lines, a library source named by `#include "name.inc"`, and a
    repeated header appear once each. Two kernels with one name are refused.
    """
    check_language(language)
    for index, source in enumerate(sources):
        check_instance(source, str, f"source {index} must be text")
    return _combined(language, sources)


@functools.lru_cache(512)
def _combined(language: str, sources: tuple[str, ...]) -> str:
    parts: list[str] = []
    owners: dict[str, str] = {}

    def add(source: str, label: str) -> None:
        for name in _LIBRARY_INCLUDE.findall(source):
            if library_source(name) not in parts:
                add(library_source(name), f"library source {name!r}")
        for kernel in dict.fromkeys(_KERNEL.findall(_COMMENT.sub("", source))):
            if kernel in owners:
                raise InvalidValueError(
                    f"kernel {kernel} is defined in both {owners[kernel]} and {label}; "
                    "rename one, or leave one out"
                )
            owners[kernel] = label
        if source not in parts:
            parts.append(source)

    for index, source in enumerate(sources):
        add(source, f"source {index}")
    bodies = (_PREAMBLE.sub("", _LIBRARY_INCLUDE.sub("", part)) for part in parts)
    if language == "cuda":
        bodies = (_GROUP_MEMORY.sub("__shared__", body) for body in bodies)
    return "\n".join([_read(_PRELUDES[language]), *bodies])


@functools.cache
def _names() -> tuple[str, ...]:
    files = (file.name for file in _FOLDER.iterdir())
    return tuple(sorted(name.removesuffix(_SUFFIX) for name in files if name.endswith(_SUFFIX)))


@functools.cache
def _read(file_name: str) -> str:
    return (_FOLDER / file_name).read_text(encoding="utf-8")
