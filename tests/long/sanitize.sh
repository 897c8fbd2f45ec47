#!/usr/bin/env bash
# Runs the native engine's tests on a build with AddressSanitizer and UBSan. They force each instruction set
# of this processor in turn. Run by `make sanitize`; needs GCC on Linux.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r conversions dtypes gpu tests pyproject.toml setup.py README.md LICENSE "$copy"
cd "$copy"
rm -f conversions/_native/*.so

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
CC=gcc CFLAGS=$flags LDFLAGS=$flags "$python" setup.py --quiet build_ext --inplace
grep -q __asan_report conversions/_native/*.so

# Python's own allocator would hide the ends of small buffers, and it frees little at exit.
PYTHONPATH=$copy PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    "$python" -m pytest -q -n auto -m "native and not peers" tests/conversions
