"""A reference function with its example inputs, as the engine needs it."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit import _callables
from guardbit._native import UsageError
from guardbit._tracing.capture import capture
from guardbit._tracing.lowering import lower
from guardbit._tracing.signature import Variation, argument_names, describe, plain_name
from guardbit._tracing.stand_ins import StandIns

Graph = tuple[dict[str, Any], dict[str, Tensor]]


@contextlib.contextmanager
def _running_the_reference(device: torch.device | None) -> Iterator[None]:
    """The engine has cleared the state of the thread. This sets that of the process."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with (
            device or contextlib.nullcontext(),
            torch.autograd.set_detect_anomaly(False),
            # Compiled code would hide its ops.
            torch.compiler.set_stance("force_eager"),
            torch._dynamo.config.patch(error_on_nested_fx_trace=False),
        ):
            yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the reference raised {_callables.describe(error)}") from error
    finally:
        torch.set_default_dtype(dtype)


def _fresh(value: object, device: torch.device | None = None) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.detach().to(device, copy=True, memory_format=torch.contiguous_format)


def _changed(value: object) -> object:
    """Other floating-point values, of which those in [0, n] stay there."""
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return value
    return (value.float() * 0.625 + 0.1875).to(value.dtype)


def _is_same(a: Tensor, b: Tensor) -> bool:
    return bool(torch.equal(*(x.flatten().contiguous().view(torch.uint8) for x in (a, b))))


