"""Kernels that a file declares, for `guardbit run --load` to verify."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from guardbit import _callables, _native
from guardbit._request import Inputs, prepare

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
# The command's flags say what the other arguments of `verify` do.
_SETTINGS = {"contract", "supports", "options", "expect", "invariant", "dtype", "backward"}
_SETTINGS |= {"fixed", "ranges", "sizes", "writes", "vary_weights"}


@dataclass(frozen=True)
class Declaration:
    """A kernel, and the arguments of `verify` that go with it."""

    name: str
    kernel: Callable[..., Any]
    arguments: dict[str, Any]

    def register(self) -> None:
        """Offers it to the engine. Nothing is traced until the kernel is needed."""
        prepared = functools.cache(lambda: prepare(self.kernel, name=self.name, **self.arguments))

        def adapt(count: int, stored: str) -> _callables.Adapted:
            options = self.arguments.get("options") or {}
            return _callables.adapt(self.kernel, options, prepared().structure, count, stored)

        _native.register_kernel(self.name, adapt)
        _native.declare_kernel(self.name, lambda: (prepared().as_json(), prepared().references))


DECLARATIONS: list[Declaration] = []


def declare(
    *, reference: Callable[..., Any], inputs: Inputs, name: str | None = None, **settings: Any
) -> Callable[[_Kernel], _Kernel]:
    """A decorator that makes `guardbit run --load` verify a kernel. The kernel stays as it is.

    Args:
        reference: As for `verify`.
        inputs: As for `verify`. A function costs nothing until the kernel is verified.
        name: The kernel's name in ids and baselines; by default its own.
        **settings: Further arguments of `verify`, of those that describe the kernel or its inputs.
    """
    if unknown := settings.keys() - _SETTINGS:
        raise TypeError(f"declare() takes no {min(unknown)!r}, but {', '.join(sorted(_SETTINGS))}")

    def decorator(kernel: _Kernel) -> _Kernel:
        own = name or _callables.name_of(kernel).rpartition(".")[2]
        arguments = {"reference": reference, "inputs": inputs, **settings}
        DECLARATIONS.append(Declaration(own, kernel, arguments))
        return kernel

    return decorator
