"""GPTQ: integers packed down the columns of a K x N matrix, perhaps in activation order."""

from dataclasses import replace
from functools import partial

from conversions._cast.codec import unpack
from conversions._cast.plan import Array
from conversions._layouts.block_sizes import block_of, format_of, integers, stated_group
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import as_bytes, check_element, grouped, scale_type
from conversions._layouts.stack_layout import (
    FLOATS,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
    undecodable,
)
from dtypes import DataType
from dtypes._internal import quote

ZEROS, _GROUPS = "qzeros", "g_idx"
_VERSIONS = ("gptq", "gptq_v2")


def _fit(convention: Convention, weight: StoredWeight, declared: Declared, lag: int) -> Decoding:
    """`lag` is what the stored zero points lack: the first format keeps each of them less 1."""
    data, scales, zeros = map(weight.shape, (weight.data, convention.scales, ZEROS))
    if len(data) != 2 or len(scales) != 2 or scales[1] != data[1]:
        raise weight.misfit(convention.scales, "of shape (groups, N) beside (K * bits / 32, N)")
    (words, rows), count = data, scales[0]
    weight.check(ZEROS, (DataType.Int32,), *((count, rows * b // 32) for b in (2, 3, 4, 8)))
    bits = 32 * zeros[1] // max(rows, 1)
    check_element(weight, declared, element := integers(bits, signed=False))
    shape = (rows, 32 * words // bits)
    block = block_of(weight, convention.scales, shape, declared.block, stored=(rows, count))
    fmt = format_of(element, block, scale_type(weight, convention.scales), "zero_point")

    def parts() -> tuple[Array, Array, Array]:
        points = unpack(as_bytes(weight.array(ZEROS)), element, count=rows) + lag
        points &= (1 << bits) - 1  # a zero point of 0, less 1, wrapped around
        return as_bytes(weight.array(weight.data).T), weight.array(convention.scales).T, points.T

    return grouped(weight, fmt, shape, _GROUPS, parts)


def _declare(settings: Settings, layer: str, version: str) -> list[Declared]:
    stated = settings.word("checkpoint_format") or settings.word("format") or "gptq"
    stated = "marlin" if settings.get("is_marlin_format", bool) else stated
    if stated not in _VERSIONS:
        raise undecodable(settings.source, f"in GPTQ's format {quote(stated)}")
    # GPTQModel's `dynamic` maps patterns to other settings, or with "-:" before them to none.
    dynamic = settings.child("dynamic")
    for rule in dynamic.values:
        if settings.matches(rule[2:] if rule.startswith(("+:", "-:")) else rule, layer):
            if rule.startswith("-:"):
                return []
            settings = replace(settings, values={**settings.values, **dynamic.child(rule).values})
            break
    bits = settings.get("bits", int)
    element = None if bits is None else integers(bits, signed=False)
    declared = Declared(settings.source, element, stated_group(settings, "group_size"))
    return [declared] if stated == version else []


def _layout(version: str, lag: int) -> StackLayout:
    convention = Convention(
        partial(_fit, lag=lag),
        data="qweight",
        scales="scales",
        data_types=(DataType.Int32,),
        scale_types=FLOATS,
        needs=(ZEROS,),
        may_have=(_GROUPS,),
    )
    declare = partial(_declare, version=version)
    return StackLayout(version.replace("_", "-"), (convention,), ("gptq",), declare)


GPTQ, GPTQ_V2 = _layout("gptq", lag=1), _layout("gptq_v2", lag=0)
