"""`Problem`: a matrix product that a kernel is wanted for."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from dtypes._internal import check_flag
from gpu._dispatch import field_checks
from gpu._dispatch.field_checks import Check, OperandType
from gpu._dispatch.key import LAYOUTS, SIGNATURE, KernelKey
from gpu._kernels.block_buffer import BlockBuffer, Operand
from gpu._kernels.tiled_matmul import product_shape

_FEATURES = ("elementwise_op", "num_d_tensors", "grouped", "structured_sparsity")
_CHECKS: dict[str, Check] = {
    **SIGNATURE,  # for the fields that a key has too
    **dict.fromkeys(("m", "n", "k", "k_batch", "local_memory_budget"), field_checks.positive),
    **dict.fromkeys(("prefer_persistent", "enable_validation"), check_flag),
}

# The fields in which a key must equal the problem, unless either has None.
_MATCHED = ("dtype_a", "dtype_b", "dtype_c", *LAYOUTS, "target", *_FEATURES)
_TRANSPOSED = {"row_major": "column_major", "column_major": "row_major"}


@dataclass(frozen=True)
class Problem:
    """C (m x n) = A (m x k) B (k x n), with its types. A field that is None may be anything."""

    m: int
    n: int
    k: int
    dtype_a: OperandType
    dtype_b: OperandType
    dtype_c: OperandType | None = None
    _: KW_ONLY
    layout_a: str | None = None
    layout_b: str | None = None
    """"column_major" for a buffer that holds B as n x k."""
    layout_c: str | None = None
    target: str | None = None
    elementwise_op: str = "PassThrough"
    num_d_tensors: int = 0
    grouped: bool = False
    structured_sparsity: bool = False
    k_batch: int = 1
    """Parts that the sum is to be split into; a kernel's `split_k` must be at least this."""
    local_memory_budget: int | None = None
    """The most bytes of group memory that a kernel may use."""
    prefer_persistent: bool = False
    """Put persistent kernels first among those of one priority."""
    enable_validation: bool = False
    """Make `Dispatcher.run` validate the result."""

    def __post_init__(self) -> None:
        field_checks.normalize(self, _CHECKS)

    @classmethod
    def of(
        cls,
        a: Operand,
        b: Operand,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        **others: Any,
    ) -> "Problem":
        """The product of two operands into a Float buffer, on their kind of device."""
        m, n, k = product_shape(a, b, transpose_a, transpose_b)
        known: dict[str, Any] = {
            "dtype_a": type_of(a),
            "dtype_b": type_of(b),
            "dtype_c": "Float",
            "layout_a": "column_major" if transpose_a else "row_major",
            "layout_b": "column_major" if transpose_b else "row_major",
            "layout_c": "row_major",
            "target": a.device.kind,
        }
        return cls(m, n, k, **known | others)

    @property
    def operations(self) -> int:
        """Multiplications and additions."""
        return 2 * self.m * self.n * self.k


def type_of(operand: Operand) -> OperandType:
    """An operand's type, as keys and problems have it."""
    return operand.format if isinstance(operand, BlockBuffer) else operand.dtype


def stored_layout(key: KernelKey, operand: str) -> str:
    """How a kernel expects operand "a" or "b" to lie: a transposed row-major is column-major."""
    layout: str = getattr(key, f"layout_{operand}")
    return _TRANSPOSED.get(layout, layout) if getattr(key, f"transpose_{operand}") else layout


def mismatch(key: KernelKey, problem: Problem) -> str | None:
    """Why the key alone rules its kernel out, if it does."""
    offered = vars(key) | {f"layout_{operand}": stored_layout(key, operand) for operand in "ab"}
    for name in _MATCHED:
        has, needs = offered[name], getattr(problem, name)
        if has is not None and needs is not None and has != needs:
            return f"its {name} is {_shown(has, needs)}, not {_shown(needs, has)}"
    if key.split_k < problem.k_batch:
        return f"its split_k is {key.split_k}, less than k_batch {problem.k_batch}"
    for name, side in zip("mnk", key.tile_shape, strict=True):
        if not getattr(key, f"pad_{name}") and (size := getattr(problem, name)) % side:
            return f"it does not pad {name}, and {size} is not a multiple of {side}"
    return None


def _shown(value: object, beside: object) -> str:
    """A type's name; or its repr, if the type beside it has the same name."""
    name, other = (str(getattr(each, "name", each)) for each in (value, beside))
    return repr(value) if name == other else name
