"""From what a user says of a kernel to the engine's request."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from guardbit import _callables, _native
from guardbit._structure import Structure

if TYPE_CHECKING:
    from guardbit._tracing.reference import Reference

Inputs: TypeAlias = Sequence[object] | Mapping[str, object] | torch.Tensor | Callable[..., Any]


@dataclass(frozen=True)
class Prepared:
    """What is to be computed, with the op's inputs or else the traced references."""

    request: dict[str, object]
    inputs: Sequence[object] = ()
    references: Sequence["Reference"] = ()

    @property
    def structure(self) -> Structure | None:
        """How the kernel takes its arguments, unless one by one."""
        return self.references[0].kernel_structure if self.references else None

    def as_json(self, **more: object) -> str:
        """The request."""
        return json.dumps(_given(self.request | more), default=_callables.plain)


def _given(items: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in items.items() if value is not None}


def _as_list(value: Any) -> list[Any] | None:
    """One name, position or dtype may stand for a list of one."""
    if value is None:
        return None
    return [value] if isinstance(value, str | int | torch.dtype | Mapping) else list(value)


def prepare(
    kernel: object,
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs | None = None,
    seed: int = 0,
    not_judged: Sequence[str] = (),
    **rest: Any,
) -> Prepared:
    """Takes the arguments of `verify` that describe a kernel. `judge` has no `kernel`."""
    if (op is None) == (reference is None):
        raise _native.UsageError(
            "give either `reference`, a PyTorch function, or `op`, one of those that "
            "`guardbit list --ops` shows"
        )
    invariant = _as_list(rest.pop("invariant", None)) or None
    settings = {key: rest.pop(key, None) for key in ("contract", "options", "expect")}
    request = {"settings": _given(settings | {"invariant": invariant})}
    request["supports"] = rest.pop("supports", None)
    dtypes = [str(dtype) for dtype in _as_list(rest.pop("dtype", None)) or []]
    rest |= {key: _as_list(rest.get(key)) for key in ("fixed", "writes")}
    rest |= {"backward": rest.get("backward") or None}
    rest |= {"vary_weights": None if rest.get("vary_weights", True) else False}
    variation = _given(rest)
    if reference is None:
        if variation:
            raise _native.UsageError(f"`{min(variation)}` needs a `reference`")
        return Prepared({**request, "op": op, "dtypes": dtypes}, _arguments(inputs))
    if not callable(reference):
        raise _native.UsageError(
            f"`reference` is a {type(reference).__name__}; pass the function that computes the "
            "result from `inputs`, such as `lambda x, w: x @ w.T`"
        )
    if inputs is None:
        raise _native.UsageError("a `reference` needs example `inputs`")
    # Tracing takes a second or two to import, which `op` has no need of.
    from guardbit._tracing.signature import Variation
    from guardbit._tracing.subject import trace

    by_rows = "batch" in (str(each).lower() for each in invariant or [])
    traced = trace(
        reference, inputs, Variation(**variation, seed=seed, by_rows=by_rows), kernel, dtypes
    )
    notes = [*not_judged, *traced.not_judged]
    return Prepared({**request, "not_judged": notes}, references=traced.references)


def _arguments(inputs: Inputs | None) -> list[object]:
    if inputs is None:
        return []
    if isinstance(inputs, Mapping) or callable(inputs):
        raise TypeError("an op's inputs are given in order, not by name or by a function")
    values = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
    if not values:
        raise _native.UsageError("inputs is empty; leave it out to have inputs generated")
    for position, value in enumerate(values):
        if isinstance(value, torch.dtype | os.PathLike):
            values[position] = str(value)
        elif not isinstance(value, torch.Tensor | int | float | str | tuple | list | None):
            raise TypeError(f"input {position} is a {type(value).__name__}, which no op takes")
    return values
