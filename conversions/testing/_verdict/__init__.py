"""What the judges share: causes and reports; and, for outputs that may err, the error's analysis.

Such a judge describes the exact values as `Sums` and the arithmetic that it allows as `Envelope`s.
A `Judge` then finds the envelope that fits, and `wrong_tiles` says where the errors lie.
"""
