"""A reference's example inputs, as a flat list of named arguments."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from guardbit import _callables, _modules
from guardbit._native import UsageError
from guardbit._structure import Slot, Structure

WEIGHT_PREFIX = "self."
_DEEPEST_OBJECT = 4


def copy_of(value: object, dtype: torch.dtype | None = None) -> Any:
    """A tensor's values in new memory, with its strides and the low bits of its offset."""
    if not isinstance(value, Tensor):
        return value
    extent = sum((n - 1) * stride for n, stride in zip(value.shape, value.stride(), strict=True))
    size, offset = extent + 1 if value.numel() else 0, value.storage_offset() % 256
    memory = value.new_zeros(offset + size, dtype=dtype)
    memory[offset:] = value.detach().as_strided([size], [1])
    copy = memory.as_strided(value.shape, value.stride(), offset)
    return copy.detach().requires_grad_(value.requires_grad)


def _is_setting(value: object) -> bool:
    """Whether the engine can hold it as an argument that is no tensor."""
    if isinstance(value, tuple | list):
        return all(type(n) is int and n > 0 for n in value)
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str, torch.dtype)


def _hides_tensor(value: object, depth: int = 0) -> bool:
    if isinstance(value, Tensor):
        return True
    if depth == _DEEPEST_OBJECT or inspect.isclass(value) or inspect.ismodule(value):
        return False
    parts = pytree.tree_leaves(getattr(value, "__dict__", {}))
    return any(_hides_tensor(part, depth + 1) for part in parts)


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    named = function.forward if isinstance(function, torch.nn.Module) else function
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in _callables.parameters_of(named) if p.kind in positional]
    return names[:count] + [f"arg{i}" for i in range(len(names), count)]


@dataclass(frozen=True)
class Example:
    """A tensor within an argument is named as in "cos_sin.0", and a weight as in "self.bias"."""

    names: list[str]
    values: list[Any]
    structure: Structure

    @staticmethod
    def of(inputs: Any, function: Callable[..., Any]) -> "Example":
        """From a tensor, a tuple of arguments, or a dict of keyword arguments."""
        names: list[str] = []
        values: list[Any] = []

        def slot(name: str, value: object) -> Slot:
            names.append(name)
            values.append(value)
            return Slot(len(values) - 1)

        def part(name: str, path: Sequence[Any], value: object) -> object:
            keys = (astuple(key)[0] for key in path)
            name = ".".join([name, *map(str, keys)])
            if isinstance(value, Tensor):
                return slot(name, value)
            if _hides_tensor(value):
                raise UsageError(
                    f"{name} is a {type(value).__name__} with tensors inside, which guardbit could "
                    "neither vary nor watch; pass the tensors, or register its class as a pytree"
                )
            return value

        def argument(name: str, value: object) -> object:
            if isinstance(value, Tensor) or _is_setting(value):
                return slot(name, value)
            tree = pytree.tree_map_with_path(lambda path, leaf: part(name, path, leaf), value)
            if not names or not names[-1].startswith(f"{name}."):
                slot(name, None)  # So that the others keep their positions.
            return tree

        if isinstance(inputs, Mapping):
            structure = Structure([], {key: argument(key, v) for key, v in inputs.items()})
        else:
            given = [inputs] if isinstance(inputs, Tensor) else list(inputs)
            named = zip(_argument_names(function, len(given)), given, strict=True)
            structure = Structure([argument(name, value) for name, value in named])
        if not any(isinstance(value, Tensor) for value in values):
            raise UsageError("the reference needs a tensor among its inputs")
        return Example(names, values, structure)

    def with_weights(self, module: object, paths: Sequence[str]) -> "Example":
        """With these of a module's weights as further arguments."""
        weights = _modules.weights_of(module) if paths else {}
        slots = {path: Slot(len(self.values) + i) for i, path in enumerate(paths)}
        return Example(
            self.names + [WEIGHT_PREFIX + path for path in paths],
            self.values + [weights[path] for path in paths],
            replace(self.structure, weights=slots),
        )

    def cast(self, old: torch.dtype, new: torch.dtype) -> "Example":
        """With one dtype in the place of another."""

        def changed(value: object) -> object:
            if isinstance(value, Tensor) and value.dtype == old:
                return copy_of(value, new)
            return new if value is old else value

        copies = {id(value): changed(value) for value in self.values if old != new}
        return replace(self, values=[copies.get(id(value), value) for value in self.values])

    def merged(self, same: Mapping[int, int]) -> "Example":
        """Where an argument is the same tensor as an earlier one, that one stands for both."""
        structure = self.structure
        for later, earlier in same.items():
            structure = structure.redirected(later, earlier)
        values = [None if i in same else value for i, value in enumerate(self.values)]
        return Example(self.names, values, structure)


def default_sizes(make: Callable[..., Any]) -> dict[str, int]:
    """The named sizes of a function that makes inputs."""
    parameters = _callables.parameters_of(make)
    if needed := [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]:
        raise UsageError(f"`inputs` is a function, so its size {needed[0]} needs a default")
    return {p.name: p.default for p in parameters if type(p.default) is int}


def made_by(make: Callable[..., Any], sizes: Mapping[str, int], seed: int) -> Any:
    """What it gives under a seed. The caller's random numbers go on as if it had not run."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        try:
            return make(**sizes)
        except Exception as error:
            raise UsageError(f"`inputs` raised {_callables.describe(error)}") from error
