"""Loads the shared libraries, once it is sure that they fit this torch."""

import torch
from _guardbit_build import CUDA_MAJOR_VERSION, VERSION
from _guardbit_launcher import LIBRARIES, mismatch

__all__ = ["VERSION"]

if problem := mismatch(torch.__version__):
    raise ImportError(problem)

names = ["kernels", "faults", "harness"]
# The same version of torch also comes without CUDA, and for others.
if str(torch.version.cuda).partition(".")[0] == CUDA_MAJOR_VERSION:
    names.append("kernels_cuda")
for name in names:
    for file in LIBRARIES.glob(f"libguardbit_{name}.*"):
        torch.ops.load_library(file)
