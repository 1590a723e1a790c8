"""Traces a function to a graph of ATen ops in which nothing is written in place."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from guardbit._native import UsageError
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


def packet_of(node: Node) -> Any:
    """The op of a node, whatever its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def varying_nodes(module: GraphModule) -> set[Node]:
    """Those whose values follow from a floating-point argument."""
    varying: set[Node] = set()
    for node in module.graph.nodes:
        is_argument = node.op == "placeholder" and node.meta["val"].is_floating_point()
        reads = packet_of(node) not in SHAPE_ONLY and not varying.isdisjoint(node.all_input_nodes)
        if is_argument or reads:
            varying.add(node)
    return varying


def _require_fixed_steps(module: GraphModule) -> None:
    """A graph must not hold only for the values that it was traced on."""
    varying = varying_nodes(module)
    for node in module.graph.nodes:
        tags = getattr(node.target, "tags", ())
        if torch.Tag.nondeterministic_seeded in tags:
            raise UsageError(
                f"the reference draws random numbers ({node.target}); pass them as an argument, or "
                "put the module in eval mode"
            )
        if node in varying and torch.Tag.data_dependent_output in tags:
            raise UsageError(
                "the reference hands a value that follows from a floating-point argument to Python "
                f"({node.target}), as `if`, `item` and `tolist` do; use torch.where, and keep "
                "values in tensors"
            )
        if node in varying and torch.Tag.dynamic_output_shape in tags:
            raise UsageError(
                f"{node.target} is not covered where its result's shape follows from a "
                "floating-point argument; use a mask with torch.where"
            )


def capture(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> GraphModule:
    """The tensors are real, so that the function may branch on its integer arguments."""
    table = decompositions(covered=RULES.keys() | SHAPE_ONLY)

    def trace(traced: Callable[..., Any]) -> GraphModule:
        tracer = make_fx(lambda *args: traced(*args), table, _error_on_data_dependent_ops=False)
        return tracer(*tensors)

    module = trace(function)
    schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
    if any(schema is not None and schema.is_mutable for schema in schemas):
        module = trace(torch.func.functionalize(module))
    _require_fixed_steps(module)
    return module
