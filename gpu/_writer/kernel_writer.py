"""`KernelWriter`: declarations, memory access, control flow, and the finished source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from numpy.typing import ArrayLike

from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec
from dtypes._internal import check_instance, check_integer
from gpu._kernels.codec_header import codec_header
from gpu._library import check_language, combine_sources
from gpu._runtime import Device
from gpu._writer import expressions, statements
from gpu._writer.kernel_body import KernelBody, braced, indented, symbol
from gpu._writer.loads_and_stores import Access
from gpu._writer.parameters import (
    ScalarArgument,
    Tensor,
    TensorArgument,
    declared_shape,
    tensor_layout,
)
from gpu._writer.sampler import TensorSampler
from gpu._writer.tile import Operand, Tile, as_indices, as_tile
from gpu._writer.tile_types import INTEGER_KINDS, TileInfo, kind_of, tile_type
from gpu._writer.written_kernel import WrittenKernel

_MAX_ARGUMENTS = 30  # Metal binds 31 buffers, and one holds the sizes.
_UNCHECKED = TensorSampler()


class KernelWriter:
    """Writes one kernel, as OpenCL C, Metal or CUDA, from the same calls.

    Each call checks its operands at once, so an error points at the Python line that is wrong.
    In the source, the kernel's name and every other name that you give end with an underscore.
    """

    def __init__(self, name: str = "kernel") -> None:
        self._symbol = symbol(name)
        self._body = KernelBody()
        self._arguments: list[TensorArgument | ScalarArgument] = []
        self._axes: set[int] = set()

    def tensor(self, name: str, dtype: Spec, shape: Sequence[int | None] | None = None) -> Tensor:
        """Declare the next argument, a buffer or image of any real type of up to 32 bits.

        A launch checks `shape`, in which None stands for any size.
        """
        layout, shape = tensor_layout(dtype), declared_shape(shape)
        argument = TensorArgument(name, self._argument_symbol(name), layout, shape)
        self._arguments.append(argument)
        return Tensor(self._body, argument)

    def scalar(self, name: str, dtype: Spec, *, multiple_of: int = 1) -> Tile:
        """Declare the next argument, a number. A launch checks an integer's `multiple_of`."""
        dtype, multiple = tile_type(dtype), check_integer(multiple_of, "multiple_of")
        if multiple < 1 or (multiple > 1 and kind_of(dtype) not in INTEGER_KINDS):
            raise InvalidValueError(
                f"multiple_of is a positive number for an integer type, not {multiple} for {dtype}"
            )
        argument = ScalarArgument(name, self._argument_symbol(name), dtype, multiple)
        self._arguments.append(argument)
        return Tile(expressions.read_only(self._body, dtype, argument.symbol, multiple & -multiple))

    def global_id(self, axis: int = 0) -> Tile:
        """The thread's position along axis 0, 1 or 2 of the grid, as an Int32 scalar."""
        axis = check_integer(axis, "a grid's axis", 0, 2)
        self._axes.add(axis)
        return Tile(
            expressions.read_only(self._body, DataType.Int32, f"(int)GPU_GLOBAL_ID({axis})")
        )

    def tile(self, name: str, info: TileInfo | Spec) -> Tile:
        """Declare a tile of zeros that can be changed. A bare type gives a scalar."""
        info = info if isinstance(info, TileInfo) else TileInfo(info)
        return Tile(statements.declare_tile(self._body, name, info))

    def constant(self, name: str, value: Tile | ArrayLike, dtype: Spec = None) -> Tile:
        """Name a read-only tile: a number, a row or matrix of them, or a tile as it is now.

        Without `dtype`, numbers are Bool, Int32 or Float.
        """
        if not isinstance(value, Tile):
            return Tile(statements.declare_numbers(self._body, name, value, dtype))
        if dtype is not None and tile_type(dtype) is not value.info.dtype:
            raise InvalidTypeError(f"constant {name!r} is a {value.info} tile; use .cast()")
        return Tile(statements.declare_copy(name, as_tile(self._body, value, "the value")))

    def load(
        self,
        tile: Tile,
        tensor: Tensor,
        sampler: TensorSampler = _UNCHECKED,
        *,
        x: Operand = 0,
        y: Operand = 0,
        z: Operand = 0,
        batch: Operand = 0,
        dilation: Operand = 1,
    ) -> None:
        """Fill row r of `tile` from row `y + r * dilation`, starting at column `x`.

        The tile's type must hold every value of the tensor's, which is decoded on the way.
        """
        self._access(tile, tensor, sampler, (x, y, z, batch), dilation, loads=True).load()

    def load_indirect(
        self,
        tile: Tile,
        tensor: Tensor,
        sampler: TensorSampler = _UNCHECKED,
        *,
        y: Tile,
        x: Operand = 0,
        z: Operand = 0,
        batch: Operand = 0,
    ) -> None:
        """Fill row r of `tile` from row `y[r]`. `y` is a column of integers as high as the tile."""
        self._access(tile, tensor, sampler, (x, y, z, batch), None, loads=True).load()

    def store(
        self,
        tile: Tile,
        tensor: Tensor,
        sampler: TensorSampler = _UNCHECKED,
        *,
        x: Operand = 0,
        y: Operand = 0,
        z: Operand = 0,
        batch: Operand = 0,
        dilation: Operand = 1,
        rounding: str = "nearest_even",
        saturate: bool = False,
    ) -> None:
        """Write row r of `tile` to row `y + r * dilation`, starting at column `x`.

        Floats get the codes of `conversions.encode` with `nan="zero"`. A store to a packed
        tensor must be seen to cover whole words, so that no other thread has a part in them.
        """
        access = self._access(tile, tensor, sampler, (x, y, z, batch), dilation, loads=False)
        access.store(rounding, saturate)

    def if_(self, condition: Operand) -> AbstractContextManager[None]:
        """Run a `with` block only where a Bool scalar is true."""
        return statements.branch(self._body, "if", condition)

    def elif_(self, condition: Operand) -> AbstractContextManager[None]:
        """Add another test to the `if_` or `elif_` block just before."""
        return statements.branch(self._body, "else if", condition)

    def else_(self) -> AbstractContextManager[None]:
        """Add the last branch to the `if_` or `elif_` block just before."""
        return self._body.branch("else")

    def for_(
        self, name: str, start: Operand, stop: Operand | None = None, step: Operand = 1
    ) -> AbstractContextManager[Tile]:
        """Repeat a `with` block as `range` would, and give its read-only counter."""
        bounds = (0, start, step) if stop is None else (start, stop, step)
        return statements.loop(self._body, name, bounds)

    def break_(self) -> None:
        """Leave the innermost `for_`."""
        if not any(scope.is_loop for scope in self._body.scopes):
            raise InvalidValueError("break_ must be inside a for_ block")
        self._body.emit(["break;"])

    def return_(self) -> None:
        """End the thread."""
        self._body.emit(["return;"])

    def comment(self, text: str) -> None:
        """Add a comment. No text can end it early or carry it on to the next line."""
        self._body.emit(statements.comment(text))

    @contextmanager
    def capture(self) -> Iterator[list[str]]:
        """Give a list that, once the `with` block ends, has just the lines that the block added."""
        lines: list[str] = []
        mark = len(self._body.log)
        yield lines
        lines += self._body.lines_since(mark)

    def source(self, language: str) -> str:
        """The whole program in "opencl", "metal" or "cuda"."""
        body = self._body
        if len(body.scopes) > 1:
            raise InvalidValueError("the kernel is not finished: an if_ or for_ block is open")
        check_language(language)  # The codec header knows more languages than kernels do.
        if language == "cuda" and any(
            isinstance(each, TensorArgument) and each.storage == "image" for each in self._arguments
        ):
            raise InvalidTypeError("CUDA kernels have no images; give the sampler buffer storage")
        header = codec_header(language, body.formats) if body.formats else ""
        parts = [header, *body.functions.values(), "\n".join(self._kernel_lines())]
        return combine_sources(language, *(f"{part}\n" for part in parts if part))

    def compile(self, device: Device) -> WrittenKernel:
        """Build the kernel, as written so far, for a device."""
        check_instance(device, Device, "compile takes a gpu.Device")
        kernel = device.compile(self.source(device.language)).kernel(self._symbol)
        return WrittenKernel(kernel, self._arguments, self._axes)

    def _argument_symbol(self, name: str) -> str:
        if len(self._arguments) == _MAX_ARGUMENTS:
            raise InvalidValueError(f"a kernel takes at most {_MAX_ARGUMENTS} tensors and scalars")
        return self._body.declare(name, self._body.scopes[0])

    def _access(
        self,
        tile: Tile,
        tensor: Tensor,
        sampler: TensorSampler,
        position: Sequence[Operand],
        dilation: Operand | None,
        loads: bool,
    ) -> Access:
        """Check the operands of a load or store. With no dilation, y has an entry for each row."""
        value = as_tile(self._body, tile, "the first argument")
        check_instance(tensor, Tensor, "expected a Tensor")
        check_instance(sampler, TensorSampler, "expected a TensorSampler")
        if tensor._body is not self._body:
            raise InvalidValueError(f"{tensor!r} belongs to another KernelWriter")

        def coordinate(given: Operand, what: str) -> expressions.Value:
            height = value.info.height if what == "y" and dilation is None else 1
            index = as_indices(self._body, given, what, height)
            return index.apart_from(value) if loads else index

        x, y, z, batch = map(coordinate, position, ("x", "y", "z", "batch"))
        row = y.text
        if dilation is not None:
            step = coordinate(dilation, "dilation")
            offset = "$r" if step.number == 1 else f"$r * (long){expressions.grouped(step.text)}"
            row = f"(long){expressions.grouped(row)} + {offset}" if value.info.height > 1 else row
        return Access(value, tensor._argument, sampler, x, row, z, batch)

    def _kernel_lines(self) -> list[str]:
        parameters = [
            f"{each.parameter},"
            for each in self._arguments
            if isinstance(each, ScalarArgument) or each.storage
        ]
        sizes = [
            f"{'int' if size.startswith('dim') else 'long'} {each.symbol}{size}"
            for each in self._arguments
            if isinstance(each, TensorArgument)
            for size in each.sizes
        ]
        bindings = [f"const {size} = sizes[{index}];" for index, size in enumerate(sizes)]
        return [
            f"GPU_KERNEL void {self._symbol}(",
            *indented([*parameters, "GPU_GLOBAL const long *sizes GPU_THREAD_IDS"]),
            *braced(")", bindings + self._body.lines),
        ]
