"""guardbit judges tensors that you already have."""

import guardbit
import torch

torch.manual_seed(0)
x = torch.randn(32, 1024, dtype=torch.bfloat16)
w = torch.randn(48, 1024, dtype=torch.bfloat16)

out = (x.float() @ w.float().T).bfloat16()
guardbit.judge(out, op="linear", inputs=(x, w)).raise_if_failed()

# Split-K, with each partial sum rounded to bfloat16.
out = sum(a @ b.T for a, b in zip(x.chunk(8, 1), w.chunk(8, 1), strict=True))
report = guardbit.judge(out, op="linear", inputs=(x, w))
assert not report.passed
print(report)
