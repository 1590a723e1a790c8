"""Element-wise functions, in forms that do not cancel."""

import math
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import Table, in_float32, wide

aten = torch.ops.aten
_BITS = {2: torch.int16, 4: torch.int32}


def _like(x: Tensor, other: Tensor | float) -> Tensor:
    return other if isinstance(other, Tensor) else x.new_full([], other)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | ((x == 0) & (wide(x).reciprocal() < 0))


def _copysign(x: Tensor, sign: Tensor | float) -> Tensor:
    return torch.where(_signbit(_like(x, sign)), -x.abs(), x.abs())


def _odd(size: Tensor, x: Tensor) -> Tensor:
    return torch.where(x < 0, -size, size)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = torch.where(y == 0, 0, (y.abs() / x.abs()).atan())
    return _copysign(torch.where(_signbit(x), math.pi - angle, angle), y)


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = (size + size * (size / (1 + (1 + size * size).sqrt()))).log1p()
    return _odd(near, x)


def _power(base: Tensor | float, exponent: Tensor) -> Tensor:
    base = _like(exponent, base)
    size = torch.where(base == 1, 1, (exponent * base.abs().log()).exp())
    is_odd = (exponent / 2).floor() * 2 != exponent
    of_negative = torch.where(exponent.floor() == exponent, size.where(~is_odd, -size), math.nan)
    return torch.where(exponent == 0, 1, torch.where(base < 0, of_negative, size))


def _fmod(a: Tensor, b: Tensor | float) -> Tensor:
    if not a.is_floating_point() and not _like(a, b).is_floating_point():
        return a - torch.div(a, b, rounding_mode="trunc") * b
    return in_float32(lambda x, y: x - torch.div(x, y, rounding_mode="trunc") * y)(a, b)


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    bits = x.float().view(torch.int32)
    is_normal = (x != 0) & (x.abs() < math.inf)
    fraction = (bits & ~0x7F800000 | 0x3F000000).view(torch.float32).to(x.dtype)
    return fraction.where(is_normal, x), (((bits >> 23) & 0xFF) - 126).where(is_normal, 0)


def _nextafter(x: Tensor, goal: Tensor) -> Any:
    if x.dtype != goal.dtype or x.itemsize not in _BITS:
        return NotImplemented
    start = torch.where(x == 0, _odd(torch.zeros_like(x), goal), x)
    step = torch.where((x == 0) | ((goal > x) == (x > 0)), 1, -1).to(_BITS[x.itemsize])
    moved = (start.view(step.dtype) + step).view(x.dtype)
    return torch.where((x == goal) | goal.isnan(), goal, moved.where(~x.isnan(), x))


def _ignoring_nan(pick: Any) -> Any:
    return lambda a, b: torch.where(a != a, b, torch.where(b != b, a, pick(a, b)))


def _is_close(
    a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(torch.isclose(a, b, rtol, atol, equal_nan).all())


_IN_FLOAT32: Table = {
    aten.tan.default: lambda x: x.sin() / x.cos(),
    aten.asin.default: lambda x: (x / ((1 - x) * (1 + x)).sqrt()).atan(),
    aten.acos.default: lambda x: 2 * ((1 - x) / (1 + x)).sqrt().atan(),
    aten.atan2.default: _atan2,
    aten.sinh.default: lambda x: (x.expm1() - (-x).expm1()) / 2,
    aten.cosh.default: lambda x: (x.exp() + (-x).exp()) / 2,
    aten.asinh.default: _asinh,
    aten.acosh.default: lambda x: (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p(),
    aten.atanh.default: lambda x: (x.log1p() - (-x).log1p()) / 2,
    aten.hypot.default: lambda a, b: (a * a + b * b).sqrt(),
    aten.i0.default: lambda x: torch.special.i0e(x) * x.abs().exp(),
    aten.special_i1.default: lambda x: torch.special.i1e(x) * x.abs().exp(),
    aten.ldexp.Tensor: lambda x, n: x * 2.0**n,
    aten.copysign.Tensor: _copysign,
    aten.copysign.Scalar: _copysign,
    aten.angle.default: lambda x: torch.where(x < 0, math.pi, x * 0),
}
TABLE: Table = {op: in_float32(function) for op, function in _IN_FLOAT32.items()} | {
    aten.exp2.default: lambda x: 2.0**x,
    aten.log2.default: lambda x: (wide(x).log() / math.log(2)).to(torch.result_type(x, 1.0)),
    aten.log10.default: lambda x: (wide(x).log() / math.log(10)).to(torch.result_type(x, 1.0)),
    aten.isinf.default: lambda x: x.abs() == math.inf,
    aten.sign.default: lambda x: torch.where(x > 0, 1, torch.where(x < 0, -1, 0)).to(x.dtype),
    aten.signbit.default: _signbit,
    aten.pow.Tensor_Tensor: in_float32(_power),
    aten.pow.Scalar: lambda base, x: in_float32(_power)(base, x) if base <= 0 else NotImplemented,
    aten.round.decimals: lambda x, *, decimals: in_float32(
        lambda y: (y * 10.0**decimals).round() / 10.0**decimals
    )(x),
    aten.fmod.Tensor: _fmod,
    aten.fmod.Scalar: _fmod,
    aten.frexp.Tensor: _frexp,
    aten.nextafter.default: _nextafter,
    aten.fmax.default: _ignoring_nan(torch.maximum),
    aten.fmin.default: _ignoring_nan(torch.minimum),
    aten.equal.default: lambda a, b: a.shape == b.shape and bool((a == b).all()),
    aten.allclose.default: _is_close,
}
