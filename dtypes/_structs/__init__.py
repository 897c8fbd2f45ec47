"""Kernel argument structs: described once, then laid out, declared and filled for a language."""
