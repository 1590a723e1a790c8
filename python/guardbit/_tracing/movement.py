"""Rules for the ops that move, pick or convert elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from guardbit._tracing import integers
from guardbit._tracing.call import Call, Operand
from guardbit._tracing.stand_ins import REQUIRED
from guardbit._tracing.steps import Value

aten = torch.ops.aten


def _reshape(call: Call, x: Value, *_: object) -> Value:
    if call.op is aten.view.dtype:
        return integers.reinterpreted(call, x)
    return call.steps.reshape(x, call.shape)


def _copy(call: Call, _target: Value, source: Value, *_: object) -> Value:
    return call.value(source).viewed(lambda view: view.expand(call.shape))


def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    steps = call.steps
    lines = math.prod(call.shape[: dim % len(call.shape)])
    parts = [steps.reshape(call.value(x), [lines, -1]) for x in tensors if x.view.numel() > 0]
    if not parts:
        return call.value(0).viewed(lambda view: view.expand(call.shape))
    while len(parts) > 1:  # In pairs, so that many parts are not copied many times.
        pairs = zip(parts[::2], parts[1::2], strict=False)
        joined = [
            steps.move("cat", pair, [lines, pair[0].shape[1] + pair[1].shape[1]]) for pair in pairs
        ]
        parts = joined + parts[2 * len(joined) :]
    return steps.reshape(parts[0], call.shape)


def _where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    by = call.value(condition, torch.bool)
    return call.steps.move("where", [call.value(a), call.value(b)], call.shape, by)


def _take(call: Call, x: Value, positions: Value) -> Value:
    """Both are [A, N, B]."""
    shape = [x.shape[0], positions.shape[1], x.shape[2]]
    return call.steps.reshape(call.steps.move("gather", [x], shape, positions, 1), call.shape)


def _cut_to(x: Value, shape: Sequence[int], but: int | None = None) -> Value:
    if not x.shape or not shape:
        return x
    kept = [
        slice(None if but is not None and i == but % len(shape) else n) for i, n in enumerate(shape)
    ]
    return x.viewed(lambda view: view[tuple(kept)])


def _gather(call: Call, x: Value, dim: int, index: Value, **_: object) -> Value:
    return _take(call, call.along(_cut_to(x, index.shape, dim), dim), call.along(index, dim))


def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _take(call, call.along(x, dim), call.steps.reshape(index, [1, -1, 1]))


def _put(call: Call, adds: bool, x: Value, dim: int, positions: Value, source: Value) -> Value:
    """The positions are [A, M, B]."""
    steps = call.steps
    x, source = call.along(x, dim), call.along(source, dim)
    if adds:
        return steps.reshape(
            steps.compute("scatter_add", [x, positions, source], x.shape), call.shape
        )
    return steps.reshape(steps.move("scatter", [x, source], x.shape, positions, 1), call.shape)


def _scatter(
    call: Call, x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None
) -> Value:
    if _cut_to(x, index.shape, dim).shape != x.shape:
        raise NotImplementedError("on integers, with an index that is shorter than the tensor")
    values = call.value(source)
    values = _cut_to(values, index.shape) if values.shape else values
    values = values.viewed(lambda view: view.expand(index.shape))
    adds = call.op.overloadpacket is aten.scatter_add or reduce == "add"
    return _put(call, adds, x, dim, call.along(index, dim), values)


def _index_put(
    call: Call, x: Value, dim: int, index: Value, source: Value, alpha: float = 1
) -> Value:
    if alpha != 1:
        source = call.steps.compute("mul", [source, call.value(alpha)], source.shape)
    positions = call.steps.reshape(index, [1, index.view.numel(), 1])
    return _put(call, call.op.overloadpacket is aten.index_add, x, dim, positions, source)


def _in_memory(positions: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Laid out as PyTorch's tensor was, with -1 between."""
    memory = torch.full([like.untyped_storage().nbytes() // like.itemsize], -1)
    return memory.as_strided(like.shape, like.stride(), like.storage_offset()).copy_(positions)


def _rearrange(call: Call, *args: Any) -> Value:
    """For any op that only moves elements: it is run on their positions."""
    sources: list[Value] = []

    def positions(x: Value) -> torch.Tensor:
        start = sum(source.view.numel() for source in sources)
        sources.append(call.steps.reshape(call.value(x), [1, x.view.numel(), 1]))
        return torch.arange(start, start + x.view.numel()).view(x.shape)

    given = [positions(arg) if isinstance(arg, Value) else arg for arg in args]
    if call.op.overloadpacket is aten.constant_pad_nd:
        given[2:] = [int(positions(call.value(args[2] if len(args) > 2 else 0)))]
    if call.op.overloadpacket in (aten.as_strided, aten.as_strided_scatter):
        given[0] = _in_memory(given[0], call.first)
    found = call.op(*given)
    if (found < 0).any():
        raise NotImplementedError("where it reaches outside its tensor")
    count = sum(source.view.numel() for source in sources)
    pool = _cat(replace(call, shape=[1, count, 1]), sources, 1)
    return _take(call, pool, call.steps.constant(found.reshape(1, -1, 1)))


_REARRANGING = (
    aten.as_strided,
    aten.as_strided_scatter,
    aten.flip,
    aten.roll,
    aten.repeat,
    aten.constant_pad_nd,
    aten.slice_scatter,
    aten.select_scatter,
    aten.diagonal_scatter,
)

RULES: dict[Any, Callable[..., Value]] = {
    **dict.fromkeys(_REARRANGING, _rearrange),
    **dict.fromkeys((aten.view, aten._unsafe_view, aten._reshape_alias), _reshape),
    **dict.fromkeys((aten.clone, aten.lift_fresh_copy), lambda _call, x, **_: x),
    aten._to_copy: lambda call, x, **_: call.value(x),
    torch.ops.prims.convert_element_type: lambda call, x, _dtype: call.value(x),
    REQUIRED.overloadpacket: lambda call, x: call.steps.require(x),
    aten.copy: _copy,
    aten.cat: _cat,
    aten.where: _where,
    aten.gather: _gather,
    aten.index_select: _index_select,
    aten.scatter: _scatter,
    aten.scatter_add: _scatter,
    aten.index_add: _index_put,
    aten.index_copy: _index_put,
}
