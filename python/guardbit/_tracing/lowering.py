"""Turns a graph of ATen ops into steps."""

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Interpreter, Node
from torch.fx.node import map_aggregate, map_arg

from guardbit._blocks import DEQUANTIZE, OPAQUE_DTYPES, QUANTIZE
from guardbit._native import UsageError
from guardbit._tracing import blocks, integers
from guardbit._tracing.capture import SHAPE_ONLY, Captured, packet_of
from guardbit._tracing.decisions import (
    chosen_by,
    find_decisions,
    is_integral,
    is_reader,
    varying_nodes,
)
from guardbit._tracing.rules import RULES, Call
from guardbit._tracing.stand_ins import READ
from guardbit._tracing.steps import Step, Steps, Value

aten = torch.ops.aten
_FILLS = {aten.empty, aten.empty_strided, aten.empty_permuted, aten.full, aten.scalar_tensor}
_FILLS |= {aten.zeros, aten.ones} | SHAPE_ONLY
# A kernel need not round these numbers to the dtype, as PyTorch has.
_SEQUENCES = {aten.arange, aten.linspace, aten.logspace}
_MOVES = {aten.clone, aten.view, aten._unsafe_view, QUANTIZE, DEQUANTIZE}


@dataclass(frozen=True)
class Graph:
    """What the engine evaluates."""

    steps: list[Step]
    outputs: list[int]
    constants: dict[str, Tensor]
    read_arguments: list[str]
    """The floating-point arguments for whose values alone it holds."""
    structured_arguments: list[str]
    """The integer arguments that a block format gives a structure."""

    def as_json(self) -> str:
        """Without the constants."""
        return json.dumps({"steps": self.steps, "outputs": self.outputs})


def _has_rule(node: Node) -> bool:
    is_view = getattr(node.target, "is_view", False)
    return packet_of(node) in RULES or is_view or node.target is operator.getitem


