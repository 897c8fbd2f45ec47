"""Reads the kernels' parameters from Metal source, for the Metal backend and the emulator."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from gpu._runtime.backend import Parameter, ParameterKind
from gpu._runtime.errors import CompileError, DeviceError

_STANDARD_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<(?:metal_\w+|simd/simd\.h)>", re.M)
_LINE_MARKER = re.compile(r"^#.*", re.M)
_ATTRIBUTE = re.compile(r"\[\[\s*(\w+)\s*(?:\((.*?)\))?\s*\]\]", re.S)
_KERNEL = re.compile(
    r"(?:\bkernel|\[\[\s*kernel\b[^\]]*\]\])\s*(?:\[\[[^\]]*\]\]\s*)*void\s+(\w+)\s*"
    r"\(([^{};]*)\)\s*\{"
)
_QUALIFIER = re.compile(r"\b(?:const|constant|device|volatile|(?:__)?restrict(?:__)?)\b|metal::")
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


def preprocess(source: str) -> str:
    """Expand macros, which may spell a signature, and drop comments and standard includes."""
    text = '#line 1 "program_source"\n' + _STANDARD_INCLUDE.sub("", source) + "\n"
    return run_compiler(["-E", "-w", "-undef", "-nostdinc", "-D__METAL_VERSION__=300"], text)


def parameter_lists(preprocessed: str) -> dict[str, str]:
    """Map each kernel's name to the text of its parameters."""
    return dict(_KERNEL.findall(_LINE_MARKER.sub("", preprocessed)))


def read_signature(kernel: str, parameter_list: str) -> list[Binding | BuiltIn]:
    """Read a kernel's parameters. One with no index takes the first free one, as in Metal."""
    # A comma inside <...> belongs to a texture's template arguments.
    declarations = re.split(r",(?![^<>]*>)", parameter_list)
    taken = {
        (table, _index(kernel, index))
        for table, index in _ATTRIBUTE.findall(parameter_list)
        if table in ("buffer", "texture")
    }
    signature = [
        _read_parameter(kernel, declaration.strip(), taken)
        for declaration in declarations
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
