"""Rules for the bits of integers, and of floating-point numbers that are viewed as integers."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from guardbit._blocks import OPAQUE_DTYPES, holds_numbers
from guardbit._tracing.call import Call, Operand, broadcast
from guardbit._tracing.steps import Steps, Value, dtype_name

aten = torch.ops.aten
Rule = Callable[..., Value]


def _is_integer(dtype: torch.dtype) -> bool:
    return not dtype.is_floating_point and dtype != torch.bool


def _step(
    steps: Steps, op: str, a: Value, b: Operand, dtype: torch.dtype, unsigned: bool = False
) -> Value:
    """One operation, which wraps around as the dtype does."""
    b = b if isinstance(b, Value) else steps.number(b, torch.int64)
    shape, info = broadcast([a, b]), torch.iinfo(dtype)
    args = [steps.dense(a), steps.dense(b)]
    lowest = 0 if unsigned else info.min
    step = steps.emit("integer", args, shape, name=op, terms=info.bits, offset=lowest)
    return Value(step, torch.empty(shape, device="meta"), dtype, steps.name)


def _binary(op: str) -> Rule:
    def rule(call: Call, a: Operand, b: Operand) -> Value:
        return _step(call.steps, op, call.value(a), call.value(b), call.steps.dtype)

    return rule


_ADD, _MUL = _binary("add"), _binary("mul")


def _add(call: Call, a: Operand, b: Operand, alpha: int = 1) -> Value:
    return _ADD(call, a, b if alpha == 1 else _MUL(call, b, alpha))


def quotient(call: Call, a: Operand, b: Operand, rounding_mode: str = "floor") -> Value:
    """Of two integers."""
    return _binary(f"{rounding_mode}_div")(call, a, b)


def _remainder(mode: str, call: Call, a: Operand, b: Operand) -> Value:
    return _add(call, a, _MUL(call, quotient(call, a, b, mode), b), -1)


def _converted(call: Call, x: Value, *_: object, **__: object) -> Value:
    return _ADD(call, x, 0)


_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def reinterpreted(call: Call, x: Value) -> Value:
    """`view(dtype)`, on a little-endian machine."""
    steps, new = call.steps, call.steps.dtype
    if new == x.dtype:
        return x
    if {new, x.dtype} <= {torch.uint8, *OPAQUE_DTYPES}:
        return replace(x, dtype=new)
    if {torch.float64, torch.bool} & {new, x.dtype}:
        raise NotImplementedError("for float64 or bool")
    old_bits, new_bits = (_SAME_WIDTH[dtype.itemsize] for dtype in (x.dtype, new))
    if holds_numbers(x.dtype):
        # Whatever a kernel may skip elsewhere, these bits are those of the rounded value.
        rounded = steps.require(x) if x.pending == x.dtype else steps.rounded(x)
        x = replace(steps.in_place("to_bits", rounded, dtype=dtype_name(x.dtype)), pending=None)
    if new.itemsize < x.dtype.itemsize:
        shifts = steps.constant(torch.arange(0, 8 * x.dtype.itemsize, 8 * new.itemsize))
        x = _step(steps, "shift_right", x.viewed(lambda view: view[..., None]), shifts, old_bits)
    elif new.itemsize > x.dtype.itemsize:
        count, width = new.itemsize // x.dtype.itemsize, 8 * x.dtype.itemsize
        parts = steps.reshape(_step(steps, "add", x, 0, old_bits, True), [*call.shape, count])
        x = steps.number(0, new_bits)
        for i, view in enumerate(parts.view.unbind(-1)):
            part = _step(steps, "shift_left", replace(parts, view=view), i * width, new_bits)
            x = _step(steps, "or", x, part, new_bits)
    if not new.is_floating_point:
        return steps.reshape(_step(steps, "add", x, 0, new), call.shape)
    codes = steps.reshape(_step(steps, "add", x, 0, new_bits, True), call.shape)
    if new in OPAQUE_DTYPES:
        return replace(codes, dtype=new)
    return replace(steps.in_place("from_bits", codes, dtype=dtype_name(new)), dtype=new)


_ON_BITS: dict[Any, Rule] = {
    aten.bitwise_and: _binary("and"),
    aten.bitwise_or: _binary("or"),
    aten.bitwise_xor: _binary("xor"),
    aten.bitwise_not: lambda call, x: _binary("xor")(call, x, -1),
    **dict.fromkeys((aten.bitwise_left_shift, aten.__lshift__), _binary("shift_left")),
    **dict.fromkeys((aten.bitwise_right_shift, aten.__rshift__), _binary("shift_right")),
}
_WRAPPING: dict[Any, Rule] = {
    aten.add: _add,
    aten.sub: lambda call, a, b, alpha=1: _add(call, a, b, -alpha),
    aten.rsub: lambda call, a, b, alpha=1: _add(call, b, a, -alpha),
    aten.neg: lambda call, x: _MUL(call, x, -1),
    aten.mul: _MUL,
    aten.div: quotient,
    aten.floor_divide: quotient,
    aten.remainder: functools.partial(_remainder, "floor"),
    aten._to_copy: _converted,
    aten.copy: lambda call, _, x, *__: _converted(call, x).viewed(lambda v: v.expand(call.shape)),
}
RULES = _ON_BITS


def works_on_bits(node: Node) -> bool:
    """In a graph with such a node, all arithmetic on integers is exact and wraps around."""
    if node.target is aten.view.dtype:
        return True
    is_bitwise = getattr(node.target, "overloadpacket", None) in _ON_BITS
    return is_bitwise and _is_integer(node.meta["val"].dtype)


def rule_for(call: Call) -> Rule | None:
    """The rule that takes the place of the usual one, if the result is such an integer."""
    if not _is_integer(call.steps.dtype):
        return None
    packet = call.op.overloadpacket
    return _ON_BITS.get(packet) or (_WRAPPING.get(packet) if call.steps.wraps else None)
