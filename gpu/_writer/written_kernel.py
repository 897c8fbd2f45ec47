"""`WrittenKernel`: a compiled kernel that binds its sizes from the memory that it is given."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from conversions._internal import as_shape
from dtypes import DataType, InvalidTypeError, InvalidValueError
from gpu._runtime import Buffer, Image, Kernel, ShapeLike
from gpu._writer.parameters import MAX_INDEX, ScalarArgument, TensorArgument
from gpu._writer.tile_types import Number


class WrittenKernel:
    """What `KernelWriter.compile` gives. Call it to launch it."""

    def __init__(
        self,
        kernel: Kernel,
        arguments: Sequence[TensorArgument | ScalarArgument],
        axes: Iterable[int],
    ) -> None:
        self._kernel = kernel
        self._arguments = [copy.copy(each) for each in arguments]  # The writer may go on.
        self._axes = frozenset(axes)

    def __call__(
        self, *arguments: Buffer | Image | Number, grid: ShapeLike, group: ShapeLike | None = None
    ) -> float:
        """Run `grid` threads, wait, and return the time on the device in seconds.

        Tensors and scalars come in the order of their declaration. Each is checked against what
        the kernel assumes, and dimensions and strides are taken from the tensors.
        """
        if len(arguments) != len(self._arguments):
            names = ", ".join(each.name for each in self._arguments)
            raise InvalidTypeError(
                f"the kernel takes ({names}), but got {len(arguments)} arguments"
            )
        self._check_grid(as_shape(grid, "grid"))
        passed: list[Any] = []
        sizes: list[int] = []
        images: dict[int, bool] = {}
        for declared, given in zip(self._arguments, arguments, strict=True):
            if isinstance(declared, ScalarArgument):
                passed.append(declared.bind(given))
                continue
            sizes += declared.bind(given)
            if declared.storage:
                passed.append(given)
            writes = declared.is_written
            if declared.storage == "image" and images.setdefault(id(given), writes) != writes:
                raise InvalidValueError(f"one launch cannot both load and store {given!r}")
        table = self._kernel.program.device.upload_codes(np.array(sizes, np.uint64), DataType.Int64)
        return self._kernel(*passed, table, grid=grid, group=group)

    def _check_grid(self, grid: Sequence[int]) -> None:
        for axis, threads in enumerate(grid[:3]):
            if threads > MAX_INDEX:
                raise InvalidValueError(
                    f"grid {grid} is too long: an axis has at most {MAX_INDEX:,} threads"
                )
            if threads > 1 and axis not in self._axes:
                raise InvalidValueError(
                    f"grid {grid} has {threads} threads along axis {axis}, but the kernel never "
                    f"reads global_id({axis}), so they would all store to the same words"
                )

    def __repr__(self) -> str:
        return f"<WrittenKernel {self._kernel.name} on {self._kernel.program.device.name}>"
