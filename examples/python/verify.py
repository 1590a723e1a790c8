"""guardbit makes the inputs, calls the kernel and judges what it does."""

import guardbit
import torch


def softmax(x: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    powers = (wide - wide.amax(-1, keepdim=True)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


def hurried_softmax(x: torch.Tensor) -> torch.Tensor:
    powers = x.float().exp()  # Overflows from 89 on.
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


guardbit.verify(softmax, op="softmax", dtype=torch.bfloat16).raise_if_failed()

report = guardbit.verify(hurried_softmax, op="softmax", dtype=torch.bfloat16)
assert not report.passed
print(report)
