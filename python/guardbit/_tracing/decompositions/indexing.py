"""Reading, writing and reducing at positions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import Table, positions_along, wide

aten = torch.ops.aten
Indices = Sequence[Tensor | None]


class _Indexed:
    """x[indices] as whole rows of a matrix-like view of x."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        by_axis: list[Tensor | None] = []
        for index in indices:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            by_axis += index.nonzero().unbind(1) if index is not None and is_mask else [index]
        given = {axis: index for axis, index in enumerate(by_axis) if index is not None}
        others = [axis for axis in range(x.dim()) if axis not in given]
        self._order = [*given, *others]
        self._moved = x.permute(self._order)
        self.rows = self._moved.flatten(0, len(given) - 1)

        flat = None
        for axis, index in given.items():
            index = torch.where(index < 0, index + x.size(axis), index).long().to(x.device)
            flat = index if flat is None else flat * x.size(axis) + index
        assert flat is not None
        self.positions = flat.reshape(-1)
        self._shape = [*flat.shape, *self.rows.shape[1:]]
        # The indices' own axes stand where the indexed ones did if those adjoin, and else first.
        start = min(given) if max(given) - min(given) < len(given) else 0
        self._own = list(range(flat.dim()))
        self._place = [start + axis for axis in self._own]

    def read(self) -> Tensor:
        taken = self.rows.index_select(0, self.positions).view(self._shape)
        return taken.movedim(self._own, self._place).contiguous()

    def write(self, values: Tensor, accumulate: bool) -> Tensor:
        like = torch.empty(self._shape, device="meta").movedim(self._own, self._place)
        while values.dim() > like.dim():
            values = values.squeeze(0)
        values = values.to(self.rows).expand(like.shape).movedim(self._place, self._own)
        put = self.rows.index_add if accumulate else self.rows.index_copy
        rows = put(0, self.positions, values.reshape(len(self.positions), *self.rows.shape[1:]))
        back = sorted(range(len(self._order)), key=self._order.__getitem__)
        return rows.reshape(self._moved.shape).permute(back).contiguous()


def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[0] if len(indices) == 1 else None
    if mask is None or mask.dtype != torch.bool or values.numel() != 1:
        return _Indexed(x, indices).write(values, accumulate)
    value = values.reshape(()).to(x)
    mask = mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))
    return torch.where(mask, x + value if accumulate else value, x)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        return x.clone()
    positions = (mask.flatten().cumsum(0) - 1).clamp(min=0).view(x.shape)
    return torch.where(mask, source.flatten()[positions.flatten()].view(x.shape), x)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


def _flat_positions(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Where each element of a scatter's index points, in x as one line."""
    flat = torch.zeros_like(index)
    for axis in range(x.dim()):
        along = index if axis == dim % x.dim() else positions_along(index, axis)
        flat = flat * x.size(axis) + along
    return flat.flatten()


def _reduced_at(
    x: Tensor, positions: Tensor, values: Tensor, reduce: str, include_self: bool
) -> Tensor:
    """All three are lines."""
    counts = torch.zeros_like(x, dtype=torch.int64).index_add(
        0, positions, torch.ones_like(positions)
    )
    neutral = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}[reduce]
    start = wide(x) if include_self else wide(x).masked_fill(counts > 0, neutral)
    if reduce in ("sum", "mean"):
        total = start.index_add(0, positions, wide(values))
        return total / (counts + include_self).clamp(min=1) if reduce == "mean" else total
    # Each target gets a row with its own value and those that are sent to it.
    order = positions.argsort(stable=True)
    ranks = positions_along(order, 0) - (counts.cumsum(0) - counts)[positions[order]]
    rows = start.new_full([len(x), int(counts.max())], neutral)
    rows = rows.index_put([positions[order], ranks], wide(values)[order])
    return getattr(torch.cat([start[:, None], rows], 1), reduce)(1)


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    if index.numel() == 0:
        return x.clone()
    whole, index, source = torch.atleast_1d(x, index, source)
    values = source[tuple(slice(n) for n in index.shape)].flatten()
    positions = _flat_positions(whole, dim, index.long())
    return _reduced_at(x.flatten(), positions, values, reduce, include_self).view(x.shape).to(x)


