"""Reads the kernels' parameters from Metal source, for the Metal backend and the emulator."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu._runtime.backend import PARAMETER_COMMA, Parameter, ParameterKind
from gpu._runtime.errors import CompileError, DeviceError

_STANDARD_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<(?:metal_\w+|simd/\w+\.h)>", re.M)
_LINE_MARKER = re.compile(r"^#.*", re.M)
_ATTRIBUTE = re.compile(r"\[\[\s*(\w+)\s*(?:\((.*?)\))?\s*\]\]", re.S)
_STATEMENT = re.compile(r"([^{};]*)([{};])")
_HOST_NAME = re.compile(r'\bhost_name\s*\(((?:\s*"[^"]*")+)')
_DEFINITION = re.compile(r"\bvoid\s+(?P<function>\w+(?:\s*<.*?>)?)\s*\((?P<list>.*)\)\s*$", re.S)
_TEMPLATE = re.compile(r"\btemplate\s*<([^>].*?)>\s*(?:kernel\b|\[\[)", re.S)
_INSTANCE = re.compile(r"(\w+)\s*<(.*?)>\s*(?:\(.*\))?\s*$", re.S)
_QUALIFIER = re.compile(r"\b(?:const|constant|device|volatile|(?:__)?restrict(?:__)?)\b|metal::")
# Metal has no query for these; they hold for every GPU family that runs macOS.
TEXTURE_LIMITS = {"image_width": 16384, "image_height": 16384, "texture_slices": 2048}
_BUFFER_SLOTS = 31
_TEXTURE_KINDS: dict[str, ParameterKind] = {"texture2d": "image", "texture2d_array": "texture"}


@dataclass(frozen=True)
class Binding(Parameter):
    """A parameter that the host supplies, with its place in Metal's buffer or texture table."""

    table: str
    index: int


@dataclass(frozen=True)
class BuiltIn:
    """A parameter that the device supplies, such as `[[thread_position_in_grid]]`."""

    attribute: str


class Declaration(NamedTuple):
    """A kernel as its source spells it."""

    function: str
    """Its name, with any template arguments."""
    parameter_list: str


def bindings(signature: Sequence[Binding | BuiltIn]) -> list[Binding]:
    """The parameters that the host supplies, in a launch's order: by index within each table."""
    declared = [parameter for parameter in signature if isinstance(parameter, Binding)]
    by_index = sorted(declared, key=lambda parameter: parameter.index)
    tables = {
        table: iter([parameter for parameter in by_index if parameter.table == table])
        for table in ("buffer", "texture")
    }
    return [next(tables[parameter.table]) for parameter in declared]


def find_compiler() -> list[str]:
    """Give the command of the system's C++ compiler: $CXX, or the first that is installed."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["clang++"], ["g++"]]:
        if shutil.which(command[0]):
            return command
    raise DeviceError(
        f"{f'$CXX ({chosen[0]})' if chosen else 'a C++ compiler'} was not found; install one "
        "with `apt install g++` or, on macOS, `xcode-select --install`"
    )


def run_compiler(arguments: Sequence[str], source: str) -> str:
    """Feed `source` to the C++ compiler and return what it prints."""
    result = subprocess.run(
        [*find_compiler(), "-x", "c++", "-std=c++17", "-", *arguments],
        input=source,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise CompileError(f"the Metal source does not compile:\n{result.stderr.strip()}")
    return result.stdout


def preprocess(source: str, version: int) -> str:
    """Expand macros, which may spell a signature, and drop comments and standard includes.

    `version` is the language's, as `__METAL_VERSION__` gives it: 310 for Metal 3.1.
    """
    text = '#line 1 "program_source"\n' + _STANDARD_INCLUDE.sub("", source) + "\n"
    macros = [f"-D__METAL_VERSION__={version}", *(["-D__HAVE_BFLOAT__"] if version >= 310 else [])]
    return run_compiler(["-E", "-w", "-undef", "-nostdinc", *macros], text)


def declarations(preprocessed: str) -> dict[str, Declaration]:
    """Find each kernel, by the name that the host knows: its `[[host_name]]`, or else its own."""
    kernels, templates = {}, {}
    for statement, end in _STATEMENT.findall(_LINE_MARKER.sub("", preprocessed)):
        if not re.search(r"\bkernel\b", statement):
            continue
        renamed = _HOST_NAME.search(statement)
        host_name = "".join(re.findall(r'"([^"]*)"', renamed[1])) if renamed else None
        if end == "{" and (found := _DEFINITION.search(statement)):
            if template := _TEMPLATE.search(statement):
                templates[found["function"]] = template[1], found["list"]
            else:
                kernels[host_name or found["function"]] = Declaration(*found.groups())
        elif host_name:
            instance = _INSTANCE.search(re.sub(r"decltype\s*\(.*?\)", "", statement, flags=re.S))
            if instance and instance[1] in templates:
                parameter_list = _substituted(*templates[instance[1]], instance[2])
                kernels[host_name] = Declaration(f"{instance[1]}<{instance[2]}>", parameter_list)
    return kernels


def _substituted(template: str, parameter_list: str, arguments: str) -> str:
    """Put a template's arguments in place, last first: a default may name an earlier one."""
    pairs = itertools.zip_longest(
        PARAMETER_COMMA.split(template), PARAMETER_COMMA.split(arguments), fillvalue=""
    )
    for parameter, argument in reversed(list(pairs)):
        declared, _, default = parameter.partition("=")
        if name := re.search(r"\s(\w+)\s*$", declared):
            parameter_list = (argument or default).join(re.split(rf"\b{name[1]}\b", parameter_list))
    return parameter_list


