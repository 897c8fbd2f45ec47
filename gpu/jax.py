"""Fake quantization in JAX. The host does the rounding, in a callback under `jit` or `vmap`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conversions import BlockFormat
from conversions._internal import as_array
from dtypes import InvalidTypeError, Spec
from dtypes._internal import check_integer, quote
from gpu._fake import ARRAY_OPTIONS, check_values, describe, read_description

__all__ = ["fake_quantize"]

_Arrays = dict[str, Any]  # the options that may be traced


def _on_host(description: str, axis: int | None, rank: int, x: Any, arrays: _Arrays) -> Any:
    """Under vmap there is a leading axis for each level, and each example stands alone."""
    quantizer, x = read_description(description), np.asarray(x)
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    is_whole = x.ndim == rank or (not arrays and quantizer.takes_batch(rank))
    fixed = {} if axis is None else {"axis": axis}
    if is_whole:
        result, clips = quantizer.on_host(x, **fixed, **_options(arrays))
        return (result, clips) if quantizer.clip_gradient else (result,)
    results = np.empty_like(x), np.empty(x.shape, bool)
    for index in np.ndindex(x.shape[: x.ndim - rank]):
        own = {name: array[index] for name, array in arrays.items()}
        for whole, part in zip(
            results, _on_host(description, axis, rank, x[index], own), strict=False
        ):
            whole[index] = part
    return results[: 1 + quantizer.clip_gradient]


def _options(arrays: _Arrays) -> dict[str, Any]:
    """A key has become the two halves of a seed."""
    options = dict(arrays)
    for name in options.keys() & {"seed", "offset"}:
        options[name] = options[name].item()
    if "key" in options:
        options["seed"] = int.from_bytes(options.pop("key").astype("<u4").tobytes(), "little")
    return options


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _rounded(description: str, axis: int | None, x: Any, arrays: _Arrays) -> Any:
    """The values, and which were clipped if the gradient asks."""
    work = _callback(description, axis, x.ndim)
    if not any(isinstance(array, jax.core.Tracer) for array in (x, *arrays.values())):
        return jax.device_put(work(x, arrays), x.sharding if x.committed else None)
    types = (x.dtype, bool)[: 1 + read_description(description).clip_gradient]
    outline = tuple(jax.ShapeDtypeStruct(x.shape, dtype) for dtype in types)
    return jax.pure_callback(work, outline, x, arrays, vmap_method="broadcast_all")


@functools.lru_cache(1024)
def _callback(description: str, axis: int | None, rank: int) -> Any:
    """The same object each time, or else JAX would compile again for each call outside `jit`."""
    return functools.partial(_on_host, description, axis, rank)


@_rounded.defjvp  # type: ignore[untyped-decorator]
def _straight_through(description: str, axis: int | None, inputs: Any, tangents: Any) -> Any:
    _, *clips = results = _rounded(description, axis, *inputs)
    if not clips:
        return results, tangents[:1]
    tangent = jnp.where(clips[0], jnp.zeros_like(tangents[0]), tangents[0])
    return results, (tangent, np.zeros(tangent.shape, jax.dtypes.float0))


def _to_jax(given: object, name: str) -> Any:
    """JAX would keep the low half of 64 random bits, and rounding reads the high half."""
    array = as_array(given, name)
    is_wide = name == "random_bits" and array.dtype == np.uint64
    return jnp.asarray((array >> 32).astype(np.uint32) if is_wide else array)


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
            `seed` may also be a key from `jax.random.key`.
    """
    if not isinstance(x, jax.Array | np.ndarray | np.generic | float):
        raise InvalidTypeError(f"x is {quote(x)}; pass a JAX array, or use round_to")
    x, arrays = jnp.asarray(x), {}
    check_values(x.dtype)
    for name in options.keys() & {"seed", "offset", *ARRAY_OPTIONS}:
        given = options[name]
        if not (given is None or isinstance(given, int | float | str | np.generic)):
            options[name] = None
            arrays[name] = given if isinstance(given, jax.Array) else _to_jax(given, name)
    if "seed" in arrays and jnp.issubdtype(arrays["seed"].dtype, jax.dtypes.prng_key):
        arrays["key"] = jax.random.bits(arrays.pop("seed"), (2,), jnp.uint32)
    for name in arrays.keys() & {"seed", "offset"}:
        if arrays[name].ndim or not jnp.issubdtype(arrays[name].dtype, jnp.integer):
            raise InvalidTypeError(f"{name} must be one integer; a seed may be a jax.random.key")
    axis = None
    if "axis" in options:  # counted from the end, since vmap puts its axes first
        rank = max(x.ndim, 1)
        axis = check_integer(options["axis"], "axis", -rank, rank - 1) % rank - rank
        options["axis"] = None
    return _rounded(describe(format, clip_gradient, **options), axis, x, arrays)[0]
