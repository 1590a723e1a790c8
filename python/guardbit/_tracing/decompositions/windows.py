"""Pooling, and the gradients of interpolation and padding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import Table, gradient_of, wide

aten = torch.ops.aten
Sizes = Sequence[int]


def _each(rank: int, sizes: Sizes | int) -> list[int]:
    return [sizes] * rank if isinstance(sizes, int) else [*sizes] * (rank // len(sizes))


def _padded(x: Tensor, axis: int, before: int, after: int, fill: float) -> Tensor:
    ends = (x.new_full([*x.shape[:axis], n, *x.shape[axis + 1 :]], fill) for n in (before, after))
    return torch.cat([next(ends), x, next(ends)], axis) if before + after else x


def _windows(x: Tensor, fill: float, ceil_mode: bool, *how: Sizes, beyond: Any = None) -> Tensor:
    """As [..., *positions, window]. `beyond` fills what `ceil_mode` adds to the padding."""
    rank, first = len(how[0]), x.dim() - len(how[0])
    for axis, (window, stride, padding, dilation) in enumerate(zip(*how, strict=True), first):
        size, span = x.size(axis), (window - 1) * dilation + 1
        count = (size + 2 * padding - span + (stride - 1 if ceil_mode else 0)) // stride + 1
        count -= (count - 1) * stride >= size + padding
        x = _padded(x, axis, padding, padding, fill)
        more = max((count - 1) * stride + span - x.size(axis), 0)
        x = _padded(x, axis, 0, more, fill if beyond is None else beyond)
    for axis, (window, stride, _, dilation) in enumerate(zip(*how, strict=True), first):
        x = x.unfold(axis, (window - 1) * dilation + 1, stride)[..., ::dilation]
    return x.flatten(-rank)


def _avg_pool(
    rank: int,
    x: Tensor,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    how = [_each(rank, each) for each in (window, stride or window, padding, 1)]
    ones = torch.ones(x.shape[-rank:], dtype=torch.int64, device=x.device)
    counts = divisor or _windows(ones, count_include_pad, ceil_mode, *how, beyond=0).sum(-1)
    return (_windows(wide(x), 0, ceil_mode, *how).sum(-1) / counts).to(x.dtype)


def _largest(x: Tensor, rank: int, windows: Callable[[Tensor, float], Tensor]) -> Any:
    """The maxima of some windows, and their places in the last `rank` axes."""
    values, chosen = windows(x, -math.inf).max(-1)
    places = torch.arange(math.prod(x.shape[-rank:]), device=x.device).view(x.shape[-rank:])
    table = windows(places, 0)
    return values, table.expand(*chosen.shape, -1).gather(-1, chosen[..., None]).squeeze(-1)


def _max_pool(
    rank: int,
    x: Tensor,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes | int = 0,
    dilation: Sizes | int = 1,
    ceil_mode: bool = False,
) -> Any:
    how = [_each(rank, each) for each in (window, stride or window, padding, dilation)]
    return _largest(x, rank, lambda y, fill: _windows(y, fill, ceil_mode, *how))


def _adaptive_windows(x: Tensor, fill: float, sizes: Sizes) -> Tensor:
    """As `_windows`, where they differ in length."""
    rank = len(sizes)
    for axis, count in enumerate(sizes, x.dim() - rank):
        size, places = x.size(axis), torch.arange(count, device=x.device)[:, None]
        longest = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
        taken = places * size // count + torch.arange(longest, device=x.device)
        taken = taken.where(taken * count < (places + 1) * size, size)
        x = _padded(x, axis, 0, 1, fill).index_select(axis, taken.flatten())
        x = x.unflatten(axis, (count, longest)).movedim(axis + 1, -1)
    return x.flatten(-rank)


def _adaptive_avg_pool(x: Tensor, sizes: Sizes) -> Tensor:
    ones = torch.ones(x.shape[-len(sizes) :], dtype=torch.int64, device=x.device)
    total, counts = (_adaptive_windows(y, 0, sizes).sum(-1) for y in (wide(x), ones))
    return (total / counts).to(x.dtype)


def _adaptive_max_pool(x: Tensor, sizes: Sizes) -> Any:
    return _largest(x, len(sizes), lambda y, fill: _adaptive_windows(y, fill, sizes))


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    zeros = torch.zeros_like(x, dtype=wide(gradient).dtype).flatten(-rank)
    total = zeros.scatter_add(-1, settings[-1].flatten(-rank), wide(gradient).flatten(-rank))
    return total.view(x.shape).to(x.dtype)


def _from_input(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda gradient, x, *how: gradient_of(lambda y: forward(y, *how), x, gradient)


def _from_sizes(forward: Any) -> Callable[..., Tensor]:
    def backward(gradient: Tensor, sizes: Sizes, input_sizes: Sizes, *how: Any) -> Tensor:
        spelt_out = torch._decomp.decomposition_table[forward]
        return gradient_of(
            lambda x: spelt_out(x, sizes, *how), gradient.new_zeros(input_sizes), gradient
        )

    return backward


def _of_rank(rank: int) -> Table:
    def op(name: str) -> Any:
        return getattr(aten, name.format(f"{rank}d")).default

    average = functools.partial(_avg_pool, rank)
    scatter = functools.partial(_max_pool_backward, rank)
    return {
        op("avg_pool{}"): average,
        op("avg_pool{}_backward"): _from_input(average),
        op("max_pool{}_with_indices"): functools.partial(_max_pool, rank),
        op("max_pool{}_with_indices_backward"): scatter,
        op("_adaptive_avg_pool{}"): _adaptive_avg_pool,
        op("_adaptive_avg_pool{}_backward"): lambda gradient, x: gradient_of(
            lambda y: _adaptive_avg_pool(y, gradient.shape[-rank:]), x, gradient
        ),
        op("adaptive_max_pool{}"): _adaptive_max_pool,
        op("adaptive_max_pool{}_backward"): scatter,
    }


_INTERPOLATIONS = [
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
]
TABLE: Table = _of_rank(2) | _of_rank(3)
TABLE |= {
    getattr(aten, f"{name}_backward").default: _from_sizes(getattr(aten, name).default)
    for name in _INTERPOLATIONS
}
