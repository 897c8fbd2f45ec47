"""GPU targets: what a compiler has to know about each to choose its types."""

from __future__ import annotations

from dtypes._enums import DataType as T
from dtypes._errors import InvalidTypeError, InvalidValueError, quote
from dtypes._matrix.chips import chip_instructions
from dtypes._matrix.forms import MNEMONICS
from dtypes._matrix.instruction import MatrixInstruction
from dtypes._packing import segment_type
from dtypes._specs import Spec, lookup
from dtypes._support import Record


class Target(Record):
    """A GPU architecture. Obtained from `target` or `targets`."""

    name: str
    wave_size: int
    local_memory_bytes: int
    """The most LDS or shared memory that one work-group can have."""
    fp8_flavor: str | None
    """What a bare `fp8` or `bf8` is here: "ocp" or "fnuz". None, without FP8, reads as OCP."""

    def __str__(self) -> str:
        return self.name

    def instructions(
        self, a: Spec = None, b: Spec = None, accumulator: Spec = None
    ) -> tuple[MatrixInstruction, ...]:
        """The dense matrix instructions that take the types given, best first.

        A type that is left out can be any. A packed type counts as its segment.
        """
        found = chip_instructions(self.name)
        for field, spec in {"a": a, "b": b, "accumulator": accumulator}.items():
            if spec is not None:
                dtype = segment_type(lookup(spec, target=self))
                found = tuple(each for each in found if getattr(each, field) is dtype)
        return found

    @property
    def matrix_types(self) -> tuple[T, ...]:
        """Every type that the matrix units take as an input."""
        inputs = {each.a for each in self.instructions()}
        return tuple(dtype for dtype in MNEMONICS if dtype in inputs)

    def accumulators(self, a: Spec, b: Spec = None) -> tuple[T, ...]:
        """The types in which the matrix units can sum a * b (or a * a), the usual one first.

        Empty if they cannot multiply that pair. A packed type counts as its segment.
        """
        a = lookup(a, target=self)  # Here None is a mistake, and not any type.
        found = self.instructions(a, a if b is None else b)
        return tuple(dict.fromkeys(each.accumulator for each in found))


# Name, wave size, KiB of local memory, FP8 flavour. Each has a row in _matrix/chips.py too.
_ROWS = (
    ("gfx908", 64, 64, None),
    ("gfx90a", 64, 64, "fnuz"),  # It has no FP8 instructions; Composable Kernel emulates FNUZ.
    ("gfx942", 64, 64, "fnuz"),
    ("gfx950", 64, 160, "ocp"),
    ("gfx1100", 32, 64, None),
    ("gfx1101", 32, 64, None),
    ("gfx1151", 32, 64, None),
    ("gfx1200", 32, 64, "ocp"),
    ("gfx1201", 32, 64, "ocp"),
    ("gfx1250", 32, 320, "ocp"),
    ("sm_70", 32, 96, None),
    ("sm_75", 32, 64, None),
    ("sm_80", 32, 163, None),
    ("sm_86", 32, 99, None),
    ("sm_87", 32, 163, None),
    ("sm_89", 32, 99, "ocp"),
    ("sm_90", 32, 227, "ocp"),
    ("sm_100", 32, 227, "ocp"),
    ("sm_103", 32, 227, "ocp"),
    ("sm_110", 32, 227, "ocp"),
    ("sm_120", 32, 99, "ocp"),
    ("sm_121", 32, 99, "ocp"),
)
_TARGETS = {
    name: Target(name=name, wave_size=wave, local_memory_bytes=1024 * kib, fp8_flavor=flavor)
    for name, wave, kib, flavor in _ROWS
}


def targets() -> tuple[Target, ...]:
    """Every known target."""
    return tuple(_TARGETS.values())


def target(name: str | Target) -> Target:
    """The target of that name, as tools print it: `gfx942:sramecc+:xnack-`, `sm_90a`, `sm90`."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str):
        raise InvalidTypeError(f"a target is a name such as 'gfx942' or 'sm_90', not {quote(name)}")
    key = name.partition(":")[0].strip().lower().removeprefix("amdgcn-amd-amdhsa--")
    if key.startswith(("sm", "compute")):
        number = key.removeprefix("sm").removeprefix("compute").lstrip("_-")
        # A closing `a` or `f` turns on the instructions of that one architecture or its family.
        key = f"sm_{number[:-1] if number.endswith(('a', 'f')) else number}"
    if key not in _TARGETS:
        raise InvalidValueError(f"unknown target {quote(name)}; choose from {', '.join(_TARGETS)}")
    return _TARGETS[key]
