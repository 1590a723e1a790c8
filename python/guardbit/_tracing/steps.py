"""The steps of a graph, and values that know which rounding a kernel may still give them.

A step's result is not yet rounded to the dtype that PyTorch holds it in. That rounding stays
*pending* through views and selections, and becomes a step when arithmetic reads the value. An
output's last rounding never does: the checks apply it.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from guardbit._blocks import OPAQUE_DTYPES

Step = dict[str, Any]
Shape = Sequence[int]


def dtype_name(dtype: torch.dtype) -> str:
    """Such as "bfloat16"."""
    return str(dtype).removeprefix("torch.")


def is_narrow(dtype: torch.dtype | None) -> bool:
    """Whether it is a floating dtype with fewer bits than float32."""
    return dtype is not None and dtype.is_floating_point and dtype.itemsize < 4


def _holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    if not narrow.is_floating_point:
        return bool(narrow == torch.bool)
    a, b = torch.finfo(wide), torch.finfo(narrow)
    return bool(a.eps <= b.eps and a.max >= b.max)


def _dense_view(shape: Shape) -> Tensor:
    return torch.empty(tuple(shape), device="meta")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the traced function: a view of a step's result."""

    step: int
    view: Tensor
    dtype: torch.dtype
    name: str
    pending: torch.dtype | None = None
    # Whether the step's lines were divided by their sums, which a kernel may put off.
    normalised: bool = False

    @property
    def shape(self) -> list[int]:
        """As PyTorch has it."""
        return list(self.view.shape)

    def viewed(self, change: Callable[[Tensor], Tensor]) -> "Value":
        """Another view of the same step."""
        return replace(self, view=change(self.view))

    def is_same(self, other: "Value") -> bool:
        """Whether both are the same elements."""
        a, b = ((v.step, v.shape, v.view.stride(), v.view.storage_offset()) for v in (self, other))
        return a == b