def _is_alike(a: object, b: object) -> bool:
    """Whether one graph holds for both."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return bool(a == b)
    return bool(a.shape == b.shape and (a.is_floating_point() or torch.equal(a, b)))


class Reference:
    """Traces the function on the examples at once, and on other inputs when the engine asks."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Sequence[object],
        variation: Variation,
        backward: bool,
        default_device: torch.device,
    ) -> None:
        # The caller's default device stays only where it says where the examples are.
        places = {example.device.type for example in examples if isinstance(example, Tensor)}
        self._device = default_device if default_device.type in places - {"cpu"} else None
        self._function = function
        given_names = argument_names(function, len(examples))
        self._names = [plain_name(name, given_names[:i]) for i, name in enumerate(given_names)]
        self._differentiated: list[int] = []
        self._seeded: list[int] = []
        with _running_the_reference(self._device):
            self._examples = [_fresh(example) for example in examples]
            arguments = [_fresh(example) for example in examples]
            results = self._call(arguments)
            self._result_names = [f"out{i}" for i in range(len(results))]
            if len(results) == 1:
                self._result_names = ["out"]
            if backward:
                self._find_gradients(examples, variation.fixed_among(given_names))
            self._graph = self._trace(self._examples)
            self._require_constant_constants()

        generator = torch.Generator().manual_seed(0)
        seeds = [
            torch.randn(results[i].shape, generator=generator, dtype=torch.float32)
            for i in self._seeded
        ]
        self.gradients = [seed.to(results[i]) for seed, i in zip(seeds, self._seeded, strict=True)]
        """Of the results, to follow the examples."""
        self.signature = describe(
            name=_callables.name_of(function).rpartition(".")[2],
            names=dict(zip(given_names, self._names, strict=True)),
            arguments=arguments,
            results=dict(zip(self._result_names, results, strict=True)),
            differentiated=[self._names[i] for i in self._differentiated],
            seeded=[self._result_names[i] for i in self._seeded],
            steps=self._graph[0]["steps"],
            variation=variation,
        )

    def trace(self, tensors: Mapping[str, Tensor], settings: str) -> tuple[str, dict[str, Tensor]]:
        """The graph as JSON, and its constants. `settings` are the other arguments, as JSON."""
        with _running_the_reference(self._device):
            values = self._values(tensors, settings)
            is_known = all(map(_is_alike, values, self._examples))
            graph, constants = self._graph if is_known else self._trace(values)
        return json.dumps(graph), constants

    def run(self, tensors: Mapping[str, Tensor], settings: str) -> list[Tensor]:
        """Its results and their gradients, as PyTorch computes them."""
        with _running_the_reference(self._device):
            values = self._values(tensors, settings)
            leaves = [values[i].requires_grad_() for i in self._differentiated]
            copies = [value.clone() if isinstance(value, Tensor) else value for value in values]
            results = _callables.as_tensors(self._function(*copies))
            if not leaves:
                return results
            roots = [results[i] for i in self._seeded]
            seeds = [tensors[f"grad_{self._result_names[i]}"].to(results[i]) for i in self._seeded]
            return [*results, *torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)]

    def _values(self, tensors: Mapping[str, Tensor], settings: str) -> list[Any]:
        numbers = json.loads(settings)
        return [
            _fresh(tensors[name], example.device)
            if isinstance(example, Tensor)
            else (numbers[name] if isinstance(example, int | float) else example)
            for name, example in zip(self._names, self._examples, strict=True)
        ]

    def _call(self, arguments: Sequence[object]) -> list[Tensor]:
        with StandIns():
            returned = self._function(*arguments)
        try:
            results = _callables.as_tensors(returned)
        except TypeError as error:
            raise UsageError(f"the reference must return a tensor or a tuple: {error}") from None
        if not results:
            raise UsageError("the reference returns nothing; it must return what the kernel does")
        return results

    def _with_leaves(self, values: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and the arguments that are differentiated."""
        arguments = list(values)
        for i in self._differentiated:
            arguments[i] = arguments[i].detach().requires_grad_()
        copies = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        return self._call(copies), [arguments[i] for i in self._differentiated]

    def _find_gradients(self, examples: Sequence[object], fixed: Sequence[bool]) -> None:
        floating = {
            i: example
            for i, example in enumerate(examples)
            if isinstance(example, Tensor) and example.is_floating_point() and example.itemsize > 1
        }
        asked = [i for i, example in floating.items() if example.requires_grad]
        self._differentiated = asked or [i for i in floating if not fixed[i]]
        results, leaves = self._with_leaves(self._examples)
        self._seeded = [i for i, result in enumerate(results) if result.requires_grad]
        roots = [results[i] for i in self._seeded]
        seeds = [torch.ones_like(root) for root in roots]
        found = (
            torch.autograd.grad(roots, leaves, seeds, allow_unused=True) if roots and leaves else []
        )
        pairs = zip(self._differentiated, found, strict=False)
        reached = [i for i, gradient in pairs if gradient is not None]
        if not reached:
            raise UsageError("backward=True, but no argument of the reference has a gradient")
        self._differentiated = asked or reached

    def _require_constant_constants(self) -> None:
        """A value that leaves the trace and comes back would stay at the example's in each case."""
        constants = self._graph[1]
        if not constants:
            return
        others = self._trace([_changed(example) for example in self._examples])[1]
        if len(others) != len(constants) or not all(
            map(_is_same, constants.values(), others.values())
        ):
            raise UsageError(
                "a floating-point argument reaches the result by a way that cannot be traced, such "
                "as nn.Parameter, `.data =` or torch.tensor; use torch.func.functional_call or "
                "torch.stack"
            )

    def _trace(self, values: Sequence[Any]) -> Graph:
        # Only a plain call refuses all that it should, such as an index past the end of its axis.
        plain, _ = self._with_leaves(values)
        places = [i for i, value in enumerate(values) if isinstance(value, Tensor)]

        def function(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(places, tensors, strict=False))
            results, leaves = self._with_leaves([given.get(i, v) for i, v in enumerate(values)])
            if not leaves:
                return results
            roots = [results[i] for i in self._seeded]
            seeds = tensors[len(places) :]
            return [*results, *torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)]

        names = [self._names[i] for i in places]
        names += [f"grad_{self._result_names[i]}" for i in self._seeded]
        tensors = [values[i] for i in places]
        tensors += [plain[i].new_zeros(plain[i].shape) for i in self._seeded]
        return lower(capture(function, tensors), names, tensors)
