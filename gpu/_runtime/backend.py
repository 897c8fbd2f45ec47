"""The records that a backend hands to the code shared by all devices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Language: TypeAlias = Literal["opencl", "metal"]
ParameterKind: TypeAlias = Literal["buffer", "value", "image", "texture"]
Size3: TypeAlias = tuple[int, int, int]

# A backend's own object for a piece of device memory; only that backend looks inside.
Handle: TypeAlias = Any


@dataclass(frozen=True)
class Limits:
    """The most that a device can do."""

    allocation_bytes: int
    """The size of one buffer, image or texture."""
    group_size: int
    """Threads in one group. A kernel may allow fewer."""
    group_shape: Size3
    """Threads along each axis of a group."""
    local_memory_bytes: int
    """Memory shared by the threads of a group."""
    image_width: int
    """Texels in a row of an image or texture; 0 on a device that has none."""
    image_height: int
    """Rows of an image or texture."""
    texture_slices: int
    """Slices of a texture array."""


@dataclass(frozen=True)
class Parameter:
    """One argument that the host passes to a kernel."""

    name: str
    kind: ParameterKind
    type_name: str
    """The type of a value, or what a buffer's pointer points to, without qualifiers."""


@dataclass(frozen=True)
class EntryPoint:
    """One compiled kernel, with no checks on its arguments."""

    parameters: Sequence[Parameter]
    max_group_size: int
    local_memory_bytes: int
    run: Callable[[Sequence[Handle | bytes], Size3, Size3], float]
    """Take the arguments, the grid in threads and the group; wait; return device seconds."""
    required_group: Size3 | None = None
    """The only group that the kernel's source allows."""


# The kernels of a program by name, each prepared only when it is asked for.
EntryPoints: TypeAlias = Mapping[str, Callable[[], EntryPoint]]
