"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._inputs import as_array

__all__ = ["as_array"]
