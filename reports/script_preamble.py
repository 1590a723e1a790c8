"""Fails for as long as the kernel does. Written by guardbit, which it does not need."""

from math import inf, nan  # noqa: F401

import torch


def tensor(data, dtype, shape, strides=None, offset=0, device="cpu"):
    """From a list of numbers, or from its bytes in hexadecimal."""
    if isinstance(data, str):
        values = torch.frombuffer(bytearray.fromhex(data), dtype=dtype).reshape(shape)
    else:
        values = torch.tensor(data, dtype=torch.float64).to(dtype).reshape(shape)
    if strides is None:
        return values.to(device)
    size = offset + 1 + sum(max(n - 1, 0) * strides[axis] for axis, n in enumerate(shape))
    view = torch.empty(size, dtype=dtype, device=device).as_strided(shape, strides, offset)
    once = tuple(slice(None if stride else 1) for stride in strides)
    view[once] = values[once].to(device)
    return view


def with_weights(module, weights):
    """The module, with these tensors in place of its own."""
    return lambda *args, **kwargs: torch.func.functional_call(module, weights, args, kwargs)


def listed(result):
    """The tensors in a result. Those of a dict are in the order of their keys."""
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result, key=str)]
    if isinstance(result, (tuple, list)):
        return [tensor for each in result for tensor in listed(each)]
    return [] if result is None else [result]


def check(name, got, low, high, reported=None):
    """No rounding that the contract allows can take a result outside [low, high]."""
    got = got.cpu()
    assert got.shape == low.shape, f"{name} has the shape {got.shape}, not {low.shape}"
    values = got.double()
    wrong = ~((low <= values) & (values <= high) | values.isnan() & low.isnan())
    for index in map(tuple, wrong.nonzero()[:5].tolist()):
        print(f"{name}{list(index)} is {values[index]}, not within [{low[index]}, {high[index]}]")
    assert not wrong.any(), f"{int(wrong.sum())} elements of {name} are wrong"
    if reported is not None:
        same = torch.allclose(values, reported.double(), rtol=0, atol=0, equal_nan=True)
        assert not same, f"{name} is as reported, with errors that rounding does not explain"
