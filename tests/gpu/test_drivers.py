"""The OpenCL tests again, on a device that flushes subnormals and under Oclgrind."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.helpers import portable_kernel

FLUSH = "-cl-denorms-are-zero"


def rerun(paths, markers, *, under=(), **environment):
    """Run the OpenCL tests that have these markers in a new process. To select none is to fail."""
    selection = f"backend(kind='opencl') and not peers and ({markers})"
    command = [*under, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += ["-m", selection, *(Path(__file__).parent / path for path in paths)]
    result = subprocess.run(command, env=os.environ | environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.mark.backend(kind="opencl")
@pytest.mark.subnormals
def test_opencl_flushes_subnormals_when_asked(opencl):
    """The next test means something on a CPU. The option is a hint, which NVIDIA passes over."""
    source = "GPU_KERNEL void twice(GPU_GLOBAL float *x GPU_THREAD_IDS) { x[0] *= x[1]; }"
    x = opencl.upload(np.float32([1e-40, 2]), "Float")
    portable_kernel(opencl, "twice", source)(x, grid=1)
    is_asked = FLUSH in os.environ.get("PYOPENCL_BUILD_OPTIONS", "")
    assert (x.values()[0] == 0) == is_asked or "Portable" not in opencl._device.platform.name


@pytest.mark.usefixtures("opencl")
def test_flushing_changes_no_result():
    rerun(["test_drivers.py", "kernels"], "subnormals", PYOPENCL_BUILD_OPTIONS=FLUSH)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("paths", "markers", "check"),
    [
        pytest.param(["kernels", "dispatch"], "oclgrind", "--check-api", id="library"),
        pytest.param(
            ["runtime/test_prelude.py", "test_reshape.py"], "not sweep", "--check-api", id="prelude"
        ),
        pytest.param(["writer"], "not sweep", "--uniform-writes", id="writer"),
    ],
)
def test_kernels_are_clean_under_oclgrind(paths, markers, check, tmp_path):
    """Oclgrind checks every access, and looks for races."""
    log = tmp_path / "oclgrind.log"
    checker = ["oclgrind", "--data-races", check, "--log", log]
    rerun(paths, markers, under=checker, GPU_DTYPES_DEVICE="oclgrind", CI="1")
    assert log.read_text() == ""
