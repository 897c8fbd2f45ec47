"""How long type queries and `import dtypes` take, as ratios to NumPy in the same run."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import dtypes

BASELINE = 'np.dtype("float32")'
QUERIES = (
    'lookup("float32")',
    'lookup("torch.float8_e4m3fn")',
    'lookup("fp8", target="gfx942")',
    "lookup(np.float32)",
    "promote(half, single)",
    "promote(value, value)",
    'promote("fp16", "fp32", strict=False)',
    'common_type("int8", "fp4")',
    'can_cast("fp8", "half")',
    'element_layout("fp4x8")',
)
NAMES = {
    **{name: getattr(dtypes, name) for name in dtypes.__all__},
    "np": np,
    "half": dtypes.DataType.Half,
    "single": dtypes.DataType.Float,
    "value": dtypes.VariableType("half"),
}


def call_seconds(statement: str) -> float:
    calls = 20_000
    return min(timeit.repeat(statement, globals=NAMES, number=calls, repeat=15)) / calls


def start_seconds(statement: str, bytecode_folder: str) -> float:
    """The best time in a new interpreter, with bytecode cached as it is after an install."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode_folder}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    script = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    command = [sys.executable, "-c", script]
    return min(float(subprocess.check_output(command, env=environment)) for _ in range(9))


def main() -> None:
    baseline = call_seconds(BASELINE)
    print("Repeated calls (goal: under 1000 ns, or within 5x of NumPy)")
    print(f"  {BASELINE:44}{baseline * 1e9:6.0f} ns")
    for query in QUERIES:
        seconds = call_seconds(query)
        print(f"  {query:44}{seconds * 1e9:6.0f} ns {seconds / baseline:6.2f}x")

    print("Start-up (goal: under 0.33x of NumPy)")
    first_use = "import dtypes; dtypes.promote(dtypes.lookup('fp8', target='gfx942'), 'half')"
    with tempfile.TemporaryDirectory() as folder:
        baseline = start_seconds("import numpy", folder)
        print(f"  {'import numpy':44}{baseline * 1e3:6.1f} ms")
        for label, statement in (
            ("import dtypes",) * 2,
            ("with a first lookup and promote", first_use),
        ):
            seconds = start_seconds(statement, folder)
            print(f"  {label:44}{seconds * 1e3:6.1f} ms {seconds / baseline:6.2f}x")


if __name__ == "__main__":
    main()