def _is_opaque(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in OPAQUE_DTYPES


def _computes_on_codes(node: Node) -> bool:
    """Whether it reads or makes the numbers of a dtype that the engine holds as bytes."""
    is_move = getattr(node.target, "is_view", False) or packet_of(node) in _MOVES
    return not is_move and any(map(_is_opaque, [node, *node.all_input_nodes]))


class _Lowering:
    """Integers that no floating-point argument affects are computed by PyTorch, as constants."""

    def __init__(self, captured: Captured, names: Sequence[str], tensors: Sequence[Tensor]):
        self._captured = captured
        self._module = module = captured.module
        self._nodes: list[Node] = list(module.graph.nodes)
        self._names = dict(zip(self._nodes, names, strict=False))
        self._known: dict[Node, Any] = dict(zip(self._nodes, tensors, strict=False))
        self._values: dict[Node, Any] = {}
        self.refusals: dict[str, None] = {}

        varying = varying_nodes(module)
        self.steps = Steps(wraps=any(map(integers.works_on_bits, varying)))
        self._decisions = find_decisions(module, varying, _has_rule)
        self._traced: dict[Node, Any] = {}
        if self._decisions:
            interpreter = Interpreter(module, garbage_collect_values=False)
            interpreter.run(*tensors)
            self._traced = interpreter.env
            varying = varying_nodes(module, self._decisions)
        for node in self._nodes[len(tensors) : -1]:
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                advice = "draws random numbers; pass them in, or put the module in eval mode"
                self._refuse(node, advice)
            if node not in varying:
                self._known[node] = self._run(node)
        for node in varying:
            self._known.pop(node, None)

    def outputs(self) -> list[Value]:
        """Lowers all that the results and the decisions need."""
        results = self._nodes[-1].args[0]
        used = self._needed_by(results)
        guarded = {d: [n for n in chosen_by(d) if n in used] for d in self._decisions}
        needed = self._needed_by([*results, *(a for d in guarded for a in d.all_input_nodes)])
        doubts: dict[Node, list[Value]] = {}
        of_each: dict[Node, Value] = {}
        of_all: list[Value] = []
        for node in self._nodes:
            if node in guarded:
                doubt = of_each[node] = self._doubt(node)
                for user in guarded[node]:
                    doubts.setdefault(user, []).append(doubt)
                of_all += [] if guarded[node] else [self._anywhere(doubt)]
            if node in needed:
                self._values[node] = self._lower(node)
            # A ranking's values may come before its positions.
            for user in [each for each in doubts if each in self._values]:
                self._values[user] = self._unknown_if(self._values[user], doubts.pop(user))
        return [
            self._unknown_if(self._values[node], of_all + self._doubts_about(node, of_each))
            for node in results
        ]

    def _doubts_about(self, result: Node, doubts: Mapping[Node, Value]) -> list[Value]:
        """For a result that PyTorch computed from decisions, such as the chosen ids."""
        while result not in doubts and packet_of(result) in (aten._to_copy, aten.clone):
            result = result.args[0]
        if result in doubts or not self._is_leaf(result):
            return [doubts[result]] if result in doubts else []
        sources = {result}
        for node in reversed(self._nodes):
            sources.update(node.all_input_nodes if node in sources else ())
        return [self._anywhere(doubt) for node, doubt in doubts.items() if node in sources]

    def read_arguments(self) -> list[str]:
        """Those that the decisions follow from."""
        sources = self._needed_by(a for d in self._decisions for a in d.all_input_nodes)
        return [name for n, name in self._names.items() if n in sources and n not in self._known]

    def structured_arguments(self) -> list[str]:
        """Those that such parts of a quantised matrix come from."""
        sources = {part for node in self._nodes for part in blocks.structured_parts(node)}
        for node in reversed(self._nodes):
            sources.update(node.all_input_nodes if node in sources and node in self._known else ())
        return [name for n, name in self._names.items() if n in sources and n in self._known]

    def _needed_by(self, ends: Iterable[Node]) -> set[Node]:
        needed = set(ends)
        for node in reversed(self._nodes):
            if node in needed and not self._is_leaf(node):
                needed.update(node.all_input_nodes)
        return needed

    def _doubt(self, decision: Node) -> Value:
        """Where a sound kernel may decide otherwise than the trace did."""
        steps = self.steps
        if not is_reader(decision):
            value, traced = self._by_rule(decision), self._traced[decision]
        else:
            (source, *others) = decision.all_input_nodes
            value, traced = self._values[source], self._traced[source]
            if decision.target is READ and decision.args[1]:
                self._refuse(decision, "hands floating-point memory to code outside PyTorch")
            elif others or packet_of(decision) not in (
                aten._local_scalar_dense,
                READ.overloadpacket,
            ):
                self._refuse(decision, "is not covered on floating-point values")
        return steps.decide("may_differ", [value, steps.constant(traced)], value.shape, torch.bool)

    def _anywhere(self, doubt: Value) -> Value:
        line = self.steps.reshape(doubt, [doubt.view.numel()])
        return self.steps.decide("any", [line], [1], torch.bool)

    def _unknown_if(self, value: Value, doubts: Sequence[Value]) -> Value:
        steps = self.steps
        for doubt in doubts:
            step = steps.emit("unknown_if", [steps.dense(value), steps.dense(doubt)], value.shape)
            view = torch.empty(value.shape, device="meta")
            value = replace(value, step=step, view=view, normalised=False)
        return value

    def _refuse(self, node: Node, problem: str) -> None:
        op = "a call" if node.target is READ else node.target
        self.refusals[f"{op} {problem} ({self._captured.place_of(node)})"] = None

    def _run(self, node: Node) -> Any:
        if node in self._traced:
            return self._traced[node].zero_() if "empty" in str(node.target) else self._traced[node]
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
        is_source = node.op != "call_function" or packet_of(node) in _FILLS | _SEQUENCES
        # A count of integers is exact, even as floating-point numbers.
        is_count = packet_of(node) in (aten.histc, aten.eye) and node in self._known
        is_decoded = node in self._known and _computes_on_codes(node)
        return is_source or is_count or is_decoded or is_integral(self._known.get(node))

    def _leaf(self, node: Node) -> Value:
        steps = self.steps
        if node in self._names:
            return steps.argument(self._names[node], node.meta["val"])
        tensor = self._known[node]
        if is_integral(tensor) or tensor.numel() == 0 or packet_of(node) not in _FILLS | _SEQUENCES:
            return steps.constant(tensor)
        if packet_of(node) in _SEQUENCES:
            exact = node.target(*node.args, **{**node.kwargs, "dtype": torch.float64})
            return steps.cast(steps.constant(exact), tensor.dtype)
        numbers = [arg for arg in node.args if isinstance(arg, int | float)]
        fill = steps.number(numbers[-1] if numbers else tensor.flatten()[0].item(), tensor.dtype)
        return fill.viewed(lambda view: view.expand(tensor.shape))

    def _start(self, node: Node) -> Any:
        """Says which result is being made, and gives one like it."""
        like = self._known[node] if node in self._known else node.meta["val"]
        first = next(x for x in like if x is not None) if isinstance(like, tuple | list) else like
        self.steps.name, self.steps.dtype = node.name, first.dtype
        return first

    def _lower(self, node: Node) -> Any:
        if not self._is_leaf(node) or self._start(node).is_complex():
            return self._by_rule(node)
        return self._leaf(node)

    def _by_rule(self, node: Node) -> Any:
        first = self._start(node)
        try:
            if first.is_complex():
                raise NotImplementedError("on complex numbers")
            args, kwargs = map_arg((node.args, node.kwargs), self._values.__getitem__)
            if node.target is operator.getitem:
                return args[0][args[1]]
            if not _has_rule(node):
                raise NotImplementedError
            if _computes_on_codes(node):
                raise NotImplementedError("on that dtype; use guardbit.quantize or dequantize")
            if packet_of(node) not in RULES:
                return self._view(node.target, *args, **kwargs)
            like = getattr(node.args[0], "meta", {}).get("val")
            call = Call(self.steps, node.target, list(first.shape), like, node.meta.get("val"))
            rule = integers.rule_for(call) or RULES[packet_of(node)]
            return rule(call, *args, **kwargs)
        except NotImplementedError as error:
            self._refuse(node, f"is not covered {error}".strip())
            # Zeros stand in, so that the other ops that are missing are found too.
            return map_aggregate(self._known.get(node, node.meta.get("val")), self._zeros_like)

    def _zeros_like(self, like: Tensor | None) -> Value | None:
        if like is None:
            return None
        zero = self.steps.number(0, torch.float32 if like.is_complex() else like.dtype)
        return zero.viewed(lambda view: view.expand(like.shape))

    @staticmethod
    def _view(op: Any, x: Value, *args: Any, **kwargs: Any) -> Value | list[Value]:
        if op in (aten.view_as_real.default, aten._conj.default, aten._neg_view.default):
            raise NotImplementedError("on complex numbers")
        views = op(x.view, *args, **kwargs)
        if isinstance(views, Tensor):
            return replace(x, view=views)
        return [replace(x, view=view) for view in views]


def lower(captured: Captured, names: Sequence[str], tensors: Sequence[Tensor]) -> Graph:
    """The steps of a module that takes these tensors."""
    lowering = _Lowering(captured, names, tensors)
    outputs = lowering.outputs()
    if lowering.refusals:
        raise UsageError(
            "guardbit cannot follow the reference:\n"
            + "".join(f"  {refusal}\n" for refusal in lowering.refusals)
            + "Write those steps with other ops, or pass their results as arguments."
        )
    if lowering.steps.computes_in_float64 and any(x.dtype == torch.float64 for x in outputs):
        raise UsageError(
            "a result of the reference is computed in float64, and bounds are derived for float32 "
            "arithmetic; cast it to the dtype that the kernel returns"
        )
    return Graph(
        *lowering.steps.finish(outputs), lowering.read_arguments(), lowering.structured_arguments()
    )
