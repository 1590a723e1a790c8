"""Puts back what a run of a model changed."""

import collections
import contextlib
import copy
import functools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils import _pytree as pytree

from guardbit import _native


def memory_of(tensor: Tensor) -> int:
    """The same for all views of one allocation."""
    return int(tensor.untyped_storage()._cdata)


def is_lazy(module: nn.Module) -> bool:
    """Whether its first call will make its weights."""
    return isinstance(module, LazyModuleMixin) and bool(module.has_uninitialized_params())


def with_own_objects(arguments: Any, copies_tensors: bool = True) -> Any:
    """With copies of the objects that a call could change, such as a cache of keys and values."""

    def of_tensor(tensor: Tensor, _memo: object) -> Tensor:
        return tensor.detach().clone() if copies_tensors else tensor

    def own(leaf: Any) -> Any:
        if isinstance(leaf, Tensor | nn.Module) or not hasattr(leaf, "__dict__"):
            return leaf
        with (
            contextlib.suppress(TypeError),  # It holds a lock or a file.
            mock.patch.object(Tensor, "__deepcopy__", of_tensor),
            mock.patch.object(nn.Module, "__deepcopy__", lambda module, _: module, create=True),
        ):
            return copy.deepcopy(leaf)
        return leaf

    return pytree.tree_map(own, arguments)


def _refill(held: Any, items: Any) -> None:
    held.clear()
    (held.extend if isinstance(held, list | collections.deque) else held.update)(items)


def _rebind(tensor: Tensor, data: Tensor, gradient: Tensor | None) -> None:
    if memory_of(tensor) != memory_of(data):
        tensor.data = data
    tensor.grad = gradient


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
        if is_lazy(module):
            raise _native.UsageError(f"a {type(module).__name__} has no weights yet; call it once")
        for child in module.children():
            self.before_call(child)
        for held in (vars(module), *vars(module).values()):
            if isinstance(held, dict | list | set | collections.deque):
                self._steps.append(functools.partial(_refill, held, copy.copy(held)))
        for x in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if x.is_leaf and type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided:
                data = _native.in_default_state(functools.partial(getattr, x, "data"))
                self._steps.append(functools.partial(_rebind, x, data, x.grad))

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
        self._steps.append(functools.partial(random.setstate, random.getstate()))
        if numpys := sys.modules.get("numpy.random"):
            self._steps.append(functools.partial(numpys.set_state, numpys.get_state()))
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        try:
            with torch.random.fork_rng(devices=gpus):
                torch.clear_autocast_cache()
                yield
        finally:
            torch.clear_autocast_cache()
            _native.in_default_state(self._undo)
