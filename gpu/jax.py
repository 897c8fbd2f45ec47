"""Fake quantization in JAX. The host does the rounding, in a callback under `jit` or `vmap`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from conversions import BlockFormat
from conversions._internal import as_array
from dtypes import InvalidTypeError, InvalidValueError, Spec
from dtypes._internal import check_integer, quote
from gpu._fake_quantizer import (
    ARRAY_OPTIONS,
    array_options,
    check_values,
    describe,
    read_description,
)

__all__ = ["fake_quantize"]

_INTEGER_OPTIONS = ("seed", "offset")
_Arrays = dict[str, Any]  # the options that may be traced, as `_array_option` gives them


def _array_option(name: str, given: Any) -> Any:
    """An option that is an array, or a key, as JAX can carry it to the host.

    JAX cuts 64-bit items to 32 bits, so they travel as pairs of words, under their type's name.
    """
    array: Any = given if isinstance(given, jax.Array) else as_array(given, name)
    if name == "seed" and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return {"<u8": jax.random.bits(array, (2,), jnp.uint32)}
    if name in _INTEGER_OPTIONS and (array.ndim or not jnp.issubdtype(array.dtype, jnp.integer)):
        raise InvalidTypeError(f"{name} must be one integer; a seed may be a jax.random.key")
    if array.dtype.itemsize == 8 and array.dtype.kind in "iuf":
        return {array.dtype.str: jnp.asarray(array[..., None].view(np.uint32))}
    return jnp.asarray(array)


def _received(given: Any) -> Any:
    """Undo `_array_option`, on the host."""
    if not isinstance(given, dict):
        return np.asarray(given)
    ((dtype, words),) = given.items()
    return np.ascontiguousarray(words).view(dtype)[..., 0]


def _on_host(description: str, axis: int | None, rank: int, x: Any, arrays: _Arrays) -> Any:
    """Under vmap there is a leading axis for each level, and each example stands alone."""
    quantizer, x = read_description(description), np.asarray(x)
    arrays = {name: _received(array) for name, array in arrays.items()}
    result, clips = np.empty(x.shape, x.dtype), np.empty(x.shape, bool)
    is_one_call = not arrays and quantizer.takes_batch(rank)
    for index in np.ndindex(() if is_one_call else x.shape[: x.ndim - rank]):
        options = {name: array[index] for name, array in arrays.items()}
        options |= {} if axis is None else {"axis": axis}
        quantizer.round_into(x[*index, ...], result[*index, ...], clips[*index, ...], **options)
    return (result, clips) if quantizer.clip_gradient else (result,)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _round_trip(description: str, axis: int | None, x: Any, arrays: _Arrays) -> Any:
    """The rounded values, and which were clipped if the gradient asks."""
    work = _callback(description, axis, x.ndim)
    if not any(isinstance(array, jax.core.Tracer) for array in jax.tree.leaves((x, arrays))):
        return jax.device_put(work(x, arrays), x.sharding if x.committed else None)
    types = (x.dtype, bool)[: 1 + read_description(description).clip_gradient]
    outline = tuple(jax.ShapeDtypeStruct(x.shape, dtype) for dtype in types)
    return jax.pure_callback(work, outline, x, arrays, vmap_method="broadcast_all")


@functools.lru_cache(1024)
def _callback(description: str, axis: int | None, rank: int) -> Any:
    """The same object each time, or else JAX would compile again for each call outside `jit`."""
    return functools.partial(_on_host, description, axis, rank)


@_round_trip.defjvp  # type: ignore[untyped-decorator]
def _straight_through(description: str, axis: int | None, inputs: Any, tangents: Any) -> Any:
    _, *clips = results = _round_trip(description, axis, *inputs)
    if not clips:
        return results, tangents[:1]
    tangent = jnp.where(clips[0], jnp.zeros_like(tangents[0]), tangents[0])
    return results, (tangent, np.zeros(tangent.shape, jax.dtypes.float0))


def _is_transformed() -> bool:
    """Whether the caller runs under jit, scan, vmap or the like, whatever its arguments are."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(state != get_opaque_trace_state())


def fake_quantize(
    x: Any, format: Spec | BlockFormat, *, clip_gradient: bool = False, **options: Any
) -> Any:
    """`conversions.round_to` for training: the result has x's device, dtype and shape.

    Args:
        x: An array of real floats.
        format: A type or a block format.
        clip_gradient: Make the gradient 0 where a value lies beyond the format's range, or its
            block's. Everywhere else it passes straight through.
        options: As in `round_to`. Those that are arrays may be traced, as may `seed` and `offset`.
            `seed` may also be a key from `jax.random.key`. Under any of JAX's transforms,
            stochastic rounding needs a `seed` or `random_bits`.
    """
    if not isinstance(x, jax.Array | np.ndarray | np.generic | float):
        raise InvalidTypeError(f"x is {quote(x)}; pass a JAX array, or use round_to")
    x, axis = jnp.asarray(x), None
    check_values(x.dtype)
    has_noise = options.get("seed") is not None or options.get("random_bits") is not None
    if options.get("rounding") == "stochastic" and not has_noise and _is_transformed():
        raise InvalidValueError(
            "stochastic rounding has no seed, and JAX may reuse one call's noise in a loop, a "
            "batch or a compiled function; pass seed=jax.random.key(...), split for each call"
        )
    names = array_options(options, (*_INTEGER_OPTIONS, *ARRAY_OPTIONS))
    arrays = {name: _array_option(name, options.pop(name)) for name in names}
    varying = tuple(arrays)
    if "axis" in options:  # counted from the end, since vmap puts its axes first
        rank, varying = max(x.ndim, 1), (*varying, "axis")
        axis = check_integer(options.pop("axis"), "axis", -rank, rank - 1) % rank - rank
    return _round_trip(describe(format, clip_gradient, varying, **options), axis, x, arrays)[0]
