"""A KernelBench task: a file with `Model`, `get_inputs` and `get_init_inputs`."""

import ast
import contextlib
import math
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit._declared import Declaration

_NEEDED = ("Model", "get_inputs", "get_init_inputs")
_LARGEST_SIZES = (1024, 256, 128, 64, 32, 16, 8, 4)
_REDUCED_BATCH = 2


def _capped(value: object, largest: int) -> object:
    """A size that is no multiple of 4 stays none."""
    if type(value) is not int or value <= largest:
        return value
    return largest + value % 4


def load(file: Path, largest: int | None = None, batch: int = _REDUCED_BATCH) -> dict[str, Any]:
    """Runs the file. `largest` caps the sizes that it sets, and so those that it derives."""
    names: dict[str, Any] = {"__name__": file.stem}
    for statement in ast.parse(file.read_bytes(), file).body:
        before = dict(names)
        exec(compile(ast.Module([statement], []), file, "exec"), names)
        if largest is None or not isinstance(statement, ast.Assign):
            continue
        if any(isinstance(node, ast.Name) for node in ast.walk(statement.value)):
            continue
        for name in [name for name, value in names.items() if before.get(name) is not value]:
            cap = batch if name == "batch_size" else largest
            if isinstance(names[name], int | tuple | list):
                names[name] = pytree.tree_map(lambda n, cap=cap: _capped(n, cap), names[name])
    if missing := [name for name in _NEEDED if name not in names]:
        raise ValueError(f"it is no KernelBench task, since it defines no {missing[0]}")
    return names


def built(kind: type, task: dict[str, Any]) -> nn.Module:
    """A model with the weights that its seed gives. Dropout is off, as no two draws would agree."""
    torch.manual_seed(0)
    model: nn.Module = kind(*task["get_init_inputs"]())
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.eval()
    return model


def _elements(task: dict[str, Any]) -> float:
    """In its largest input, weight or result of a layer; or infinity, if its sizes do not fit."""
    sizes: list[int] = []

    def note(tensors: object) -> None:
        sizes.extend(x.numel() for x in pytree.tree_leaves(tensors) if isinstance(x, Tensor))

    with contextlib.suppress(Exception), torch.device("meta"):
        model, inputs = built(task["Model"], task), task["get_inputs"]()
        for module in model.modules():
            module.register_forward_hook(lambda _module, _inputs, result: note(result))
        note([inputs, [*model.parameters()]])
        model(*inputs)
        return max(sizes) if min(sizes) > 0 else math.inf
    return math.inf


def reduced(file: Path, most_elements: int) -> dict[str, Any]:
    """At the largest sizes at which no tensor is larger, or else at the smallest that work."""
    if _elements(whole := load(file)) <= most_elements:
        return whole
    tried = []
    # In some tasks the batch must be as large as another size.
    for largest, batch in ((n, batch) for n in _LARGEST_SIZES for batch in (_REDUCED_BATCH, n)):
        task = load(file, largest, batch)
        tried.append((_elements(task), task))
        if tried[-1][0] <= most_elements:
            break
    elements, task = min(tried, key=lambda each: each[0])
    if math.isinf(elements):
        raise ValueError("guardbit cannot tell how its sizes may be reduced")
    return task


def declaration(file: Path, answer: ModuleType, most_elements: int | None) -> Declaration:
    """Of the answer's `ModelNew`."""
    if not hasattr(answer, "ModelNew"):
        raise ValueError("the answer to a KernelBench task must define ModelNew")
    task = load(file) if most_elements is None else reduced(file, most_elements)
    arguments = {
        "reference": built(task["Model"], task),
        "inputs": lambda: task["get_inputs"](),
        # A task's inputs come from torch.rand, but always dense and finite.
        "any_sign": True,
        "supports": {"layouts": "contiguous", "finite": True},
        "not_judged": [] if most_elements is None else ["the task's own sizes, under --reduce"],
    }
    return Declaration(file.stem, built(answer.ModelNew, task), arguments)
