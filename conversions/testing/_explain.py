"""`explain` and `assert_matches`: compare with the true codec, then search for a cause."""

from typing import Any

import numpy as np

from conversions._blocks.format import BlockFormat, chosen_recipe
from conversions._blocks.quantizer import quantize
from conversions._blocks.swizzles import SWIZZLES
from conversions._blocks.tensor import BlockTensor
from conversions._codec import encode
from conversions._complex import IMAGINARY_SEED
from conversions._inputs import as_array, as_bits
from conversions._numpy.random import draw
from conversions._options import randomness, spread_bits, top_bits
from conversions._plans import ORDERS, Array, container
from conversions.testing._causes import TABLE, Scene
from conversions.testing._differences import ComparedPart, global_part
from conversions.testing._kernel import ImaginedKernel
from conversions.testing._output import Output
from conversions.testing._points import block_or_layout
from conversions.testing._report import Diagnosis, Explanation
from conversions.testing._search import Fit, Search
from conversions.testing._trial import Trial, differing
from conversions.testing._ulps import is_nan, parts
from dtypes import (
    ElementLayout,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    element_layout,
    number_format,
)
from dtypes._internal import Message, Remedy, check_choice, check_flag

_SHARED = ("rounding", "seed", "offset", "random_bits", "engine")
_ENCODE_OPTIONS = ("saturate", "nan", *_SHARED)
_QUANTIZE_OPTIONS = ("axis", "scale_rule", "recipe", "global_scale", *_SHARED)


def _check_options(target: BlockFormat | ElementLayout, options: dict[str, Any]) -> None:
    known = _QUANTIZE_OPTIONS if isinstance(target, BlockFormat) else _ENCODE_OPTIONS
    if unknown := [name for name in options if name not in known]:
        raise InvalidTypeError(
            f"{target.name} has no option {unknown[0]!r}; it takes {', '.join(known)}"
        )
    is_fixed = options.get("seed") is not None or options.get("random_bits") is not None
    if options.get("rounding") == "stochastic" and not is_fixed:
        seed = Remedy("seed", words="seed or random_bits")
        raise InvalidValueError(
            Message("stochastic rounding has no expected bits without the kernel's ", seed)
        )


def _random_bits(shape: tuple[int, ...], options: dict[str, Any], is_complex: bool) -> Array | None:
    """The 32 random bits of each value, or of each part, if the options fix them."""
    seed, offset, given = options.get("seed"), options.get("offset", 0), options.get("random_bits")
    if seed is None and given is None:
        return None
    source = spread_bits(randomness("stochastic", seed, offset, given), shape)
    if source.bits is None:
        indices = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape) + np.uint64(offset)
        seeds = (source.seed, source.seed ^ IMAGINARY_SEED)[: 1 + is_complex]
        bits = [draw(one, indices) for one in seeds]
    else:
        bits = [top_bits(source.bits)] * (1 + is_complex)
    return np.stack(bits, axis=-1).reshape(*shape[:-1], -1)


def _expected_kernel(
    truth: Array | BlockTensor, lane: ElementLayout, options: dict[str, Any]
) -> ImaginedKernel:
    kernel = ImaginedKernel(
        lane=lane.lane_dtype,
        rounding=options.get("rounding", "nearest_even"),
        saturate=bool(options.get("saturate")),
        nan=options.get("nan", "raise"),
    )
    if not isinstance(truth, BlockTensor):
        return kernel
    return kernel._replace(
        block=truth.format,
        axis=truth.axis - max(len(truth.shape), 1),
        saturate=True,
        recipe=chosen_recipe(truth.format, options.get("scale_rule"), options.get("recipe")),
        global_scale=None
        if options.get("global_scale") is None
        else float(truth.global_scale or 0),
    )


