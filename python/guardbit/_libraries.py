"""Loads the LibTorch part, if it fits this torch."""

import torch
from _guardbit_build import VERSION
from _guardbit_launcher import LIBRARIES, fit_of

from guardbit import _native

__all__ = ["OWN_NAMESPACES", "PROBLEM", "VERSION"]

OWN_NAMESPACES = ("guardbit", "faults")
PROBLEM, _HAS_CUDA = fit_of(vars(torch.version))
"""Why the five kernels, `sim` and some probes are not there, or None."""


class _WithoutOwnKernels(torch._ops._OpNamespace):  # type: ignore[misc]
    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"torch.ops.{self.name}.{name} is not available: {PROBLEM}")


_native.set_libtorch_fit(PROBLEM, _HAS_CUDA)
if PROBLEM:
    for _name in OWN_NAMESPACES:
        setattr(torch.ops, _name, _WithoutOwnKernels(_name))
else:
    for _name in ["kernels", "faults", "harness", *["kernels_cuda"] * _HAS_CUDA]:
        for _file in LIBRARIES.glob(f"libguardbit_{_name}.*"):
            torch.ops.load_library(_file)
    from guardbit import _fakes  # noqa: F401
