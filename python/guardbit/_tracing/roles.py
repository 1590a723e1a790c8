"""What each argument is to a graph, which decides the values that it is varied through."""

import math
from collections.abc import Sequence

from guardbit._tracing.steps import Step

_ROLES = {
    ("linear", 0): "data",
    ("linear", 1): "weight",
    ("softmax", 0): "logits",
    ("log_softmax", 0): "logits",
}
# Through these alone an argument still is the logits, which may be -inf.
_UNCHANGING = ("reshape", "as_strided", "may_round", "could_round", "to_float32")
_MIXING = ("linear", "sum", "softmax", "log_softmax")


def _axis_with(stride: int, shape: Sequence[int]) -> int | None:
    """The axis of a dense array that has this stride, from the end."""
    axes = range(-1, -len(shape) - 1, -1)
    return next((a for a in axes if shape[a] > 1 and math.prod(shape[a:][1:]) == stride), None)


def _source(steps: Sequence[Step], index: int, role: str) -> tuple[str, int] | None:
    """The argument that a step's elements come from, and its axis that is the step's last."""
    stride = 1
    while (step := steps[index])["op"] != "input":
        if step["op"] in _MIXING or (role == "logits" and step["op"] not in _UNCHANGING):
            return None
        if step["op"] == "as_strided":
            stride = step["strides"][_axis_with(stride, step["shape"]) or -1]
        alike = [arg for arg in step["args"] if steps[arg]["shape"] == step["shape"]]
        if not step["args"]:
            return None
        index = (alike or step["args"])[0]
    return step["name"], _axis_with(stride, step["shape"]) or -1


def logarithms(steps: Sequence[Step]) -> set[str]:
    """The arguments whose exponentials are added up, so that -inf means that there is nothing."""
    ends = [i for i, step in enumerate(steps) if step["op"] in ("exp", "softmax", "log_softmax")]
    reached = set(ends)
    for index in reversed(range(len(steps))):
        if index in reached and steps[index]["op"] not in ("linear", "sum", "mul", "div", "square"):
            reached.update(steps[index]["args"])
    ops = {steps[index]["op"] for index in reached}
    is_normalised = ops & {"softmax", "log_softmax"} or {"add", "neg"} <= ops
    return {steps[i]["name"] for i in reached if is_normalised and steps[i]["op"] == "input"}


def roles(steps: Sequence[Step]) -> dict[str, tuple[str, int]]:
    """For the arguments that a product or a softmax reads: the role, and the axis it sums over."""
    found: dict[str, tuple[str, int]] = {}
    for step in steps:
        for position, arg in enumerate(step["args"]):
            role = _ROLES.get((step["op"], position))
            if role and (source := _source(steps, arg, role)):
                found.setdefault(source[0], (role, source[1]))
    return found
