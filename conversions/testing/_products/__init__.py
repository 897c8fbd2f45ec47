"""Verdicts on matrix products: recognize the arithmetic, judge the error, name the fault."""
