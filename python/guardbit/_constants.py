"""Finds the numbers in a kernel's Python or Triton source, where its thresholds may lie."""

import contextlib
import functools
import types
from collections.abc import Iterator, Mapping

import torch

_MOST = 64
_MOST_VISITED = 2000
_LIBRARIES = ("torch", "triton", "numpy", "guardbit", "builtins")
# Of Triton's kernels, autotuners and their settings, and of PyTorch's compiled and custom ops.
_WRAPPED = (
    "fn",
    "configs",
    "kwargs",
    "__wrapped__",
    "_orig_mod",
    "_init_fn",
    "__func__",
    "__self__",
)


def _is_users(value: object) -> bool:
    return str(getattr(value, "__module__", "builtins")).partition(".")[0] not in _LIBRARIES


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, types.CodeType):
        yield from value.co_consts
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, tuple | list | set | frozenset | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        yield from items if len(value) <= _MOST else ()
    elif isinstance(value, types.FunctionType) and _is_users(value):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (value.__globals__.get(name) for name in value.__code__.co_names)
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not filled yet.
                yield cell.cell_contents
    elif not isinstance(value, types.ModuleType | type | torch.Tensor | str | None):
        yield from (getattr(value, name, None) for name in _WRAPPED)
        if _is_users(type(value)):
            yield from (getattr(value, "__dict__", None), getattr(type(value), "forward", None))
            yield vars(type(value)).get("__call__")


def constants_of(kernel: object) -> list[float]:
    """Those of the function itself come first, and then those of what it uses."""
    numbers: dict[float, None] = {}
    waiting = [kernel]
    seen = {id(kernel)}
    for value in waiting:
        if len(numbers) == _MOST or len(waiting) > _MOST_VISITED:
            break
        if isinstance(value, int | float):
            numbers |= {float(value): None} if 0 < abs(value) < 2**31 else {}
            continue
        for part in _parts(value):
            if id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
    return list(numbers)