def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    source = torch.atleast_1d(source)
    spread = index.flatten()[positions_along(source, dim)].expand_as(source)
    return _scatter_reduce(x, dim, spread, source, reduce, include_self=include_self)


def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str | None = None
) -> Any:
    """Only for what the rule leaves."""
    others = [axis for axis in range(x.dim()) if axis != dim % x.dim()]
    is_whole = index.dim() == x.dim() > 0 and all(index.size(i) == x.size(i) for i in others)
    if is_whole and reduce != "multiply":
        return NotImplemented
    if index.numel() == 0:
        return x.clone()
    values = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    if reduce is not None:
        return _scatter_reduce(x, dim, index, values, "sum" if reduce == "add" else "prod")
    whole, index, values = torch.atleast_1d(x, index, values)
    values = values[tuple(slice(n) for n in index.shape)]
    return _put(x, _flat_positions(whole, dim, index), values)


def _bags(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    _scale_by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    factors: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `_embedding_bag`: the result, each id's bag, the bags' sizes and the maxima's ids."""
    count = len(offsets) - include_last_offset
    bags = torch.searchsorted(offsets[:count].long(), positions_along(ids, 0), right=True) - 1
    rows = wide(weight[ids]) if factors is None else wide(weight[ids]) * factors[:, None]
    kept = ids != padding
    spread = bags[kept, None].expand(-1, weight.size(1))
    empty = rows.new_zeros(count, weight.size(1))
    reduce = ("sum", "mean", "amax")[mode]
    result = _scatter_reduce(empty, 0, spread, rows[kept], reduce, include_self=False)
    sizes = bags.new_zeros(count).index_add(0, bags, kept.long())
    winners = sizes
    if mode == 2 and len(ids) > 0:
        is_in = (bags == positions_along(sizes, 0)[:, None]) & kept
        winners = ids[rows.where(is_in[..., None], -math.inf).argmax(1)]
    return result.to(weight.dtype), bags.to(ids.dtype), sizes.to(ids.dtype), winners


def _bags_backward(
    gradient: Tensor,
    ids: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: int,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    padding: int = -1,
) -> Any:
    if sparse or scale_by_frequency:
        return NotImplemented
    zeros = wide(gradient).new_zeros(count, gradient.size(1))
    if mode == 2:
        return zeros.scatter_add(0, winners.long(), wide(gradient) * (sizes > 0)[:, None]).to(
            gradient
        )
    rows = (wide(gradient) / sizes.clamp(min=1)[:, None] if mode == 1 else wide(gradient))[bags]
    rows = rows if factors is None else rows * factors[:, None]
    return zeros.index_add(0, ids, rows * (ids != padding)[:, None]).to(gradient)


def _bag_factors_backward(
    gradient: Tensor,
    weight: Tensor,
    ids: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    return ((wide(gradient)[bags] * weight[ids]).sum(1) * (ids != padding)).to(gradient)


TABLE: Table = {
    aten.index.Tensor: lambda x, indices: _Indexed(x, indices).read(),
    aten._unsafe_index.Tensor: lambda x, indices: _Indexed(x, indices).read(),
    aten.index_put.default: _index_put,
    aten._unsafe_index_put.default: _index_put,
    aten.embedding.default: lambda weight, ids, *_: weight[ids],
    aten.nonzero.default: lambda x: (x != 0).nonzero() if x.is_floating_point() else NotImplemented,
    aten.nonzero_static.default: lambda x, **how: (
        (x != 0).nonzero_static(**how) if x.is_floating_point() else NotImplemented
    ),
    aten.masked_select.default: _masked_select,
    aten.masked_scatter.default: _masked_scatter,
    aten.put.default: _put,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_reduce.default: _index_reduce,
    **dict.fromkeys((aten.scatter.src, aten.scatter.value), _scatter),
    **dict.fromkeys((aten.scatter.reduce, aten.scatter.value_reduce), _scatter),
    aten.scatter_add.default: lambda *args: _scatter(*args, reduce="add"),
    aten._embedding_bag.default: _bags,
    aten._embedding_bag_forward_only.default: _bags,
    aten._embedding_bag_backward.default: _bags_backward,
    aten._embedding_bag_per_sample_weights_backward.default: _bag_factors_backward,
}
