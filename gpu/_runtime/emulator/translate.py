"""Turns preprocessed Metal into C++, line for line, and adds a launcher for each kernel."""

import re
from collections.abc import Mapping, Sequence

from gpu._runtime.errors import CompileError
from gpu._runtime.metal_source import Binding, BuiltIn, bindings

# The attributes that a kernel may ask for. Without `dispatch_`, each is a field of `thread_state`.
_BUILT_INS = (
    "thread_position_in_grid",
    "thread_position_in_threadgroup",
    "thread_index_in_threadgroup",
    "threadgroup_position_in_grid",
    "threadgroups_per_grid",
    "threads_per_grid",
    "threads_per_threadgroup",
    "dispatch_threads_per_threadgroup",
)

# C++ would take these in silence.
_NOT_METAL = re.compile(r"\b(double|long\s+long|goto)\b")
_IGNORED_ATTRIBUTE = re.compile(r"\[\[\s*(function_constant|stage_in)\b")
_POINTER = re.compile(
    r"(?:\w+\s+)*\b(?:packed_)?(?:u?(?:char|short|int|long)|half|float|bool)(?:[234]|\d+_t)?"
    r"(?:\s+(?:const|volatile|device|constant|thread|threadgroup))*\s*[*&]"
)
_ADDRESS_SPACE = re.compile(r"\b(?:device|constant|thread|threadgroup)\b")
_STRUCT_BODY = re.compile(r"\b(?:struct|class|union)\b[^;{(]*\{([^}]*)")
_ASSIGNMENT = re.compile(r"\s*(?:[-+*/%&|^]|<<|>>)?=(?!=)")

# Parts of Metal that the stand-in lacks. A program may use these names for its own things, so
# they are looked for only in the log of a failed build.
_MISSING = re.compile(
    r"\b(?:(?:simd|quad|simdgroup)_\w+|sampler?|bfloat\d?|(?:float|half)\dx\d|imageblock"
    r"|texture(?:1d|3d|cube|2d_ms|_buffer)\w*|depth(?:2d|cube)\w*|raytracing|vertex|fragment)\b"
)

_TEXT = r"""^\#.*|"(?:\\.|[^"\\\n])*\""""  # Line markers, pragmas and strings stay as they are.
_TOKEN = re.compile(
    rf"""
    (?P<text>{_TEXT})
    | (?<![\w.])(?P<real>0[xX][\da-fA-F.]+[pP][-+]?\d+|(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?
                         |\d+[eE][-+]?\d+)(?P<suffix>[fFhH]?)
    | \.(?P<swizzle>[xyzw]{{2,4}}|[rgba]{{2,4}})\b
    | \[\[[ \t]*(?:kernel|host_name)\b.*?\]\]
    | (?P<shared>\bthreadgroup\b(?=[^*&;()\[]*[;\[]))
    | (?P<constant>\b(?:const[ \t]+)?constant\b(?:[ \t]+const\b)?)
    | \b(?:kernel|device|thread|threadgroup)\b
    """,
    re.VERBOSE | re.MULTILINE,
)


def translate(preprocessed: str, signatures: Mapping[str, Sequence[Binding | BuiltIn]]) -> str:
    """Give a C++ program with the same meaning, or refuse what the emulator cannot run."""
    code = re.sub(_TEXT, "", preprocessed, flags=re.MULTILINE)
    _refuse_what_cpp_would_accept(code)
    # A struct's member may be spelled like a swizzle, as `rgb` is.
    members = set(re.findall(r"(?<![.\w])\w+", " ".join(_STRUCT_BODY.findall(code))))
    body = _TOKEN.sub(lambda token: _rewrite(token, members), preprocessed)
    launchers = (_launcher(name, signature) for name, signature in signatures.items())
    return "\n".join(["#include <metal_stdlib>", body, '#line 1 "launchers"', *launchers])


def launcher_name(function: str) -> str:
    """The symbol that launches a kernel, whose name may hold template arguments."""
    return f"metal_emulator_launch_{function.encode().hex()}"


def explain_log(log: str) -> str:
    """Put the names of the Metal features that made a build fail ahead of its log."""
    errors = "\n".join(re.findall(r"\berror\b.*", log))
    missing = dict.fromkeys(_MISSING.findall(errors))
    return f"the Metal emulator does not support {', '.join(missing)}; {log}" if missing else log


def _refuse_what_cpp_would_accept(code: str) -> None:
    if found := _NOT_METAL.search(code):
        raise CompileError(f"Metal has no `{found[1]}`")
    if found := _IGNORED_ATTRIBUTE.search(code):
        raise CompileError(f"the Metal emulator does not support [[{found[1]}]]")
    for pointer in _POINTER.findall(code):
        if not _ADDRESS_SPACE.search(pointer):
            raise CompileError(
                f"`{' '.join(pointer.split())}` needs an address space in Metal: "
                "device, constant, threadgroup or thread"
            )


def _rewrite(token: re.Match[str], members: set[str]) -> str:
    if real := token["real"]:  # Metal has no double, so a bare literal is a float.
        return f"half({real}f)" if token["suffix"] in ("h", "H") else f"{real}f"
    if (letters := token["swizzle"]) and letters not in members:
        if _ASSIGNMENT.match(token.string, token.end()):
            raise CompileError(
                f"the Metal emulator does not support assignment to a swizzle (.{letters}); "
                "assign each lane"
            )
        lanes = ", ".join(str("xyzwrgba".index(letter) % 4) for letter in letters)
        return f".template swizzle<{lanes}>()"
    if token["shared"] and not _in_parentheses(token):
        return "static"  # Groups run one at a time, so they can all use one variable.
    if token["constant"]:
        return "const"
    return token[0] if token["text"] or token["swizzle"] else ""


def _in_parentheses(token: re.Match[str]) -> bool:
    """Tell a parameter such as `threadgroup float tile[4][4]` from a variable."""
    before = token.string[: token.start()]
    return before.count("(") > before.count(")")


def _launcher(kernel: str, signature: Sequence[Binding | BuiltIn]) -> str:
    sources = [f"&::{kernel}"]
    for parameter in signature:
        if isinstance(parameter, Binding):
            sources.append(f"arguments[{bindings(signature).index(parameter)}]")
        elif parameter.attribute in _BUILT_INS:
            sources.append(f"state->{parameter.attribute.removeprefix('dispatch_')}")
        else:
            raise CompileError(
                f"the Metal emulator does not support [[{parameter.attribute}]] in kernel "
                f"{kernel}; it has {', '.join(_BUILT_INS)}"
            )
    return f"""
extern "C" __attribute__((visibility("default"))) void {launcher_name(kernel)}(
        void *const *arguments, const metal_emulator::thread_state *state) {{
    metal_emulator::current = state;
    metal_emulator::call({", ".join(sources)});
}}"""
