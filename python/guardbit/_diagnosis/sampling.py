"""Cuts a large call down to a sample for the engine.

PyTorch first computes the whole call in a wider dtype. That decides nothing: it shows where the
result is furthest off, so that the sample holds that place as well as both ends and a random few.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from guardbit._diagnosis import attention
from guardbit._diagnosis.calls import Call, is_floating

# Enough outputs for the statistical checks to have their usual limits.
_OUTPUTS = 2048
_PRODUCT_ROWS = 32
_SMALL_CALL = 1 << 15
_FEWEST_KEPT = 4
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "_addmm_activation"}

Axes = Mapping[str | int, int]
"""An axis of some tensors, by their names, and of some outputs, by their positions."""


def plain_name(call: Call) -> str:
    """Such as "add", for "aten::add_.Tensor"."""
    return call.op.rpartition("::")[2].partition(".")[0].rstrip("_")


def _wider(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x
    return x.float() if x.itemsize < 4 or x.device.type not in ("cpu", "cuda") else x.double()


def _in_wider_dtype(call: Call) -> list[Tensor]:
    with torch.no_grad():
        try:
            results = call.function({name: _wider(x) for name, x in call.tensors.items()})
        except RuntimeError:  # It names a dtype itself, or takes only some.
            results = call.function(call.tensors)
    return [result.to(x.device) for result, x in zip(results, call.outputs, strict=True)]


def _furthest_off(got: Tensor, wide: Tensor) -> tuple[float, int]:
    """How far, roughly, and which element."""
    wide = wide.float()
    size = wide.abs().nan_to_num_(0, 0)
    size += size.mean() / 64 + 1e-37
    off = (got.float() - wide).abs_().div_(size)
    if off.sum().isnan():
        is_same = (got.float() == wide) | (got.float().isnan() & wide.isnan())
        off = off.masked_fill_(is_same, 0).nan_to_num_(math.inf)
    largest, position = off.flatten().max(0)
    return float(largest), int(position)


@functools.lru_cache(maxsize=256)
def _spread(size: int, count: int) -> Tensor:
    """Both ends, and one random position in each of `count` - 2 equal parts."""
    generator = torch.Generator().manual_seed(size)
    shares = torch.rand(count - 2, generator=generator, dtype=torch.float64)
    inner = ((torch.arange(count - 2) + shares) * ((size - 2) / (count - 2))).long() + 1
    return torch.cat([torch.tensor([0]), inner, torch.tensor([size - 1])])


def _positions(size: int, count: int, wanted: int, like: Tensor) -> Tensor:
    """As many as `count`, in order, with the wanted one among them."""
    count = max(count, _FEWEST_KEPT)
    if size <= count:
        return torch.arange(size, device=like.device)
    positions = _spread(size, count).clone()
    if 0 < wanted < size - 1:
        positions[1 + (wanted - 1) * (count - 2) // (size - 2)] = wanted
    return positions.to(like.device)


def _place(index: int, shape: Sequence[int]) -> list[int]:
    return [index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def _cut(call: Call, axes: Axes, positions: Tensor) -> Call:
    def taken(name: str | int, x: Tensor) -> Tensor:
        return x.index_select(axes[name], positions.to(x.device)) if name in axes else x

    tensors = {name: taken(name, x) for name, x in call.tensors.items()}
    return replace(
        call, tensors=tensors, outputs=[taken(*each) for each in enumerate(call.outputs)]
    )


def _of_elements(call: Call, worst: int) -> Call:
    """In one line, so that calls of all shapes share a trace."""
    out = call.outputs[0]
    positions = _positions(out.numel(), _OUTPUTS, worst, out)

    def taken(x: Tensor) -> Tensor:
        # A tensor with no axes has another part in type promotion.
        return x.expand(out.shape).reshape(-1)[positions.to(x.device)] if x.dim() > 0 else x

    tensors = {name: taken(x) for name, x in call.tensors.items()}
    return replace(call, tensors=tensors, outputs=[*map(taken, call.outputs)])


def _of_product(call: Call, worst: int) -> Call:
    out = call.outputs[0]
    *added, left, right = call.tensors
    expanded = {name: call.tensors[name].expand(out.shape) for name in added}
    call = replace(call, tensors={**call.tensors, **expanded})
    place = _place(worst, out.shape)
    cuts = [(-2, [left], _PRODUCT_ROWS)]
    cuts += [(0, [left, right], _FEWEST_KEPT)] if out.dim() == 3 else []
    kept = math.prod(min(out.size(axis), count) for axis, _, count in cuts)
    for axis, factors, count in [(-1, [right], min(_OUTPUTS // kept, 256)), *cuts]:
        if out.size(axis) > count:
            positions = _positions(out.size(axis), count, place[axis], out)
            call = _cut(call, dict.fromkeys([0, *added, *factors], axis), positions)
    return call


def _of_attention(call: Call, worst: int) -> Call:
    out = call.outputs[0]
    counts = zip(out.shape, (1, 1, 16), _place(worst, out.shape), strict=False)
    return attention.part_of(call, *(_positions(*each, out) for each in counts))


def _of_embedding(call: Call, worst: int) -> Call:
    weight, indices = call.tensors["weight"], call.tensors["indices"].flatten()
    positions = _positions(len(indices), 16, worst // weight.size(1), weight)
    order = torch.arange(len(positions), device=weight.device)
    tensors = {"weight": weight[indices[positions]], "indices": order}
    return replace(call, tensors=tensors, outputs=[call.outputs[0].flatten(0, -2)[positions]])


def _sampler(call: Call) -> Callable[[Call, int], Call] | None:
    name = plain_name(call)
    first = call.key[0] if isinstance(call.key, tuple) else None
    if not call.is_stock or call.outputs[0].dim() == 0:
        return None
    if first == attention.FORWARD:
        return _of_attention
    if name == "embedding" and call.outputs[0].dim() > 1:
        return _of_embedding
    if name in _PRODUCTS and "out" not in call.tensors:
        return _of_product
    is_pointwise = torch.Tag.pointwise in getattr(first, "tags", ())
    return _of_elements if is_pointwise or name in ("_to_copy", "copy", "fill", "zero") else None


def _axes_that_may_be_free(call: Call, out: Tensor, axis: int) -> Iterator[Axes]:
    """Guesses at the axes that go with one of the output's."""
    size = out.size(axis)
    named: dict[Any, Tensor] = {**call.tensors, **dict(enumerate(call.outputs))}
    own = {name: x for name, x in named.items() if name not in call.weights}

    def having(at: int, tensors: Mapping[Any, Tensor]) -> Axes:
        return {
            n: at for n, x in tensors.items() if -x.dim() <= at < x.dim() and x.size(at) == size
        }

    results = {name: x for name, x in own.items() if isinstance(name, int)}
    of_features = {n: x for n, x in call.tensors.items() if n == "weight" or x.dim() == 1}
    if weights := having(0, of_features):
        yield {**having(axis, results), **weights}  # A layer's features.
    yield having(axis, {name: x for name, x in own.items() if x.dim() > 1 or name in results})
    yield having(axis - out.dim(), own)


