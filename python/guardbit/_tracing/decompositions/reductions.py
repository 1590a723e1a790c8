"""Means, norms, products and scans."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import (
    Table,
    as_lines,
    positions_along,
    reduced_like,
    wide,
)

aten = torch.ops.aten
Dims = Sequence[int] | None


def _mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    total = wide(x.to(dtype or x.dtype)).sum(dim, keepdim)
    return (total / (x.numel() // max(total.numel(), 1))).to(dtype or x.dtype)


def _var_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = wide(x).mean(dim, keepdim=True)
    squares = (x - mean.expand_as(x)).square().sum(dim, keepdim)
    count = x.numel() // max(squares.numel(), 1) - (1 if correction is None else correction)
    return (squares / max(count, 0)).to(x.dtype), mean.view_as(squares).to(x.dtype)


def _vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    sizes = wide(x).abs()
    if ord == 0:
        return (sizes != 0).sum(dim, keepdim).to(dtype or x.dtype)
    if abs(ord) == math.inf:
        return (sizes.amax if ord > 0 else sizes.amin)(dim or [], keepdim).to(dtype or x.dtype)
    return (sizes.pow(ord).sum(dim, keepdim) ** (1 / ord)).to(dtype or x.dtype)


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """In log2(n) steps, of which each joins runs that are twice as long."""
    size = x.size(dim) if x.dim() else 1
    for distance in (1 << i for i in range(max(size - 1, 0).bit_length())):
        earlier, later = (x.narrow(dim, start, size - distance) for start in (0, distance))
        x = torch.cat([x.narrow(dim, 0, distance), combine(earlier, later)], dim)
    return x.clone()


def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    x = x.to(dtype or x.dtype)
    return _scan(torch.mul, wide(x), dim).to(x.dtype) if x.is_floating_point() else NotImplemented


def _prod(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    x = x.to(dtype or x.dtype)
    if not x.is_floating_point():
        return NotImplemented
    lines = wide(as_lines(x, dim))
    while (size := lines.size(-1)) > 1:
        first, second, odd = lines.split([size // 2, size // 2, size % 2], -1)
        lines = torch.cat([first * second, odd], -1)
    total = lines[..., 0] if size else lines.new_ones(lines.shape[:-1])
    return reduced_like(total.to(x.dtype), x, dim or 0, keepdim)


def _running(pick: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def running(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        values = _scan(pick, x, dim)
        if x.dim() == 0:
            return values, torch.zeros_like(x, dtype=torch.int64)
        # Of equal values, PyTorch takes the last.
        records = torch.where((x == values) | x.isnan(), positions_along(x, dim), 0)
        return values, _scan(torch.maximum, records, dim)

    return running


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's op does not declare that it writes the statistics, so a trace would lose that."""
    axes, by_channel = [0, *range(2, x.dim())], [-1, *[1] * (x.dim() - 2)]
    if training or running_mean is None or running_var is None:
        var, mean = torch.var_mean(wide(x), axes, correction=0)
        count = x.numel() // x.size(1)
        for running, now in (
            (running_mean, mean),
            (running_var, var * (count / max(count - 1, 1))),
        ):
            if running is not None:
                running.copy_(wide(running) * (1 - momentum) + now * momentum)
    else:
        var, mean = wide(running_var), wide(running_mean)
    inverse = (var + eps).rsqrt()
    scale = inverse if weight is None else inverse * weight
    # Kernels fold the mean into the bias, which rounds x · scale and mean · scale on their own.
    shift = -mean * scale if bias is None else bias - mean * scale
    result = (x * scale.view(by_channel) + shift.view(by_channel)).to(x.dtype)
    return (result, mean, inverse) if training else (result, mean[:0], inverse[:0])


TABLE: Table = {
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.var_mean.correction: _var_mean,
    aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    aten.std.correction: lambda x, *args, **kwargs: wide(x).var(*args, **kwargs).sqrt().to(x),
    aten.linalg_vector_norm.default: _vector_norm,
    aten.native_batch_norm.default: _batch_norm,
    aten.prod.default: _prod,
    aten.prod.dim_int: _prod,
    aten.cumprod.default: _cumprod,
    aten.cummax.default: _running(torch.maximum),
    aten.cummin.default: _running(torch.minimum),
    aten.logcumsumexp.default: lambda x, dim: _scan(torch.logaddexp, wide(x), dim).to(x.dtype),
}