def _compare(
    truth: Array | BlockTensor, codes: Array, trial: Trial, kernel: ImaginedKernel
) -> list[ComparedPart]:
    """Each part of the output beside the true one."""
    inputs, everywhere = trial.inputs, slice(None)
    wrong = differing(codes, trial.data, everywhere, trial.nan_format(kernel.format))
    elements = ComparedPart(
        *("element", kernel.format, inputs.shape, codes, trial.data.codes, wrong),
        inputs=lambda picks: inputs.values[picks],
        is_scaled=kernel.block is not None,
    )
    if not (isinstance(truth, BlockTensor) and trial.scales):
        return [elements]

    fmt, codes = number_format(truth.format.scale), as_bits(truth.scales).reshape(-1)
    if not trial.exact_nan and (spoilt := is_nan(codes, fmt)).any():
        elements.wrong &= ~spoilt[inputs.owners]
    wrong = differing(codes, trial.scales, everywhere, trial.nan_format(fmt))
    scales = ComparedPart(
        *("scale", fmt, truth.scales.shape, codes, trial.scales.codes, wrong),
        inputs=lambda picks: inputs.statistics[0][picks],
    )
    stored, divides = trial.output.global_scale, trial.output.global_divides
    if truth.global_scale is None or stored is None:
        return [elements, scales]
    if stored == truth.global_scale and divides in (None, truth.global_divides):
        return [elements, scales]
    return [elements, scales, global_part(float(truth.global_scale), stored, inputs.largest)]


def _counted(part: ComparedPart) -> str:
    if part.name == "global_scale":
        return "the global scale"
    noun = "value" if part.name == "element" else "scale"
    return f"{part.positions.size:,} of {part.wrong.size:,} {noun}{'s' * (part.wrong.size != 1)}"


def _summary(name: str, compared: list[ComparedPart], dirt: str) -> str:
    wrong = [_counted(part) for part in compared if part.positions.size]
    wrong += ["the padding"] * bool(dirt)
    right = [f"{part.name}s" for part in compared if not part.positions.size]
    total = sum(part.positions.size for part in compared) + bool(dirt)
    listed = " and ".join(filter(None, [", ".join(wrong[:-1]), wrong[-1]]))
    rest = f" The {' and '.join(right)} are right." if right else ""
    return f"{name}: {listed} {'differs' if total == 1 else 'differ'}.{rest}"


def _diagnosis(fit: Fit) -> Diagnosis:
    return Diagnosis(
        causes=tuple(cause.name for cause in fit.causes),
        descriptions=tuple(
            " ".join([cause.story, *fit.remarks]) if "tail" in cause.changes else cause.story
            for cause in fit.causes
        ),
        options={
            key: value for cause in fit.causes for key, value in (cause.options or {}).items()
        },
        complete=all(cause.options for cause in fit.causes),
    )


def _diagnose(search: Search, codes: Array) -> tuple[Diagnosis, ...]:
    output, shape = search.output, search.values.shape
    try:
        width = output.forms(shape)[0].width
    except InvalidValueError:  # rows of the transpose are padded to another size
        width = output.layout.lane_bits
    scene = Scene(search.expected, search.inputs(search.expected), output, width, codes)
    causes = [cause for variants in TABLE for cause in variants(scene)]
    return tuple(map(_diagnosis, search.run(causes if search.values.size else [])))


def _assumptions(search: Search) -> list[str]:
    """How the output was read, if the user may have meant something else."""
    output, shape = search.output, search.values.shape
    width, *others = dict.fromkeys(form.width for form in output.forms(shape))
    if others and shape[-1] > 1:
        how = "packed data" if width % 8 else "one code an item"
        other = Remedy("packed", not width % 8)
        return [Message(f"The output was read as {how}; if that is wrong, pass ", other, ".")]
    return []


def _allowances(search: Search, compared: list[ComparedPart]) -> list[str]:
    """What was let pass."""
    notes: list[str] = []
    kernel = search.expected
    has_own_scale = kernel.block and kernel.block.has_global_scale and kernel.global_scale is None
    if has_own_scale and search.output.global_scale is None:
        remedy = Remedy("global_scale", words="(data, scales, global_scale)")
        notes.append(Message("The global scale was not checked; pass ", remedy, "."))
    unequal = sum(np.count_nonzero(part.expected != part.observed) for part in compared)
    if passed := unequal - sum(np.count_nonzero(part.wrong) for part in compared):
        what = "in the bits of a NaN" + " or under a NaN scale" * bool(kernel.block)
        ignored = f"Differences {what} were ignored ({passed:,}); "
        notes.append(Message(ignored, Remedy("exact_nan", True), " counts them."))
    return notes


