"""Rules for element-wise ops.

Besides each op's own rounding, they allow for a kernel that adds, multiplies or scales in another
order than the reference does.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from guardbit._tracing import integers
from guardbit._tracing.call import Call, Operand, broadcast
from guardbit._tracing.steps import Steps, Value

aten = torch.ops.aten
Rule = Callable[..., Value]

_SUMS = ("linear", "sum")
_LONGEST_CHAIN = 16


def _terms(steps: Steps, value: Value) -> list[Value]:
    """The terms of a chain of float32 additions."""
    is_whole = value.view.is_contiguous() and value.shape == steps.steps[value.step]["shape"]
    if value.pending != torch.float32 or not is_whole:
        return [value]
    terms = steps.terms.get(value.step, [value])
    return terms if len(terms) < _LONGEST_CHAIN else [value]


def _plus(call: Call, a: Value, b: Value) -> Value:
    steps = call.steps
    for total, addend in ((a, b), (b, a)):
        if steps.made_by(total) in _SUMS and total.shape == call.shape:
            terms = steps.steps[steps.steps[total.step]["args"][0]]["shape"][-1]
            return steps.compute("add_to_sum", [total, addend], call.shape, terms=terms)
    chain = _terms(steps, a) + _terms(steps, b)
    if len(chain) == 2:
        result = steps.compute("add", chain, call.shape)
    else:
        columns = [
            steps.rounded(v).viewed(lambda x: x.expand(call.shape)[..., None]) for v in chain
        ]
        joined = columns[0]
        for count, column in enumerate(columns[1:], 2):
            joined = steps.move("cat", [joined, column], [*call.shape, count])
        total = steps.compute("sum", [joined], [*call.shape, 1])
        result = steps.reshape(total, call.shape)
        result = replace(result, step=steps.dense(result))
    steps.terms[result.step] = chain
    return result


def _neg(call: Call, x: Value) -> Value:
    return call.steps.move("neg", [x], x.shape)


def _add(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Value:
    x, y = call.value(a), call.value(b)
    if call.steps.dtype == torch.bool:
        return call.choice(x, True, y)
    if abs(alpha) != 1:
        y = call.steps.compute("mul", [y, call.value(abs(alpha))], y.shape)
    return _plus(call, x, y if alpha > 0 else _neg(call, y))


def _sub(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Value:
    return _add(call, a, b, -alpha)


def _scaled_within(steps: Steps, total: Value, factor: Operand) -> Value:
    """A sum, for a kernel that may apply the factor to each term."""
    if isinstance(factor, Value):
        is_scale = factor.view.numel() < total.view.numel() or factor.view.numel() == 1
    else:
        is_scale = abs(math.frexp(factor)[0]) != 0.5
    if steps.made_by(total) not in _SUMS or not is_scale:
        return total
    step = dict(steps.steps[total.step])
    first, *others = step.pop("args")
    terms = steps.emit("at_any_scale", [first], steps.steps[first]["shape"])
    return replace(total, step=steps.emit(args=[terms, *others], **step))


def _product(call: Call, op: str, a: Operand, b: Operand) -> Value:
    steps = call.steps
    # A number that multiplies is not rounded to the dtype first.
    x, y = (call.value(v, None if isinstance(v, Value) else torch.float32) for v in (a, b))
    if op == "mul" and x.is_same(y) and x.pending == y.pending:
        return steps.compute("square", [x], call.shape)
    chained = {steps.made_by(x), steps.made_by(y)} & {"mul", "div", "square", "in_any_order"}
    normalises = op == "div" and steps.made_by(y) == "sum" and y.shape[-1:] == [1]
    x = _scaled_within(steps, x, b)
    y = _scaled_within(steps, y, a) if op == "mul" else y
    result = replace(steps.compute(op, [x, y], call.shape), normalised=normalises)
    return steps.in_place("in_any_order", result) if chained else result


def _mul(call: Call, a: Operand, b: Operand) -> Value:
    if call.steps.dtype == torch.bool:
        return call.choice(call.value(a), call.value(b), False)
    for factor, other in ((a, b), (b, a)):
        if not isinstance(factor, Value) and factor == 1:
            return call.value(other)
    return _product(call, "mul", a, b)


def _div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _product(call, "div", a, b)
    x, y = call.value(a), call.value(b)
    if not call.steps.dtype.is_floating_point:
        if isinstance(b, Value) or b <= 0 or rounding_mode != "floor":
            return integers.quotient(call, a, b, rounding_mode)
        # Half a step up, no error of the division can reach a whole number.
        x = call.steps.compute("add", [x, call.steps.number(0.5, torch.float32)], x.shape)
    quotient = replace(call.steps.compute("div", [x, y], call.shape), pending=None)
    return call.steps.compute(rounding_mode, [quotient], call.shape)


def _remainder(call: Call, a: Operand, b: Operand) -> Value:
    whole = _div(call, a, b, "floor")
    return _sub(call, a, call.steps.compute("mul", [whole, call.value(b)], call.shape))


def _pow(call: Call, base: Operand, exponent: Operand) -> Value:
    steps = call.steps
    if not isinstance(exponent, Value):
        x = call.value(base)
        special = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
        if exponent in special:
            return steps.compute(special[exponent], [x], call.shape)
        return (
            x
            if exponent == 1
            else steps.compute("pow", [x], call.shape, number=repr(float(exponent)))
        )
    if isinstance(base, Value) or base <= 0:
        raise NotImplementedError("unless the exponent is a number, or the base a positive one")
    return steps.compute(
        "pow_of_number", [call.value(exponent)], call.shape, number=repr(float(base))
    )


def _function(op: str) -> Rule:
    def rule(call: Call, x: Value, **settings: Any) -> Value:
        if any(settings.values()):
            raise NotImplementedError(f"with {', '.join(settings)}")
        return call.steps.compute(op, [call.value(x)], call.shape)

    return rule


def _gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return _function("gelu_tanh" if approximate == "tanh" else "gelu")(call, x)


def _polygamma(call: Call, order: int, x: Value) -> Value:
    return call.steps.compute("polygamma", [call.value(x)], call.shape, terms=order)


def _maximum(call: Call, a: Operand, b: Operand) -> Value:
    operands = [call.value(a), call.value(b)]
    return call.steps.move("maximum", operands, broadcast(operands))


def _minimum(call: Call, a: Operand, b: Operand) -> Value:
    return _neg(call, _maximum(call, _neg(call, call.value(a)), _neg(call, call.value(b))))


def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else _maximum(call, x, min)
    return x if max is None else _minimum(call, x, max)


def _is_its_largest(steps: Steps, x: Value, top: Value) -> bool:
    """Whether `top` holds the largest element of each line of x, as in the gradient of amax."""
    step = steps.steps[top.step]
    if step["op"] != "largest" or step["shape"][-1] != 1 or top.pending != x.pending:
        return False
    lines = steps.steps[step["args"][0]]["shape"]
    is_by_line = top.view.is_contiguous() and top.shape == [*x.shape[:-1], 1]
    return (
        is_by_line
        and math.prod(lines) == x.view.numel()
        and steps.dense(steps.reshape(x, lines)) == step["args"][0]
    )


def _comparison(op: str, swapped: bool = False, negated: bool = False) -> Rule:
    def rule(call: Call, a: Value, b: Operand) -> Value:
        steps = call.steps
        like = [
            torch.empty(v.shape, dtype=v.dtype, device="meta") if isinstance(v, Value) else v
            for v in (a, b)
        ]
        x, y = (call.value(v, torch.result_type(*like)) for v in (a, b))
        if op == "eq" and x.is_same(y) and x.pending == y.pending:
            truth = call.negation(steps.decide("isnan", [x], call.shape, torch.bool))
        elif op == "eq" and _is_its_largest(steps, x, y):
            truth = steps.decide("is_largest", [x], call.shape, torch.bool)
        elif op == "eq" and _is_its_largest(steps, y, x):
            truth = steps.decide("is_largest", [y], call.shape, torch.bool)
        else:
            truth = steps.decide(op, [y, x] if swapped else [x, y], call.shape, torch.bool)
        return call.negation(truth) if negated else truth

    return rule


def _logic(combine: Callable[..., Value]) -> Rule:
    def rule(call: Call, *operands: Operand) -> Value:
        return combine(call, *(call.value(each) for each in operands))

    return rule


_FUNCTIONS = "exp expm1 log log1p sqrt rsqrt reciprocal sin cos tanh erf sigmoid silu"
_FUNCTIONS += " erfc erfinv atan lgamma"
_WHOLE = "floor ceil trunc round"
_NOT = _logic(Call.negation)
_AND = _logic(lambda call, a, b: call.choice(a, b, False))
_OR = _logic(lambda call, a, b: call.choice(a, True, b))
_XOR = _logic(lambda call, a, b: call.choice(a, call.negation(b), b))

RULES: dict[Any, Rule] = {
    **{operator.attrgetter(op)(aten): _function(op) for op in f"{_FUNCTIONS} {_WHOLE}".split()},
    aten.add: _add,
    aten.sub: _sub,
    aten.rsub: lambda call, a, b, alpha=1: _sub(call, b, a, alpha),
    aten.mul: _mul,
    aten.div: _div,
    aten.floor_divide: lambda call, a, b: _div(call, a, b, "floor"),
    aten.remainder: _remainder,
    aten.pow: _pow,
    aten.neg: _neg,
    aten.abs: lambda call, x: call.steps.move("abs", [x], call.shape),
    aten.gelu: _gelu,
    aten.special_i0e: _function("i0e"),
    aten.special_i1e: _function("i1e"),
    aten.digamma: lambda call, x: _polygamma(call, 0, x),
    aten.polygamma: _polygamma,
    aten.relu: lambda call, x: _maximum(call, x, 0),
    aten.maximum: _maximum,
    aten.minimum: _minimum,
    aten.clamp: _clamp,
    aten.lt: _comparison("lt"),
    aten.le: _comparison("le"),
    aten.gt: _comparison("lt", swapped=True),
    aten.ge: _comparison("le", swapped=True),
    aten.eq: _comparison("eq"),
    aten.ne: _comparison("eq", negated=True),
    aten.isnan: lambda call, x: call.steps.decide("isnan", [x], call.shape, torch.bool),
    aten.logical_not: _NOT,
    aten.bitwise_not: _NOT,
    aten.logical_and: _AND,
    aten.bitwise_and: _AND,
    aten.logical_or: _OR,
    aten.bitwise_or: _OR,
    aten.logical_xor: _XOR,
    aten.bitwise_xor: _XOR,
}
