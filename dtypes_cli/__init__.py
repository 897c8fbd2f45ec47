"""The `dtypes` command: it parses, calls `dtypes`, `conversions` and `gpu`, and prints."""

from dtypes_cli._app import main

__all__ = ["main"]
