"""Rules for products, sums, softmax and rankings. Their primitives work along the last axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from guardbit._tracing.call import Call
from guardbit._tracing.steps import Value

aten = torch.ops.aten
Dims = Sequence[int] | int | None


def _lines(call: Call, x: Value, dims: Dims) -> Value:
    """With these axes, or all, made into one at the end."""
    if not x.shape:
        return call.steps.reshape(x, [1])
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    reduced = sorted(dim % len(x.shape) for dim in listed)
    kept = [dim for dim in range(len(x.shape)) if dim not in reduced]
    shape = [*(x.shape[dim] for dim in kept), math.prod(x.shape[dim] for dim in reduced)]
    return call.steps.reshape(x.viewed(lambda view: view.permute(kept + reduced)), shape)


def _back(call: Call, lines: Value, dim: int) -> Value:
    """With the last axis where it came from."""
    return call.steps.reshape(lines.viewed(lambda view: view.movedim(-1, dim)), call.shape)


def _product(call: Call, a: Value, b: Value, _out_dtype: object = None) -> Value:
    return call.steps.compute("linear", [a, b.viewed(lambda view: view.mT)], call.shape)


def _sum(call: Call, x: Value, dim: Dims = None, keepdim: bool = False, **_: object) -> Value:
    lines = _lines(call, call.value(x), dim)
    total = call.steps.compute("sum", [lines], [*lines.shape[:-1], 1])
    return call.steps.reshape(total, call.shape)


def _along(op: str) -> Callable[..., Value]:
    def rule(call: Call, x: Value, dim: int, *_: object, **__: object) -> Value:
        lines = _lines(call, call.value(x), dim)
        result = call.steps.compute(op, [lines], lines.shape)
        return _back(call, replace(result, normalised=op == "softmax"), dim)

    return rule


def _ranked(
    call: Call, x: Value, dims: Dims, count: int, largest: bool, stable: bool = True
) -> tuple[Value, Value]:
    """The first `count` of each line, and their positions."""
    steps = call.steps
    steps.dtype = x.dtype
    lines = _lines(call, x, dims)
    if not largest:
        lines = steps.move("neg", [lines], lines.shape)
    shape = [*lines.shape[:-1], count]
    values = replace(steps.move("largest", [lines], shape), normalised=lines.normalised)
    positions = steps.decide("argsort" if stable else "argtopk", [lines], shape, torch.int64)
    return values if largest else steps.move("neg", [values], shape), positions


def _extreme(largest: bool, parts: str) -> Callable[..., Any]:
    def rule(call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Any:
        found = _ranked(call, x, dim, 1, largest)
        values, positions = (call.steps.reshape(each, call.shape) for each in found)
        if parts == "both" and dim is not None:
            return values, positions
        return positions if parts == "positions" else values

    return rule


def _quantifier(largest: bool) -> Callable[..., Value]:
    def rule(call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        # One element that surely holds, or surely does not, settles its line.
        truths = _lines(call, call.value(x, torch.bool), dim)
        truths = truths if largest else call.negation(truths)
        found = call.steps.decide("any", [truths], [*truths.shape[:-1], 1], torch.bool)
        return call.steps.reshape(found if largest else call.negation(found), call.shape)

    return rule


def _topk(
    call: Call, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    return [_back(call, each, dim) for each in _ranked(call, x, dim, k, largest, stable=False)]


def _sort(
    call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> list[Value]:
    found = _ranked(call, x, dim, (x.shape or [1])[dim], descending, bool(stable))
    return [_back(call, each, dim) for each in found]


RULES: dict[Any, Callable[..., Any]] = {
    aten.mm: _product,
    aten.bmm: _product,
    aten.sum: _sum,
    aten.cumsum: _along("cumsum"),
    aten._softmax: _along("softmax"),
    aten._log_softmax: _along("log_softmax"),
    aten.amax: _extreme(True, "values"),
    aten.amin: _extreme(False, "values"),
    aten.max: _extreme(True, "both"),
    aten.min: _extreme(False, "both"),
    aten.argmax: _extreme(True, "positions"),
    aten.argmin: _extreme(False, "positions"),
    aten.any: _quantifier(True),
    aten.all: _quantifier(False),
    aten.topk: _topk,
    aten.sort: _sort,
}
