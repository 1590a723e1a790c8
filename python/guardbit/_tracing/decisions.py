"""Finds the values that a trace took as they were: those that Python read, or that set a shape.

Such a graph holds only while those *decisions* fall as they did. Each becomes a constant, and where
a sound kernel might decide otherwise, what follows from it is undecided.
"""

import operator
from collections.abc import Callable, Container

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from guardbit._blocks import holds_numbers
from guardbit._tracing.capture import SHAPE_ONLY, packet_of
from guardbit._tracing.stand_ins import READ

aten = torch.ops.aten
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_RANKINGS = (aten.topk, aten.sort, aten.max, aten.min)


def is_integral(value: object) -> bool:
    """Whether it is a tensor of integers, truth values or codes."""
    return isinstance(value, Tensor) and not holds_numbers(value.dtype) and not value.is_complex()


def varying_nodes(module: GraphModule, constant: Container[Node] = ()) -> set[Node]:
    """Those whose values follow from a floating-point argument, other than through `constant`."""
    varying: set[Node] = set()
    for node in module.graph.nodes:
        is_argument = node.op == "placeholder" and holds_numbers(node.meta["val"].dtype)
        reads = packet_of(node) not in SHAPE_ONLY and not varying.isdisjoint(node.all_input_nodes)
        if (is_argument or reads) and node not in constant:
            varying.add(node)
    return varying


def is_reader(node: Node) -> bool:
    """Whether it hands values to Python, or has a shape that follows from them."""
    return node.target is READ or not _READING_TAGS.isdisjoint(getattr(node.target, "tags", ()))


def _is_of_integers(node: Node) -> bool:
    value = node.meta.get("val")
    return all(map(is_integral, value)) if isinstance(value, tuple | list) else is_integral(value)


def find_decisions(
    module: GraphModule, varying: set[Node], has_rule: Callable[[Node], bool]
) -> list[Node]:
    """The first integers on the way to each reader, or else the reader itself.

    PyTorch then computes what follows from those integers, so that needs no rule.
    """
    taken: set[Node] = set()
    decisions = []
    for node in reversed(module.graph.nodes):
        sources = [arg for arg in node.all_input_nodes if arg in varying]
        from_integers = all(map(_is_of_integers, sources))
        is_beyond_rules = from_integers and _is_of_integers(node) and not has_rule(node)
        if node not in varying or not (node in taken or is_reader(node) or is_beyond_rules):
            continue
        if from_integers:
            taken.update(sources)
        else:
            decisions.append(node)
    return decisions[::-1]


def chosen_by(decision: Node) -> list[Node]:
    """If it is the positions of a ranking: the values that are taken from those positions.

    In a mixture of experts these weigh all that the choice leads to. A near-tie then leaves only
    its own token undecided.
    """
    is_ranking = decision.target is operator.getitem and packet_of(decision.args[0]) in _RANKINGS
    if not is_ranking:
        return []
    values = [user for user in decision.args[0].users if user.args[1] == 0]
    return values + [user for user in decision.users if packet_of(user) is aten.gather]
