"""GPU targets: what a compiler has to know about each to choose its types."""

from __future__ import annotations

from dtypes._enums import DataType as T
from dtypes._errors import InvalidTypeError, InvalidValueError, quote
from dtypes._packing import segment_type
from dtypes._specs import Spec, lookup
from dtypes._support import Record

# Input types that may be mixed freely, and their accumulators with the usual one first.
_Group = tuple[tuple[T, ...], tuple[T, ...]]


class Target(Record):
    """A GPU architecture. Obtained from `target` or `targets`."""

    name: str
    wave_size: int
    local_memory_bytes: int
    """The most LDS or shared memory that one work-group can have."""
    fp8_flavor: str | None
    """What a bare `fp8` or `bf8` is here: "ocp" or "fnuz". None, without FP8, reads as OCP."""
    _matrix_groups: tuple[_Group, ...]
    """Pairs of (input types that the matrix units multiply in any mix, their accumulators)."""

    def __str__(self) -> str:
        return self.name

    @property
    def matrix_types(self) -> tuple[T, ...]:
        """Every type that the matrix units take as an input."""
        return tuple(dict.fromkeys(dtype for inputs, _ in self._matrix_groups for dtype in inputs))

    def accumulators(self, a: Spec, b: Spec = None) -> tuple[T, ...]:
        """The types in which the matrix units can sum a * b (or a * a), the usual one first.

        Empty if they cannot multiply that pair. A packed type counts as its segment.
        """
        pair = {segment_type(lookup(spec, target=self)) for spec in (a, a if b is None else b)}
        return next((sums for inputs, sums in self._matrix_groups if pair <= set(inputs)), ())


_DOUBLE = ((T.Double,), (T.Double,))
_FLOAT = ((T.Float,), (T.Float,))
_TF32 = ((T.TF32,), (T.Float,))
_HALF = ((T.Half,), (T.Float,))
_HALF_EITHER = ((T.Half,), (T.Float, T.Half))
_BFLOAT = ((T.BFloat16,), (T.Float,))
_BFLOAT_EITHER = ((T.BFloat16,), (T.Float, T.BFloat16))
_INT8 = ((T.Int8,), (T.Int32,))
_ANY_INT8 = ((T.Int8, T.UInt8), (T.Int32,))
_ANY_INT4 = ((T.Int4, T.UInt4), (T.Int32,))
_FNUZ = (T.FP8_FNUZ, T.BF8_FNUZ)
_OCP = (T.FP8, T.BF8)
_F8F6F4 = (*_OCP, T.FP6, T.BF6, T.FP4)

_CDNA = (_FLOAT, _HALF, _BFLOAT, _INT8)
_RDNA = (_HALF_EITHER, _BFLOAT_EITHER, _ANY_INT8, _ANY_INT4)
_NVIDIA = (_TF32, _HALF_EITHER, _BFLOAT, _ANY_INT8)

# Name, wave size, KiB of local memory, FP8 flavour, matrix groups.
_ROWS: tuple[tuple[str, int, int, str | None, tuple[_Group, ...]], ...] = (
    ("gfx908", 64, 64, None, _CDNA),
    # It has no FP8 instructions; Composable Kernel emulates FNUZ there.
    ("gfx90a", 64, 64, "fnuz", (_DOUBLE, *_CDNA)),
    ("gfx942", 64, 64, "fnuz", (_DOUBLE, _TF32, *_CDNA, (_FNUZ, (T.Float,)))),
    ("gfx950", 64, 160, "ocp", (_DOUBLE, *_CDNA, (_F8F6F4, (T.Float,)))),
    ("gfx1100", 32, 64, None, _RDNA),
    ("gfx1200", 32, 64, "ocp", (*_RDNA, (_OCP, (T.Float,)))),
    ("gfx1201", 32, 64, "ocp", (*_RDNA, (_OCP, (T.Float,)))),
    ("sm_80", 32, 163, None, (_DOUBLE, *_NVIDIA, _ANY_INT4)),
    ("sm_89", 32, 99, "ocp", (*_NVIDIA, _ANY_INT4, (_OCP, (T.Float, T.Half)))),
    ("sm_90", 32, 227, "ocp", (_DOUBLE, *_NVIDIA, (_OCP, (T.Float, T.Half)))),
    ("sm_100", 32, 227, "ocp", (_DOUBLE, *_NVIDIA, (_F8F6F4, (T.Float, T.Half)))),
    ("sm_120", 32, 99, "ocp", (*_NVIDIA, (_F8F6F4, (T.Float, T.Half)))),
)
_TARGETS = {
    name: Target(
        name=name,
        wave_size=wave,
        local_memory_bytes=1024 * kib,
        fp8_flavor=flavor,
        _matrix_groups=groups,
    )
    for name, wave, kib, flavor, groups in _ROWS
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
