"""Names a model's modules, and finds those that differ from their namesakes in a reference."""

import functools
import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from guardbit._diagnosis.interception import is_compiled


def named_modules(root: nn.Module) -> dict[nn.Module, str]:
    """A compiled module has the name that it had before."""
    named = root.named_modules()
    return {part: re.sub(r"\.?\b_orig_mod\b", "", name).lstrip(".") for name, part in named}


def outermost(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """Those that are part of none of the others."""
    distinct = dict.fromkeys(modules)
    inner = {part for module in distinct for child in module.children() for part in child.modules()}
    return [module for module in distinct if module not in inner]


def names_within(roots: Iterable[nn.Module]) -> dict[nn.Module, str]:
    """If there are several models, each name starts with its model's class."""
    models = outermost(roots)
    return {
        part: f"{type(model).__name__}.{name}".rstrip(".") if len(models) > 1 else name
        for model in models
        for part, name in named_modules(model).items()
    }


def own_weights(module: nn.Module) -> dict[str, Tensor]:
    """Without its children's."""
    return dict([*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)])


def _settings(module: nn.Module) -> dict[str, object]:
    """Its attributes that can be compared, and its hooks."""

    def plain(value: Any) -> object:
        if isinstance(value, functools.partial):
            return plain((value.func, value.args, *value.keywords.items()))
        if isinstance(value, tuple | list):
            return [*map(plain, value)]
        is_setting = isinstance(value, int | float | str | None) or inspect.isroutine(value)
        return value if is_setting else None

    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return {name: plain(value) for name, value in (vars(module) | {"hooks": hooks}).items()}


def _is_same_weight(a: Tensor, b: Tensor) -> bool:
    is_alike = type(a) is type(b) and a.is_floating_point() == b.is_floating_point()
    return is_alike and a.shape == b.shape and bool(torch.equal(a, b.to(a.device, a.dtype)))


def _differs(module: nn.Module, other: nn.Module) -> bool:
    ours, theirs = own_weights(module), own_weights(other)
    return (
        type(module) is not type(other)
        or _settings(module) != _settings(other)
        or module._modules.keys() != other._modules.keys()
        or ours.keys() != theirs.keys()
        or not all(_is_same_weight(ours[name], theirs[name]) for name in ours)
    )


def has_fused_children(module: object, other: object) -> bool:
    """Fusing leaves an Identity in the place of one, and gives another the work of both."""
    if not isinstance(module, nn.Module) or not isinstance(other, nn.Module):
        return False
    return any(
        isinstance(child, nn.Identity) and not isinstance(other._modules.get(name), nn.Identity)
        for name, child in module.named_children()
    )


@dataclass(frozen=True)
class Pairing:
    """The model's modules, each with its namesake."""

    shared: dict[nn.Module, nn.Module] = field(default_factory=dict)
    differing: set[nn.Module] = field(default_factory=set)

    @staticmethod
    def of(model: nn.Module, reference: nn.Module) -> "Pairing":
        """By their qualified names."""
        pairing = Pairing()
        pairing._add(model, reference)
        return pairing

    def _add(self, module: nn.Module, other: nn.Module) -> None:
        other = getattr(other, "_orig_mod", other)
        self.shared[module] = other
        is_whole = is_compiled(module) or has_fused_children(module, other)
        if is_whole or _differs(module, other):
            self.differing.add(module)
        for name, child in () if is_whole else module.named_children():
            if (namesake := other._modules.get(name)) is not None:
                self._add(child, namesake)

    def with_all_differing(self) -> "Pairing":
        """For a difference that shows in no attribute, such as one in a shared configuration."""
        return Pairing(self.shared, set(self.shared))

    def reference_for(self, module: nn.Module) -> nn.Module | None:
        """If it is to be judged as a whole. A compiled module is held to its own source."""
        if module in self.differing:
            return self.shared[module]
        return getattr(module, "_orig_mod", module) if is_compiled(module) else None
