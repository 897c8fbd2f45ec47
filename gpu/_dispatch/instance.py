"""`KernelInstance`: a kernel that can be registered, selected, run and validated."""

from abc import ABC, abstractmethod
from typing import Any

from conversions import BlockFormat
from dtypes import DataType, InvalidTypeError, InvalidValueError, byte_count
from dtypes._internal import check_instance
from gpu._dispatch.key import KernelKey
from gpu._dispatch.problem import Problem, mismatch, stored_layout, type_of
from gpu._kernels.block_buffer import Operand, elements_of
from gpu._kernels.buffer_checks import check_beside, checked_buffer
from gpu._kernels.matmul_reference import host_operands, is_sound_result
from gpu._kernels.tiled_matmul import product_shape
from gpu._runtime import Buffer


class KernelInstance(ABC):
    """The base of kernels. Override `run`, and `refusal` if there are limits beyond the key's.

    Operands are a, b and c, then any d tensors.
    """

    def __init__(self, key: KernelKey, name: str | None = None) -> None:
        self._key = check_instance(key, KernelKey, "key must be a gpu.KernelKey")
        check_instance(name, str | None, "name must be text")
        self.name = name or key.identifier

    @property
    def key(self) -> KernelKey:
        """What the kernel computes, how, and where."""
        return self._key

    @property
    def local_memory_bytes(self) -> int:
        """Group memory in use: by default a tile of A and of B, twice if double-buffered."""
        m, n, k = self.key.tile_shape
        tiles = ((m * k, self.key.dtype_a), (k * n, self.key.dtype_b))
        return (1 + self.key.double_buffer) * sum(
            byte_count(count, dtype.element if isinstance(dtype, BlockFormat) else dtype)
            for count, dtype in tiles
        )

    def refusal(self, problem: Problem) -> str | None:
        """Why this kernel cannot serve the problem, or None if it can."""
        return shared_refusal(self, problem)

    def supports(self, problem: Problem) -> bool:
        """Whether this kernel can serve the problem."""
        return self.refusal(problem) is None

    @abstractmethod
    def run(self, problem: Problem, *operands: Any) -> float:
        """Write the result into c, and give the time on the device in seconds."""

    def validate(self, problem: Problem, *operands: Any) -> bool:
        """Whether `explain_matmul` calls c sound. It is a buffer of Float or the key's `dtype_c`.

        A kernel that computes anything else overrides this.
        """
        a, b, c, transposes = plain_operands(self.key, problem, operands, self.key.dtype_c)
        return is_sound_result(host_operands(a, b, **transposes), c)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def shared_refusal(instance: KernelInstance, problem: Problem) -> str | None:
    """The reasons that hold for every kernel, whatever it overrides."""
    budget = checked_problem(problem).local_memory_budget
    if reason := mismatch(instance.key, problem):
        return reason
    if budget is not None and instance.local_memory_bytes > budget:
        return f"it needs {instance.local_memory_bytes:,} bytes of group memory, not {budget:,}"
    return None


def checked_problem(problem: object) -> Problem:
    """The argument, which must be a Problem."""
    return check_instance(problem, Problem, "problem must be a gpu.Problem")


def plain_operands(
    key: KernelKey, problem: Problem, operands: tuple[Any, ...], written: Any = DataType.Float
) -> tuple[Operand, Operand, Buffer, dict[str, bool]]:
    """The operands of a plain product and their transposes, checked against key and problem.

    c is of Float, or of the type `written`.
    """
    if len(operands) != 3:
        raise InvalidTypeError(f"the kernel takes the operands a, b and c, not {len(operands)}")
    a, b, c = operands
    transposes = {f"transpose_{x}": stored_layout(key, x) == "column_major" for x in "ab"}
    m, n, k = product_shape(a, b, **transposes)
    check_beside(checked_buffer(c, "c"), "c", elements_of(a))
    sizes = checked_problem(problem).m, problem.n, problem.k
    has_sizes = (m, n, k) == sizes and c.shape == (m, n)
    has_types = (type_of(a), type_of(b)) == (key.dtype_a, key.dtype_b)
    if not (has_sizes and has_types and c.dtype in (DataType.Float, written)):
        raise InvalidValueError(
            f"the operands {a!r}, {b!r} and {c!r} are not those of m, n, k = {sizes} with "
            f"{key.dtype_a.name} and {key.dtype_b.name} into {written.name}"
        )
    if c is a or c is b:
        raise InvalidValueError("c is also an input; pass a separate buffer")
    return a, b, c, transposes
