"""A reference function with its example inputs, as the engine needs it."""

import contextlib
import json
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from guardbit import _callables, _modules
from guardbit._blocks import OPAQUE_DTYPES, holds_numbers
from guardbit._domain.domain import Domain, Known
from guardbit._native import UsageError
from guardbit._structure import as_tensors, places_in
from guardbit._tracing.capture import capture, is_large
from guardbit._tracing.example import Example
from guardbit._tracing.indices import IndicesTriedOnHost
from guardbit._tracing.lowering import Graph, lower
from guardbit._tracing.signature import (
    Findings,
    Variation,
    by_name,
    describe,
    plain_name,
    ranges_of,
)
from guardbit._tracing.stand_ins import StandIns
from guardbit._tracing.writes import (
    find_aliases,
    find_changed,
    find_writes,
    has_same_bits,
    is_overwritten,
    poisoned,
)

Mode = contextlib.AbstractContextManager[object]


@contextlib.contextmanager
def _running_the_reference(
    device: torch.device | None, has_indices: bool = False
) -> Iterator[None]:
    """The engine has cleared the state of the thread. This sets that of the process."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with (
            device or contextlib.nullcontext(),
            IndicesTriedOnHost() if has_indices else contextlib.nullcontext(),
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
    if value.dtype in OPAQUE_DTYPES:  # PyTorch can copy them only as bytes.
        return _fresh(value.view(torch.uint8), device).view(value.dtype)
    return value.detach().to(device, copy=True, memory_format=torch.contiguous_format)


def _changed(value: object) -> object:
    """Other floating-point values, of which those in [0, n] stay there."""
    if not isinstance(value, Tensor) or not holds_numbers(value.dtype):
        return value
    return (value.float() * 0.625 + 0.1875).to(value.dtype)


def _is_alike(a: object, b: object) -> bool:
    """Whether one graph holds for both."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return bool(a == b)
    return bool(a.shape == b.shape and (holds_numbers(a.dtype) or has_same_bits(a, b)))


def _for_engine(values: Sequence[object]) -> list[object]:
    return [str(value) if isinstance(value, torch.dtype) else value for value in values]


