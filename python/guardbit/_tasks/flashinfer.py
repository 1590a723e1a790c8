"""A FlashInfer-Bench definition: JSON with axes, constraints, inputs and a reference's source.

A definition does not say what its integers hold, so they are made by their names.
"""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from guardbit._declared import Declaration

_ONE_MORE = re.compile(r"(\w+) == (\w+) \+ 1")
_TOTAL = re.compile(r"(\w+) == (\w+)\[-1\]\.item\(\)")
# Many references loop in Python over tokens and heads, and each step takes time to trace.
_FEW, _MANY = 2, 5


def _offsets(count: int, total: int) -> Tensor:
    """Of `count - 1` runs, none empty. Runs of a larger total are no shorter."""
    if not 0 < count - 1 <= total:
        raise ValueError(f"{total} cannot be cut into {count - 1} runs")
    return torch.tensor([total * i // (count - 1) for i in range(count)])


def _distinct(shape: list[int], below: int) -> Tensor:
    """Within each line, as far as there are enough."""
    lines = torch.rand(*shape[:-1], below).argsort(-1)
    return lines[..., torch.arange(shape[-1]) % below]


class _Definition:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.inputs: dict[str, Any] = document["inputs"]
        axes = document["axes"]
        self._constants = {name: a["value"] for name, a in axes.items() if a["type"] == "const"}
        constraints = document.get("constraints", [])
        self._one_more = {m[1]: m[2] for m in map(_ONE_MORE.fullmatch, constraints) if m}
        self._totals = {m[2]: m[1] for m in map(_TOTAL.fullmatch, constraints) if m}
        free = [name for name in axes if name not in self._constants.keys() | self._one_more.keys()]
        counts_runs = re.compile("batch_size|num_seqs|len_.*").fullmatch
        self.defaults = {name: _FEW if counts_runs(name) else _MANY for name in free}

    def make(self, **free: int) -> list[object]:
        sizes = self._constants | self.defaults | free
        sizes |= {name: sizes[other] + 1 for name, other in self._one_more.items()}
        return [self._value(name, spec, sizes) for name, spec in self.inputs.items()]

    def _value(self, name: str, spec: Mapping[str, Any], sizes: Mapping[str, int]) -> object:
        dtype = getattr(torch, spec["dtype"])
        if spec["shape"] is None:
            return 1 / math.sqrt(sizes.get("head_dim", 128)) if dtype.is_floating_point else 0
        shape = [sizes[axis] for axis in spec["shape"]]
        if not dtype.is_floating_point:
            return self._integers(name, shape, sizes).to(dtype)
        if name == "probs":
            return torch.randn(shape).softmax(-1).to(dtype)
        is_positive = name == "top_p" or "scale" in name
        return (torch.rand(shape) * 0.9 + 0.1 if is_positive else torch.randn(shape)).to(dtype)

    def _integers(self, name: str, shape: list[int], sizes: Mapping[str, int]) -> Tensor:
        if name in self._totals:
            return _offsets(shape[0], sizes[self._totals[name]])
        # What each kind of integer counts or points into.
        limits = {
            r"kv_indices|block_table|sparse_indices": r"num_pages",
            r".*state.*_indices": r"pool_size|state_cache_size",
            r"topk_ids": r"num_(local_)?experts",
            r"positions": r"max_seq_len|max_pos.*",
            r"kv_last_page_len|seq_lens": r"page_size",
            r"top_k": r"vocab_size",
        }
        axis = next((axis for kind, axis in limits.items() if re.fullmatch(kind, name)), "")
        limit = min((n for other, n in sizes.items() if re.fullmatch(axis, other)), default=None)
        if limit is None:
            raise ValueError(f"guardbit does not know what the integers of {name} may be")
        if name == "kv_last_page_len":
            return torch.full(shape, limit)  # A shorter page might hold fewer keys than queries.
        if name in ("seq_lens", "top_k"):
            return torch.randint(1, limit + 1, shape)
        if "state" in name and shape[-1] > limit:
            raise ValueError(f"{limit} states are too few")
        return _distinct(shape, limit)


def _with_defaults(make: Callable[..., Any], defaults: Mapping[str, int]) -> Callable[..., Any]:
    def inputs(**sizes: int) -> Any:
        return make(**sizes)

    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, kind, default=size) for name, size in defaults.items()]
    inputs.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return inputs


def declaration(file: Path, answer: ModuleType) -> Declaration:
    """Of the answer's `run`."""
    if not hasattr(answer, "run"):
        raise ValueError("the answer to a FlashInfer-Bench definition must define run")
    document = json.loads(file.read_bytes())
    if missing := [key for key in ("name", "axes", "inputs", "reference") if key not in document]:
        raise ValueError(f'it is no FlashInfer-Bench definition, since it has no "{missing[0]}"')
    definition = _Definition(document)
    names: dict[str, Any] = {"__name__": file.stem}
    exec(compile(document["reference"], f"the reference in {file}", "exec"), names)
    arguments = {
        "reference": names["run"],
        "inputs": _with_defaults(definition.make, definition.defaults),
        "fixed": [i for i, name in enumerate(definition.inputs) if name in ("probs", "top_p")],
        "supports": {"layouts": "contiguous", "finite": True},
    }
    return Declaration(document["name"], answer.run, arguments)
