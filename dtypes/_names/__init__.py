"""Type names: one table for each dialect, and the rules for reading them.

A built-in type is known here by the name of its DataType member.
"""
