"""GPTQ: integers packed down the columns of a K x N matrix, perhaps in activation order."""

from functools import partial

from conversions._arrays import Array
from conversions._cast.codec import unpack
from conversions._layouts.block_sizes import block_of, format_of, integer_type
from conversions._layouts.name_patterns import PatternIndex, regex
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import grouped_decoding
from conversions._layouts.stack_layout import Convention, Declared, Decoding, StackLayout
from conversions._layouts.stored import FLOATS, StoredWeight, as_bytes
from dtypes import DataType
from dtypes._internal import quote

ZEROS, _GROUPS = "qzeros", "g_idx"
_VERSIONS = ("gptq", "gptq_v2")


def _fit(
    convention: Convention, weight: StoredWeight, declared: Declared, shortfall: int
) -> Decoding:
    """`shortfall` is what each stored zero point lacks: 1 in the first format, and 0 in v2."""
    data, scales, zeros = map(weight.shape, (weight.data, convention.scales, ZEROS))
    if len(data) != 2 or len(scales) != 2 or scales[1] != data[1]:
        raise weight.misfit(convention.scales, "of shape (groups, N) beside (K * bits / 32, N)")
    (words, rows), count = data, scales[0]
    weight.check(ZEROS, (DataType.Int32,), *((count, rows * b // 32) for b in (2, 3, 4, 8)))
    bits = 32 * zeros[1] // max(rows, 1)
    element = integer_type(bits, signed=False)
    weight.check_element(element, declared.element)
    shape = (rows, 32 * words // bits)
    block = block_of(weight, convention.scales, shape, declared.block, stored=(rows, count))
    fmt = format_of(element, block, weight.scale_type(convention.scales), "zero_point")

    def parts() -> tuple[Array, Array, Array]:
        points = unpack(as_bytes(weight.array(ZEROS)), element, count=rows) + shortfall
        points &= (1 << bits) - 1  # a zero point of 0, less 1, wrapped around
        return as_bytes(weight.array(weight.data).T), weight.array(convention.scales).T, points.T

    return grouped_decoding(weight, fmt, shape, _GROUPS, parts)


def _dynamic_rules(settings: Settings) -> PatternIndex[str]:
    """GPTQModel maps patterns to other settings, or with "-:" before them to none."""
    return PatternIndex(
        (regex(rule[2:] if rule.startswith(("+:", "-:")) else rule, settings), rule)
        for rule in settings.child("dynamic").values
    )


def _declare(settings: Settings, layer: str, version: str) -> list[Declared]:
    stated = settings.word("checkpoint_format") or settings.word("format") or "gptq"
    stated = "marlin" if settings.get("is_marlin_format", bool) else stated
    if stated not in _VERSIONS:
        raise settings.undecodable(f"in GPTQ's format {quote(stated)}")
    if rules := settings.cached(_dynamic_rules).matching(layer):
        if rules[0].startswith("-:"):
            return []
        own = settings.child("dynamic").child(rules[0])
        settings = Settings(settings.source, {**settings.values, **own.values})
    bits = settings.get("bits", int)
    element = None if bits is None else integer_type(bits, signed=False)
    declared = Declared(settings.source, element, settings.group_size("group_size"))
    return [declared] if stated == version else []


def _layout(version: str, shortfall: int) -> StackLayout:
    fit = partial(_fit, shortfall=shortfall)
    convention = Convention(
        fit, "qweight", "scales", (DataType.Int32,), FLOATS, needs=(ZEROS,), may_have=(_GROUPS,)
    )
    declare = partial(_declare, version=version)
    return StackLayout(version.replace("_", "-"), (convention,), ("gptq",), declare)


GPTQ, GPTQ_V2 = _layout("gptq", shortfall=1), _layout("gptq_v2", shortfall=0)
