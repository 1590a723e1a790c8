"""Loads the shared libraries, once it is sure that they fit this torch."""

import torch

from _guardbit_build import VERSION
from _guardbit_launcher import LIBRARIES, mismatch

__all__ = ["VERSION"]

if problem := mismatch(torch.__version__):
    raise ImportError(problem)

for name in ("kernels", "kernels_cuda", "faults", "harness"):
    for file in LIBRARIES.glob(f"libguardbit_{name}.*"):
        torch.ops.load_library(file)
