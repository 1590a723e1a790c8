"""Turns a graph of ATen ops into steps."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from guardbit._native import UsageError
from guardbit._tracing.capture import SHAPE_ONLY, packet_of, varying_nodes
from guardbit._tracing.rules import RULES, Call
from guardbit._tracing.steps import Steps, Value

aten = torch.ops.aten
_FILLS = {aten.empty, aten.empty_strided, aten.empty_permuted, aten.full, aten.scalar_tensor}
_FILLS |= {aten.zeros, aten.ones} | SHAPE_ONLY


def _is_integral(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_floating_point() and not value.is_complex()


class _Lowering:
    """Integers that no floating-point argument affects are computed by PyTorch, as constants."""

    def __init__(self, module: GraphModule, names: Sequence[str], tensors: Sequence[Tensor]):
        self.steps = Steps()
        self._module = module
        nodes = list(module.graph.nodes)
        self._names = dict(zip(nodes, names, strict=False))
        self._known: dict[Node, Any] = dict(zip(nodes, tensors, strict=False))
        self._values: dict[Node, Any] = {}
        varying = varying_nodes(module)
        for node in nodes[len(tensors) : -1]:
            if node not in varying:
                self._known[node] = self._run(node)
        for node in varying:
            self._known.pop(node, None)

        needed = set(nodes[-1].all_input_nodes)
        for node in reversed(nodes):
            if node in needed and not self._is_leaf(node):
                needed.update(node.all_input_nodes)
        for node in nodes:
            if node in needed:
                self._values[node] = self._lower(node)
        self.outputs = [self._values[node] for node in nodes[-1].args[0]]

    def _run(self, node: Node) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(self._module).detach()

        def known(arg: Node) -> Any:
            like = arg.meta.get("val")
            if arg in self._known and not (packet_of(node) in SHAPE_ONLY and like is not None):
                return self._known[arg]
            return torch.empty(like.shape, dtype=like.dtype, device=like.device)

        result = node.target(*map_arg(node.args, known), **map_arg(node.kwargs, known))
        return result.zero_() if "empty" in str(node.target) else result

    def _is_leaf(self, node: Node) -> bool:
        is_source = node.op != "call_function" or packet_of(node) in _FILLS | {aten.arange}
        return is_source or _is_integral(self._known.get(node))

    def _leaf(self, node: Node) -> Value:
        steps = self.steps
        if node in self._names:
            return steps.argument(self._names[node], node.meta["val"])
        tensor = self._known[node]
        if node.op == "get_attr" or _is_integral(tensor) or tensor.numel() == 0:
            return steps.constant(tensor)
        # A kernel need not round these numbers to the dtype, as PyTorch has.
        if packet_of(node) is aten.arange:
            exact = node.target(*node.args, **{**node.kwargs, "dtype": torch.float64})
            return steps.cast(steps.constant(exact), tensor.dtype)
        numbers = [arg for arg in node.args if isinstance(arg, int | float)]
        fill = steps.number(numbers[-1] if numbers else tensor.flatten()[0].item(), tensor.dtype)
        return fill.viewed(lambda view: view.expand(tensor.shape))

    def _lower(self, node: Node) -> Any:
        like = self._known[node] if node in self._known else node.meta["val"]
        first = like[0] if isinstance(like, tuple | list) else like
        self.steps.name, self.steps.dtype = node.name, first.dtype
        if first.is_complex():
            raise UsageError(f"complex numbers are not covered ({node.target})")
        if self._is_leaf(node):
            return self._leaf(node)
        args, kwargs = map_arg((node.args, node.kwargs), self._values.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        try:
            if packet_of(node) in RULES:
                like = getattr(node.args[0], "meta", {}).get("val")
                call = Call(self.steps, node.target, list(first.shape), like)
                return RULES[packet_of(node)](call, *args, **kwargs)
            if not getattr(node.target, "is_view", False):
                raise NotImplementedError
            return self._view(node.target, *args, **kwargs)
        except NotImplementedError as error:
            detail = f" {error}" if str(error) else ""
            raise UsageError(
                f"the reference calls {node.target}, which is not covered{detail}; write it with "
                "other ops, or pass its result as an argument"
            ) from None

    @staticmethod
    def _view(op: Any, x: Value, *args: Any, **kwargs: Any) -> Value | list[Value]:
        views = op(x.view, *args, **kwargs)
        if isinstance(views, Tensor):
            return replace(x, view=views)
        return [replace(x, view=view) for view in views]


def lower(
    module: GraphModule, names: Sequence[str], tensors: Sequence[Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The steps of a module that takes these tensors, and their constants."""
    lowering = _Lowering(module, names, tensors)
    if lowering.steps.computes_in_float64 and any(
        output.dtype == torch.float64 for output in lowering.outputs
    ):
        raise UsageError(
            "a result of the reference is computed in float64, and bounds are derived for float32 "
            "arithmetic; cast it to the dtype that the kernel returns"
        )
    return lowering.steps.finish(lowering.outputs)
