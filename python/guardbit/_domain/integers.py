"""What a tensor of integers is to a reference, and other values for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from guardbit._domain.probe import Probe, are_same
from guardbit._native import UsageError

_USUAL_SENTINELS = (-1, -100)


@dataclass(frozen=True)
class Role:
    """An "index" lies in a range. "offsets" and "counts" divide an axis into runs. Of "values"
    nothing is known, so they stay among the example's."""

    kind: Literal["index", "offsets", "counts", "values"]
    low: int = 0
    high: int = 0
    sentinel: int | None = None
    distinct: Literal["", "rows", "all"] = ""
    order: int = 0
    """1 if the values stay ascending, and -1 if descending."""
    divided: tuple[int, int] = (0, 0)
    """The argument and its axis, for runs."""
    keeps_runs: bool = False
    """Whether the runs may only change places."""


def _axis_of_size(values: Sequence[object], size: int) -> tuple[int, int] | None:
    floating = (
        (i, v) for i, v in enumerate(values) if isinstance(v, Tensor) and v.is_floating_point()
    )
    return next(
        ((i, v.shape.index(size)) for i, v in floating if size > 1 and size in v.shape), None
    )


def _has_repeats(tensor: Tensor) -> bool:
    """Within a line, and among the values that are not negative."""
    ordered = torch.atleast_1d(tensor).sort(-1).values
    return bool(((ordered.diff() == 0) & (ordered[..., 1:] >= 0)).any())


