#!/usr/bin/env bash
# On a machine with an NVIDIA GPU: the codec and matmul tests of the CUDA backend under
# compute-sanitizer. Usage: cuda.sh PYTHON [TOOL [PYTEST OPTIONS]], where TOOL is memcheck by default.
set -euo pipefail
cd "$(dirname "$0")/../.."

NO_GUARDS=1 compute-sanitizer --tool "${2:-memcheck}" --target-processes all --error-exitcode 1 \
    "$1" -m pytest -q tests/gpu/kernels tests/gpu/dispatch \
    -m "backend(kind='cuda') and not (peers or sweep)" "${@:3}"
