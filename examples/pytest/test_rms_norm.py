"""`pytest --guardbit-accept` stores the baseline; from then on `pytest` also fails on a change."""

import torch
from pytest_guardbit import Baseline


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    wide = x.float()
    normalised = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (normalised * weight).to(x.dtype)


def test_rms_norm(guardbit_baseline: Baseline) -> None:
    guardbit_baseline.verify(rms_norm, op="rms_norm", dtype=torch.bfloat16)
