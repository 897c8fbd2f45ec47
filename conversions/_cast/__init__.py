"""Casts, one element at a time: options become a plan, which either engine runs."""
