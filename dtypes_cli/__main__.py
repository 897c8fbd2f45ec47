"""`python -m dtypes_cli`."""

from dtypes_cli import main

if __name__ == "__main__":
    main(prog_name="dtypes")
