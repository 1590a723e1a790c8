"""What decompositions share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Table = dict[object, Callable[..., Any]]


def wide(x: Tensor) -> Tensor:
    """In the dtype that an op computes in."""
    return x if x.dtype == torch.float64 else x.float()


def in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For an op that computes in float32 and rounds once. Its positional arguments are operands."""

    @functools.wraps(function)
    def rounded_once(*args: Any, **kwargs: Any) -> Tensor:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        dtype = torch.result_type(tensors[0], tensors[-1])
        widened = (wide(arg) if isinstance(arg, Tensor) else arg for arg in args)
        return function(*widened, **kwargs).to(dtype if dtype.is_floating_point else torch.float32)

    return rounded_once


def gradient_of(function: Callable[[Tensor], Tensor], x: Tensor, gradient: Tensor) -> Tensor:
    """The backward op of a decomposition, by autograd, in float32."""
    with torch.overrides.enable_reentrant_dispatch(), torch.enable_grad():
        leaf = wide(x).detach().requires_grad_()
        (found,) = torch.autograd.grad(function(leaf), leaf, wide(gradient).detach())
    return found.to(gradient.dtype)


def positions_along(x: Tensor, dim: int) -> Tensor:
    """0, 1, ... along one axis, shaped to broadcast against x."""
    shape = [1] * x.dim()
    shape[dim] = -1
    return torch.arange(x.size(dim), device=x.device).view(shape)


def as_lines(x: Tensor, dims: Sequence[int] | int | None) -> Tensor:
    """With these axes, or all, made into one at the end."""
    if x.dim() == 0:
        return x.reshape(1)
    axes = [dims] if isinstance(dims, int) else list(dims or range(x.dim()))
    return x.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))


def reduced_like(result: Tensor, x: Tensor, dim: int, keepdim: bool) -> Tensor:
    """One value for each line of x, in the shape that a reduction gives."""
    return result.unsqueeze(dim) if keepdim and x.dim() > 0 else result
