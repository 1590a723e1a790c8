"""What a rule is given besides the op's own arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from guardbit._tracing.steps import Steps, Value

Operand = Value | float


@dataclass(frozen=True)
class Call:
    """One call of an ATen op."""

    steps: Steps
    op: Any
    shape: list[int]
    """Of its result, or of the first."""
    first: Any
    """What its first argument was like, if a tensor: one with its strides and no values."""
    results: Any = None
    """What all its results were like."""

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """An operand as PyTorch's type promotion passes it on, by default in the result's dtype."""
        dtype = dtype or self.steps.dtype
        if not isinstance(operand, Value):
            return self.steps.number(operand, dtype)
        if dtype.is_floating_point:
            return self.steps.cast(operand, dtype)
        if dtype == torch.bool and operand.dtype != torch.bool:
            zero = self.steps.number(0, operand.dtype)
            return self.negation(self.steps.decide("eq", [operand, zero], operand.shape, dtype))
        if operand.dtype.is_floating_point:
            return self.steps.decide("trunc", [operand], operand.shape, dtype)
        return replace(operand, dtype=dtype)

    def choice(self, condition: Value, a: Value | bool, b: Value | bool) -> Value:
        """`a if condition else b`, on truth values."""
        operands = [self.value(each, torch.bool) for each in (condition, a, b)]
        return self.steps.decide("where", operands, broadcast(operands), torch.bool)

    def negation(self, condition: Value) -> Value:
        """`not condition`."""
        return self.choice(condition, False, True)

    def along(self, x: Value, dim: int) -> Value:
        """As [A, N, B], where N is the axis `dim`."""
        shape = x.shape or [1]
        dim %= len(shape)
        return self.steps.reshape(
            x, [math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])]
        )


def broadcast(values: Sequence[Value]) -> list[int]:
    """The shape that they have together."""
    return list(torch.broadcast_shapes(*(value.shape for value in values)))
