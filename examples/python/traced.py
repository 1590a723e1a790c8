"""A PyTorch function says what the kernel computes, and its dtypes where the kernel may round."""

import guardbit
import torch
import torch.nn.functional as F


def reference(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return (F.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)).to(x.dtype)


def swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    a, b = (x.float() @ torch.cat([gate, up]).float().T).chunk(2, -1)
    return (a * b * a.sigmoid()).to(x.dtype)


def hurried_swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    a, b = (x @ torch.cat([gate, up]).T).float().chunk(2, -1)  # Rounds both products.
    return (a * b * a.sigmoid()).to(x.dtype)


torch.manual_seed(0)
inputs = [torch.randn(rows, 64, dtype=torch.bfloat16) for rows in (16, 48, 48)]
guardbit.verify(swiglu, reference=reference, inputs=inputs).raise_if_failed()

report = guardbit.verify(hurried_swiglu, reference=reference, inputs=inputs)
assert not report.passed
print(report)
