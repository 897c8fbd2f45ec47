"""Checks on the options that conversions share."""

import secrets

import numpy as np

from conversions import _native
from conversions._arrays.inputs import as_array
from conversions._cast.plan import NAN_POLICIES, ROUNDINGS, Array, Randomness, Step
from dtypes import ElementLayout, IntFormat, InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice, check_flag, check_integer

NO_RANDOMNESS = Randomness()

_FLUSHES = {"inputs": (True, False), "results": (False, True), "both": (True, True)}


def engines() -> tuple[str, ...]:
    """The engines that are available, best first."""
    return ("native", "numpy") if _native.INSTRUCTION_SETS else ("numpy",)


def describe_engines() -> dict[str, str]:
    """A line on each engine: how it runs here, or why it is missing."""
    native = "not built: install a C compiler (GCC or Clang), then reinstall gpu-dtypes"
    if _native.INSTRUCTION_SETS:
        instructions = _native.INSTRUCTION_SETS[_native.instruction_set]
        native = f"{instructions} code, threads: {_native.threads()}"
    return {"native": native, "numpy": f"NumPy {np.__version__}"}


def wants_native(engine: object) -> bool:
    """Whether the `engine` option picks the native engine."""
    if engine is None:
        return bool(_native.INSTRUCTION_SETS)
    if check_choice(engine, "engine", ("native", "numpy")) not in engines():
        raise InvalidValueError(f"the native engine is {describe_engines()['native']}")
    return engine == "native"


def flushes(option: object) -> tuple[bool, bool]:
    """Whether `flush_subnormals` takes in the inputs, and whether the results."""
    if isinstance(option, bool | np.bool_):
        return bool(option), bool(option)
    return _FLUSHES[check_choice(option, "flush_subnormals, unless it is a bool,", tuple(_FLUSHES))]


def rounding_step(
    layout: ElementLayout,
    rounding: object,
    saturate: object,
    nan: object,
    flush_subnormals: object = False,
    wrap: object = False,
) -> Step:
    """The step that encodes to a type."""
    flush_inputs, flush_results = flushes(flush_subnormals)
    step = Step(
        layout.format,
        check_choice(rounding, "rounding", ROUNDINGS),
        check_flag(saturate, "saturate"),
        check_choice(nan, "nan", NAN_POLICIES),
        layout.is_bool,
        flush_inputs=flush_inputs,
        flush_results=flush_results,
        wraps=check_flag(wrap, "wrap"),
    )
    if step.wraps and (step.is_bool or not isinstance(step.format, IntFormat)):
        raise InvalidValueError(f"wrap is for integer types, and {layout.name} is not one")
    if step.wraps and step.saturate:
        raise InvalidValueError("give wrap or saturate, not both")
    return step


def seeded(rounding: str, seed: object, offset: object, has_bits: bool = False) -> Randomness:
    """The seed and offset, which go unused if the caller has bits. No seed draws a fresh one."""
    offset = check_integer(offset, "offset", 0, 2**64 - 1)
    if not has_bits:
        if seed is None:
            return Randomness(secrets.randbits(64) if rounding == "stochastic" else 0, offset)
        return Randomness(check_integer(seed, "seed", 0, 2**64 - 1), offset)
    if rounding != "stochastic":
        raise InvalidValueError(f"random_bits needs rounding='stochastic', not {rounding!r}")
    if seed is not None:
        raise InvalidValueError("give seed or random_bits, not both")
    return NO_RANDOMNESS


def randomness(rounding: str, seed: object, offset: object, random_bits: object) -> Randomness:
    """The source of random bits: the caller's own, or else a seed."""
    source = seeded(rounding, seed, offset, random_bits is not None)
    if random_bits is None:
        return source
    bits = as_array(random_bits, "random_bits")
    if bits.dtype.kind != "u":
        raise InvalidTypeError(
            f"random_bits is {bits.dtype}; use uint8, uint16, uint32 or uint64, "
            "whose width says how many of the bits are random"
        )
    return Randomness(bits=bits)


def spread_bits(source: Randomness, shape: tuple[int, ...]) -> Randomness:
    """The caller's bits, if any, with one item for each value."""
    if source.bits is None:
        return source
    try:
        return Randomness(bits=np.broadcast_to(source.bits, shape))
    except ValueError:
        raise InvalidValueError(
            f"random_bits has shape {source.bits.shape}; the values need {shape}"
        ) from None


def top_bits(bits: Array) -> Array:
    """The caller's bits as the upper bits of contiguous uint32s."""
    spare = 32 - 8 * bits.itemsize
    if spare < 0:
        return (bits >> -spare).astype(np.uint32, order="C")
    return bits.astype(np.uint32, order="C") << spare
