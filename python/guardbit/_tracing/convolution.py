"""The rule for convolutions: a product with the input's windows, which are read in tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from guardbit._tracing import arithmetic, movement
from guardbit._tracing.call import Call
from guardbit._tracing.steps import Value

aten = torch.ops.aten


def _zeros(call: Call, like: Value, axis: int, count: int) -> Value:
    shape = [*like.shape[:axis], count, *like.shape[axis + 1 :]]
    zero = replace(call.steps.number(0, like.dtype), pending=None)
    return zero.viewed(lambda view: view.expand(shape))


def _joined(call: Call, parts: Sequence[Value], axis: int) -> Value:
    shape = parts[0].shape
    shape[axis] = sum(part.shape[axis] for part in parts)
    return movement.RULES[aten.cat](replace(call, shape=shape), parts, axis)


def _padded(call: Call, x: Value, axis: int, before: int, after: int) -> Value:
    """With zeros at both ends. A negative count cuts."""
    start, size = max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0)
    x = x.viewed(lambda view: view.narrow(axis, start, size))
    if max(before, after) <= 0:
        return x
    ends = [_zeros(call, x, axis, max(count, 0)) for count in (before, after)]
    return _joined(call, [ends[0], x, ends[1]], axis)


def _spread(call: Call, x: Value, axis: int, stride: int) -> Value:
    """With stride - 1 zeros after each element."""
    shape = x.shape
    shape[axis] *= stride
    columns = x.viewed(lambda view: view.unsqueeze(axis + 1))
    return call.steps.reshape(_padded(call, columns, axis + 1, 0, stride - 1), shape)


def _correlated(
    call: Call, x: Value, weight: Value, stride: Sequence[int], dilation: Sequence[int]
) -> Value:
    """x is [N, G·C, *sizes], and the weight [G, O, C, *window]."""
    steps = call.steps
    groups, outputs, channels, *window = weight.shape
    rank, batch = len(window), x.shape[0]

    def windows(view: torch.Tensor) -> torch.Tensor:
        for i in range(rank):
            span = (window[i] - 1) * dilation[i] + 1
            view = view.unfold(2 + i, span, stride[i])[..., :: dilation[i]]
        # As [G, N, *positions, C, *window].
        return view.unflatten(1, (groups, channels)).movedim(2, 2 + rank).movedim(1, 0)

    terms = channels * math.prod(window)
    rows = steps.reshape(steps.rounded(x).viewed(windows), [groups, -1, terms])
    factors = [rows, steps.reshape(weight, [groups, outputs, terms])]
    product = steps.compute("linear", factors, [groups, rows.shape[1], outputs])
    return steps.reshape(product, [groups, batch, math.prod(call.shape[2:]), outputs])


def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Value:
    steps, rank = call.steps, len(x.shape) - 2
    if 0 in (*call.shape, *x.shape):
        raise NotImplementedError("with no elements")
    stride, padding, dilation = ([*v] * (rank // len(v)) for v in (stride, padding, dilation))
    weight = weight.viewed(lambda view: view.unflatten(0, (groups, -1)))
    if transposed:
        # That is a plain convolution of the spread input, with the window turned round.
        turned = weight.viewed(lambda view: view.transpose(1, 2))
        flip = replace(call, op=aten.flip.default, shape=turned.shape)
        weight = movement.RULES[aten.flip](flip, turned, list(range(3, 3 + rank)))
    for i in range(rank):
        before = after = padding[i]
        if transposed:
            reach = (weight.shape[3 + i] - 1) * dilation[i]
            x = _spread(call, x, 2 + i, stride[i])
            before = reach - padding[i]
            after = call.shape[2 + i] + reach - before - x.shape[2 + i]
        x = _padded(call, x, 2 + i, before, after)
    total = _correlated(call, x, weight, [1] * rank if transposed else stride, dilation)
    if bias is not None:
        # As in `linear`, the bias is one more term of the sum.
        terms = steps.reshape(bias, [groups, 1, 1, -1])
        add = replace(call, shape=total.shape)
        total = arithmetic.RULES[aten.add](add, replace(total, pending=torch.float32), terms)
    return steps.reshape(total.viewed(lambda view: view.permute(1, 0, 3, 2)), call.shape)


RULES: dict[Any, Callable[..., Value]] = {aten.convolution: _convolution}
