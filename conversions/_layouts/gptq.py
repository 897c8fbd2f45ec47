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
from dtypes import DataType, InvalidValueError
from dtypes._internal import Message, Remedy, quote

ZEROS, _GROUPS = "qzeros", "g_idx"
_SHORTFALLS = {"gptq": 1, "gptq-v2": 0}  # what each version takes from a zero point to store it


def _bits(weight: StoredWeight) -> int:
    return 32 * weight.shape(ZEROS)[1] // max(weight.shape(weight.data)[1], 1)


def _stored_zero_points(weight: StoredWeight) -> Array:
    element = integer_type(_bits(weight), signed=False)
    return unpack(as_bytes(weight.array(ZEROS)), element, count=weight.shape(weight.data)[1])


def _fit(
    convention: Convention, weight: StoredWeight, declared: Declared, version: str
) -> Decoding:
    data, scales = weight.shape(weight.data), weight.shape(convention.scales)
    if len(data) != 2 or len(scales) != 2 or scales[1] != data[1]:
        raise weight.misfit(convention.scales, "of shape (groups, N) beside (K * bits / 32, N)")
    (words, rows), count = data, scales[0]
    weight.check(ZEROS, (DataType.Int32,), *((count, rows * b // 32) for b in (2, 3, 4, 8)))
    bits = _bits(weight)
    element = integer_type(bits, signed=False)
    weight.check_element(element, declared.element)
    shape = (rows, 32 * words // bits)
    block = block_of(weight, convention.scales, shape, declared.block, stored=(rows, count))
    fmt = format_of(element, block, weight.scale_type(convention.scales), "zero_point")

    def parts() -> tuple[Array, Array, Array]:
        points = _stored_zero_points(weight) + _SHORTFALLS[version]
        points &= (1 << bits) - 1  # a zero point of 0, less 1, wrapped around
        return as_bytes(weight.array(weight.data).T), weight.array(convention.scales).T, points.T

    return grouped_decoding(weight, fmt, shape, _GROUPS, parts)


def _dynamic_rules(settings: Settings) -> PatternIndex[str]:
    """GPTQModel maps patterns to other settings, or with "-:" before them to none."""
    return PatternIndex(
        (regex(rule[2:] if rule.startswith(("+:", "-:")) else rule, settings), rule)
        for rule in settings.child("dynamic").values
    )


def _layer_settings(settings: Settings, layer: str) -> Settings | None:
    """The settings with what the first rule for that layer changes, or None if it is left out."""
    if not (rules := settings.cached(_dynamic_rules).matching(layer)):
        return settings
    if rules[0].startswith("-:"):
        return None
    own = settings.child("dynamic").child(rules[0])
    return Settings(settings.source, {**settings.values, **own.values})


def _declare(settings: Settings, layer: str, version: str) -> list[Declared]:
    stated = settings.word("checkpoint_format") or settings.word("format") or "gptq"
    stated = "marlin" if settings.get("is_marlin_format", bool) else stated
    if (labelled := stated.replace("_", "-")) not in _SHORTFALLS:
        raise settings.undecodable(f"in GPTQ's format {quote(stated)}")
    if labelled != version or not (own := _layer_settings(settings, layer)):
        return []
    bits = own.get("bits", int)
    element = None if bits is None else integer_type(bits, signed=False)
    return [Declared(settings.source, element, own.group_size("group_size"))]


def _check_label(settings: Settings, weight: StoredWeight, version: str) -> None:
    """Every zero point of a symmetric weight is the middle code, so they show its true version."""
    if not ((own := _layer_settings(settings, weight.layer)) and own.get("sym", bool)):
        return
    stored, middle = _stored_zero_points(weight), 1 << _bits(weight) - 1
    fitting = [name for name, less in _SHORTFALLS.items() if (stored == middle - less).all()]
    if version in fitting:
        return
    problem = (
        f"{settings.source} says that it is symmetric {version}, whose zero points are all stored "
        f"as {middle - _SHORTFALLS[version]}, but {weight.parts[ZEROS].name!r} has others; "
    )
    if fitting:
        raise InvalidValueError(Message(problem, "they fit ", Remedy("layout", fitting[0])))
    first, second = (Remedy("layout", name) for name in _SHORTFALLS)
    advice = Message(
        "they are symmetric in neither version, so decide with ", first, " or ", second
    )
    raise InvalidValueError(Message(problem, advice))


def gptqmodel_step(settings: Settings) -> str | None:
    """GPTQModel folds most of a rotation into the weights, but not that of down_proj's input."""
    if settings.values.get("rotation"):
        return "a rotation that transforms activations"
    if settings.values.get("adapter"):
        return "an adapter that adds a low-rank correction"
    return None


def _layout(version: str) -> StackLayout:
    fit = partial(_fit, version=version)
    convention = Convention(
        fit, "qweight", "scales", (DataType.Int32,), FLOATS, needs=(ZEROS,), may_have=(_GROUPS,)
    )
    return StackLayout(
        version,
        (convention,),
        methods=("gptq",),
        declare=partial(_declare, version=version),
        check_label=partial(_check_label, version=version),
        run_time_step=gptqmodel_step,
    )


GPTQ, GPTQ_V2 = map(_layout, _SHORTFALLS)
