"""Matrix instructions, and the arithmetic of the units that run them."""
