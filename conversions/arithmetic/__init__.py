"""Exactly specified results: matrix products."""
