"""The writer's kernels under Oclgrind, which checks every access and looks for races."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.peers
def test_written_kernels_are_clean(tmp_path):
    log = tmp_path / "oclgrind.log"
    command = ["oclgrind", "--data-races", "--uniform-writes", "--log", log, sys.executable]
    # Interpreting every 16-bit code would take minutes.
    command += ["-m", "pytest", "-q", "-k", "opencl and not every_code", Path(__file__).parent]
    environment = os.environ | {"GPU_DTYPES_DEVICE": "oclgrind", "CI": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert log.read_text() == ""