def _gives(call: Call, expected: Sequence[Tensor]) -> bool:
    def is_close(a: Tensor, b: Tensor) -> bool:
        slack = 1e-5 * float(b.float().abs().nan_to_num(0, 0).max())
        return a.shape == b.shape and bool(torch.allclose(a, b, 1e-5, slack, equal_nan=True))

    try:
        if call.is_stock:
            # Kernels trust their callers, and may write out of bounds on shapes that do not fit.
            blanks = {name: x.to("meta") for name, x in call.tensors.items()}
            if [x.shape for x in call.function(blanks)] != [x.shape for x in expected]:
                return False
        # On a GPU, an index out of range is no exception but the end of the process's work there.
        if not all(map(is_floating, call.tensors.values())):
            call = replace(call, tensors={name: x.cpu() for name, x in call.tensors.items()})
        return all(map(is_close, _in_wider_dtype(call), expected))
    except Exception:  # The guess was wrong.
        return False


def _of_free_axes(call: Call, wide: Sequence[Tensor], output: int, worst: int) -> Call:
    """An axis is free if the function gives, on a part of it, that part of its result."""
    place = _place(worst, call.outputs[output].shape)
    for axis, wanted in enumerate(place):
        out = call.outputs[output]
        if out.numel() <= 4 * _OUTPUTS and call.size() <= 32 * _SMALL_CALL:
            break
        count = max(out.size(axis) * _OUTPUTS // out.numel(), _FEWEST_KEPT)
        if count >= out.size(axis):
            continue
        positions = _positions(out.size(axis), count, wanted, out)
        for axes in _axes_that_may_be_free(call, out, axis):
            part = _cut(call, axes, positions)
            expected = _cut(replace(call, tensors={}, outputs=wide), axes, positions).outputs
            if output in axes and _gives(part, expected):
                call, wide = part, expected
                break
    return call


def is_sampled_by_trial(call: Call) -> bool:
    """Whether its sample rests on a guess that only these values bore out."""
    return _sampler(call) is None


def sample_of(call: Call) -> Call:
    """The call itself, if it is small or cannot be cut."""
    sampler = _sampler(call)
    if sampler is None and (call.size() <= _SMALL_CALL or not any(map(is_floating, call.outputs))):
        return call
    if sampler is _of_elements and call.outputs[0].numel() <= _OUTPUTS:
        return sampler(call, 0)
    # Only rows of its table are moved, so that need not be widened.
    wide = call.function(call.tensors) if sampler is _of_embedding else _in_wider_dtype(call)
    found = [*map(_furthest_off, call.outputs, wide)]
    output = max(range(len(found)), key=lambda i: found[i][0])
    if sampler:
        return sampler(call, found[output][1])
    # Statistics beside the result are cut with it, unless they are far off.
    output = output if found[output][0] > 1 / 16 else 0
    return _of_free_axes(call, wide, output, found[output][1])