class Reference:
    """Traces the function on the example at once, and on other inputs when the engine asks."""

    def __init__(
        self,
        function: Callable[..., Any],
        make_example: Callable[[Mapping[str, int], int], Example],
        variation: Variation,
        default_device: torch.device,
    ) -> None:
        self._function = function
        self._make_example = make_example
        self._example = example = make_example({}, 0)
        places = {value.device.type for value in example.values if isinstance(value, Tensor)}
        self._device = default_device if default_device.type in places - {"cpu"} else None
        tensors = [value for value in example.values if isinstance(value, Tensor)]
        self._has_indices = places != {"cpu"} and any(not holds_numbers(x.dtype) for x in tensors)
        self._names = [plain_name(name, example.names[:i]) for i, name in enumerate(example.names)]
        self._differentiated: list[int] = []
        self._seeded: list[int] = []
        with _running_the_reference(self._device):
            self._values = [_fresh(value) for value in example.values]
            self._outputs, views = self._find_outputs(variation)
            fixed = self._fixed(variation)
            if variation.backward:
                self._find_gradients(fixed)
            self._graph = self._trace(self._values)
            self._require_constant_constants()

        # One number that Python reads and writes, such as an optimiser's step, is a count.
        read = [self._names.index(name) for name in self._graph.read_arguments]
        fixed |= {i for i in read if self._values[i].numel() == 1 and i in self._writes.sources}
        fixed |= {*map(self._names.index, self._graph.structured_arguments)}
        seeded = [list(self._outputs)[i] for i in self._seeded]
        found = Findings(
            self._outputs, views, self._writes, fixed, self._differentiated, seeded, self._graph
        )
        name = variation.name or _callables.name_of(function).rpartition(".")[2]
        self._signature = describe(name, self._example, self._names, variation, found)
        structure = self._example.structure
        weights = {variation.kernel_paths[path]: slot for path, slot in structure.weights.items()}
        structure = replace(structure, weights=weights, places=self._places)
        self._signature["structure"] = structure.as_json()
        self.kernel_structure = None if structure.is_flat() and not self._places else structure
        self._domains: dict[bool, Domain] = {}
        self._known = Known(
            function,
            lambda values, mode=None: self._with_leaves(values, mode)[0],
            [_fresh(value) for value in self._example.values],
            self._signature,
            self._graph,
            fixed - {*self._overwritten},
            ranges_of(self._example, variation),
        )

    def example(self) -> tuple[str, list[object]]:
        """The signature as JSON, and the arguments: the function's, then its results' gradients."""
        generator = torch.Generator().manual_seed(0)
        outputs = list(self._outputs.values())
        gradients = [
            torch.randn(outputs[i].shape, generator=generator, dtype=torch.float32).to(outputs[i])
            for i in self._seeded
        ]
        return json.dumps(self._signature), _for_engine(self._example.values + gradients)

    def describe_domain(self, infers: bool) -> str:
        """What a search may vary, or else a sweep, as JSON."""
        with _running_the_reference(self._device, self._has_indices):
            return json.dumps(self._domain(infers).describe())

    def make(self, sizes: Mapping[str, int], drawn: str) -> list[object]:
        """The function's arguments, for other sizes and for a search's draw, which is JSON."""
        draw = json.loads(drawn) or {}
        own = self._signature["sizes"]
        with _running_the_reference(self._device, self._has_indices):
            if draw and all(sizes[name] == size for name, size in own.items()):
                return _for_engine(self._domain(draw["infers"]).example(sizes, draw["indices"]))
            named = {name: sizes[name] for name in own}
            made = self._prepared(self._make_example(named, draw.get("indices") or 0))
        ours = self._example
        if made.names != ours.names or made.structure.as_json() != ours.structure.as_json():
            raise UsageError("at these sizes `inputs` gives arguments of another structure")
        return _for_engine(made.values)

    def trace(self, tensors: Mapping[str, Tensor], settings: str) -> tuple[str, dict[str, Tensor]]:
        """The graph as JSON, and its constants. `settings` are the other arguments, as JSON."""
        # A warning was shown for the example, or is about sizes that the user did not choose.
        with _running_the_reference(self._device, self._has_indices), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values = self._arguments(tensors, settings)
            is_known = all(map(_is_alike, values, self._values)) and all(
                has_same_bits(values[i], self._values[i])
                for i in map(self._names.index, self._graph.read_arguments)
            )
            graph = self._graph if is_known else self._trace(values)
        return graph.as_json(), graph.constants

    def run(self, tensors: Mapping[str, Tensor], settings: str) -> list[Tensor]:
        """Its outputs and their gradients, as PyTorch computes them."""
        with _running_the_reference(self._device, self._has_indices):
            values = self._arguments(tensors, settings)
            outputs, leaves = self._with_leaves(values, contextlib.nullcontext())
            names = list(self._outputs)
            seeds = [tensors[f"grad_{names[i]}"].to(outputs[i]) for i in self._seeded]
            return self._with_gradients(outputs, leaves, seeds)

    def require_written_among(self, outputs: Sequence[Tensor]) -> None:
        """`judge` cannot see what a kernel wrote, unless it is given that."""
        written = ", ".join(self._example.names[i] for i in self._writes.sources)
        if written and len(outputs) == len(self._writes.returned):
            raise UsageError(
                f"the reference writes {written}; put what the kernel left there at the end of "
                "`output`, or pass writes=[] if the kernel is not meant to write it"
            )

    def _domain(self, infers: bool) -> Domain:
        if infers not in self._domains:
            self._domains[infers] = Domain(self._known, infers)
        return self._domains[infers]

    def _arguments(self, tensors: Mapping[str, Tensor], settings: str) -> list[Any]:
        others = json.loads(settings)

        def value(name: str, like: Any) -> object:
            if isinstance(like, Tensor):
                return _fresh(tensors[name], like.device)
            if isinstance(like, tuple):
                return tuple(others[name])
            return others[name] if isinstance(like, int | float | str | list) else like

        return list(map(value, self._names, self._values))

    def _results(self, arguments: Sequence[Any], mode: Mode | None = None) -> list[Tensor]:
        structure = self._example.structure
        module = _modules.module_of(self._function)
        # A module's other buffers must stay as they are, however often it is called.
        spare = {
            path: buffer.clone()
            for path, buffer in (module.named_buffers() if module else [])
            if path not in structure.weights
        }
        with _modules.holding(module, spare), mode or StandIns(not is_large(arguments)):
            returned = structure.call(self._function, arguments)
        self._places = places_in(returned)
        try:
            return as_tensors(returned)
        except TypeError as error:
            raise UsageError(f"the reference must return tensors: {error}") from None

    def _find_outputs(self, variation: Variation) -> tuple[dict[str, Tensor], set[str]]:
        """By name, and those that are views. This settles the writes, and so the example."""
        names = self._example.names
        stated = None
        if variation.writes is not None:
            stated = [*map(names.index, by_name(dict.fromkeys(variation.writes), names, "writes"))]
        self._same: dict[int, int] = {}
        self._overwritten: list[int] = []
        while True:
            arguments = [_fresh(value) for value in self._values]
            versions = [getattr(argument, "_version", 0) for argument in arguments]
            results = self._results(arguments)
            self._writes = find_writes(names, self._values, arguments, versions, results, stated)
            same = find_aliases(names, self._example.values, self._writes)
            if not same:
                break
            self._same |= same
            self._example = self._prepared(self._example)
            self._values = [_fresh(value) for value in self._example.values]
            stated = stated and list(dict.fromkeys(same.get(i, i) for i in stated))

        # A module's own buffer, or one that is fixed, may have to hold what it does.
        kept = self._fixed(variation) | {s.index for s in self._example.structure.weights.values()}
        self._overwritten = [
            i
            for i in self._writes.sources
            if variation.calls_kernel
            and i not in kept
            and is_overwritten(i, self._values, lambda v: self._with_leaves(v)[0])
        ]
        self._example = self._prepared(self._example)

        count = len(self._writes.returned)
        labels = ["out"] if count == 1 else [f"out{i}" for i in range(count)]
        for i in self._writes.sources:
            labels.append(plain_name(f"{self._names[i]}_after", self._names))
        outputs = dict(zip(labels, self._writes.outputs(results, arguments), strict=True))
        memories = {a.untyped_storage()._cdata for a in arguments if isinstance(a, Tensor)}
        return outputs, {
            label for label in labels[:count] if outputs[label].untyped_storage()._cdata in memories
        }

    def _prepared(self, example: Example) -> Example:
        """A buffer that is only written may hold anything, so it is given what shows most."""
        merged = example.merged(self._same)
        values = [poisoned(v) if i in self._overwritten else v for i, v in enumerate(merged.values)]
        return replace(merged, values=values)

    def _fixed(self, variation: Variation) -> set[int]:
        names, weights = self._example.names, self._example.structure.weights
        fixed = {*map(names.index, by_name(dict.fromkeys(variation.fixed), names, "fixed"))}
        own = _modules.weights_of(self._function) if weights else {}
        # A buffer of one value, as a fresh scale is, would hide a kernel that ignores it.
        tables = (
            slot.index
            for path, slot in weights.items()
            if not isinstance(own[path], torch.nn.Parameter)
            and not path.endswith(("running_mean", "running_var"))
            and own[path].float().unique().numel() > 1
        )
        return fixed | {*tables, *self._overwritten}

    def _with_leaves(
        self, values: Sequence[Any], mode: Mode | None = None, is_checked: bool = False
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and the arguments that are differentiated."""
        arguments = list(values)
        for i in self._differentiated:
            arguments[i] = arguments[i].detach().requires_grad_()
        copies = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        versions = [getattr(copy, "_version", 0) for copy in copies]
        outputs = self._writes.outputs(self._results(copies, mode), copies)
        changed = find_changed(values, copies, versions) if is_checked else []
        if others := [self._example.names[i] for i in changed if i not in self._writes.sources]:
            raise UsageError(
                f"the reference writes {others[0]} on these inputs, but not on the example; name "
                "it in `writes`"
            )
        return outputs, [arguments[i] for i in self._differentiated]

    def _with_gradients(
        self, outputs: list[Tensor], leaves: Sequence[Tensor], seeds: Sequence[Tensor]
    ) -> list[Tensor]:
        if not leaves:
            return outputs
        roots = [outputs[i] for i in self._seeded]
        return [*outputs, *torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)]

    def _find_gradients(self, fixed: Collection[int]) -> None:
        weights = {slot.index for slot in self._example.structure.weights.values()}
        floating = {
            i: value
            for i, value in enumerate(self._example.values)
            if isinstance(value, Tensor) and value.is_floating_point() and value.itemsize > 1
        }
        trained = [i for i, value in floating.items() if value.requires_grad]
        asked = [i for i in trained if i not in weights]
        others = [] if asked else [i for i in floating if i not in fixed and i not in weights]
        self._differentiated = sorted(trained + others)
        outputs, leaves = self._with_leaves(self._values)
        self._seeded = [i for i, output in enumerate(outputs) if output.requires_grad]
        roots = [outputs[i] for i in self._seeded]
        seeds = [torch.ones_like(root) for root in roots]
        found = (
            torch.autograd.grad(roots, leaves, seeds, allow_unused=True) if roots and leaves else []
        )
        pairs = zip(self._differentiated, found, strict=False)
        reached = [i for i, gradient in pairs if gradient is not None]
        if not reached:
            raise UsageError("backward=True, but no argument of the reference has a gradient")
        self._differentiated = sorted({*asked, *reached})

    def _require_constant_constants(self) -> None:
        """A value that leaves the trace and comes back would stay at the example's in each case."""
        constants = self._graph.constants
        if not constants or self._graph.read_arguments:
            return
        others = self._trace([_changed(value) for value in self._values]).constants
        if len(others) != len(constants) or not all(
            map(has_same_bits, constants.values(), others.values())
        ):
            raise UsageError(
                "a floating-point argument reaches the result by a way that cannot be traced, such "
                "as `.data =` or torch.tensor; use torch.func.functional_call or torch.stack"
            )

    def _trace(self, values: Sequence[Any]) -> Graph:
        # Only a plain call refuses all that it should, such as an index past the end of its axis.
        plain, _ = self._with_leaves(values, is_checked=self._writes.inferred)
        places = [i for i, value in enumerate(values) if isinstance(value, Tensor)]

        def function(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(places, tensors, strict=False))
            arguments = [given.get(i, value) for i, value in enumerate(values)]
            outputs, leaves = self._with_leaves(arguments, StandIns())
            return self._with_gradients(outputs, leaves, tensors[len(places) :])

        names = [self._names[i] for i in places]
        names += [f"grad_{list(self._outputs)[i]}" for i in self._seeded]
        tensors = [values[i] for i in places]
        tensors += [plain[i].new_zeros(plain[i].shape) for i in self._seeded]
        return lower(capture(function, tensors), names, tensors)
