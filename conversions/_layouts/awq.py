"""AWQ: 4-bit integers with zero points, under GPTQ's names but in other orders."""

import numpy as np

from conversions._arrays import Array
from conversions._cast.codec import pack, unpack
from conversions._layouts.block_sizes import block_of, format_of, grid_of, integer_type
from conversions._layouts.gptq import ZEROS, gptqmodel_step
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import grouped_decoding
from conversions._layouts.stack_layout import Convention, Declared, Decoding, StackLayout
from conversions._layouts.stored import FLOATS, StoredWeight, as_bytes
from dtypes import DataType
from dtypes._internal import quote

_ELEMENT = DataType.UInt4


def _columns(words: Array) -> Array:
    """The codes of each column. A word holds its eight columns in the order 0 2 4 6 1 3 5 7."""
    codes = unpack(as_bytes(words), _ELEMENT).reshape(*words.shape, 2, 4)
    return np.ascontiguousarray(codes.transpose(1, 3, 2, 0)).reshape(-1, len(words))


def _fit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """The "gemm" version is K x N. In "gemv" it is N x K, in order, with padded rows of scales."""
    weight.check_element(_ELEMENT, declared.element)
    data, scales = weight.shape(weight.data), weight.shape(convention.scales)
    if len(data) != 2 or len(scales) != 2:
        raise weight.misfit(convention.scales, "a matrix beside a matrix")
    weight.check(ZEROS, (DataType.Int32,), (scales[0], scales[1] // 8))
    if is_gemv := declared.variant == "gemv":
        shape = (data[0], 8 * data[1])
        stored = (scales[0], min(scales[1], grid_of(declared.block or "row", shape)[1]))
    else:
        shape, stored = (8 * data[1], data[0]), scales[::-1]
        weight.check(convention.scales, FLOATS, (scales[0], shape[0]))
    block = block_of(weight, convention.scales, shape, declared.block, stored=stored)
    fmt = format_of(_ELEMENT, block, weight.scale_type(convention.scales), "zero_point")

    def parts() -> tuple[Array, Array, Array]:
        words, steps, zeros = map(weight.array, (weight.data, convention.scales, ZEROS))
        if is_gemv:
            points = unpack(as_bytes(zeros), _ELEMENT)
            return as_bytes(words), steps[:, : stored[1]], points[:, : stored[1]]
        return pack(_columns(words), _ELEMENT), steps.T, _columns(zeros)

    return grouped_decoding(weight, fmt, shape, "", parts)


def _declare(settings: Settings, layer: str) -> list[Declared]:
    version = settings.word("version") or settings.word("format") or "gemm"
    if version not in ("gemm", "gemv") or settings.word("backend") == "llm-awq":
        raise settings.undecodable(f"packed for AWQ's {quote(version)} kernels")
    if (order := settings.word("pack_method")) not in ("", "reorder"):  # only Quark has this key
        raise settings.undecodable(f"in Quark's pack_method {quote(order)}")
    if order and settings.get("zero_point", bool) is False:
        raise settings.undecodable("Quark's signed integers")
    bits = settings.get("bits", int) or settings.get("w_bit", int) or 4
    group = settings.group_size("group_size") or settings.group_size("q_group_size")
    group = group or (128 if version == "gemv" else None)  # padding hides it, so AWQ's default
    return [Declared(settings.source, integer_type(bits, signed=False), group, variant=version)]


_INTEGERS = Convention(_fit, "qweight", "scales", (DataType.Int32,), FLOATS, needs=(ZEROS,))

AWQ = StackLayout("awq", (_INTEGERS,), ("awq",), _declare, run_time_step=gptqmodel_step)
