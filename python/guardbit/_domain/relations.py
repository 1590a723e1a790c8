"""Finds the integers of an example that follow from each other, and so cannot vary apart."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from guardbit._domain.integers import Role, run_lengths


def _is_inverse(a: Tensor, b: Tensor) -> bool:
    order = torch.arange(a.numel())
    return bool(
        torch.equal(a.flatten().argsort(), b.flatten().long()) and (a.flatten() != order).any()
    )


def _follows_runs(runs: Tensor, b: Tensor) -> bool:
    """As the number of each element's run does, or its position within the run."""
    if b.dim() != 1 or len(b) != runs.sum() or len(b) <= len(runs):
        return False
    steps = torch.cat([piece.diff() for piece in b.split(runs.tolist()) if len(piece)])
    return bool((steps == 0).all() or (steps == 1).all())


def _are_related(a: Tensor, role: Role, b: Tensor, other: Role, writes: bool) -> bool:
    if role.kind in ("offsets", "counts"):
        return _follows_runs(run_lengths(role, a), b)
    if a.shape != b.shape:
        return False
    # Such as starts and lengths; or the sources of a copy, and its targets.
    are_unknown = role.kind == other.kind == "values"
    are_apart = writes and role.high == other.high and not torch.isin(a, b).any()
    return are_unknown or are_apart or _is_inverse(a, b)


def related(tensors: Mapping[int, Tensor], roles: Mapping[int, Role], writes: bool) -> set[int]:
    """The positions of all that follow from another, or that another follows from."""
    pairs = itertools.permutations(roles, 2)
    found = (
        (i, j) for i, j in pairs if _are_related(tensors[i], roles[i], tensors[j], roles[j], writes)
    )
    return {*itertools.chain(*found)}


def is_largest_of(number: int, tensor: Tensor) -> bool:
    """Whether it is the tensor's largest value, or its longest run."""
    longest = tensor.diff().max() if tensor.dim() == 1 and len(tensor) > 1 else tensor.max()
    return number in (tensor.max(), longest)
