"""`TensorSampler`: how coordinates reach a tensor's memory."""

from dataclasses import dataclass

from dtypes import InvalidValueError
from dtypes._internal import quote

_CHOICES = {
    "storage": ("buffer", "image"),
    "format": ("dim0_dim1_dim2", "dim0_dim1xdim2_1"),
    "mode_x": (None, "overlapping_min", "masked"),
    "mode_y": (None, "clamp_to_border_max_only", "skip_less_than_zero"),
}


@dataclass(frozen=True)
class TensorSampler:
    """How a load or store finds its lanes. Dim0 is a tensor's last axis, and dim3 its batch.

    Names ignore case and underscores, so "SkipLessThanZero" works too. A mode of None checks
    nothing.
    """

    storage: str = "buffer"
    """Either "buffer" for a `Buffer`, or "image" for an `Image`."""
    format: str = "dim0_dim1_dim2"
    """With "dim0_dim1xdim2_1", y runs through the rows of every plane, and there is no z."""
    mode_x: str | None = None
    """Mode "overlapping_min" shortens the tile at x = 0 to dim0 % width lanes, if that is not 0.
    "masked" loads zeros for lanes outside the row, and does not store them."""
    mode_y: str | None = None
    """Mode "clamp_to_border_max_only" loads zeros for rows outside the tensor, and does not store
    them. "skip_less_than_zero" neither loads nor stores a row whose y is negative."""

    def __post_init__(self) -> None:
        for field, choices in _CHOICES.items():
            given = getattr(self, field)
            by_key = {_key(choice): choice for choice in choices}
            if not isinstance(given, str | None) or _key(given) not in by_key:
                raise InvalidValueError(
                    f"a sampler's {field} is one of {choices}, not {quote(given)}"
                )
            object.__setattr__(self, field, by_key[_key(given)])
        if self.storage == "image" and self.mode_x:
            raise InvalidValueError(
                f"mode_x {self.mode_x!r} is for buffers; an image is read in whole texels"
            )


def _key(name: str | None) -> str:
    return str(name).lower().replace("_", "")
