#!/usr/bin/env bash
# Cross-compiles the native engine for 64-bit Arm and runs the codec tests on an Arm Python under
# qemu. Run by `make test-arm` on x86-64 Debian 12, with qemu-user and gcc-aarch64-linux-gnu.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r conversions dtypes gpu tests pyproject.toml "$copy"
cd "$copy"

mkdir -p lists/partial root
apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists="$copy/lists"
     -oDir::Cache="$copy" -oAPT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" download python3.11-minimal libpython3.11-{minimal,stdlib,dev} \
    libc6 libgcc-s1 libstdc++6 libexpat1 zlib1g libffi8 libssl3 libbz2-1.0 liblzma5 libuuid1
for package in *.deb; do dpkg -x "$package" root; done
"$python" -m pip install -q --target site --only-binary=:all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy ml_dtypes safetensors pytest hypothesis gfloat

aarch64-linux-gnu-gcc -O3 -fno-strict-aliasing -ffp-contract=off -fno-trapping-math -shared -fPIC \
    -pthread -Iroot/usr/include/python3.11 -idirafter root/usr/include conversions/_native/*/*.c -lm \
    -o conversions/_native/_loops.abi3.so
CI=true CC=aarch64-linux-gnu-gcc PYTHONHOME=$copy/root/usr PYTHONPATH=$copy/site \
    qemu-aarch64 -L "$copy/root" -E LD_LIBRARY_PATH="$copy/root/usr/lib/aarch64-linux-gnu" \
    root/usr/bin/python3.11 -m pytest -q -m "native and not peers" tests/conversions
