"""Runs an imagined kernel on the user's inputs, and compares its bits with the observed ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from conversions._blocks import numpy_engine
from conversions._blocks.floats import single
from conversions._inputs import as_bits
from conversions._options import engines
from conversions._plans import Array
from conversions.testing._kernel import ImaginedKernel
from conversions.testing._output import Output, Reading
from conversions.testing._ulps import is_nan
from dtypes import NumberFormat


def _swapped(array: Array) -> Array:
    return array.swapaxes(-1, -2)


# The values in the order that a transposing kernel stores them.
_TRANSPOSES: dict[str | None, Callable[[Array], Array]] = {
    "last two axes": _swapped,
    "all axes": np.transpose,
    "input": lambda array: _swapped(array.reshape(_swapped(array).shape)),
}


class Inputs:
    """The values in one arrangement, flat, with the block that each belongs to."""

    def __init__(self, values: Array, bits: Array | None, kernel: ImaginedKernel) -> None:
        self.arrange = _TRANSPOSES.get(kernel.transpose, np.asarray)
        self.tensor, self._bits = self.arrange(values), bits
        self.shape, self.block, self.axis = self.tensor.shape, kernel.block, kernel.axis

    @cached_property
    def values(self) -> Array:
        return self.tensor.reshape(-1)

    @cached_property
    def bits(self) -> Array | None:
        return None if self._bits is None else self.arrange(self._bits).reshape(-1)

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return self.block.block_shape(self.shape, self.axis) if self.block else ()

    @cached_property
    def owners(self) -> Array:
        """The flat index of each value's block."""
        owners = np.zeros((), np.min_scalar_type(-prod(self.shape) - 1))
        for extent, size in zip(self.shape, self._sizes, strict=True):
            along = (np.arange(extent) // size).astype(owners.dtype)
            owners = owners[..., None] * -(-extent // size) + along
        return owners.reshape(-1)

    @cached_property
    def statistics(self) -> list[Array]:
        """What each block's parts are chosen from, such as its largest magnitude.

        A fault on inputs keeps their order, so it can act on these, which are not yet rounded.
        """
        assert self.block
        exact = replace(self.block.scheme, reads_single=False)
        tensor = self.values.reshape(self.shape)
        found = numpy_engine.statistics(tensor, self._sizes, exact, engines()[0])
        return [each.reshape(-1) for each in found]

    @cached_property
    def largest(self) -> float:
        """The largest magnitude, where a global scale depends on it."""
        matters = self.block and self.block.has_global_scale
        return float(np.max(self.statistics, initial=0)) if matters else 0


def differing(codes: Array, seen: Reading, picks: Array | slice, nan: NumberFormat | None) -> Array:
    """Which codes differ from those read at some positions. NaNs of the format `nan` all agree."""
    observed = seen.codes[picks]
    if seen.written is None:
        wrong = np.asarray(codes != observed)
    else:
        wrong = (codes ^ observed) & seen.written[picks] != 0
    if nan and nan.has_nan and wrong.any():
        wrong &= ~(is_nan(codes, nan) & is_nan(observed, nan))
    return wrong


class Trial:
    """The output as kernels with one placement would have written it."""

    def __init__(
        self, inputs: Inputs, output: Output, kernel: ImaginedKernel, exact_nan: bool
    ) -> None:
        self.inputs, self.output, self.exact_nan = inputs, output, exact_nan
        self.scales = output.read_scales(kernel, inputs.shape)
        self.data = output.read_codes(kernel, inputs.shape)

    def nan_format(self, fmt: NumberFormat) -> NumberFormat | None:
        return None if self.exact_nan else fmt

    def wrong(self, kernel: ImaginedKernel, picks: Array | slice) -> Array:
        """Which of some values have another code or scale than the kernel would give them."""
        inputs = self.inputs
        values = kernel.load(inputs.values[picks])
        bits = None if inputs.bits is None else inputs.bits[picks]
        nan = self.nan_format(kernel.format)
        if not self.scales:
            return differing(kernel.codes(values, bits), self.data, picks, nan)

        scaling, blocks = kernel.scaling(inputs.largest), inputs.owners[picks]
        first, last = int(blocks.min()), int(blocks.max())
        spread: Array | slice = slice(None)
        if last - first < blocks.size:  # values share blocks, so scale each block once
            blocks, spread = np.arange(first, last + 1), blocks - first
        parts = scaling.choose([kernel.load(each[blocks]) for each in inputs.statistics])
        codes = kernel.codes(scaling.apply(values, lambda items: items[spread], parts), bits)
        counts = self.exact_nan | ~scaling.is_spoilt(parts)[spread]
        scale_nan = self.nan_format(scaling.scale)
        wrong_scales = differing(as_bits(parts[0]), self.scales, blocks, scale_nan)[spread]
        return np.asarray(differing(codes, self.data, picks, nan) & counts | wrong_scales)

    def reciprocals(self, kernel: ImaginedKernel) -> set[float]:
        """The ways to compute the inverse of a kernel's global scale in float32."""
        own = kernel.own_scaling(self.inputs.largest)
        found = {1 / own.global_scale}
        if kernel.global_scale is None and self.inputs.largest:
            largest = float(single(self.inputs.largest)[0])
            opposite = own._replace(recipe=own.scheme.reader(not own.recipe.global_divides))
            found |= {opposite.ideal_global_scale(largest), opposite.global_scale_for(largest)}
        return set(single(np.array(list(found))).tolist())

    def has_global_scale_of(self, kernel: ImaginedKernel, expected: ImaginedKernel) -> bool:
        """Whether the kernel would store the observed global scale, if there is one."""
        stored, divides = self.output.global_scale, self.output.global_divides
        if stored is None or not (kernel.block and kernel.block.has_global_scale):
            return kernel.inverts != "stored"
        own = kernel.own_scaling(self.inputs.largest)
        is_own = stored == own.global_scale
        # A BlockTensor says which way its scale acts, though one made from parts may not know.
        should_divide = own.recipe.global_divides
        is_flipped = kernel.recipe is expected.recipe and divides not in (None, should_divide)
        if kernel.inverts is None:
            return is_own and not is_flipped
        return stored in self.reciprocals(kernel) or (
            is_own and (is_flipped or kernel.inverts == "used")
        )
