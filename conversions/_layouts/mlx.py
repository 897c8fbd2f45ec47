"""Apple's MLX: rows of uint32 words, as integers with a scale and a bias, or as MX floats."""

from dataclasses import replace

import numpy as np

from conversions._arrays import narrow, widen
from conversions._layouts.block_sizes import format_of, integer_type, needs_config
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import fit_rows
from conversions._layouts.stack_layout import Convention, Declared, Decoding, StackLayout
from conversions._layouts.stored import FLOATS, StoredWeight
from dtypes import DataType, IntFormat, InvalidValueError, NumberFormat, number_format
from dtypes._internal import quote

_BIASES, _AMAX = "biases", "global_scale"
_WIDTHS, _GROUPS = (2, 3, 4, 5, 6, 8), (32, 64, 128)
_MODES = {"mxfp4": (DataType.FP4, 32), "mxfp8": (DataType.FP8, 32), "nvfp4": (DataType.FP4, 16)}
_LARGEST_NVFP4 = 6 * 448  # the largest NVFP4 element times the largest scale


def _from_shapes(weight: StoredWeight, scales: str) -> tuple[DataType | NumberFormat, int]:
    """The element and the group's size. The shapes show only how many bits a whole group has."""
    words, groups = (weight.shape(suffix)[-1:] or (0,) for suffix in (weight.data, scales))
    fits = [(b, g) for b in _WIDTHS for g in _GROUPS if b * g * groups[0] == 32 * words[0]]
    if not fits:
        raise weight.misfit(scales, "one scale for each 32, 64 or 128 values")
    if len(fits) > 1:
        choices = " and ".join(f"{bits} bits in groups of {group}" for bits, group in fits)
        raise needs_config(f"{choices} fit alike")
    return integer_type(fits[0][0], signed=False), fits[0][1]


def _fit_affine(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    element, block = declared.element, declared.block
    if element is None or block is None:
        element, block = _from_shapes(weight, convention.scales)
    if not isinstance(number_format(element), IntFormat):
        raise InvalidValueError(f"{element.name} has no biases, but {weight.parts[_BIASES]}")
    scale, shape = weight.scale_type(convention.scales), weight.values_shape(element)
    fmt = format_of(element, block, scale, "offset")
    for suffix in (convention.scales, _BIASES):
        weight.check(suffix, (scale,), fmt.scales_shape(shape))

    def build() -> TensorParts:
        scales, biases = weight.array(convention.scales), weight.array(_BIASES)
        return TensorParts(weight.packed_rows(), scales, fmt, shape, offsets=biases)

    return Decoding(fmt, shape, build)


def _fit_floats(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    if _AMAX not in weight.parts:
        return fit_rows(convention, weight, declared)
    # MLX stores the tensor's largest magnitude, from which the global scale follows.
    weight.check(_AMAX, FLOATS)
    scale = narrow(widen(np.ravel(weight.floats(_AMAX))) / _LARGEST_NVFP4)
    weight = weight.with_arrays({_AMAX: scale})
    return fit_rows(replace(convention, global_scale=_AMAX), weight, declared)


def _declare(settings: Settings, layer: str) -> list[Declared]:
    own = settings.values.get(layer)
    if own is False:
        return []
    settings = settings.child(layer) if isinstance(own, dict) else settings
    mode = settings.word("mode") or "affine"
    if mode in _MODES:
        return [Declared(settings.source, *_MODES[mode])]
    if mode != "affine":
        raise settings.undecodable(f"in MLX's mode {quote(mode)}")
    element = integer_type(settings.get("bits", int) or 4, signed=False)
    return [Declared(settings.source, element, settings.get("group_size", int) or 64)]


_AFFINE = Convention(_fit_affine, "weight", "scales", (DataType.UInt32,), FLOATS, needs=(_BIASES,))
_MXFP4 = Convention(
    _fit_floats, "weight", "scales", (DataType.UInt32,), (DataType.UInt8,), format="mxfp4"
)
_MXFP8 = replace(_MXFP4, format="mxfp8_e4m3")
_NVFP4 = replace(_MXFP4, format="nvfp4", may_have=(_AMAX,))

MLX = StackLayout(
    "mlx", (_AFFINE, _MXFP4, _MXFP8, _NVFP4), methods=("mlx",), declare=_declare, misread_nan=()
)
