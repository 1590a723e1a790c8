"""What is kept of a run's output, and how far one run's is from another's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from guardbit._diagnosis.calls import is_floating

FEWEST_COMPARED = 16
# Fewer numbers than this can all cancel by chance, so only a gross error of theirs counts.
_FEW, _GROSS = 4, 0.5
KEPT_OF_AN_OUTPUT = 1 << 16
KEPT_OF_A_GRADIENT = 1 << 12


@dataclass(frozen=True)
class Kept:
    """Evenly spread elements of a tensor, and what all of them hold."""

    values: Tensor
    size: int
    nans: int
    infinities: int
    """Only the positive ones: a mask is made of the others."""

    @staticmethod
    def of(tensor: Tensor, most: int = KEPT_OF_AN_OUTPUT) -> "Kept":
        """At most about `most` of them."""
        line = tensor.detach().flatten()
        line = line.float() if line.itemsize == 1 else line
        step = max(len(line) // most, 1)
        while math.gcd(step, len(line)) > 1:  # Or it would keep to a few columns.
            step += 1
        values = line[::step].cpu().double()
        values = values.masked_fill(values == torch.finfo(tensor.dtype).min, -math.inf)
        return Kept(values, len(line), int(line.isnan().sum()), int(line.isposinf().sum()))

    @staticmethod
    def together(gradients: Sequence[Tensor]) -> "Kept":
        """As one, since some gradients are zero but for rounding."""
        parts = [Kept.of(gradient, KEPT_OF_A_GRADIENT) for gradient in gradients]
        values = torch.cat([part.values * (part.size / len(part.values)) ** 0.5 for part in parts])
        counts = zip(*((part.size, part.nans, part.infinities) for part in parts), strict=True)
        return Kept(values, *map(sum, counts))


Output = Mapping[str, Kept]
"""A run that raised an exception has none."""


def is_worth_comparing(tensor: Tensor) -> bool:
    """Whether it has enough elements to stand for a model's work."""
    return is_floating(tensor) and bool(tensor.numel() >= FEWEST_COMPARED)


def is_spoilt(output: Output) -> bool:
    """Whether it holds a NaN or a positive infinity."""
    return any(kept.nans or kept.infinities for kept in output.values())


def _distance(got: Kept, right: Kept) -> float:
    is_finite = right.values.isfinite()
    if got.nans > right.nans or got.infinities > right.infinities:
        return math.inf
    if not got.values[is_finite].isfinite().all():
        return math.inf
    error = float((got.values - right.values)[is_finite].norm())
    relative = error / max(float(right.values[is_finite].norm()), 1e-300)
    return 0 if got.size < _FEW and relative < _GROSS else relative


def distance(got: Output, right: Output) -> float:
    """The largest relative error of a tensor, by its norm. NaN, if none can be compared."""
    if right and not got:
        return math.inf
    common = [name for name in got if name in right and got[name].size == right[name].size]
    return max((_distance(got[name], right[name]) for name in common), default=math.nan)


def in_words(distance: float) -> str:
    """Such as "1.2% off"."""
    if math.isinf(distance):
        return "lost"
    return f"{100 * distance:.0f}% off" if distance >= 0.1 else f"{100 * distance:.2g}% off"
