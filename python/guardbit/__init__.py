"""Verifies ML kernels against float64, with error bounds derived from their stated precisions.

Beside the torch that it was built for, importing it also registers its kernels as
`torch.ops.guardbit.*`.
"""

from guardbit import _libraries  # isort: skip

from guardbit._api import judge, repro, verify
from guardbit._blocks import dequantize, quantize
from guardbit._declared import declare
from guardbit._diagnose import diagnose
from guardbit._diagnosis.remedy import keep_in_float32
from guardbit._marks import required
from guardbit._native import UsageError
from guardbit._report import Finding, Report, VerificationError

__version__ = _libraries.VERSION
__all__ = [
    "Finding",
    "Report",
    "UsageError",
    "VerificationError",
    "declare",
    "dequantize",
    "diagnose",
    "judge",
    "keep_in_float32",
    "quantize",
    "repro",
    "required",
    "verify",
]