def _largest_index(probe: Probe, position: int, limit: int) -> int | None:
    """None, if the reference takes any value, or gives results of other shapes."""
    example = probe.values[position]
    shapes = [output.shape for output in probe.expected or []]

    def takes(value: int) -> bool:
        outputs = probe.with_one(position, torch.full_like(example, value))
        return outputs is not None and [output.shape for output in outputs] == shapes

    low = max(int(example.max()), 0)
    high = min(max(limit, 2 * low + 1), torch.iinfo(example.dtype).max)
    if not takes(low) or takes(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if takes(middle) else (low, middle)
    return low


def _sentinel(probe: Probe, position: int, count: int) -> int | None:
    """A negative value that the reference tests for, and does not just count from the end."""
    example = probe.values[position]

    def results(value: int) -> list[Tensor] | None:
        changed = example.clone()
        changed.view(-1)[::2] = value
        return probe.with_one(position, changed)

    for value in (*example[example < 0].tolist()[:1], *_USUAL_SENTINELS):
        special = results(value) if example.dtype.is_signed else None
        if special is None or are_same(special, results(value + count)):
            continue
        below = results(value - 1)
        if below is None or are_same(below, special) or are_same(below, results(value - 1 + count)):
            return int(value)
    return None


def _index_role(probe: Probe, position: int, high: int) -> Role:
    # A length may not be 0, where an index may.
    at_zero = probe.with_one(position, torch.zeros_like(probe.values[position])) or []
    takes_zero = any(x.float().any() for x in at_zero) and not any(x.isnan().any() for x in at_zero)
    low = 0 if takes_zero or probe.values[position].min() < 1 else 1
    return Role("index", low, high, _sentinel(probe, position, high + 1))


def _loses_a_write(probe: Probe, position: int) -> bool:
    """Whether repeating an index hides a row that shows otherwise, as a second write does."""
    example = probe.values[position]
    repeated = [*probe.values]
    repeated[position] = torch.full_like(example, int(example.max()))
    for i, data in enumerate(probe.values):
        is_data = isinstance(data, Tensor) and data.is_floating_point()
        if not is_data or example.numel() < 2 or data.shape[: example.dim()] != example.shape:
            continue
        changed = data.to(torch.float32, copy=True)
        changed[(0,) * example.dim()] += 1
        changed = changed.to(data.dtype)
        hidden = probe.run([*repeated[:i], changed, *repeated[i + 1 :]])
        shown = probe.with_one(i, changed)
        if are_same(hidden, probe.run(repeated)) and not are_same(shown, probe.expected):
            return True
    return False


def _order(example: Tensor) -> int:
    """Such as that of the ids of segments, or of lengths. A count of positions shows none."""
    steps = example.diff() if example.dim() == 1 and len(example) > 2 else example.new_zeros(1)
    if not steps.any() or (steps == 1).all():
        return 0
    if (steps >= 0).all():
        return int(bool((steps == 0).any() or example[0] == 0))
    return -int(bool((steps <= 0).all()))


def is_pattern(example: Tensor, role: Role) -> bool:
    """A mask of 0 and 1, or runs of one length, as `arange(K) // 16` gives."""
    if role.kind == "values" and example.min() == 0 and example.max() == 1:
        return True
    lengths = example.unique_consecutive(return_counts=True)[1]
    return role.order > 0 and len(lengths.unique()) == 1 and bool(lengths[0] > 1)


def run_lengths(role: Role, example: Tensor) -> Tensor:
    """Of offsets or counts."""
    if role.kind == "counts":
        return example
    return example.diff(prepend=example.new_zeros(int(example[0] != 0)))


def find_role(
    probe: Probe, position: int, limit: int, is_written_through: bool, given: Sequence[int] | None
) -> Role | None:
    """None, if it must stay as it is. No index is past `limit`; `given` is the user's range."""
    example = probe.values[position]
    is_sorted = example.dim() == 1 and len(example) > 1 and bool((example.diff() >= 0).all())
    ends = _axis_of_size(probe.values, int(example[-1])) if is_sorted else None
    high = _largest_index(probe, position, limit)
    if ends and (example[0] == 0 or high is None):
        return Role("offsets", divided=ends)
    total = _axis_of_size(probe.values, int(example.sum())) if example.dim() == 1 else None
    if total and not given and high is None and example.min() >= 0 and len(example) > 1:
        return Role("counts", divided=total)

    role = Role("values") if high is None else _index_role(probe, position, high)
    if given:
        sentinel = role.sentinel if role.sentinel and role.sentinel >= given[0] else None
        low = given[0] if high is None else max(given[0], 0)
        role = Role("index", low, given[1] if high is None else min(given[1], high), sentinel)
    is_written_through = is_written_through or (
        not _has_repeats(example.flatten()) and _loses_a_write(probe, position)
    )
    is_permutation = high is not None and example.numel() == high + 1
    if not _has_repeats(example.flatten()) and (is_written_through or is_permutation):
        return replace(role, distinct="all")
    if example.dim() > 1 and example.shape[-1] > 1 and not _has_repeats(example):
        return replace(role, distinct="rows")
    if is_written_through:
        return None
    order = _order(example)
    return replace(role, order=order if order > 0 or role.kind == "values" else 0)


def _runs(role: Role, example: Tensor, count: int, total: int) -> Tensor:
    """The lengths of runs, of which some are empty or hold one element."""
    if role.keeps_runs:
        return example[torch.randperm(count)]
    cuts = torch.randint(total + 1, (max(count - 1, 0),))
    beside = (cuts.roll(1) + torch.randint_like(cuts, 2)).clamp(max=total)
    cuts = torch.where(torch.rand(cuts.shape) < 0.3, beside, cuts).sort().values
    return torch.cat([cuts.new_zeros(1), cuts, cuts.new_full([1], total)]).diff()


def _distinct(count: int, size: int) -> Tensor:
    """`count` of the numbers below `size`, the ends often among them."""
    if count > size:
        raise UsageError(f"there are not {count} distinct positions among {size}")
    chosen = torch.randperm(size)[:count]
    for end in (0, size - 1):
        if count and end not in chosen and torch.rand(()) < 0.5:
            chosen[torch.randint(count, ())] = end
    return chosen


def _positions(role: Role, shape: Sequence[int], size: int) -> Tensor:
    count = math.prod(shape)
    if role.distinct == "all":
        return _distinct(count, size)
    if role.distinct == "rows" and shape[-1] * 4 > size:
        _distinct(shape[-1], size)
        return torch.rand(count // shape[-1], size).argsort()[:, : shape[-1]].flatten()
    if role.distinct == "rows":
        starts = torch.randint(size, (count // shape[-1], 1))
        return ((starts + _distinct(shape[-1], size)) % size).flatten()
    few = torch.cat([torch.tensor([0, size - 1]), torch.randint(size, (2,))])
    share = float(torch.rand(())) ** 2
    everywhere = torch.randint(size, (count,))
    return torch.where(torch.rand(count) < share, few[torch.randint(4, (count,))], everywhere)


def draw(role: Role, example: Tensor, shape: Sequence[int], total: int, growth: float) -> Tensor:
    """From PyTorch's random numbers. Runs add up to `total`; a range is `growth` times as large."""
    if role.kind == "counts":
        return _runs(role, example, shape[0], total).to(example.dtype)
    if role.kind == "offsets":
        start = example[:1] if example[0] == 0 else example[:0]
        runs = _runs(role, run_lengths(role, example), shape[0] - len(start), total)
        return torch.cat([start, runs.cumsum(0)]).to(example.dtype)
    if role.kind == "index":
        size = min(int((role.high + 1) * growth), torch.iinfo(example.dtype).max + 1) - role.low
        values = role.low + _positions(role, shape, max(size, 1))
    else:
        pool = example[example >= 0].unique() if role.distinct else example.flatten()
        values = pool[_positions(role, shape, len(pool))]
        if growth < 1:
            if role.distinct:
                raise UsageError("these sizes leave too few distinct values")
            values = torch.where(values > 0, (values * growth).ceil().to(values.dtype), values)
    if role.order:
        values = values.sort(descending=role.order < 0).values
        values[0] *= int(example[0] != 0)
    elif role.sentinel is not None and (len(values) > 1 or torch.rand(()) < 0.5):
        is_special = torch.rand(len(values)) < torch.rand(()) ** 2 / 2
        is_special[torch.randint(len(values), ())] = True
        values = torch.where(is_special, role.sentinel, values)
    return values.reshape(tuple(shape)).to(example.dtype)
