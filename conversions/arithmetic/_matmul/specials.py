"""Where an exact product is infinite, NaN or -0: these follow from the signs of its terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array


class Sum(NamedTuple):
    """(a * scale_a) @ (b * scale_b).T + c, in arrays of any real type.

    Their shapes are (*batch, M, K), (*batch, N, K), (*batch, M, N), (*batch, M, 1) and
    (*batch, N, 1). The scales are both given, or neither.
    """

    a: Array
    b: Array
    c: Array | None = None
    scale_a: Array | None = None
    scale_b: Array | None = None

    def mapped(self, *changes: Callable[[Array], Array]) -> "Sum":
        """With one change to every array, or one each to a's side, b's side and c."""
        of_a, of_b, of_c = changes * 3 if len(changes) == 1 else changes
        others = zip(self[2:], (of_c, of_a, of_b), strict=True)
        return Sum(of_a(self.a), of_b(self.b), *(x if x is None else of(x) for x, of in others))


def _signs_and_specials(values: Array, scale: Array | None = None) -> Array:
    """Scaled values with 1 or -1 for each that is finite and not zero."""
    reduced = np.where(np.isfinite(values) & (values != 0), np.sign(values), values).astype(float)
    return reduced if scale is None else reduced * _signs_and_specials(scale)


def _dot(a: Array, b: Array) -> Array:
    return a @ b.swapaxes(1, 2)


def all_negative(terms: Sum) -> Array:
    """Where every term has its sign bit set. Only there is a sum of zeros -0."""

    def agree(depth: int) -> Array:
        a, b = (
            _signs_and_specials(terms.a[..., :depth], terms.scale_a),
            _signs_and_specials(terms.b[..., :depth], terms.scale_b),
        )
        found: Array = _dot(np.copysign(1, a), np.copysign(1, b)) == -a.shape[2]
        return found if terms.c is None else found & np.signbit(terms.c)

    early = agree(32)  # so many terms rule out every output of most products
    return agree(terms.a.shape[2]) if early.any() else early


def not_finite(terms: Sum) -> Array:
    """The sum where it is infinite or NaN, and finite values elsewhere."""
    a, b = _signs_and_specials(terms.a, terms.scale_a), _signs_and_specials(terms.b, terms.scale_b)
    has_nan = np.isnan(a.max(2))[:, :, None] | np.isnan(b.max(2))[:, None, :]

    # Infinite products are counted, since a BLAS may skip the zero in 0 x Inf.
    wanted = np.isinf(a).any((0, 1)) | np.isinf(b).any((0, 1))
    a, b = a[..., wanted], b[..., wanted]
    sign_a, sign_b = np.sign(np.nan_to_num(a)), np.sign(np.nan_to_num(b))
    left = np.concatenate([sign_a * np.isinf(a), sign_a], 2)
    right = np.concatenate([sign_b, sign_b * np.isinf(b)], 2)
    infinite, balance = _dot(np.abs(left), np.abs(right)), _dot(left, right)
    has_nan |= infinite < np.isinf(a).sum(2)[:, :, None] + np.isinf(b).sum(2)[:, None, :]
    has_nan |= np.abs(balance) < infinite

    values = np.where(has_nan, np.nan, np.where(infinite > 0, balance * np.inf, 0))
    return values if terms.c is None else values + _signs_and_specials(terms.c)