def read_signature(kernel: str, parameter_list: str) -> list[Binding | BuiltIn]:
    """Read a kernel's parameters. One with no index takes the first free one, as in Metal."""
    taken = {
        (table, _index(kernel, index))
        for table, index in _ATTRIBUTE.findall(parameter_list)
        if table in ("buffer", "texture")
    }
    signature = [
        _read_parameter(kernel, declaration.strip(), taken)
        for declaration in PARAMETER_COMMA.split(parameter_list)
        if declaration.strip() not in ("", "void")
    ]
    if len(taken) < len(bindings(signature)):
        raise CompileError(f"kernel {kernel} binds two parameters to the same index")
    if any(table == "buffer" and index >= _BUFFER_SLOTS for table, index in taken):
        raise CompileError(f"kernel {kernel} needs a buffer index past {_BUFFER_SLOTS - 1}")
    return signature


def _index(kernel: str, text: str) -> int:
    number = re.fullmatch(r"[\s(]*(\d+)[uU]?[\s)]*", text)
    if not number:
        raise CompileError(f"kernel {kernel} binds to index {text!r}; write it as a plain number")
    return int(number[1])


def _read_parameter(
    kernel: str, declaration: str, taken: set[tuple[str, int]]
) -> Binding | BuiltIn:
    attributes = dict(_ATTRIBUTE.findall(declaration))
    attributes.pop("maybe_unused", None)
    bare = " ".join(_ATTRIBUTE.sub(" ", declaration).split())
    words = set(re.findall(r"\w+", bare))
    textures = words & _TEXTURE_KINDS.keys()
    parts = re.fullmatch(r"(.*?)([*&]?)\s*(\w+)", " ".join(_QUALIFIER.sub(" ", bare).split()))

    kind: ParameterKind
    if parts and textures:
        kind, table = _TEXTURE_KINDS[textures.pop()], "texture"
    elif parts and parts[2] and words & {"device", "constant"}:
        by_value = parts[2] == "&" and words & {"const", "constant"}
        kind, table = "value" if by_value else "buffer", "buffer"
    elif attributes and not attributes.keys() & {"buffer", "texture", "sampler", "threadgroup"}:
        return BuiltIn(next(iter(attributes)))
    else:
        raise CompileError(
            f"parameter `{declaration}` of kernel {kernel} is not supported; a launch passes "
            "device and constant pointers and references, texture2d and texture2d_array"
        )

    if table in attributes:
        index = _index(kernel, attributes[table])
    else:
        index = next(free for free in itertools.count() if (table, free) not in taken)
        taken.add((table, index))
    return Binding(parts[3], kind, parts[1].strip(), table, index)
