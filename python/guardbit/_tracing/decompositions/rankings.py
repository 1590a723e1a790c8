"""Medians, searches and other ops that follow from comparisons."""

import math
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import Table, as_lines, reduced_like

aten = torch.ops.aten
Pair = tuple[Tensor, Tensor]


def _at_rank(x: Tensor, dim: int | None, keepdim: bool, ranks: Tensor | int) -> Pair:
    """The element of each line that has this rank from the smallest, and its position."""
    lines = as_lines(x, dim)
    ordered = lines.masked_fill(lines.isnan(), math.inf).sort(-1)
    places = ranks + ordered.indices.new_zeros([*ordered.values.shape[:-1], 1])
    values, positions = (each.gather(-1, places).squeeze(-1) for each in ordered)
    values = values.masked_fill(places.squeeze(-1) >= (~lines.isnan()).sum(-1), math.nan)
    return reduced_like(values, x, dim or 0, keepdim), reduced_like(positions, x, dim or 0, keepdim)


def _nanmedian(x: Tensor, dim: int | None, keepdim: bool = False) -> Pair:
    numbers = (~as_lines(x, dim).isnan()).sum(-1, keepdim=True)
    return _at_rank(x, dim, keepdim, (numbers - 1).clamp(min=0) // 2)


def _median(x: Tensor, dim: int | None, keepdim: bool = False) -> Pair:
    lines = as_lines(x, dim)
    last = lines.size(-1) - 1  # That is where a NaN is sorted to.
    return _at_rank(x, dim, keepdim, torch.where(lines.isnan().any(-1, True), last, last // 2))


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """Of the most frequent values the smallest, at its last place in sorted order."""
    values = as_lines(x, dim).sort(-1).values
    so_far = (values[..., None] == values[..., None, :]).tril().sum(-1)
    return _at_rank(x, dim, keepdim, so_far.argmax(-1, keepdim=True))


def _searchsorted(
    edges: Tensor,
    x: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    x = x if isinstance(x, Tensor) else edges.new_full([], x)
    if not edges.is_floating_point() and not x.is_floating_point():
        return NotImplemented
    edges = edges if edges.dim() == 1 else edges.unsqueeze(-2)
    is_after = x[..., None] < edges if right or side == "right" else x[..., None] <= edges
    return (~is_after).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    low, high = (min, max) if min != max else (x.min().float(), x.max().float())
    values = x.float().flatten()
    if min == max:
        low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    places = ((values - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    is_in = (places[:, None] == torch.arange(bins, device=x.device)) & (values <= high)[:, None]
    return is_in.sum(0).to(x.dtype)


def _runs(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of a line: each run's value, each element's run, and each run's length."""
    is_new = torch.cat([values.new_ones(1, dtype=torch.bool), values[1:] != values[:-1]])
    (starts,) = is_new.nonzero(as_tuple=True)
    ends = torch.cat([starts[1:], starts.new_full([1], len(values))])
    return values[starts], is_new.cumsum(0) - 1, ends - starts


def _unique(x: Tensor, _sorted: bool = True, _inverse: bool = False, _counts: bool = False) -> Any:
    if not x.is_floating_point() or x.numel() == 0:
        return NotImplemented
    values, _, counts = _runs(x.flatten().sort().values)
    return values, _searchsorted(values, x), counts


def _unique_consecutive(
    x: Tensor, _inverse: bool = False, _counts: bool = False, dim: int | None = None
) -> Any:
    if not x.is_floating_point() or x.numel() == 0 or dim is not None:
        return NotImplemented
    values, runs, counts = _runs(x.flatten())
    return values, runs.view(x.shape), counts


def _of_all(function: Any) -> Any:
    return lambda x: function(x, None)[0] if x.numel() else x.new_full([], math.nan)


TABLE: Table = {
    aten.kthvalue.default: lambda x, k, dim=-1, keepdim=False: _at_rank(x, dim, keepdim, k - 1),
    aten.median.default: _of_all(_median),
    aten.median.dim: _median,
    aten.nanmedian.default: _of_all(_nanmedian),
    aten.nanmedian.dim: _nanmedian,
    aten.mode.default: _mode,
    aten.searchsorted.Tensor: _searchsorted,
    aten.searchsorted.Scalar: _searchsorted,
    aten.bucketize.Tensor: lambda x, edges, **how: _searchsorted(edges, x, **how),
    aten.histc.default: _histc,
    aten._unique2.default: _unique,
    aten.unique_consecutive.default: _unique_consecutive,
}
