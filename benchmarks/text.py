"""How long `dtypes encode` takes on a million numbers in text, against np.loadtxt and a cast."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PEER = """
import sys, ml_dtypes, numpy as np
np.save(sys.argv[2], np.loadtxt(sys.argv[1], delimiter=",").astype(ml_dtypes.float8_e4m3fn))
"""


def seconds(*arguments: object) -> float:
    """The least processor time of a new interpreter, start-up included."""
    times = []
    for _ in range(3):
        start = sum(os.times()[2:4])
        subprocess.run([sys.executable, *map(str, arguments)], check=True)
        times.append(sum(os.times()[2:4]) - start)
    return min(times)


def main() -> None:
    values = np.random.default_rng(0).standard_normal(10**6)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "values.csv"), Path(folder, "codes.npy")
        for columns in (1, 100):
            np.savetxt(source, values.reshape(-1, columns), "%.7g", ",")
            ours = seconds("-m", "dtypes_cli", "encode", "fp8", source, "-o", output, "--force")
            peer = seconds("-c", PEER, source, output)
            print(f"{columns:3} a line: {ours:.2f} s, {ours / peer:.1f} times np.loadtxt's time")


if __name__ == "__main__":
    main()
