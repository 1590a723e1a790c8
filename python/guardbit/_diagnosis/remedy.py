"""Keeps modules in float32, and finds the fewest for which that is enough."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit import _modules
from guardbit._diagnosis.calls import is_16_bit, tensors_in, widened


def _forward_in_float32(module: nn.Module, cast_back: bool) -> Callable[..., Any]:
    forward = module.forward

    @functools.wraps(forward)
    def in_float32(*args: Any, **kwargs: Any) -> Any:
        own = _modules.weights_of(module)
        given = [*tensors_in([args, kwargs]), *own.values()]
        wide = {path: x.float() for path, x in own.items() if is_16_bit(x.dtype)}
        args, kwargs = pytree.tree_map_only(Tensor, widened, (args, kwargs))
        with _modules.holding(module, wide), torch._C._DisableAutocast():
            result = forward(*args, **kwargs)
        for path, buffer in module.named_buffers() if module.training else ():
            buffer.copy_(wide.get(path, buffer))
        narrow = next((x.dtype for x in given if is_16_bit(x.dtype)), None)
        if not cast_back or narrow is None:
            return result
        return pytree.tree_map_only(
            Tensor, lambda x: x.to(narrow) if x.dtype == torch.float32 else x, result
        )

    return in_float32


def keep_in_float32(model: nn.Module, names: Iterable[str], *, cast_back: bool = True) -> None:
    """Makes these modules of a model compute in float32, even under autocast.

    Their weights stay as they are, and are widened in each call.

    Args:
        model: It is changed in place.
        names: Qualified names, as `named_modules` gives them.
        cast_back: False leaves their results in float32, for those that 16 bits cannot hold.
    """
    modules = [model.get_submodule(name) for name in ([names] if isinstance(names, str) else names)]
    for module in modules:
        module.forward = _forward_in_float32(module, cast_back)


@dataclass(frozen=True)
class Remedy:
    """The arguments of `keep_in_float32`."""

    names: Sequence[str]
    cast_back: bool

    @contextlib.contextmanager
    def applied_to(self, model: nn.Module) -> Iterator[None]:
        """For a while."""
        with contextlib.ExitStack() as patches:
            for module in map(model.get_submodule, self.names):
                forward = _forward_in_float32(module, self.cast_back)
                patches.enter_context(mock.patch.object(module, "forward", forward))
            yield

    def __str__(self) -> str:
        setting = "" if self.cast_back else ", cast_back=False"
        return f"guardbit.keep_in_float32(model, {list(self.names)!r}{setting})"


def _candidates(culprit: str, suspects: Sequence[str], names: Sequence[str]) -> list[list[str]]:
    """From the culprit outwards. The same module in other layers may have the same trouble."""

    def with_role_of(*some: str) -> list[str]:
        roles = {re.sub(r"\d+", "0", name) for name in some}
        return [name for name in names if re.sub(r"\d+", "0", name) in roles]

    found = [[culprit], with_role_of(culprit), with_role_of(culprit, *suspects)]
    while culprit := culprit.rpartition(".")[0]:
        found += [[culprit], with_role_of(culprit)]
    found.append([name for name in names if "." not in name])
    usable = ([name for name in each if name and name in names] for each in found)
    return [list(each) for each in dict.fromkeys(map(tuple, usable)) if each]


def _fewest(names: list[str], works: Callable[[list[str]], bool]) -> list[str]:
    """Drops halves, then quarters and so on, until no single one can go."""
    step = len(names) // 2
    while step > 0:
        for start in reversed(range(0, len(names), step)):
            rest = names[:start] + names[start + step :]
            names = rest if rest and works(rest) else names
        step //= 2
    return names


def find_remedy(
    culprit: str, suspects: Sequence[str], names: Sequence[str], works: Callable[[Remedy], bool]
) -> Remedy | None:
    """`names` are those of the modules that ran. Only a remedy that `works` is given."""
    for chosen in _candidates(culprit, suspects, names):
        for cast_back in (True, False):
            if works(Remedy(chosen, cast_back)):
                kept = _fewest(chosen, lambda rest: works(Remedy(rest, cast_back)))  # noqa: B023
                return Remedy(kept, cast_back)
    return None
