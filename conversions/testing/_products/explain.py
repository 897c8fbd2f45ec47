"""`explain_matmul` and `assert_matmul`: recognize the arithmetic, or else judge the error."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from conversions._cast.plan import Array
from conversions.arithmetic._matmul.operands import read_stored, real_values
from conversions.testing._casts.causes import Cause
from conversions.testing._products.causes import accumulator_cause
from conversions.testing._products.envelopes import Envelope, each_output, rms
from conversions.testing._products.given import GivenProduct, doubles
from conversions.testing._products.judge import Fault, Judge, worst
from conversions.testing._products.recognize import (
    SEQUENTIAL,
    Match,
    Options,
    Recognizer,
    known_units,
    run_on,
)
from conversions.testing._products.sums import rounding_error
from conversions.testing._verdict.report import Diagnosis, MatmulExplanation, paragraph
from dtypes import DataType, InvalidValueError, MatrixUnit
from dtypes._internal import Message, Remedy

_PROMOTION = 128  # as cuBLAS does for FP8
_NARROWING = ("target", "instruction", "library", "promote_every", "k_slice", "scale_order")


def _unit_name(options: Options) -> str:
    target, named = options.get("target"), options.get("instruction")
    if isinstance(named, MatrixUnit):
        return "a plain sum in rising k" if named == SEQUENTIAL else "your unit"
    return " on ".join(str(each) for each in (named, target) if each) or "the exact product"


def _schedule(options: Options) -> str:
    parts = {
        "library": "as {} runs it",
        "promote_every": "promoted every {}",
        "k_slice": "with K split into slices of {}",
        "scale_order": "with the scales in the order {}",
    }
    return ", ".join(text.format(options[name]) for name, text in parts.items() if name in options)


def _described(options: Options) -> str:
    return ", ".join(filter(None, [_unit_name(options), _schedule(options)]))


def _recognized(judge: Judge, is_quick: bool) -> Match | None:
    """The allowed arithmetic with these bits; failing that, a unit with a Half accumulator."""
    given = judge.given
    is_finite = np.isfinite(judge.excess)
    # Where the output is not the exact sum rounded, it shows how it was summed.
    recognizer = Recognizer(given, judge.observed.values, (judge.excess != 0) & is_finite)
    is_rounded = not judge.excess.any() or given.dtype in (DataType.Float, DataType.Double)
    # Thousands of schedules are not worth trying on an error that none of them can make.
    thorough = not (judge.is_far_off or (is_quick and judge.envelope is judge.strictest))
    match = recognizer.search(judge.units, thorough=thorough, exact=is_rounded)
    is_open = given.accumulator is DataType.Float and "instruction" not in given.options
    if match or not is_open or "accumulator" in given.options or judge.envelope is judge.strictest:
        return match
    if judge.may_match_by_chance:
        return None
    units = [x for x in known_units(given, DataType.Half)[0] if x.targets]
    return recognizer.search(units, thorough=False, exact=False)


def _promotion_note(judge: Judge, options: Options) -> list[str]:
    given = judge.given
    if not options.get("target") or "promote_every" in options or given.depth <= _PROMOTION:
        return []
    patch = given.patch(16 * judge.screened)
    exact = patch.of(judge.sums.exact)
    try:
        results = [run_on(patch, options | x) for x in ({}, {"promote_every": _PROMOTION})]
    except InvalidValueError:  # scales along K set the interval
        return []
    now, then = (rms(doubles(each) - exact) / (rms(exact) or 1) for each in results)
    if not then < now / 1.5:
        return []
    return [
        f"There is no promotion; promoting every {_PROMOTION} would cut the error from {now:.1e} "
        f"to {then:.1e}."
    ]


def _match_notes(judge: Judge, match: Match, options: Options) -> list[str]:
    notes, total = _promotion_note(judge, options), prod(judge.given.shape)
    if match.compared < total:
        notes.append(
            f"The bits were compared on {match.compared:,} of the {total:,} outputs, in whole rows "
            "of one matrix. The error of every output was judged."
        )
    for known in judge.units:
        is_used = known.options.items() <= match.options.items()
        is_used &= known.options.get("instruction") == match.options.get("instruction")
        twins = [*dict.fromkeys(x.name for x in known.targets if x.name != options.get("target"))]
        if is_used and twins and "library" not in options:
            notes.append(f"The same unit is in {', '.join(twins)}.")
    if others := dict.fromkeys(_described(judge.given.options | each) for each in match.others):
        hard = Remedy("matmul_inputs", words="matmul_inputs(kind='hard')")
        listed = "; ".join([*others][:4]) + "; and more" * (len(others) > 4)
        notes.append(Message(f"Others fit too: {listed}. To tell them apart, try ", hard, "."))
    return notes


def _figures(judge: Judge, envelope: Envelope) -> tuple[list[float], Array]:
    """The error, the expected error and the bound; and each output's error over the expected."""
    sums, values = judge.sums, judge.observed.values
    fmt = judge.given.format
    # Rounding errs by 1 / sqrt(3) of its most, on average.
    expected = each_output(
        lambda x: envelope.expected(x) + 0.58 * rounding_error(x.exact, fmt), sums
    )
    bound = each_output(lambda x: envelope.bound(x) + rounding_error(x.exact, fmt), sums)
    errors = np.abs(values - sums.exact)
    columns = [sums.exact, errors, expected, bound]
    ratios = errors / expected
    if not (is_finite := np.isfinite(errors)).all():
        columns = [each[is_finite] for each in columns]
        ratios = np.where(is_finite, ratios, np.abs(judge.excess) / expected)
    norm, *figures = map(rms, columns)
    return [figure / (norm or 1) for figure in figures], ratios.astype(np.float32)


