"""Type names: one table for each dialect, and the rules for reading them."""
