"""Calls a kernel through PyTorch's Python API, on any torch and any device.

python/binding/python_subject.cpp decides which calls to make. `kernels` finds the kernel, `arena`
lays its inputs out between guard bands, `calls` makes one call, and `devices` knows the device and
the process.
"""

from guardbit._subject.calls import Placed
from guardbit._subject.devices import current_gpu, fingerprint, open_device
from guardbit._subject.kernels import find_kernel, kernel_names, register_kernel

__all__ = [
    "Placed",
    "current_gpu",
    "find_kernel",
    "fingerprint",
    "kernel_names",
    "open_device",
    "register_kernel",
]