def _table(judge: Judge, envelope: Envelope, figures: list[float], ratios: Array) -> list[str]:
    index, shape = worst(ratios), judge.given.request.result_shape
    place = tuple(map(int, np.unravel_index(np.ravel_multi_index(index, ratios.shape), shape)))
    rows = {
        "error": f"{figures[0]:.1e} (root mean square, relative to the product's)",
        "expected error": f"{figures[1]:.1e} for {envelope.story}",
        "rigorous bound": f"{figures[2]:.1e}",
        "worst output": f"{judge.observed.values[index]:.9g} for {judge.sums.exact[index]:.9g} at "
        f"{place}: {ratios[index]:.3g} times its expected error",
    }
    lines = (paragraph(text, f"  {label:16}", " " * 18) for label, text in rows.items())
    return [line for wrapped in lines for line in wrapped]


def _diagnosis(fault: Fault) -> Diagnosis:
    options = {key: value for cause in fault for key, value in (cause.options or {}).items()}
    return Diagnosis(
        causes=tuple(cause.name for cause in fault),
        descriptions=tuple(cause.story for cause in fault),
        options=options,
        complete=all(cause.options for cause in fault),
    )


def _held_to(judge: Judge) -> Envelope:
    """The arithmetic against which the error is shown: that which fits most outputs."""
    patch = judge.given.patch(1024)
    sums, errors = judge.sums.on(patch), np.abs(patch.of(judge.excess))
    fitting = (x for x in judge.envelopes if np.median(errors / x.expected(sums)) <= 1)
    return next(fitting, judge.strictest)


