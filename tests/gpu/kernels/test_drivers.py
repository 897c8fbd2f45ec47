"""The OpenCL kernels again, on a device that flushes subnormals and under Oclgrind."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.helpers import portable_kernel

FOLDER = Path(__file__).parent
FLUSH = "-cl-denorms-are-zero"


def rerun(selection, *prefix, folders=(FOLDER,), **environment):
    command = [*prefix, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [*folders, "-m", "not peers", "-k", f"opencl and ({selection})"]
    result = subprocess.run(command, env=os.environ | environment, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_opencl_flushes_subnormals_when_asked(opencl):
    """The next test means something on a CPU. The option is a hint, which NVIDIA passes over."""
    source = "GPU_KERNEL void twice(GPU_GLOBAL float *x GPU_THREAD_IDS) { x[0] *= x[1]; }"
    x = opencl.upload(np.float32([1e-40, 2]), "Float")
    portable_kernel(opencl, "twice", source)(x, grid=1)
    is_asked = FLUSH in os.environ.get("PYOPENCL_BUILD_OPTIONS", "")
    assert (x.values()[0] == 0) == is_asked or "Portable" not in opencl._device.platform.name


@pytest.mark.usefixtures("opencl")
def test_flushing_changes_no_result():
    rerun(
        "when_asked or known or every_code or every_type or all_of_float32 or every_rounding "
        "or division or stored_bits or keeps_subnormals or lowest_scale or underflow",
        PYOPENCL_BUILD_OPTIONS=FLUSH,
    )


@pytest.mark.peers
def test_every_kernel_is_clean_under_oclgrind(tmp_path):
    log = tmp_path / "oclgrind.log"
    rerun(
        "fill_no_word or builds_for_large or callers_random or complex_parts or at_any_size "
        "or (shape_and_axis and shape6) or stored_bits or address_space or stray_bits "
        "or (block_scaled and (fp4 or tiles)) or every_tile_shape or several_runs",
        *("oclgrind", "--data-races", "--check-api", "--log", log),
        folders=(FOLDER, FOLDER.parent / "dispatch"),
        GPU_DTYPES_DEVICE="oclgrind",
        CI="1",
    )
    assert log.read_text() == ""
