"""How a function takes the engine's flat list of arguments, and how its results are listed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from guardbit import _modules


@dataclass(frozen=True)
class Slot:
    """Stands for one of the engine's arguments."""

    index: int


@dataclass(frozen=True)
class Structure:
    """The arguments of a call, with a `Slot` for each that the engine holds.

    As JSON, a slot is its index, a tuple is a list, a dict is `{"dict": ...}`, and anything else is
    `{"value": ...}`, which holds null if JSON has no such value.
    """

    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Slot] = field(default_factory=dict)
    """By their paths in the module that is called."""
    places: Sequence[object] = ()
    """What `places_in` gives for the reference's result. A bundle does not keep this."""

    def require_places(self, result: object) -> None:
        """A tensor under another key, or in the place of a None, is not the one that was meant."""
        places = places_in(result)
        if len(places) == len(self.places) and list(places) != list(self.places):
            raise TypeError(f"the result has {places}, where the reference's has {self.places}")

    def call(self, function: Callable[..., Any], values: Sequence[Any], /, **options: Any) -> Any:
        """`function`, on these arguments."""
        args, kwargs, weights = self._map(lambda slot: values[slot.index])
        with _modules.holding(function, weights):
            return function(*args, **kwargs, **options)

    def redirected(self, old: int, new: int) -> "Structure":
        """With one argument in the place of another."""
        return Structure(*self._map(lambda slot: Slot(new) if slot.index == old else slot))

    def _map(self, change: Callable[[Slot], Any]) -> Any:
        return pytree.tree_map_only(Slot, change, (self.args, self.kwargs, self.weights))

    def is_flat(self) -> bool:
        """Whether the function takes the arguments one by one, in order."""
        in_order = all(isinstance(a, Slot) and a.index == i for i, a in enumerate(self.args))
        return in_order and not self.kwargs and not self.weights

    def as_json(self) -> dict[str, Any] | None:
        """Null if it is flat."""
        parts = {"args": self.args, "kwargs": self.kwargs, "weights": self.weights}
        return None if self.is_flat() else {key: _encoded(part) for key, part in parts.items()}

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> "Structure":
        """As far as `as_json` kept it."""
        args, kwargs, weights = (_decoded(document[key]) for key in ("args", "kwargs", "weights"))
        return Structure(args, kwargs, dict(sorted(weights.items(), key=lambda w: w[1].index)))


def _encoded(part: object) -> object:
    if isinstance(part, Slot):
        return part.index
    if isinstance(part, Mapping):
        return {"dict": {str(key): _encoded(item) for key, item in part.items()}}
    if isinstance(part, tuple | list):
        return [_encoded(item) for item in part]
    is_plain = isinstance(part, int | str) or (isinstance(part, float) and part - part == 0)
    return {"value": part if is_plain else None}


def _decoded(part: Any) -> Any:
    if isinstance(part, int):
        return Slot(part)
    if isinstance(part, list):
        return [_decoded(item) for item in part]
    if "dict" in part:
        return {key: _decoded(item) for key, item in part["dict"].items()}
    return part["value"]


def places_in(result: object) -> list[object]:
    """A dict's keys, or which parts of a tuple are None; nothing if their order says it all."""
    if isinstance(result, Mapping):
        return sorted((key for key, part in result.items() if part is not None), key=str)
    parts = result if isinstance(result, tuple | list) else []
    has_none = any(part is None for part in parts)
    return [None if part is None else "tensor" for part in parts] if has_none else []


def as_tensors(result: object) -> list[Tensor]:
    """The tensors in a result. None is left out, and a dict's follow the order of its keys."""
    if result is None or isinstance(result, Tensor):
        return [] if result is None else [result]
    if isinstance(result, Mapping):
        parts = [result[key] for key in sorted(result, key=str)]
    elif isinstance(result, tuple | list):
        parts = list(result)
    elif dataclasses.is_dataclass(result):
        parts = [getattr(result, each.name) for each in dataclasses.fields(result)]
    elif (parts := pytree.tree_leaves(result)) and parts[0] is result:
        raise TypeError(f"a result is a {type(result).__name__}, not a tensor")
    return [tensor for part in parts for tensor in as_tensors(part)]
