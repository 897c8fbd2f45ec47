"""The prelude and the reshape kernel under Oclgrind, which checks every access."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.peers
def test_prelude_and_reshape_are_clean(tmp_path):
    log = tmp_path / "oclgrind.log"
    tests = [HERE / "test_prelude.py", HERE.parent / "test_reshape.py"]
    checker = ["oclgrind", "--data-races", "--check-api", "--log", log]
    result = subprocess.run(
        [*checker, sys.executable, "-m", "pytest", "-q", "-k", "opencl", *tests],
        env={**os.environ, "GPU_DTYPES_DEVICE": "oclgrind", "CI": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert log.read_text() == ""
