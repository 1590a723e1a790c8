"""Which arguments a kernel writes, and what it must leave in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from guardbit import _native
from guardbit._native import UsageError
from guardbit._tracing.example import copy_of


def has_same_bits(a: Tensor, b: Tensor) -> bool:
    """Unlike `torch.equal`, this takes a NaN for itself."""
    a, b = (x.view(torch.uint8) if x.itemsize == 1 else x for x in (a, b))
    return bool(torch.equal(*(x.flatten().contiguous().view(torch.uint8) for x in (a, b))))


def is_same_memory(a: object, b: Tensor) -> bool:
    """Whether both are the same elements, in the same order."""
    if not isinstance(a, Tensor) or a.untyped_storage()._cdata != b.untyped_storage()._cdata:
        return False
    first, second = ((x.dtype, x.shape, x.stride(), x.storage_offset()) for x in (a, b))
    return first == second


@dataclass(frozen=True)
class Writes:
    """Arguments and results are given by their positions."""

    sources: dict[int, int | None]
    """For each written argument, the result that goes there, unless the reference writes it."""
    returned: list[int]
    """The other results, which the kernel returns."""
    returned_too: set[int]
    """The written arguments that the reference also gives as results."""
    inferred: bool

    def outputs(self, results: Sequence[Tensor], arguments: Sequence[Any]) -> list[Tensor]:
        """What is judged: what the kernel returns, and then what it writes."""
        if len(results) <= max(self.returned, default=-1):
            raise UsageError("on these inputs the reference has another number of results")
        written = (
            arguments[i] if source is None else results[source].to(arguments[i].dtype)
            for i, source in self.sources.items()
        )
        return [*(results[i] for i in self.returned), *written]


def find_changed(before: Sequence[Any], after: Sequence[Any], versions: Sequence[int]) -> list[int]:
    """The arguments that a call wrote."""
    # Batch norm writes its statistics without saying so in their version.
    return [
        i
        for i, tensor in enumerate(after)
        if isinstance(tensor, Tensor)
        and (tensor._version > versions[i] or not has_same_bits(tensor, before[i]))
    ]


def find_writes(
    names: Sequence[str],
    before: Sequence[Any],
    after: Sequence[Any],
    versions: Sequence[int],
    results: Sequence[Tensor],
    stated: Sequence[int] | None,
) -> Writes:
    """From a call of the reference on `after`, which were copies of `before` at `versions`."""
    changed = find_changed(before, after, versions)
    written = changed if stated is None else stated
    in_place = [i for i in written if i in changed]
    left = [
        n for n, r in enumerate(results) if not any(is_same_memory(r, after[i]) for i in in_place)
    ]
    sources: dict[int, int | None] = {}
    for i in written:
        if not isinstance(after[i], Tensor):
            raise UsageError(f"writes: {names[i]} is no tensor")
        if after[i].shape != before[i].shape:
            raise UsageError(f"the reference resizes {names[i]}; give it its final shape")
        # With no result to take, it is one that the reference writes only on other inputs.
        takes_result = i not in changed and left and results[left[0]].shape == after[i].shape
        sources[i] = left.pop(0) if takes_result else None
    if not left and not sources:
        raise UsageError("the reference returns nothing, and writes no argument that is judged")
    too = {
        i
        for i in written
        if sources[i] is not None or any(is_same_memory(r, after[i]) for r in results)
    }
    return Writes(sources, left, too, inferred=stated is None)


def find_aliases(names: Sequence[str], values: Sequence[Any], writes: Writes) -> dict[int, int]:
    """For each argument that is the same tensor as a written one, the first of them."""
    same: dict[int, int] = {}
    for i in writes.sources:
        sharing = [
            n
            for n, value in enumerate(values)
            if isinstance(value, Tensor) and _native.share_memory(value, values[i])
        ]
        for n in sharing:
            if not is_same_memory(values[n], values[i]):
                raise UsageError(
                    f"{names[i]} is written, and overlaps {names[n]} in part; pass the tensor that "
                    "holds both, and take the views in the kernel and the reference"
                )
        same |= dict.fromkeys(sharing[1:], min(sharing, default=i))
    return same


def poisoned(buffer: Tensor) -> Tensor:
    """A copy that holds what no result is likely to."""
    fill = math.nan if buffer.is_floating_point() else 123
    return copy_of(buffer).detach().fill_(fill)


def is_overwritten(
    position: int, values: Sequence[Any], outputs: Callable[[Sequence[Any]], list[Tensor]]
) -> bool:
    """Whether no output depends on what an argument held, as none does on `out=`."""
    buffer = values[position]
    largest = (torch.finfo if buffer.is_floating_point() else torch.iinfo)(
        torch.uint8 if buffer.dtype == torch.bool else buffer.dtype
    ).max
    # A comparison, a maximum or a sign can give the same for any two of these, but not for all.
    fills = [0, 1, largest, -largest if buffer.dtype.is_signed else 2]
    try:
        first, *others = (
            outputs([each if i == position else value for i, value in enumerate(values)])
            for each in (buffer, poisoned(buffer), *(torch.full_like(buffer, n) for n in fills))
        )
    except Exception:  # It reads the argument, and refuses such values.
        return False
    is_finite = all(bool(x.float().isfinite().any()) for x in first if x.numel() > 0)
    return is_finite and all(all(map(has_same_bits, first, other)) for other in others)