def _examine(search: Search, truth: Array | BlockTensor, name: str) -> Explanation:
    count = search.values.size
    codes = (truth.codes() if isinstance(truth, BlockTensor) else truth).reshape(-1)
    try:
        trial = search.trial(search.expected)
    except InvalidValueError as error:
        diagnoses = _diagnose(search, codes)
        if not search.could_read:
            raise
        return Explanation(name, False, count, None, f"{name}: {error}.", diagnoses=diagnoses)

    compared = _compare(truth, codes, trial, search.expected)
    faulty = [part for part in compared if part.positions.size]
    if not (faulty or trial.data.dirt):
        summary = f"{name}: the bits are right ({count:,} value{'s' * (count != 1)})."
        return Explanation(
            name, True, count, 0, summary, notes=tuple(_allowances(search, compared))
        )

    search.add_witnesses(compared[0].positions)
    diagnoses, notes = _diagnose(search, codes), []
    # A few wrong zeros at the end fit a tail whatever made them, so they get clues too.
    is_slight = compared[0].positions.size < 4 and all(
        "unwritten_tail" in d.causes for d in diagnoses
    )
    if is_slight or not diagnoses:
        notes = [clue for part in faulty for clue in part.clues()]
        notes += _allowances(search, compared)
    notes += _assumptions(search)
    notes += [f"{trial.data.dirt} It should be zero."] * bool(trial.data.dirt)
    return Explanation(
        *(name, False, count, compared[0].positions.size),
        summary=_summary(name, compared, trial.data.dirt),
        differences=tuple(item for part in faulty for item in part.differences()),
        diagnoses=diagnoses,
        notes=tuple(notes),
        _table=tuple(line for part in faulty for line in ["", *part.table()])[1:],
    )


def explain(
    values: object,
    observed: object,
    dtype: Spec,
    *,
    packed: bool | None = None,
    order: str = "low_first",
    scale_layout: str | None = None,
    exact_nan: bool = False,
    **expected_options: Any,
) -> Explanation:
    """Compare what a kernel wrote with the right bits, and name the faults that reproduce it.

    Args:
        values: The kernel's inputs.
        observed: Its output: codes or words as `encode` gives them, bytes as `pack` does, or an
            array or tensor of the type. For a block format, a BlockTensor, `(data, scales)` or
            `(data, scales, global_scale)`. Each array may be flat.
        dtype: The type or block format that the kernel should write.
        packed: Whether the output is packed or has one code an item. By default its size tells.
        order: The expected order of packed codes in a byte, as in `pack`.
        scale_layout: The expected swizzle of the scales, as in `swizzle`.
        exact_nan: Compare NaNs' signs and payloads too, and the elements under a NaN scale.
        expected_options: Those of `encode`, or of `quantize` for a block format.
    """
    target, array = block_or_layout(dtype), np.atleast_1d(as_array(values, "values"))
    _check_options(target, expected_options)
    exact_nan = check_flag(exact_nan, "exact_nan")
    packed = None if packed is None else check_flag(packed, "packed")
    truth: Array | BlockTensor
    if isinstance(target, BlockFormat):
        block, layout = target, element_layout(target.element)
        truth = quantize(array, target, **expected_options)
    else:
        block, layout = None, target
        whole = layout.dtype if layout.is_complex else layout.lane_dtype
        truth = encode(array, whole, **expected_options).view(container(layout.format.bits))
    if scale_layout is not None and not (block and number_format(block.scale).bits <= 8):
        raise InvalidValueError(f"{target.name} has no one-byte scales, so takes no scale_layout")
    kernel = _expected_kernel(truth, layout, expected_options)._replace(
        order=check_choice(order, "order", ORDERS),
        scale_layout=None
        if scale_layout is None
        else check_choice(scale_layout, "scale_layout", SWIZZLES),
    )
    bits = _random_bits(array.shape, expected_options, layout.is_complex) if array.size else None
    if layout.is_complex:
        array = parts(array if array.dtype.kind == "c" else array.astype(np.complex128))
    output = Output(observed, layout, block, array.shape, packed)
    with np.errstate(all="ignore"):
        return _examine(Search(array, bits, output, kernel, exact_nan), truth, target.name)


def assert_matches(values: object, observed: object, dtype: Spec, **expected_options: Any) -> None:
    """Raise an AssertionError with the report of `explain`, unless the bits are right."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = explain(values, observed, dtype, **expected_options)
    if not result.matches:
        raise AssertionError(str(result))
