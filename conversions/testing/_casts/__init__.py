"""Verdicts on casts: compare the bits, and find the fault that reproduces them."""
