"""`explain` and `assert_matches`: compare with the true codec, then search for a cause."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conversions._arrays.inputs import as_array, as_bits
from conversions._blocks.format import BlockFormat
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.quantizer import PER_MATRIX, quantize
from conversions._blocks.swizzles import SWIZZLES
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import encode
from conversions._cast.complex_parts import IMAGINARY_SEED
from conversions._cast.plan import ORDERS, Array, container
from conversions._cast.randomness import Randomness
from conversions._layouts.torchao import as_block_tensor
from conversions.testing._casts.arranged import GivenValues, Inputs
from conversions.testing._casts.causes import TABLE, Scene
from conversions.testing._casts.differences import ComparedPart, global_part
from conversions.testing._casts.kernel import ImaginedKernel
from conversions.testing._casts.output import Output
from conversions.testing._casts.points import block_or_layout
from conversions.testing._casts.reading import Picks, Reading, Stream, runs, split
from conversions.testing._casts.search import Search
from conversions.testing._casts.stacks import explain_stack, has_several_global_scales
from conversions.testing._casts.tails import find_garbage
from conversions.testing._casts.trial import Trial, differing
from conversions.testing._casts.ulps import is_nan, parts
from conversions.testing._verdict.cause import Cause
from conversions.testing._verdict.report import Diagnosis, Explanation, diagnosis_of
from dtypes import (
    ElementLayout,
    FloatFormat,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
)
from dtypes._internal import Message, Remedy, check_choice, check_flag

_WITNESS_CHUNKS = 4  # whose mismatches join the first sample
_SHARED = ("rounding", "seed", "offset", "random_bits", "engine")
_PARTS = ("scales", "zero_points", "offsets")
_ENCODE_OPTIONS = ("saturate", "nan", "flush_subnormals", "wrap", *_SHARED)
_QUANTIZE_OPTIONS = ("axis", "scale_rule", "recipe", "global_scale", *_PARTS, *_SHARED)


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


def _random_bits(
    shape: tuple[int, ...], options: dict[str, Any], is_complex: bool
) -> Callable[[Array], Array] | None:
    """Gives the 32 random bits of values, or of their parts, if the options fix them."""
    seed, offset, given = options.get("seed"), options.get("offset", 0), options.get("random_bits")
    if seed is None and given is None:
        return None
    source = Randomness.checked("stochastic", seed, offset, given).broadcast_to(shape)

    def bits(positions: Array) -> Array:
        values, is_imaginary = split(positions, 1 + is_complex)
        if not is_complex:
            return source.at(values)
        imaginary = source._replace(seed=source.seed ^ IMAGINARY_SEED)
        return np.where(is_imaginary, imaginary.at(values), source.at(values))

    return bits


def _expected_kernel(
    truth: Array | BlockTensor, lane: ElementLayout, options: dict[str, Any]
) -> ImaginedKernel:
    kernel = ImaginedKernel(
        lane=lane.lane_dtype,
        rounding=options.get("rounding", "nearest_even"),
        saturate=bool(options.get("saturate")),
        wraps="exactly" if options.get("wrap") else None,
        nan=options.get("nan", "raise"),
        flush_subnormals=options.get("flush_subnormals", False),
    )
    if not isinstance(truth, BlockTensor):
        return kernel
    return kernel._replace(
        block=truth.format,
        axis=truth.axis - max(len(truth.shape), 1),
        saturate=True,
        recipe=plan_quantize(
            truth.format,
            scale_rule=options.get("scale_rule"),
            recipe=options.get("recipe"),
            rounding=options.get("rounding", "nearest_even"),
        ).recipe,
        given_parts=tuple(
            as_bits(getattr(truth, name)).reshape(-1)
            for name in _PARTS
            if options.get(name) is not None
        ),
        global_scale=None
        if options.get("global_scale") is None
        else float(np.asarray(truth.global_scale).max(initial=0)),
    )


def _right_codes(truth: Array | BlockTensor) -> Callable[[Picks], Array]:
    if not isinstance(truth, BlockTensor):
        return truth.reshape(-1).__getitem__
    bits, length = element_layout(truth.format.element).lane_bits, truth.shape[-1]
    return partial(Stream(bits, truth.data.shape[-1], length).read, truth.data.reshape(-1))


def _compare(
    truth: Array | BlockTensor, trial: Trial, kernel: ImaginedKernel
) -> list[ComparedPart]:
    """Each part of the output beside the true one."""
    inputs, right, is_spoilt = trial.inputs, _right_codes(truth), None
    if isinstance(truth, BlockTensor):
        fmt, codes = number_format(truth.format.scale), as_bits(truth.scales).reshape(-1)
        is_spoilt = None if trial.exact_nan else is_nan(codes, fmt)

    def wrong_elements(picks: Picks) -> Array:
        wrong = differing(right(picks), trial.data, picks, trial.nan_format(kernel.format))
        if is_spoilt is not None and is_spoilt.any():
            wrong &= ~is_spoilt[inputs.owners(picks)]
        return wrong

    elements = ComparedPart(
        *("element", kernel.format, inputs.shape, right, trial.data.codes, wrong_elements),
        inputs=inputs.values,
        is_scaled=kernel.block is not None,
    )
    if not isinstance(truth, BlockTensor):
        return [elements]

    def beside(name: str, fmt: NumberFormat, seen: Reading) -> ComparedPart:
        right = as_bits(getattr(truth, name)).reshape(-1)

        def wrong(picks: Picks) -> Array:
            found = differing(right[picks], seen, picks, trial.nan_format(fmt))
            return found if name == "scales" or is_spoilt is None else found & ~is_spoilt[picks]

        return ComparedPart(
            *(name.removesuffix("s"), fmt, truth.scales.shape, right.__getitem__, seen.codes),
            wrong=wrong,
            inputs=lambda picks: np.abs(inputs.statistics(kernel, picks)).max(axis=0),
        )

    compared = [elements, *(beside(name, *part) for name, part in trial.parts.items())]
    stored, divides = trial.output.global_scale, trial.output.global_divides
    is_right = np.all(stored == truth.global_scale) and divides in (None, truth.global_divides)
    if isinstance(truth.global_scale, np.float32) and stored is not None and not is_right:
        compared.append(global_part(float(truth.global_scale), stored, inputs.largest(kernel)))
    return compared


def _counted(part: ComparedPart) -> str:
    if part.name == "global_scale":
        return "the global scale"
    noun = "value" if part.name == "element" else part.noun
    return f"{part.count:,} of {part.size:,} {noun}{'s' * (part.size != 1)}"


def _summary(name: str, compared: list[ComparedPart], dirt: str) -> str:
    wrong = [_counted(part) for part in compared if part.count]
    wrong += ["the padding"] * bool(dirt)
    right = [f"{part.noun}s" for part in compared if not part.count]
    total = sum(part.count for part in compared) + bool(dirt)
    listed = " and ".join(filter(None, [", ".join(wrong[:-1]), wrong[-1]]))
    rest = f" The {' and '.join(right)} are right." if right else ""
    return f"{name}: {listed} {'differs' if total == 1 else 'differ'}.{rest}"


def _has_subnormals(truth: Array | BlockTensor, fmt: NumberFormat, size: int) -> bool:
    if not isinstance(fmt, FloatFormat):
        return False
    right, mask = _right_codes(truth), (1 << fmt.bits - fmt.signed) - 1
    magnitudes = (right(run) & mask for run in runs(size))
    return any(((each > 0) & (each < 1 << fmt.mantissa_bits)).any() for each in magnitudes)


def _garbage(compared: list[ComparedPart], inputs: Inputs) -> tuple[Diagnosis, ...]:
    """The last resort, which has no model: a tail that holds anything at all."""
    elements, *others = (part for part in compared if part.count or part.name == "element")
    for length in dict.fromkeys([elements.size, elements.shape[-1]] if elements.count else []):
        if (start := find_garbage(elements, length)) is None:
            continue
        # The first values of a tail may be right by chance, so one block before it is let pass.
        block = inputs.owners(np.array([start]))[0] - 1 if others else 0
        if all(part.shape and next(part.positions())[0] >= block for part in others):
            where = "from flat index" if length == elements.size else "in each row, from column"
            story = (
                f"The end was never written, and holds what was in memory: {where} {start} "
                "on, the bits have nothing to do with the values. Check the grid size, the loop "
                "bounds and the strides."
            )
            return (Diagnosis(("unwritten_tail",), (story,), {}, False),)
    return ()


def _candidates(search: Search, truth: Array | BlockTensor) -> list[Cause]:
    output, shape = search.output, search.values.shape
    try:
        width = output.forms(shape)[0].width
    except InvalidValueError:  # rows of the transpose are padded to another size
        width = output.layout.lane_bits
    kernel = search.expected
    has_subnormals = _has_subnormals(truth, kernel.format, search.values.size)
    scene = Scene(kernel, Inputs(search.given, kernel), output, width, has_subnormals)
    return [cause for variants in TABLE for cause in variants(scene) if search.values.size]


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
    if passed := sum(part.unequal - part.count for part in compared):
        what = "in the bits of a NaN" + " or under a NaN scale" * bool(kernel.block)
        ignored = f"Differences {what} were ignored ({passed:,}); "
        notes.append(Message(ignored, Remedy("exact_nan", True), " counts them."))
    return notes


def _examine(search: Search, truth: Array | BlockTensor, name: str) -> Explanation:
    count = search.values.size
    try:
        trial = search.trial(search.expected)
    except InvalidValueError as error:
        diagnoses = tuple(map(diagnosis_of, search.run(_candidates(search, truth))))
        if not search.could_read:
            raise
        return Explanation(name, False, count, None, f"{name}: {error}.", diagnoses=diagnoses)

    compared = _compare(truth, trial, search.expected)
    faulty = [part for part in compared if part.count]
    if not (faulty or trial.data.dirt):
        summary = f"{name}: the bits are right ({count:,} value{'s' * (count != 1)})."
        return Explanation(
            name, True, count, 0, summary, notes=tuple(_allowances(search, compared))
        )

    for positions in compared[0].positions(_WITNESS_CHUNKS):
        search.add_witnesses(positions)
    candidates = _candidates(search, truth)
    diagnoses, notes = tuple(map(diagnosis_of, search.run(candidates))), []
    # A few wrong zeros at the end fit a tail whatever made them, so they get clues too.
    is_slight = compared[0].count < 4 and all("unwritten_tail" in d.causes for d in diagnoses)
    if is_slight or not diagnoses:
        notes = [clue for part in faulty for clue in part.clues()]
        notes += _allowances(search, compared)
    diagnoses = diagnoses or _garbage(compared, trial.inputs)
    if not diagnoses and (near := search.closest(candidates)):
        lead = f"{near.name} accounts for most of the differences, and may be one of several faults"
        notes.insert(0, f"{lead}. {near.description}")
    notes += _assumptions(search)
    notes += [f"{trial.data.dirt} It should be zero."] * bool(trial.data.dirt)
    return Explanation(
        *(name, False, count, compared[0].count),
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
            array or tensor of the type. For a block format, a BlockTensor, or `(data, scales)`
            followed by any zero points, offsets or global scale. Each array may be flat.
        dtype: The type or block format that the kernel should write.
        packed: Whether the output is packed or has one code an item. By default its size tells.
        order: The expected order of packed codes in a byte, as in `pack`.
        scale_layout: The expected swizzle of the scales, as in `swizzle`.
        exact_nan: Compare NaNs' signs and payloads too, and the elements under a NaN scale.
        expected_options: Those of `encode`, or of `quantize` for a block format.
    """
    observed = as_block_tensor(observed)
    target, array = block_or_layout(dtype), np.atleast_1d(as_array(values, "values"))
    _check_options(target, expected_options)
    exact_nan = check_flag(exact_nan, "exact_nan")
    packed = None if packed is None else check_flag(packed, "packed")
    truth: Array | BlockTensor
    if isinstance(target, BlockFormat):
        block, layout = target, element_layout(target.element)
        is_derived = target.has_global_scale and expected_options.get("global_scale") is None
        if is_derived and has_several_global_scales(observed):
            expected_options["global_scale"] = PER_MATRIX
        truth = quantize(array, target, **expected_options)
        if isinstance(truth.global_scale, np.ndarray) and array.size:
            expected_options.update(
                dtype=target, packed=packed, order=order, scale_layout=scale_layout
            )
            one = partial(explain, exact_nan=exact_nan)
            return explain_stack(one, array, observed, truth, expected_options)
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
        return _examine(
            Search(GivenValues(array, bits), output, kernel, exact_nan), truth, target.name
        )


def assert_matches(values: object, observed: object, dtype: Spec, **expected_options: Any) -> None:
    """Raise an AssertionError with the report of `explain`, unless the bits are right."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = explain(values, observed, dtype, **expected_options)
    if not result.matches:
        raise AssertionError(str(result))
