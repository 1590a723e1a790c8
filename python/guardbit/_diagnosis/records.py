"""What the first run keeps of each call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from guardbit._diagnosis.calls import is_floating, tensors_in
from guardbit._diagnosis.interception import Site
from guardbit._diagnosis.judging import Outcome


@dataclass(frozen=True)
class Range:
    """Of a call's first floating-point result."""

    dtype: torch.dtype | None = None
    largest: float = 0
    """NaN, if there is one. The numbers that masks are made of do not count."""

    @staticmethod
    def of(outputs: Sequence[Tensor]) -> "Range":
        """With no dtype, if there is no such result."""
        out = next(filter(is_floating, outputs), None)
        if out is None:
            return Range()
        values = out.detach().float() if out.itemsize == 1 else out.detach()
        low, high = map(float, values.aminmax())
        if low <= (lowest := torch.finfo(out.dtype).min):
            low = float(values.masked_fill(values <= lowest, 0).min())
        return Range(out.dtype, math.nan if math.isnan(high) else max(-low, high, 0))


@dataclass
class Record:
    """One call."""

    site: Site
    outcome: Outcome
    range: Range
    is_module: bool = False
    overflows: bool = False
    covers_others: bool = False
    """Whether calls inside it have no verdict but this one."""


def gives_infinity(inputs: object, outputs: Sequence[Tensor]) -> bool:
    """Whether a call makes one from finite numbers, other than by adding to a mask."""
    wide = (x.detach() for x in outputs if is_floating(x) and x.itemsize > 1)
    out = next((x for x in wide if x.isinf().any()), None)
    if out is None:
        return False
    given = [x.detach().float() for x in tensors_in(inputs) if is_floating(x) and x.numel() > 0]
    if not all(x.isfinite().all() for x in given) or not given:
        return False
    numbers = [x for x in inputs if isinstance(x, int | float)] if isinstance(inputs, list) else []
    lowest = min([*numbers, *(float(x.min()) for x in given)])
    is_masked = lowest <= torch.finfo(out.dtype).min and not out.isposinf().any()
    return not is_masked and all(map(math.isfinite, numbers))
