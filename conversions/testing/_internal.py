"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions.testing._products.explain_product import is_sound
