"""Calls that are judged against other code: a swapped module's, and a custom op's gradients.

Such a module's children are judged by themselves. So the reference gets their real results, and
what it hands them is judged beside its own result.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from guardbit import _modules
from guardbit._diagnosis.calls import (
    Call,
    Function,
    Tensors,
    cloned,
    copied,
    gradients_of,
    is_floating,
    put_tensors,
    take_tensors,
    tensors_in,
)
from guardbit._diagnosis.interception import Args, Kwargs, is_compiled
from guardbit._diagnosis.state import with_own_objects
from guardbit._diagnosis.subject import seeds_for


@dataclass(frozen=True)
class ChildCall:
    """A call of a module that the reference has too."""

    module: nn.Module
    namesake: nn.Module
    inputs: Sequence[Tensor]
    result: Any


def floating_inputs(args: Args, kwargs: Kwargs) -> list[Tensor]:
    """In an order that does not hang on that of the keywords."""
    return [x for x in tensors_in([args, sorted(kwargs.items())]) if is_floating(x)]


def _autocast_now() -> Callable[[], contextlib.AbstractContextManager[object]]:
    """What sets it up again."""
    kinds = [kind for kind in ("cpu", "cuda", "mps") if torch.is_autocast_enabled(kind)]
    if not kinds:
        return contextlib.nullcontext
    dtype = torch.get_autocast_dtype(kinds[-1])
    return lambda: torch.autocast(kinds[-1], dtype, cache_enabled=False)


@contextlib.contextmanager
def _uncompiled(reference: object) -> Iterator[None]:
    is_own = isinstance(reference, nn.Module) and is_compiled(reference)
    with (
        mock.patch.object(reference, "_compiled_call_impl", None)
        if is_own
        else contextlib.ExitStack()
    ):
        yield


def weights_for(reference: object, real: object, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    """The reference's, on the device of the real module and in its dtypes."""
    own = _modules.weights_of(real)
    like = next(filter(is_floating, [*inputs, *own.values()]), None)
    weights = {}
    for path, weight in _modules.weights_of(reference).items():
        namesake = own.get(path)
        model = namesake if is_floating(namesake) else like
        weights[path] = weight.detach()
        if model is not None:
            is_cast = is_floating(weight) and (
                model is namesake or isinstance(weight, nn.Parameter)
            )
            dtype = model.dtype if is_cast and model.itemsize > 1 else None
            weights[path] = weights[path].to(model.device, dtype)
    return weights