class Steps:
    """A graph as it grows. `name` and `dtype` are those of the result that is being made."""

    def __init__(self, wraps: bool) -> None:
        self.wraps = wraps
        """Whether arithmetic on integers is exact and wraps around, or is held in float32."""
        self.steps: list[Step] = []
        self.name = ""
        self.dtype = torch.float32
        self.computes_in_float64 = False
        self.terms: dict[int, list[Value]] = {}
        """Of each step that ends a chain of additions."""
        self.quantized: list[tuple[list[Value], list[int], str]] = []
        """What each quantiser gave, with the steps that it read and its format."""
        self._known: dict[str, int] = {}
        self._constants: dict[str, Tensor] = {}

    def emit(self, op: str, args: Sequence[int], shape: Shape, **settings: Any) -> int:
        """The number of a step, which is added unless it is there already."""
        step = {"op": op, "args": list(args), "shape": list(shape) or [1], **settings}
        index = self._known.setdefault(json.dumps(step), len(self.steps))
        if index == len(self.steps):
            self.steps.append(step)
        return index

    def made_by(self, value: Value) -> str:
        """The op of a value's step."""
        return str(self.steps[value.step]["op"])

    def argument(self, name: str, like: Tensor, op: str = "input") -> Value:
        """One of the function's arguments."""
        step = self.emit(op, [], like.shape, name=name)
        pending = torch.float64 if like.dtype == torch.float64 else None
        return Value(step, _dense_view(like.shape), like.dtype, name, pending)

    def constant(self, tensor: Tensor) -> Value:
        """A tensor that is the same whatever the floating-point arguments hold."""
        stored = tensor.detach()
        stored = stored.view(torch.uint8) if stored.dtype in OPAQUE_DTYPES else stored
        if not stored.is_floating_point() and stored.dtype != torch.bool:
            stored = stored.long()
            stored = stored.int() if (stored.abs() < 2**31).all() else stored
        name = str(len(self._constants))
        self._constants[name] = stored
        return replace(self.argument(name, tensor, "constant"), name=self.name)

    def number(self, number: float, dtype: torch.dtype) -> Value:
        """A Python number, which a kernel holds in float32 and may round to `dtype`."""
        held = {"dtype": "float32"} if dtype.is_floating_point else {}
        step = self.emit("number", [], [], number=repr(float(number)), **held)
        return Value(step, _dense_view([]), dtype, self.name, dtype if is_narrow(dtype) else None)

    def dense(self, value: Value) -> int:
        """The step that holds just these elements, in order and not yet rounded."""
        view = value.view if value.shape else value.view.unsqueeze(0)
        whole = self.steps[value.step]["shape"]
        if not view.is_contiguous() or view.numel() != math.prod(whole):
            place = {"strides": list(view.stride()), "offset": view.storage_offset()}
            return self.emit("as_strided", [value.step], view.shape, **place)
        if list(view.shape) == whole:
            return value.step
        return self.emit("reshape", [value.step], view.shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        """The same elements in another shape."""
        try:
            return value.viewed(lambda view: view.view(tuple(shape)))
        except RuntimeError:  # The strides do not allow it.
            view = _dense_view(value.shape).view(tuple(shape))
            return replace(value, step=self.dense(value), view=view, normalised=False)

    def in_place(self, op: str, value: Value, **settings: Any) -> Value:
        """An element-wise step on all of the step that a value views."""
        step = self.emit(op, [value.step], self.steps[value.step]["shape"], **settings)
        return replace(value, step=step)

    def rounded(self, value: Value) -> Value:
        """The value as arithmetic reads it."""
        if value.pending is None:
            return value
        if value.pending == torch.float64:
            done = self.in_place("to_float32", value)
        elif value.pending == torch.float32:
            done = self.in_place("could_round", value, name=value.name)
        else:
            op = "may_round_unnormalised" if value.normalised else "may_round"
            done = self.in_place(op, value, name=value.name, dtype=dtype_name(value.pending))
        return replace(done, pending=None, normalised=False)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        """To a floating dtype."""
        pending = value.pending
        if _holds(dtype, value.dtype) or (
            pending and is_narrow(pending) and _holds(dtype, pending)
        ):
            return replace(value, dtype=dtype)
        if not is_narrow(dtype):  # From float64 or integers, which arithmetic reads as float32.
            return replace(value, dtype=dtype, pending=pending or torch.float64)
        return replace(
            self.rounded(value) if is_narrow(pending) else value, dtype=dtype, pending=dtype
        )

    def require(self, value: Value) -> Value:
        """Makes the pending rounding one that a kernel must make."""
        if value.pending is None or not is_narrow(value.pending):
            return value
        done = self.in_place("must_round", value, dtype=dtype_name(value.pending))
        return replace(done, pending=None, normalised=False)

    def compute(self, op: str, operands: Sequence[Value], shape: Shape, **settings: Any) -> Value:
        """A step of arithmetic."""
        args = [self.dense(self.rounded(value)) for value in operands]
        if not self.dtype.is_floating_point:
            return Value(
                self.emit(op, args, shape, **settings), _dense_view(shape), self.dtype, self.name
            )
        self.computes_in_float64 |= self.dtype == torch.float64
        step = self.emit(op, args, shape, dtype="float32", **settings)
        pending = self.dtype if is_narrow(self.dtype) else torch.float32
        return Value(step, _dense_view(shape), self.dtype, self.name, pending)

    def decide(self, op: str, operands: Sequence[Value], shape: Shape, dtype: torch.dtype) -> Value:
        """A step that gives truth values or positions."""
        args = [self.dense(self.rounded(value)) for value in operands]
        return Value(self.emit(op, args, shape), _dense_view(shape), dtype, self.name)

    def move(
        self, op: str, values: Sequence[Value], shape: Shape, by: Value | None = None, at: int = 0
    ) -> Value:
        """A step that only picks from `values`. `by` says which, as its argument `at`."""
        pendings = {value.pending for value in values}
        if len(pendings) > 1 and not pendings <= {None, self.dtype}:
            values, pendings = [self.rounded(value) for value in values], {None}
        args = [self.dense(value) for value in values]
        if by is not None:
            args.insert(at, self.dense(by))
        carrier = next((value for value in values if value.pending), values[0])
        step = self.emit(op, args, shape)
        return Value(step, _dense_view(shape), self.dtype, carrier.name, carrier.pending)

    def finish(self, outputs: Sequence[Value]) -> tuple[list[Step], list[int], dict[str, Tensor]]:
        """Only the steps that these need, the outputs' numbers among them, and their constants."""
        ends = [
            self.dense(self.rounded(v) if is_narrow(v.pending) and v.pending != v.dtype else v)
            for v in outputs
        ]
        needed = set(ends)
        for index in reversed(range(len(self.steps))):
            if index in needed:
                needed.update(self.steps[index]["args"])
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        steps = [
            self.steps[i] | {"args": [numbers[a] for a in self.steps[i]["args"]]} for i in numbers
        ]
        used = (step["name"] for step in steps if step["op"] == "constant")
        return steps, [numbers[end] for end in ends], {name: self._constants[name] for name in used}
