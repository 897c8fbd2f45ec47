"""Complex types, whose real and imaginary parts are converted one after the other."""

import numpy as np

from conversions._arrays import Array, Rows
from conversions._cast.randomness import NO_RANDOMNESS, Randomness
from conversions._cast.run import Conversion, checked_out
from dtypes import ElementLayout, InvalidValueError, numpy_dtype

IMAGINARY_SEED = 1 << 63  # flipped in the seed, so that the two parts round independently


def _parts(values: Array) -> tuple[Array, Array | None]:
    """The real parts, and the imaginary ones if there can be any."""
    if values.dtype != object:
        return (values.real, values.imag) if values.dtype.kind == "c" else (values, None)
    # A real number's own `imag` will not do: E8M0 has no zero, so its scalars give 2^-127.
    kinds = complex, np.complexfloating
    split = np.frompyfunc(lambda x: (x.real, x.imag) if isinstance(x, kinds) else (x, 0), 1, 2)
    parts: tuple[Array, Array] = np.empty_like(values), np.empty_like(values)
    split(values, out=parts)
    return parts


class ByParts:
    """A real conversion applied to both parts. Complex codes are the parts' uint32 words.

    `coded` is the source's type, if the source is codes.
    """

    def __init__(self, part: Conversion, coded: ElementLayout | None, gives_codes: bool) -> None:
        self.part, self.coded, self.gives_codes = part, coded, gives_codes

    def run(
        self,
        source: Array,
        count: object = None,
        out: object = None,
        randomness: Randomness = NO_RANDOMNESS,
    ) -> Array:
        given, part = source, self.part
        if self.coded and self.coded.is_complex and source.dtype.kind != "c":
            words = Rows.of_codes(source, self.coded).checked(source)
            source = np.ascontiguousarray(words).view(numpy_dtype(self.coded.dtype))
        shape = part.layout(source.shape, count)[1]
        pair = np.dtype(f"c{2 * part.result.itemsize}")
        result_shape, result_type = shape, pair
        if self.gives_codes:
            source = np.atleast_1d(source)
            *lead, length = shape or (1,)
            result_shape, result_type = (*lead, length * pair.itemsize // 4), np.dtype(np.uint32)
        if out is None:
            result = np.empty(result_shape, result_type)
        else:
            result = checked_out(out, result_shape, result_type, given, randomness.bits)
        if self.gives_codes and result.size > 1 and result.strides[-1] != result.itemsize:
            raise InvalidValueError("out must be contiguous along its last axis for complex codes")
        target = result.view(pair)

        real, imaginary = _parts(source)
        part.run(real, count, target.real.view(part.result), randomness)
        if imaginary is None:
            target.imag[...] = 0
        else:
            other = randomness._replace(seed=randomness.seed ^ IMAGINARY_SEED)
            part.run(imaginary, count, target.imag.view(part.result), other)
        return result
