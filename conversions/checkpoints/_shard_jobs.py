"""The work on a shard or a part of one. A job holds only names and numbers, so it can travel."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed, wait
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite, prod
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from conversions._arrays.chunks import Box, first_index
from conversions._arrays.inputs import at
from conversions._blocks.format import BlockFormat, shares_a_scale
from conversions._blocks.loss import Loss, loss_of
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.quantizer import quantize
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions._files.slot_writer import FileSlot, filling
from conversions._files.tensor_parts import Part
from conversions._layouts.parts import TensorParts
from conversions._layouts.stack_layout import WeightStorage
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import part_names
from conversions._layouts.translation import band_arrays
from conversions.checkpoints._checkpoint import Checkpoint, naming, stored_tensors
from conversions.checkpoints._row_bands import Bands, is_transposed
from conversions.checkpoints._tensor_plans import WRITINGS, TensorPlan
from dtypes import DataType, InvalidValueError, lookup, number_format

T = TypeVar("T")

# Some layouts pack zero points down the columns, and a band must fill whole words of them.
_BAND_ROW_MULTIPLE = 32


def storage_of(layout: str, fmt: BlockFormat) -> WeightStorage:
    storage = WRITINGS[layout].storage(fmt)
    assert storage is not None
    return storage


@lru_cache(maxsize=256)
def _stored_parts(layout: str, fmt: BlockFormat, shape: tuple[int, ...]) -> dict[str, Part]:
    """A weight's arrays by suffix, with their types and shapes.

    Two slivers of zeros are stored to find them: one with all the weight's rows, and one with all
    its columns.
    """
    storage = storage_of(layout, fmt)
    thin = (*shape[:-1], storage.multiple[1]), (*(1 for _ in shape[:-1]), shape[-1])
    tall, wide = (band_arrays(storage, quantize(np.zeros(x, np.float32), fmt), shape) for x in thin)
    types = {x: storage.convention.stored_type(x, array, fmt) for x, array in wide.items()}
    return {x: Part(types[x], (*tall[x].shape[:-1], *wide[x].shape[-1:])) for x in wide}


def rounded_floats(values: Array, dtype: DataType) -> tuple[Array, Loss]:
    """Values rounded to an ordinary float type, which must have room for them."""
    result = round_to(values, dtype, to=dtype)
    loss = loss_of(values, result, number_format(dtype))
    if loss.became_non_finite:
        raise InvalidValueError(f"it has values too large for {dtype.name}; use a wider type")
    return result, loss


def _finite_largest(bands: Bands, box: Box) -> float:
    if not isfinite(largest := bands.largest(box)):
        values, shape = bands.values(box), bands.shape
        index = int(np.isfinite(round_to(values, DataType.Float)).argmin())
        raise InvalidValueError(
            f"it has {values.flat[index]} {at(first_index(box, shape) + index, shape)}; a weight "
            "must be finite to be quantized, so repair it or exclude it"
        )
    return largest


@dataclass(frozen=True)
class ShardJob:
    """Some tensors that go to one file.

    Attributes:
        options: For `quantize`.
        input_scales: By weight, the scale of its layer's input, in the layout's direction.
        largest: By weight, the magnitude that decides a scale of the whole tensor.
    """

    source: Checkpoint
    layout: str
    options: Mapping[str, Any]
    plans: Mapping[str, TensorPlan]
    input_scales: Mapping[str, dict[str, Array]]
    largest: Mapping[str, float]
    path: Path
    slots: Mapping[str, FileSlot]

    def find_largest(self) -> dict[str, float]:
        """The largest magnitude of each weight that needs it before any band is quantized."""
        found = {}
        for name, (fmt, keeps_codes, _) in self.plans.items():
            if isinstance(fmt, BlockFormat) and shares_a_scale(fmt) and not keeps_codes:
                bands = Bands(self.source, name)
                with naming(self.source, name):
                    found[name] = max(_finite_largest(bands, box) for box in bands.boxes())
        return found

    def write(self) -> dict[str, Loss]:
        """Fill the file's slots, and give what each tensor lost."""
        losses = {}
        with filling(self.path, self.slots) as append:
            for name, (fmt, keeps_codes, _) in self.plans.items():
                if fmt is None:
                    self._copy(name, append)
                    losses[name] = Loss(count=prod(self.source.info(name).shape))
                    continue
                bands = Bands(self.source, name, is_transposed(self.source, name))
                losses[name] = Loss()
                with naming(self.source, name):
                    for arrays, loss in self._converted(name, bands, fmt, keeps_codes):
                        append(arrays)
                        losses[name] += loss
        return losses

    def _copy(self, name: str, append: Callable[[Mapping[str, Array]], None]) -> None:
        with naming(self.source, name):
            for stored in stored_tensors(self.source, name):
                for chunk in stored.span.chunks():
                    append({stored.name: chunk})

    def _converted(
        self, name: str, bands: Bands, fmt: BlockFormat | DataType, keeps_codes: bool
    ) -> Iterator[tuple[dict[str, Array], Loss]]:
        if not isinstance(fmt, BlockFormat):
            for box in bands.boxes():
                result, loss = rounded_floats(bands.values(box), fmt)
                yield {name: result}, loss
            return
        storage, options = storage_of(self.layout, fmt), self._options(name, fmt)
        rows = np.lcm(storage.multiple[0], _BAND_ROW_MULTIPLE)
        input_scale = self.input_scales[name]
        for box in bands.boxes((*(1 for _ in bands.shape[2:]), int(rows), bands.shape[-1])):
            values, start = bands.values(box), first_index(box, bands.shape)
            if keeps_codes:
                tensor = cast(BlockTensor, bands.stored(box))
                misread, corner = LAYOUTS[self.layout].misread_nan, tuple(x.start for x in box)
                TensorParts.of(tensor).refuse_nan_scales(misread, "repair it or exclude it", corner)
            else:
                if name not in self.largest:
                    _finite_largest(bands, box)
                offset = start if options.get("rounding") == "stochastic" else 0
                tensor = quantize(values, fmt, offset=offset, **options)
            arrays = band_arrays(storage, tensor, bands.shape) | input_scale
            if keeps_codes and fmt.has_global_scale:  # which may have been inverted, and so rounded
                tensor = BlockTensor.from_layout(self.layout, arrays, fmt)
            # What belongs to the whole tensor has no rows, and goes with the first band only.
            keyed = {
                part_names(name, suffix)[0]: array
                for suffix, array in arrays.items()
                if array.ndim > 1 or not start
            }
            yield keyed, loss_of(values, tensor.dequantize(), None if keeps_codes else tensor)

    def _options(self, name: str, fmt: BlockFormat) -> dict[str, Any]:
        """What makes every band of a weight come out as it would in a single call."""
        if name not in self.largest:
            return dict(self.options)
        largest = self.largest[name]
        if not fmt.has_global_scale:
            return {**self.options, "scales": quantize([[largest]], fmt, **self.options).scales}
        scaling = plan_quantize(fmt, recipe=self.options.get("recipe")).scaling
        return {**self.options, "global_scale": scaling.global_scale_for(largest)}


def parts_for(source: Checkpoint, name: str, plan: TensorPlan, layout: str) -> dict[str, Part]:
    """The arrays that a tensor becomes, by their names in the target."""
    if plan.format is None:
        return {x.name: Part(lookup(x.dtype), x.shape) for x in stored_tensors(source, name)}
    shape = source.info(name).shape
    if isinstance(plan.format, BlockFormat):
        parts = _stored_parts(layout, plan.format, shape)
        return {part_names(name, suffix)[0]: part for suffix, part in parts.items()}
    transposed = (*shape[:-2], *shape[:-3:-1])
    return {name: Part(plan.format, transposed if is_transposed(source, name) else shape)}


def run_all(
    work: Callable[[ShardJob], dict[str, T]],
    jobs: list[ShardJob],
    executor: Executor,
    advance: Callable[[int], None],
) -> dict[str, T]:
    """The jobs' results together. After a failure, no job is still running."""
    results: dict[str, T] = {}
    futures = {}
    try:
        for job in jobs:
            futures[executor.submit(work, job)] = job
        for future in as_completed(futures):
            results |= future.result()
            advance(sum(prod(futures[future].source.info(x).shape) for x in futures[future].plans))
    finally:
        wait([future for future in futures if not future.cancel()])
    return results
