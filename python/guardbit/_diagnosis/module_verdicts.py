"""The verdict on a module that differs from its namesake."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from guardbit._diagnosis.boundaries import Boundary, ChildCall
from guardbit._diagnosis.calls import Call
from guardbit._diagnosis.changed_weights import (
    is_within_8_bit_inputs,
    is_within_folding,
    with_weights_in_effect,
)
from guardbit._diagnosis.judging import Grade, Judge, Outcome, unjudged
from guardbit._diagnosis.pairing import has_fused_children
from guardbit._diagnosis.subject import graph_nodes

# A decoder layer has about half as many, and already hides roundings that its parts show.
_MOST_MODULES = 24


def judge_module(
    judge: Judge, boundary: Boundary, result: object, children: Sequence[ChildCall]
) -> tuple[Call, Outcome]:
    """The call as it was judged at last, and the verdict."""
    call = boundary.call(result, children)
    if boundary.count_modules(children) > _MOST_MODULES:
        return call, unjudged("it has too many steps, so only the model's output was compared")
    outcome = judge.judge(call)
    if outcome.grade is not Grade.WRONG:
        return call, outcome
    if has_fused_children(boundary.real, boundary.reference) and is_within_folding(call):
        return call, replace(outcome, grade=Grade.ROUNDS)
    if (quantised := with_weights_in_effect(boundary, call)) is None:
        return call, outcome
    outcome = judge.judge(quantised)
    is_right = outcome.grade in (Grade.RIGHT, Grade.ROUNDS)
    is_right |= call.outputs[0].dtype == torch.float32 and is_within_folding(quantised)
    is_right = is_right or is_within_8_bit_inputs(boundary, quantised)
    return quantised, replace(outcome, grade=Grade.QUANTISED) if is_right else outcome


def takes_answers(boundary: Boundary, result: object) -> bool:
    """Whether the reference calls its children as the real module did."""
    if not boundary.children:
        return False
    call = boundary.call(result, boundary.children)
    try:
        with torch.no_grad():
            shapes = [x.shape for x in call.function(call.tensors)]
    except Exception:
        return False
    return shapes == [x.shape for x in call.outputs]


def has_custom_node(results: Sequence[Tensor], first_node: int) -> bool:
    """Whether a backward pass that someone wrote lies among the nodes since that one."""
    nodes = graph_nodes(results, first_node)
    return any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in nodes)
