"""Runs a reference on changed copies of its example."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor

from guardbit._tracing.writes import has_same_bits

Outputs: TypeAlias = list[Tensor] | None


def are_same(a: Outputs, b: Outputs) -> bool:
    """Whether both are results, with the same shapes and bits."""
    if a is None or b is None:
        return False
    alike = [(x.shape, x.dtype) for x in a] == [(x.shape, x.dtype) for x in b]
    return alike and all(map(has_same_bits, a, b))


def on_cpu(values: Sequence[Any]) -> list[Any]:
    """On a GPU, an index that is out of range would end the process's use of it."""
    return [value.cpu() if isinstance(value, Tensor) else value for value in values]


class Probe:
    """`expected` is None if the reference does not run on the CPU."""

    def __init__(self, outputs: Callable[[Sequence[Any]], list[Tensor]], values: Sequence[Any]):
        self._outputs = outputs
        self.values = on_cpu(values)
        self.expected = self.run(self.values)

    def run(self, values: Sequence[Any]) -> Outputs:
        """None, if the reference refuses them."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return [output.detach() for output in self._outputs(values)]
        except Exception:
            return None

    def with_one(self, position: int, value: object) -> Outputs:
        """The results with one argument changed."""
        return self.run([*self.values[:position], value, *self.values[position + 1 :]])

    def reads(self, position: int) -> bool:
        """Whether an integer, or a tensor of them, makes a difference."""
        value = self.values[position]
        others = [value + 1, value - 1, value * 0]
        return not all(are_same(self.with_one(position, x), self.expected) for x in others)
