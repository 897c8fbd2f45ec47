"""Runs Metal source on the host, through the C++ compiler and a stand-in `metal_stdlib`."""

from gpu._runtime.emulator.emulated_device import find_devices
