"""PyTorch's decompositions, and ours for the ops that it leaves whole or takes below ATen."""

import functools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten
Dims = Sequence[int] | None
Indices = Sequence[Tensor | None]


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    total = _wide(x.to(dtype or x.dtype)).sum(dim, keepdim)
    return (total / (x.numel() // max(total.numel(), 1))).to(dtype or x.dtype)


def _var_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = _wide(x).mean(dim, keepdim=True)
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
    if ord <= 0:
        return NotImplemented
    sizes = _wide(x).abs()
    if ord == math.inf:
        return sizes.amax(dim or [], keepdim).to(dtype or x.dtype)
    return (sizes.pow(ord).sum(dim, keepdim) ** (1 / ord)).to(dtype or x.dtype)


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


_OURS: dict[object, Callable[..., Any]] = {
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.var_mean.correction: _var_mean,
    aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    aten.std.correction: lambda x, *args, **kwargs: _wide(x).var(*args, **kwargs).sqrt().to(x),
    aten.linalg_vector_norm.default: _vector_norm,
    aten.index.Tensor: lambda x, indices: _Indexed(x, indices).read(),
    aten._unsafe_index.Tensor: lambda x, indices: _Indexed(x, indices).read(),
    aten.index_put.default: _index_put,
    aten._unsafe_index_put.default: _index_put,
    aten.embedding.default: lambda weight, ids, *_: weight[ids],
    aten.exp2.default: lambda x: 2.0**x,
    aten.log2.default: lambda x: (_wide(x).log() / math.log(2)).to(torch.result_type(x, 1.0)),
    aten.log10.default: lambda x: (_wide(x).log() / math.log(10)).to(torch.result_type(x, 1.0)),
    aten.isinf.default: lambda x: x.abs() == math.inf,
    aten.sign.default: lambda x: torch.where(x > 0, 1, torch.where(x < 0, -1, 0)).to(x.dtype),
}
_MORE_OF_PYTORCHS = [aten.addmm, aten.native_layer_norm, aten.leaky_relu, aten.elu, aten.hardtanh]


def decompositions(covered: Container[Any]) -> dict[object, Callable[..., Any]]:
    """For every op but the views, those that write, and those whose packet is `covered`."""
    return {
        op: function
        for op, function in _all().items()
        if isinstance(op, torch._ops.OpOverload)
        and not (op.is_view or op._schema.is_mutable or op.overloadpacket in covered)
    }


@functools.cache
def _all() -> dict[Any, Callable[..., Any]]:
    return {**core_aten_decompositions(), **get_decompositions(_MORE_OF_PYTORCHS), **_OURS}
