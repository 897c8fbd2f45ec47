"""Apple's MLX: rows of uint32 words, as integers with a scale and a bias, or as MX floats."""

from dataclasses import replace

import numpy as np

from conversions._blocks.floats import narrow, widen
from conversions._blocks.tensor import BlockTensor
from conversions._layouts.block_sizes import STATE_IT, format_of, integers
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import fit_rows, packed_rows, rows_of, scale_type
from conversions._layouts.stack_layout import (
    FLOATS,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
    undecodable,
)
from dtypes import DataType, IntFormat, InvalidValueError, number_format
from dtypes._internal import Message, quote

_BIASES, _AMAX = "biases", "global_scale"
_WIDTHS, _GROUPS = (2, 3, 4, 5, 6, 8), (32, 64, 128)
_MODES = {"mxfp4": (DataType.FP4, 32), "mxfp8": (DataType.FP8, 32), "nvfp4": (DataType.FP4, 16)}
_SPAN = 6 * 448  # the largest NVFP4 element times the largest scale


def _guessed(weight: StoredWeight, scales: str) -> Declared:
    """The shapes show only the bits of a group, not how they divide into elements."""
    words, groups = (weight.shape(suffix)[-1:] or (0,) for suffix in (weight.data, scales))
    fits = [(b, g) for b in _WIDTHS for g in _GROUPS if b * g * groups[0] == 32 * words[0]]
    if not fits:
        raise weight.misfit(scales, "one scale for each 32, 64 or 128 values")
    if len(fits) > 1:
        choices = " and ".join(f"{bits} bits in groups of {group}" for bits, group in fits)
        raise InvalidValueError(
            Message(f"{choices} fit alike, and decode differently; decide with ", STATE_IT)
        )
    return Declared(element=integers(fits[0][0], signed=False), block=fits[0][1])


def _fit_affine(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    _, element, block, *_ = declared if declared.element else _guessed(weight, convention.scales)
    assert element is not None
    assert block is not None
    if not isinstance(number_format(element), IntFormat):
        raise InvalidValueError(f"{element.name} has no biases, but {weight.parts[_BIASES]}")
    scale, shape = scale_type(weight, convention.scales), rows_of(weight, element)
    fmt = format_of(element, block, scale, "offset")
    for suffix in (convention.scales, _BIASES):
        weight.check(suffix, (scale,), fmt.scales_shape(shape))

    def build() -> BlockTensor:
        scales, biases = weight.array(convention.scales), weight.array(_BIASES)
        return BlockTensor(packed_rows(weight), scales, fmt, shape, offsets=biases)

    return Decoding(fmt, shape, build)


def _fit_floats(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    if _AMAX not in weight.parts:
        return fit_rows(convention, weight, declared)
    # MLX stores the tensor's largest magnitude, from which the global scale follows.
    weight.check(_AMAX, FLOATS)
    scale = narrow(widen(np.ravel(weight.floats(_AMAX))) / _SPAN)
    parts = {**weight.parts, _AMAX: weight.parts[_AMAX]._replace(read=lambda: scale)}
    return fit_rows(replace(convention, global_scale=_AMAX), replace(weight, parts=parts), declared)


def _declare(settings: Settings, layer: str) -> list[Declared]:
    own = settings.values.get(layer)
    if own is False:
        return []
    settings = settings.child(layer) if isinstance(own, dict) else settings
    mode = settings.word("mode") or "affine"
    if mode in _MODES:
        return [Declared(settings.source, *_MODES[mode])]
    if mode != "affine":
        raise undecodable(settings.source, f"in MLX's mode {quote(mode)}")
    element = integers(settings.get("bits", int) or 4, signed=False)
    return [Declared(settings.source, element, settings.get("group_size", int) or 64)]


AFFINE = Convention(
    _fit_affine,
    data="weight",
    scales="scales",
    data_types=(DataType.UInt32,),
    scale_types=FLOATS,
    needs=(_BIASES,),
)
_MXFP4 = replace(AFFINE, fit=_fit_floats, scale_types=(DataType.UInt8,), needs=(), format="mxfp4")

MLX = StackLayout(
    "mlx",
    (
        *(AFFINE, _MXFP4, replace(_MXFP4, format="mxfp8_e4m3")),
        replace(_MXFP4, format="nvfp4", may_have=(_AMAX,)),
    ),
    methods=("mlx",),
    declare=_declare,
)
