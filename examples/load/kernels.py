"""For `guardbit run --load kernels.py`, which verifies each function that is named after an op."""

import torch


def linear(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x.float() @ w.float().T).to(x.dtype)


def tiled_linear(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """Drops the last, partial tile. Try it with `--op linear --kernel tiled_linear`."""
    whole = x.shape[1] // 32 * 32
    return linear(x[:, :whole], w[:, :whole])