def _explained(given: GivenProduct, observed: Array, is_quick: bool = False) -> MatmulExplanation:
    judge = Judge(given, observed)
    match = _recognized(judge, is_quick)
    options = None if match is None else given.options | match.options
    summed_in = match.options.get("accumulator") if match else None
    is_narrow = summed_in not in (None, given.unit_accumulator)
    is_whole = bool(match and match.compared == observed.size)
    faults: list[Fault] | None = None
    if is_narrow:
        faults = [(accumulator_cause(DataType.Half, given.accumulator),)]
    elif not (is_whole or (match and judge.envelope)):
        faults = judge.faults()
        options = None  # a sample that has the bits says nothing of the rest

    notes = _match_notes(judge, match, options) if match and options else []
    if options:
        verdict = "exact" if is_whole else "statistical"
        reason = f"these are the bits of {_described(options)}"
        reason += ", with a Half accumulator" * is_narrow
    elif faults is None:
        verdict = "exact" if not judge.excess.any() else "statistical"
        reason = "every output is the exact sum, correctly rounded"
        if judge.envelope and judge.excess.any():
            reason = f"no known unit gives these bits, but they err like {judge.envelope.story}"
    elif judge.exceeds(judge.widest_bound):
        verdict, reason = "exact", "its error is beyond the rigorous bound"
    else:
        verdict, reason = "statistical", "sound arithmetic does not err like this"
    if judge.refusal:
        notes.append(f"No bits were compared, since {judge.refusal.partition('; ')[0]}.")
    elif not options and given.options.keys() & _NARROWING:
        notes.append(
            f"These are not the bits of {_described({'target': 'a known unit'} | given.options)}."
        )

    envelope = judge.envelope or _held_to(judge)
    if faults is not None:  # a fault that hides within a loose envelope would not show against it
        envelope = judge.strictest if judge.envelope else envelope
        envelope = envelope._replace(bound=judge.widest_bound)
    figures, ratios = _figures(judge, envelope)
    return MatmulExplanation(
        *(faults is None, verdict, options),
        f"The product is {'sound' if faults is None else 'not sound'}: {reason}. "
        f"The verdict is {verdict}.",
        *(figures[0], figures[1], figures[2]),
        diagnoses=tuple(map(_diagnosis, faults or [])),
        notes=tuple(notes),
        ratios=ratios.reshape(given.request.result_shape),
        _table=tuple(_table(judge, envelope, figures, ratios)),
    )


def _in_another_shape(given: GivenProduct, values: Array) -> MatmulExplanation:
    """An output of the wrong shape is an error, unless it is the right one transposed."""
    shape = given.request.result_shape
    if values.ndim > 1 and values.mT.shape == shape and values.size:
        turned = _explained(given, np.ascontiguousarray(values.mT).reshape(given.shape))
        if turned.sound:
            story = "The result is right, but has its rows and columns swapped."
            summary = f"The product is not sound: its shape is {values.shape}, not {shape}."
            diagnoses = (_diagnosis((Cause("transposed:output", story, {}),)),)
            return replace(turned, sound=False, options=None, summary=summary, diagnoses=diagnoses)
    raise InvalidValueError(f"observed has shape {values.shape}, but the product has {shape}")


def _judged(
    a: object, b: object, observed: object, options: Options, *, is_quick: bool
) -> MatmulExplanation:
    """With `is_quick`, the search for the bits is cut short where it cannot change the verdict."""
    stored, written = read_stored("observed", observed)
    given = GivenProduct(a, b, options, written)
    values = np.ascontiguousarray(doubles(real_values("observed", stored))).reshape(stored.shape)
    with np.errstate(all="ignore"):
        if values.shape != given.request.result_shape:
            return _in_another_shape(given, values)
        if not values.size:
            summary = "The product is sound: it has no outputs."
            return MatmulExplanation(True, "exact", given.options, summary, 0, 0, 0, (), (), values)
        return _explained(given, values.reshape(given.shape), is_quick)


def explain_matmul(a: object, b: object, observed: object, **options: Any) -> MatmulExplanation:
    """Find out whether a kernel's product is sound, whose bits it has, or what is wrong with it.

    Args:
        a, b: The operands, as `conversions.arithmetic.matmul` takes them.
        observed: The kernel's result, in the type in which it wrote it.
        options: Those of `matmul`. `c`, `transpose_b` and the scales say what the product is. The
            others say what is known of the kernel, and narrow the search. `dtype` is needed only
            if the result was widened afterwards.
    """
    return _judged(a, b, observed, options, is_quick=False)


def is_sound(a: object, b: object, observed: object) -> bool:
    """`explain_matmul(a, b, observed).sound`, without the time that naming the unit can take."""
    return _judged(a, b, observed, {}, is_quick=True).sound


def assert_matmul(a: object, b: object, observed: object, **options: Any) -> None:
    """Raise an AssertionError with the report of `explain_matmul`, unless the product is sound."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = _judged(a, b, observed, options, is_quick=True)
    if not result.sound:
        raise AssertionError(str(result))
