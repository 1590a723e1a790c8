"""Puts back what a run of a model changed."""

import contextlib
import copy
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit import _native


def memory_of(tensor: Tensor) -> int:
    """The same for all views of one allocation."""
    return int(tensor.untyped_storage()._cdata)


def with_own_objects(arguments: Any) -> Any:
    """With copies of the objects that a call could change, such as a cache of keys and values."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, Tensor | nn.Module) or not hasattr(leaf, "__dict__"):
            return leaf
        with contextlib.suppress(Exception):  # It holds a lock, a file or a tensor with a graph.
            return copy.deepcopy(leaf)
        return leaf

    return pytree.tree_map(own, arguments)


def _refill(table: dict[str, Any], items: dict[str, Any]) -> None:
    table.clear()
    table.update(items)


class Undo:
    """Is told of each write, module and generator before a run uses it."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []
        self._new_memory: set[int] = set()
        self._seen: set[object] = set()

    def made(self, tensors: Iterable[Tensor]) -> None:
        """What the run made itself need not be put back."""
        self._new_memory.update(map(memory_of, tensors))

    def before_write(self, tensor: Tensor) -> None:
        """Keeps its values."""
        place = (memory_of(tensor), tensor.shape, tensor.stride(), tensor.storage_offset())
        if place[0] not in self._new_memory and self._is_first(place):
            # Through `data`, a graph that saved the tensor does not see one more write.
            view, values = _native.in_default_state(lambda: (tensor.data, tensor.detach().clone()))
            self._steps.append(functools.partial(view.copy_, values))

    def before_call(self, function: object) -> None:
        """Keeps the attributes of its modules, and their parameters' gradients."""
        module = getattr(function, "__self__", function)
        if not isinstance(module, nn.Module) or not self._is_first(module):
            return
        for child in module.children():
            self.before_call(child)
        for table in (vars(module), module._buffers, module._parameters):
            self._steps.append(functools.partial(_refill, table, dict(table)))
        for leaf in (x for x in module.parameters(recurse=False) if x.is_leaf):
            self._steps.append(functools.partial(setattr, leaf, "grad", leaf.grad))

    def before_draw(self, generator: torch.Generator) -> None:
        """Keeps its state."""
        state = _native.in_default_state(generator.get_state)
        self._steps.append(functools.partial(generator.set_state, state))

    def _is_first(self, thing: object) -> bool:
        is_first = thing not in self._seen
        self._seen.add(thing)
        return is_first

    def _undo(self) -> None:
        with torch.inference_mode():  # Only there can tensors that were made there be written.
            while self._steps:
                self._steps.pop()()

    @contextlib.contextmanager
    def afterwards(self) -> Iterator[None]:
        """Undoes it all at the end, and the drawing of random numbers too."""
        pythons = random.getstate()
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        try:
            with torch.random.fork_rng(devices=gpus):
                torch.clear_autocast_cache()
                yield
        finally:
            torch.clear_autocast_cache()
            random.setstate(pythons)
            _native.in_default_state(self._undo)
