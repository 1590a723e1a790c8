"""What a sweep or a search may vary in a reference's example, and the examples that it draws."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from guardbit._blocks import OPAQUE_DTYPES
from guardbit._constants import constants_of
from guardbit._domain import integers, relations, resizing, scalars
from guardbit._domain.probe import Outputs, Probe, are_same, on_cpu
from guardbit._domain.sizes import Dimension, Place, Places, Ties
from guardbit._native import UsageError
from guardbit._tracing.decisions import is_integral
from guardbit._tracing.lowering import Graph
from guardbit._tracing.roles import logarithms

# The trials for one axis may together take about this many elements.
_ELEMENTS_OF_TRIALS = 1 << 26


@dataclass(frozen=True)
class Known:
    """What tracing has shown. Arguments are given by their positions."""

    function: Callable[..., Any]
    outputs: Callable[..., list[Tensor]]
    """Of a list of arguments. Unless it is also given a mode, it computes as a trace does."""
    values: Sequence[Any]
    signature: Mapping[str, Any]
    graph: Graph
    fixed: Collection[int]
    ranges: Mapping[int, Sequence[float]]


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


class Domain:
    """A sweep's keeps to the sizes that the user named. A search's `infers` the rest."""

    def __init__(self, known: Known, infers: bool) -> None:
        self._known = known
        self._infers = infers
        self._arguments = known.signature["arguments"][: len(known.values)]
        self._free = [
            i
            for i, a in enumerate(self._arguments)
            if i not in known.fixed
            and not a.get("weight")
            and getattr(known.values[i], "dtype", None) not in OPAQUE_DTYPES
        ]
        self._notes: list[str] = []
        self._roles: dict[int, integers.Role] = {}
        self._unread: list[int] = []
        self._growth: dict[int, list[Dimension]] = {}
        self._infers_sizes = infers and not known.signature["varying"]
        self._dimensions = self._named_dimensions()
        self._floats = [i for i in self._free if isinstance(known.values[i], float)]
        has_integers = any(map(self._is_integer_tensor, self._free))
        if not infers and not has_integers and not self._floats:
            return
        self._probe = Probe(known.outputs, known.values)
        if self._probe.expected is None:
            if infers or has_integers:
                self._notes.append("indices and sizes stay as given: the reference needs a GPU")
            return
        self._floats = scalars.free_floats(self._probe, self._floats)
        with _seeded(0):
            self._find_roles()
            if self._infers_sizes:
                self._dimensions = self._inferred_dimensions()
            self._growth = {i: self._indexed_by(i) for i in self._roles}

    def describe(self) -> dict[str, Any]:
        """The engine's `Variables`, with the signature of the drawn cases."""
        known = self._known
        steps = dict.fromkeys(known.signature["sizes"], 1)
        return {
            "signature": self._signature(),
            "steps": steps | {dimension.name: dimension.step for dimension in self._dimensions},
            "sizes_are_declared": not self._infers_sizes,
            "scalars": [self._scalar(i) for i in self._free if self._is_varied_scalar(i)],
            "has_indices": bool(self._roles),
            "indices_are_declared": all(i in known.ranges for i in self._roles),
            "logarithms": self._logarithms() if self._infers else [],
            "ignores_autocast": self._infers and self._ignores_autocast(),
            "notes": self._notes,
        }

    def example(self, sizes: Mapping[str, int], indices: int | None) -> list[Any]:
        """At these sizes. The engine fills the floating-point tensors that it varies."""
        changed = {
            place: size
            for dimension in self._dimensions
            if sizes[dimension.name] != dimension.size
            for place, size in dimension.at(sizes[dimension.name]).items()
        }
        if not changed and indices is None:
            return list(self._known.values)
        with _seeded(indices or 0):
            values = self._resized(changed, lambda like, shape: like.new_zeros(shape))
            # One of several may stay, since the others' values may be too far off to show a fault.
            count = len(self._roles)
            stays = int(torch.randint(2 * count, ())) if self._infers and count > 1 else -1
            for n, i in enumerate(self._roles):
                if changed or n != stays:
                    values[i] = self._drawn(i, values, self._growth_at(i, sizes))
        is_on_cpu = all(v.is_cpu for v in self._known.values if isinstance(v, Tensor))
        if self._roles and not is_on_cpu and self._probe.run(on_cpu(values)) is None:
            raise UsageError("the reference refuses these indices")
        return values

    def _name(self, i: int) -> str:
        return str(self._arguments[i]["name"])

    def _is_integer_tensor(self, i: int) -> bool:
        value = self._known.values[i]
        return is_integral(value) and value.dtype != torch.bool and value.numel() > 0

    def _is_varied_scalar(self, i: int) -> bool:
        value = self._known.values[i]
        if i in self._floats or (isinstance(value, int | float) and i in self._known.ranges):
            return True
        is_size = any((i, None) in dimension.divisors for dimension in self._dimensions)
        # An integer that a function made may follow from its sizes.
        is_free = not is_size and i not in self._unread and not self._known.signature["sizes"]
        return self._infers and (isinstance(value, bool) or (type(value) is int and is_free))

    def _scalar(self, i: int) -> dict[str, Any]:
        values, given = self._known.values, self._known.ranges.get(i)
        numbers = {self._name(n): values[n] for n in self._free if type(values[n]) in (int, float)}
        limits = given or scalars.ordered_ranges(numbers).get(self._name(i))
        return {
            "name": self._name(i),
            "example": values[i],
            "range": limits,
            "is_declared": bool(given),
        }

    def _find_roles(self) -> None:
        probe, graph = self._probe, self._known.graph
        tensors = [i for i in self._free if self._is_integer_tensor(i)]
        numbers = [i for i in self._free if type(probe.values[i]) is int]
        self._unread = [i for i in tensors + numbers if not probe.reads(i)]
        self._unread += [
            i
            for i in numbers
            if any(relations.is_largest_of(probe.values[i], probe.values[n]) for n in tensors)
        ]
        if unread := [self._name(i) for i in tensors if i in self._unread]:
            self._notes.append(
                f"indices stay as given: the reference does not read {unread[0]}, which may "
                "follow from them"
            )
            return
        ops = self._forward_ops()
        writes = any(output.get("written") for output in self._known.signature["outputs"])
        is_written_through = "scatter" in ops or (writes and "scatter_add" not in ops)
        held = [*(v for v in probe.values if isinstance(v, Tensor)), *graph.constants.values()]
        # No more, since the reference may make a table, or loop, up to the largest value.
        shapes = [tensor.shape or [1] for tensor in [*held, *(probe.expected or [])]]
        limit = max(max(math.prod(shape[:-1]), shape[-1]) for shape in shapes) + 1
        for i in tensors:
            given = [*map(int, self._known.ranges.get(i, ()))]
            role = integers.find_role(probe, i, limit, is_written_through, given)
            # Its own repeats show that it may have some, unless another tensor tells them apart.
            if not role and len(tensors) == 1:
                role = integers.find_role(probe, i, limit, False, given)
            # An integer that only the kernel reads may be the longest run, or the largest value.
            if role and self._unread and not given:
                high = min(role.high, int(probe.values[i].max()))
                role = replace(role, high=high, keeps_runs=True)
            if role and (given or not integers.is_pattern(probe.values[i], role)):
                self._roles[i] = role
        for i in relations.related(dict(enumerate(probe.values)), self._roles, is_written_through):
            if i not in self._known.ranges:
                del self._roles[i]
        if kept := ", ".join(self._name(i) for i in tensors if i not in self._roles):
            self._notes.append(f"integers with a pattern stay as given, unless in `ranges`: {kept}")

    def _forward_ops(self) -> set[str]:
        """A backward pass scatters what the forward pass only read."""
        graph, gradients = self._known.graph, self._known.signature["differentiated"]
        needed = set(graph.outputs[: len(graph.outputs) - len(gradients)])
        for index in reversed(range(len(graph.steps))):
            needed.update(graph.steps[index]["args"] if index in needed else ())
        return {graph.steps[index]["op"] for index in needed}

    def _named_dimensions(self) -> list[Dimension]:
        places: dict[str, list[Place]] = {}
        for i, argument in enumerate(self._arguments):
            for axis, name in enumerate(argument.get("axes", [])):
                if name in self._known.signature["varying"]:
                    places.setdefault(name, []).append((i, axis))
        return [
            Dimension(name, self._size_at(own[0]), dict.fromkeys(own, 1))
            for name, own in places.items()
        ]

    def _spare(self, place: Place) -> int:
        """Offsets that start at 0 are one more than their runs."""
        role = self._roles.get(place[0])
        is_offsets = self._infers_sizes and role is not None and role.kind == "offsets"
        return int(is_offsets and self._probe.values[place[0]][0] == 0)

    def _size_at(self, place: Place) -> int:
        value = self._known.values[place[0]]
        return int(value if place[1] is None else value.shape[place[1]] - self._spare(place))

    def _inferred_dimensions(self) -> list[Dimension]:
        values = self._probe.values
        stay = [i for i in self._free if self._is_integer_tensor(i) and i not in self._roles]
        if set(stay) & set(self._unread) or any(
            role.keeps_runs and role.kind != "index" for role in self._roles.values()
        ):
            self._notes.append(
                "sizes stay as given: an integer for the kernel alone may follow from them"
            )
            return []
        tensors = [i for i in self._free if isinstance(values[i], Tensor) and i not in stay]
        places: list[Place] = [(i, axis) for i in tensors for axis in range(values[i].dim())]
        places += [(i, None) for i in self._free if type(values[i]) is int]
        sizes = {place: self._size_at(place) for place in places}
        # All that has the size of a divided axis, or of an integer for the kernel alone, is tied.
        tied = {
            sizes.get(r.divided) for r in self._roles.values() if r.kind in ("offsets", "counts")
        }
        tied |= {values[i] for i in self._unread}
        units: dict[object, set[Place]] = {}
        for place, size in sizes.items():
            if size > 1:
                units.setdefault(size if size in tied else place, set()).add(place)
        all_units = [*map(frozenset, units.values()), *self._batch_of_one(tensors)]
        elements = sum(v.numel() for v in values if isinstance(v, Tensor))
        most_trials = min(max(_ELEMENTS_OF_TRIALS // (elements + 1), 16), 400)
        ties = Ties(sizes, all_units, self._run_at, most_trials)
        found = ties.dimensions(lambda place: f"{self._name(place[0])}.{place[1]}")
        # Such as the size of a page: the reference takes a larger one, but uses its own number.
        literals = constants_of(self._known.function) if self._roles else []
        return [d for d in found if len(d.divisors) > 1 or d.size < 3 or d.size not in literals]

    def _batch_of_one(self, tensors: Sequence[int]) -> list[Places]:
        """Any other axis of size 1 may be meant to be broadcast."""
        shapes = {i: list(self._probe.values[i].shape) for i in tensors}
        first = next(iter(shapes.values()), [])
        if len(first) < 2 or first[0] != 1:
            return []
        alike = (
            i for i, s in shapes.items() if len(s) == len(first) and s.count(1) <= first.count(1)
        )
        return [frozenset((i, 0) for i in alike if shapes[i][0] == 1)]

    def _resized(
        self, changed: Mapping[Place, int], fill: Callable[[Tensor, Sequence[int]], Tensor]
    ) -> list[Any]:
        values = list(self._known.values)
        for i in {place[0] for place in changed}:
            if (i, None) in changed:
                values[i] = changed[i, None]
                continue
            shape = [
                changed[i, axis] + self._spare((i, axis)) if (i, axis) in changed else size
                for axis, size in enumerate(values[i].shape)
            ]
            is_varied = self._arguments[i].get("role", "fixed") != "fixed"
            values[i] = (fill if is_varied else resizing.stretched)(values[i].cpu(), shape)
        return values

    def _drawn(self, i: int, values: Sequence[Any], growth: float) -> Tensor:
        role = self._roles[i]
        argument, axis = role.divided
        total = values[argument].shape[axis] if role.kind in ("offsets", "counts") else 0
        if (
            role.keeps_runs
            and total
            and (total, values[i].shape)
            != (self._size_at(role.divided), self._probe.values[i].shape)
        ):
            raise UsageError("an integer that the reference does not read may follow from the runs")
        return integers.draw(role, self._probe.values[i], values[i].shape, total, growth)

    def _values_at(self, changed: Mapping[Place, int]) -> list[Any]:
        values = on_cpu(self._resized(changed, resizing.extended))
        for i, role in self._roles.items():
            is_cut = role.divided in changed or (i, 0) in changed
            if role.kind in ("offsets", "counts") and is_cut:
                values[i] = self._drawn(i, values, 1)
        return values

    def _run_at(self, changed: Mapping[Place, int]) -> Outputs:
        try:
            values = self._values_at(changed)
        except UsageError:
            return None
        # Other indices reach what is new, or stay within what is left.
        for i, role in self._roles.items():
            if role.kind == "index" and changed and not any(place[0] == i for place in changed):
                larger = values[i].clone()
                larger.view(-1)[0] = role.high + 1
                if outputs := self._probe.run([*values[:i], larger, *values[i + 1 :]]):
                    return outputs
        return self._probe.run(values)

    def _indexed_by(self, i: int) -> list[Dimension]:
        """The dimensions that the range of an argument's values grows with, or may."""
        role = self._roles[i]
        if role.kind != "index":
            return [d for d in self._dimensions if d.size >= self._probe.values[i].max()]

        def grows(dimension: Dimension) -> bool:
            with contextlib.suppress(UsageError):
                values = self._values_at(dimension.at(2 * dimension.size))
                values[i] = torch.full_like(
                    values[i], min(2 * role.high + 1, torch.iinfo(values[i].dtype).max)
                )
                return self._probe.run(values) is not None
            return False

        return [] if i in self._known.ranges else [*filter(grows, self._dimensions)]

    def _growth_at(self, i: int, sizes: Mapping[str, int]) -> float:
        ratios = [sizes[dimension.name] / dimension.size for dimension in self._growth[i]]
        return math.prod(ratios) if self._roles[i].kind == "index" else min([1.0, *ratios])

    def _signature(self) -> dict[str, Any]:
        signature = dict(self._known.signature)
        if signature["sizes"]:
            return signature
        names = {
            place: d.name
            if divisor == 1 and not self._spare(place)
            else f"{self._name(place[0])}.{place[1]}"
            for d in self._dimensions
            for place, divisor in d.divisors.items()
        }
        arguments = [dict(argument) for argument in signature["arguments"]]
        for i, argument in enumerate(arguments):
            if "axes" in argument:
                argument["axes"] = [
                    names.get((i, axis), name if name == "1" else f"{self._name(i)}.{axis}")
                    for axis, name in enumerate(argument["axes"])
                ]
        rows = {argument["axes"][0] for argument in arguments if argument.get("per_row")}
        sizes = {d.name: d.size for d in sorted(self._dimensions, key=lambda d: d.name not in rows)}
        return signature | {
            "arguments": arguments,
            "varying": [*sizes] or ["1"],
            "sizes": sizes or {"1": 1},
        }

    def _logarithms(self) -> list[list[str]]:
        names = logarithms(self._known.graph.steps)
        by_shape: dict[object, list[str]] = {}
        for i in self._free:
            argument = self._arguments[i]
            if self._name(i) in names and "role" in argument and "range" not in argument:
                by_shape.setdefault(self._known.values[i].shape, []).append(self._name(i))
        groups = [*by_shape.values()]
        return groups + [[name] for group in groups if len(group) > 1 for name in group]

    def _ignores_autocast(self) -> bool:
        """A product of 16-bit tensors is the same under it, but a sound kernel's need not be."""
        known = self._known
        is_narrow = known.signature["working"] != "float32"
        if is_narrow and any(step["op"] == "linear" for step in known.graph.steps):
            return False
        device = next(value.device.type for value in known.values if isinstance(value, Tensor))
        dtype = torch.float16 if known.signature["working"] == "float16" else torch.bfloat16
        usual = known.outputs(known.values, contextlib.nullcontext())
        with contextlib.suppress(Exception):  # Some ops refuse to run under it.
            return are_same(known.outputs(known.values, torch.autocast(device, dtype)), usual)
        return False
