"""Traces a function to a graph of ATen ops in which nothing is written in place."""

import contextlib
import functools
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from guardbit import _modules
from guardbit._tracing.decompositions import decompositions
from guardbit._tracing.rules import RULES

aten = torch.ops.aten
# These take only a shape and a dtype from their tensor.
SHAPE_ONLY = {
    aten.empty_like,
    aten.full_like,
    aten.ones_like,
    aten.zeros_like,
    aten.new_empty,
    aten.new_empty_strided,
    aten.new_full,
    aten.new_ones,
    aten.new_zeros,
}
_LIBRARIES = tuple(
    os.path.join(os.path.dirname(file), "") for file in (torch.__file__, os.path.dirname(__file__))
)
_LARGE_CALL = 1 << 20


def packet_of(node: Node) -> Any:
    """The op of a node, whatever its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def is_large(values: Sequence[object]) -> bool:
    """Whether the intermediates of a call on these could take gigabytes."""
    return sum(int(v.numel()) for v in values if isinstance(v, torch.Tensor)) >= _LARGE_CALL


def _plain_op(node: Node) -> str:
    """The same before and after its write in place is taken away."""
    return str(packet_of(node)).rstrip("_")


@dataclass(frozen=True)
class Captured:
    """A graph, and where the user's code first calls each op."""

    module: GraphModule
    places: Mapping[str, str]

    def place_of(self, node: Node) -> str:
        """Such as "model.py, line 7"."""
        return self.places.get(_plain_op(node), "the backward pass")


class _Places(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, str] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        mode = get_proxy_mode()
        nodes = mode.tracer.graph.nodes if mode and function is not torch.autograd.grad else ()
        before = len(nodes)
        result = function(*args, **(kwargs or {}))
        ops = {*map(_plain_op, itertools.islice(reversed(nodes), len(nodes) - before))}
        if new := ops - self.found.keys():
            stack = traceback.walk_stack(sys._getframe())
            lines = ((frame.f_code.co_filename, line) for frame, line in stack)
            file, line = next(each for each in lines if not each[0].startswith(_LIBRARIES))
            self.found |= dict.fromkeys(new, f"{file}, line {line}")
        return result


@functools.cache
def _decompositions() -> dict[object, Callable[..., Any]]:
    return decompositions(covered=RULES.keys() | SHAPE_ONLY)


def _traced(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Captured:
    table = _decompositions()
    places = _Places()
    # The tracer describes each result by a fake tensor. Without this it would make a mode for each.
    fakes = getattr(tensors[0], "fake_mode", None) or FakeTensorMode()

    def watched(*args: torch.Tensor) -> Any:
        with places:
            return function(*args)

    def trace(traced: Callable[..., Any]) -> GraphModule:
        tracer = make_fx(lambda *args: traced(*args), table, _error_on_data_dependent_ops=False)
        with torch._guards.tracing(torch._guards.TracingContext(fakes)):
            return tracer(*tensors)

    module = trace(watched)
    schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
    if any(schema is not None and schema.is_mutable for schema in schemas):
        # The constants are passed in, since a copy of one may be written too.
        functional = torch.func.functionalize(functools.partial(torch.func.functional_call, module))
        constants = _modules.weights_of(module)
        module = trace(lambda *args: functional(constants, args))
    return Captured(module, places.found)


def capture(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Captured:
    """The tensors are real, so that the function may branch on them, unless a large call can do
    without their values."""
    if is_large(tensors):
        with contextlib.suppress(Exception), FakeTensorMode(allow_non_fake_inputs=True) as mode:
            captured = _traced(function, [mode.from_tensor(tensor) for tensor in tensors])
            if not any(isinstance(x, FakeTensor) for x in captured.module.buffers()):
                return captured
    return _traced(function, tensors)
