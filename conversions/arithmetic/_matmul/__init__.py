"""Matrix products: exact, or with the bits of a GPU's matrix unit."""
