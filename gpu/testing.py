"""Stand-ins for testing code that uses `Registry` and `Dispatcher`, with no device."""

import threading
from typing import Any

from dtypes import DataType
from gpu._dispatch.instance import KernelInstance
from gpu._dispatch.key import KernelKey
from gpu._dispatch.problem import Problem

__all__ = ["MockKernelInstance", "make_test_key"]


class MockKernelInstance(KernelInstance):
    """A kernel that computes nothing, counts its runs and always validates.

    It supports every problem that its key matches or, without `supports_all`, only those that its
    tile divides. Each run claims to take `seconds`. All three attributes may be set at any time.
    """

    def __init__(
        self,
        key: KernelKey,
        name: str | None = None,
        supports_all: bool = True,
        seconds: float = 1e-3,
    ) -> None:
        super().__init__(key, name)
        self.supports_all, self.seconds, self.run_count = supports_all, seconds, 0
        self._lock = threading.Lock()

    def refusal(self, problem: Problem) -> str | None:
        """Why this kernel cannot serve the problem, or None if it can."""
        if (reason := super().refusal(problem)) or self.supports_all:
            return reason
        sizes, tile = (problem.m, problem.n, problem.k), self.key.tile_shape
        divides = all(size % side == 0 for size, side in zip(sizes, tile, strict=True))
        return None if divides else f"its tile {tile} does not divide {sizes}"

    def run(self, problem: Problem, *operands: Any) -> float:
        """Count the run."""
        with self._lock:
            self.run_count += 1
        return self.seconds

    def validate(self, problem: Problem, *operands: Any) -> bool:
        """Pass."""
        return True


def make_test_key(
    tile_m: int = 256,
    tile_n: int = 256,
    tile_k: int = 32,
    target: str | None = "gfx942",
    **fields: Any,
) -> KernelKey:
    """The key of a typical Half kernel of CK Tile, with any fields replaced."""
    typical: dict[str, Any] = {
        **dict.fromkeys(("dtype_a", "dtype_b", "dtype_c"), DataType.Half),
        "layout_b": "column_major",
        "tile_shape": (tile_m, tile_n, tile_k),
        "wave_shape": (2, 2, 1),
        "warp_tile_shape": (32, 32, 16),
        "pipeline": "compv4",
        "scheduler": "intrawave",
        "epilogue": "cshuffle",
        "double_buffer": True,
    }
    return KernelKey(**typical | fields, target=target)