def call_in_place_of(
    real: object, reference: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Any:
    """The reference's result. Its weights' gradients go to their namesakes in the real module."""
    own = _modules.weights_of(real)
    weights = weights_for(reference, real, floating_inputs(args, kwargs))
    for path, weight in weights.items():
        if path in own and own[path].requires_grad and own[path].shape == weight.shape:
            weights[path] = weight + (own[path] - own[path].detach())
    with _uncompiled(reference), _modules.holding(reference, weights):
        return reference(*args, **kwargs)


@dataclass
class Boundary:
    """Made before the call, from copies of its arguments."""

    name: str
    real: Callable[..., Any]
    reference: Callable[..., Any]
    args: Args
    kwargs: Kwargs
    autocast: Callable[[], contextlib.AbstractContextManager[object]] = field(
        default_factory=_autocast_now
    )
    children: list[ChildCall] = field(default_factory=list)

    def fresh_arguments(self) -> tuple[Args, Kwargs]:
        """Copies."""
        args, kwargs = cloned(with_own_objects((self.args, self.kwargs)))
        return args, kwargs

    def keep_arguments(self) -> None:
        """The call may write them."""
        self.args, self.kwargs = copied(with_own_objects((self.args, self.kwargs)))

    def count_modules(self, children: Sequence[ChildCall]) -> int:
        """Those of the reference that are not within these children."""
        module = _modules.module_of(self.reference)
        apart = {part for child in children for part in child.namesake.modules()}
        return len({*module.modules()} - apart) if module is not None else 0

    def call(self, result: object, children: Sequence[ChildCall] = ()) -> Call:
        """Its forward pass. These calls of children are not computed again."""
        weights = weights_for(self.reference, self.real, floating_inputs(self.args, self.kwargs))
        module = _modules.module_of(self.reference)
        if module and children:
            theirs = {id(x) for c in children for x in _modules.weights_of(c.namesake).values()}
            held = _modules.weights_of(module)
            weights = {path: x for path, x in weights.items() if id(held[path]) not in theirs}
        tensors = dict(weights)
        function = self._function(self.reference, tensors, weights.keys(), children)
        handed = [x for child in children for x in child.inputs]
        outputs = [x.detach() for x in (*tensors_in(result), *handed) if x.numel() > 0]
        return Call(self.name, function, tensors, outputs, weights=weights.keys())

    def gradients(self, run: Callable[[Callable[[], list[Tensor]]], list[Tensor]]) -> Call | None:
        """Its backward pass for random gradients, which `run` must make the real code compute."""
        own = _modules.weights_of(self.real)
        weights = weights_for(self.reference, self.real, floating_inputs(self.args, self.kwargs))
        tensors = dict(weights)
        function = self._function(self.reference, tensors, weights.keys(), ())
        trained = [
            path
            for path, weight in weights.items()
            if path in own and own[path].requires_grad and own[path].shape == weight.shape
        ]
        given = tensors_in([self.args, self.kwargs])
        inputs = [name for name in tensors if name not in weights]
        names = [name for name, x in zip(inputs, given, strict=True) if x.requires_grad]
        if not names + trained:
            return None
        real = self._function(self.real, dict(weights), (), ())

        def differentiate() -> list[Tensor]:
            leaves = {name: tensors[name].detach().requires_grad_() for name in names}
            results = [x for x in real(tensors | leaves) if is_floating(x)]
            seeds = seeds_for(results)
            tensors.update({f"gradient{i}": seed for i, seed in enumerate(seeds)})
            pairs = [(x, seed) for x, seed in zip(results, seeds, strict=True) if x.requires_grad]
            sources = [*leaves.values(), *(own[path] for path in trained)]
            roots, seeds = [x for x, _ in pairs], [seed for _, seed in pairs]
            return [*torch.autograd.grad(roots, sources, seeds, materialize_grads=True)]

        outputs = run(differentiate)
        return Call(self.name, gradients_of(function, names + trained), tensors, outputs)

    def _function(
        self,
        compute: Callable[..., Any],
        tensors: dict[str, Tensor],
        paths: Collection[str],
        children: Sequence[ChildCall],
    ) -> Function:
        """Adds the tensors that it needs to `tensors`."""
        arguments = take_tensors("input", (self.args, self.kwargs), tensors)
        answers = [
            (child.namesake, take_tensors("from_child", child.result, tensors))
            for child in children
        ]
        held = _modules.weights_of(compute)
        buffers = {path for path in paths if not isinstance(held[path], nn.Parameter)}
        paths, autocast, is_reference = list(paths), self.autocast, compute is self.reference

        def function(given: Tensors) -> list[Tensor]:
            args, kwargs = cloned(with_own_objects(put_tensors(arguments, given)))
            weights = {p: given[p].clone() if p in buffers else given[p] for p in paths}
            with (
                _uncompiled(compute if is_reference else None),
                _modules.holding(compute, weights),
                _answering(answers, given) as handed,
                autocast(),
            ):
                results = tensors_in(compute(*args, **kwargs))
            all_handed = (x for i in range(len(answers)) for x in handed[i])
            return [x for x in (*results, *all_handed) if x.numel() > 0]

        return function


@contextlib.contextmanager
def _answering(
    answers: Sequence[tuple[nn.Module, Any]], tensors: Tensors
) -> Iterator[Mapping[int, list[Tensor]]]:
    """For a while, modules give these results in turn. It yields what each call was handed."""
    handed: dict[int, list[Tensor]] = {}

    def forward_of(module: nn.Module) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            turn = next(i for i, (m, _) in enumerate(answers) if m is module and i not in handed)
            handed[turn] = cloned(floating_inputs(args, kwargs))
            return cloned(put_tensors(answers[turn][1], tensors))

        return forward

    with contextlib.ExitStack() as patches:
        for module in {module for module, _ in answers}:
            patches.enter_context(mock.patch.object(module, "forward", forward_of(module)))
        yield handed
