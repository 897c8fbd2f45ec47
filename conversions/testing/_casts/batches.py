"""A batch whose matrices each have a global scale is explained one matrix at a time."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from conversions import BlockTensor
from conversions._arrays import Array, Shape, as_array
from conversions.testing._casts.kernel_output import output_array
from conversions.testing._verdict.report import Explanation
from dtypes import InvalidValueError, Spec


def has_several_global_scales(observed: object) -> bool:
    """Whether an output is that of a batch."""
    if isinstance(observed, tuple | list) and len(observed) == 3 and observed[2] is not None:
        return output_array(observed[2], "global scale").size > 1
    return isinstance(observed, BlockTensor) and isinstance(observed.global_scale, np.ndarray)


def _matrix_of_output(given: object, batch: Shape, index: Shape, element: Spec) -> object:
    """One matrix's part of an output. Any array may be flat, and a global scale may be shared."""
    if isinstance(given, tuple | list):
        return tuple(
            part if part is None else _matrix_of_part(part, batch, index, element) for part in given
        )
    if isinstance(given, BlockTensor) and given.shape[:-2] != batch:
        raise InvalidValueError(f"the output has shape {given.shape}, so it is no batch of {batch}")
    return given[index] if isinstance(given, BlockTensor) else given


def _matrix_of_part(part: object, batch: Shape, index: Shape, element: Spec) -> Array:
    array = output_array(part, "output", element)
    if array.shape[: len(batch)] == batch:
        return np.asarray(array[index])
    if array.size % prod(batch) == 0:
        return np.asarray(array.reshape(*batch, array.size // prod(batch))[index])
    if array.size != 1:
        raise InvalidValueError(
            f"an array of shape {array.shape} in the output cannot be shared among {batch} matrices"
        )
    return array


def explain_batch(
    explain: Callable[..., Explanation],
    values: Array,
    observed: object,
    truth: BlockTensor,
    options: dict[str, Any],
) -> Explanation:
    """The report on the first wrong matrix, with the counts of the whole batch."""
    batch, size, results = values.shape[:-2], prod(values.shape[-2:]), {}
    for place, index in enumerate(np.ndindex(batch)):
        right, own = truth[index], options | {"axis": truth.axis - values.ndim}
        own["global_scale"] = None if isinstance(own["global_scale"], str) else right.global_scale
        for part in ("scales", "zero_points", "offsets"):
            if own.get(part) is not None:
                own[part] = getattr(right, part)
        if (bits := own.get("random_bits")) is not None:
            own["random_bits"] = np.broadcast_to(as_array(bits, "random_bits"), values.shape)[index]
        elif own.get("seed") is not None:
            own["offset"] = (own.get("offset", 0) + place * size) % 2**64
        share = _matrix_of_output(observed, batch, index, truth.format.element)
        results[index] = explain(values[index], share, **own)
    wrong = [index for index, result in results.items() if not result.matches]
    if not wrong:
        summary = f"{truth.format}: the bits are right ({values.size:,} values)."
        notes = tuple(dict.fromkeys(note for each in results.values() for note in each.notes))
        return Explanation(truth.format.name, True, values.size, 0, summary, notes=notes)
    first, counts = results[wrong[0]], [results[index].mismatches for index in wrong]
    return replace(
        first,
        count=values.size,
        mismatches=None if None in counts else sum(filter(None, counts)),
        summary=f"{len(wrong):,} of {len(results):,} matrices differ, and this report is on the "
        f"first, {list(wrong[0])}. {first.summary}",
    )
