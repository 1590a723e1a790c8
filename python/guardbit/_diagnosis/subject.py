"""The model, its inputs, and one run of both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from guardbit import _modules, _native
from guardbit._diagnosis.calls import is_floating, tensors_in
from guardbit._diagnosis.interception import Args, Kwargs, Run, Site, aside, call_model, is_plain
from guardbit._diagnosis.ops import References
from guardbit._diagnosis.outputs import Kept, Output, is_worth_comparing
from guardbit._diagnosis.state import with_own_objects
from guardbit._structure import as_tensors


class KeepingOutput(Run):
    """A model may return only tokens or a loss. What its modules gave last then stands for that."""

    def __init__(self, references: References) -> None:
        super().__init__(references)
        self.of_modules: list[Kept] = []
        self._latest: Tensor | None = None

    def enter_module(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        result = super().enter_module(module, args, kwargs)
        large = (x for x in tensors_in(result) if is_plain(x) and is_worth_comparing(x))
        self._latest = next(large, self._latest)
        if not self.modules and (latest := self._latest) is not None and self.undo:
            self.of_modules.append(aside(lambda: Kept.of(latest)))
            self._latest = None
        return result

    def returned(self, tensors: Sequence[Tensor]) -> None:
        """Hears of the model's results."""

    def whole(self, function: Callable[..., Any], args: Args, kwargs: Kwargs, site: Site) -> Any:
        """Gives the result of a model that is no module, and has a reference."""
        return function(*args, **kwargs)


def _results(returned: object) -> list[Tensor]:
    try:
        return as_tensors(returned)
    except TypeError:  # It also holds text, numbers or a cache.
        return tensors_in(returned)


def graph_nodes(roots: Sequence[Tensor], first: int = 0) -> list[Any]:
    """Those of the autograd graph, from the one of that number on."""
    nodes = [root.grad_fn for root in roots]
    seen: dict[Any, None] = {}
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen and node._sequence_nr() >= first:
            seen[node] = None
            nodes += [source for source, _ in node.next_functions]
    return list(seen)


def seeds_for(roots: Sequence[Tensor]) -> list[Tensor]:
    """Gradients for results: 1 for a loss, and else random ones that each dtype holds alike."""
    # A gradient that is a multiple of an input, as one from the same seed would be, can cancel.
    generator = torch.Generator().manual_seed(0x5EED_6AD1)
    drawn = (torch.randn(root.shape, generator=generator, device="cpu") for root in roots)
    held = ((x * 32).round() / 1024 if x.dim() else torch.ones([]) for x in drawn)
    return [x.to(root.device, root.dtype) for x, root in zip(held, roots, strict=True)]


def _gradients(results: Sequence[Tensor]) -> list[Tensor]:
    roots = [result for result in results if result.requires_grad]
    roots = [root for root in roots if root.dim() == 0] or roots
    nodes = graph_nodes(roots)
    if not (leaves := [node.variable for node in nodes if "AccumulateGrad" in node.name()]):
        raise _native.UsageError("backward=True, but no result of the model has a gradient")
    # Another dtype may take another path, whose graph has them in another order.
    leaves.sort(key=lambda leaf: (id(leaf) * isinstance(leaf, nn.Parameter), leaf.shape))
    seeds = aside(lambda: seeds_for(roots))
    if all(node.name() != "CheckpointFunctionBackward" for node in nodes):
        found = torch.autograd.grad(roots, leaves, seeds, allow_unused=True)
    else:  # A reentrant checkpoint refuses to return gradients.
        kept = [leaf.grad for leaf in leaves]
        for leaf in leaves:
            leaf.grad = None
        torch.autograd.backward(roots, seeds)
        found = [leaf.grad for leaf in leaves]
        for leaf, gradient in zip(leaves, kept, strict=True):
            leaf.grad = gradient
    return [x for x in found if x is not None and is_plain(x) and x.numel() > 0]


@dataclass(frozen=True)
class Subject:
    """What is diagnosed."""

    function: Callable[..., Any]
    args: Args
    kwargs: Kwargs
    backward: bool
    is_judged_whole: bool
    """Whether it has a reference that does not share its modules."""

    @staticmethod
    def arguments(inputs: object) -> tuple[Args, Kwargs]:
        """From a tensor, a tuple of arguments, or a dict of keyword arguments."""
        if isinstance(inputs, Mapping):
            return (), dict(inputs)
        return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}

    def run(self, run: KeepingOutput) -> Output:
        """Leaves the model and its inputs as they were."""
        args, kwargs = with_own_objects((self.args, self.kwargs), copies_tensors=False)
        with torch.set_grad_enabled(self.backward or torch.is_grad_enabled()):
            if self.backward and not self._has_gradients():
                args, kwargs = pytree.tree_map(_differentiable, (args, kwargs))
            with run.running():
                assert run.undo
                run.undo.before_call(self.function)
                if self.is_judged_whole:
                    name = getattr(self.function, "__name__", type(self.function).__name__)
                    site = Site(name, None, *run.caller)
                    returned = call_model(run.whole, self.function, args, kwargs, site)
                else:
                    returned = call_model(self.function, *args, **kwargs)
                results = [x for x in _results(returned) if is_floating(x) and is_plain(x)]
                run.returned(results)
                gradients = call_model(_gradients, results) if self.backward else []
                return aside(lambda: _output(results, run.of_modules, gradients))

    def _has_gradients(self) -> bool:
        own = _modules.weights_of(self.function).values()
        return any(x.requires_grad for x in (*own, *tensors_in([self.args, self.kwargs])))


def _differentiable(value: Any) -> Any:
    return value.detach().requires_grad_().clone() if is_floating(value) else value


def _output(
    results: Sequence[Tensor], of_modules: Sequence[Kept], gradients: Sequence[Tensor]
) -> Output:
    output = {f"result {i}": Kept.of(x) for i, x in enumerate(results) if x.numel() > 0}
    if not any(map(is_worth_comparing, results)):
        output |= {f"call {i}": kept for i, kept in enumerate(of_modules)}
    return output | ({"gradients": Kept.together(gradients)} if gradients else {})
