"""Describes a reference's arguments and results, and how the user wants them varied."""

import keyword
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from guardbit import _native
from guardbit._blocks import holds_numbers
from guardbit._native import UsageError
from guardbit._tracing.example import WEIGHT_PREFIX, Example
from guardbit._tracing.lowering import Graph
from guardbit._tracing.roles import roles
from guardbit._tracing.steps import Step, dtype_name
from guardbit._tracing.writes import Writes

# The names of results and gradients, and those that an exported script uses.
_TAKEN = re.compile(r"out\d*|grad_.*|torch|tensor|check|device|kernel|result|inf|nan|list")
_SOFTMAX_POINTS = ["log-sum-exp", "exponentials", "logarithm", "sum of exponentials"]
# No real value is this low; an additive mask's is.
_MASKED = -1e4
# A call with a larger step may have to be judged on a sample of its rows.
_MOST_ELEMENTS = 1 << 25


def plain_name(name: str, earlier: Sequence[str] = ()) -> str:
    """A name that can stand in a file's name or in a script, and that differs from `earlier`."""
    plain = re.sub(r"[^a-z0-9_]+", "_", name.lower()).strip("_")[:60]
    if not plain[:1].isalpha() or keyword.iskeyword(plain) or _TAKEN.fullmatch(plain):
        plain = f"_{plain}"
    return f"{plain}_{len(earlier)}" if plain in map(plain_name, earlier) else plain


@dataclass(frozen=True)
class Variation:
    """What `verify` was told about the inputs. Arguments are named, or given by position."""

    fixed: Iterable[str | int] = ()
    ranges: Mapping[str | int, Sequence[float]] = field(default_factory=dict)
    sizes: Mapping[str | int, Sequence[str | None] | str] = field(default_factory=dict)
    writes: Iterable[str | int] | None = None
    backward: bool = False
    vary_weights: bool = True
    name: str | None = None
    """For the op; by default, the reference's own."""
    seed: int = 0
    calls_kernel: bool = False
    by_rows: bool = False
    """Whether the engine must know which rows are independent, even in a small call."""
    any_sign: bool = False
    """Whether an example with no negative value may get some."""
    made_for: Mapping[str, int] = field(default_factory=dict)
    """The sizes that a function made the example for."""
    kernel_paths: Mapping[str, str] = field(default_factory=dict)
    """Where the kernel has each weight of the reference."""


def by_name(given: Mapping[str | int, Any], names: Sequence[str], what: str) -> dict[str, Any]:
    """What is said of an argument holds for all the tensors within it."""
    arguments = list(dict.fromkeys(name.partition(".")[0] for name in names))
    found: dict[str, Any] = {}
    for key, value in given.items():
        start = f"{dict(enumerate(arguments)).get(key) if isinstance(key, int) else key}."
        chosen = [name for name in names if f"{name}.".startswith(start)]
        chosen = chosen or [name for name in names if f"{name}.".lower().startswith(start.lower())]
        if not chosen:
            raise UsageError(f"{what}: {key!r} is none of the arguments {', '.join(names)}")
        found |= dict.fromkeys(chosen, value)
    return found


def _setting(value: object) -> dict[str, object]:
    """An argument that is no tensor."""
    if value is None:
        return {"type": "none"}
    if isinstance(value, torch.dtype):
        return {"type": "dtype", "value": str(value)}
    kinds = {bool: "flag", int: "integer", float: "number", str: "text"}
    word = next((word for kind, word in kinds.items() if isinstance(value, kind)), "sizes")
    return {"type": word, "value": value}


def _named_axes(name: str, given: Sequence[str | None] | str, tensor: Tensor) -> list[str | None]:
    """From "M K", ["M", None] or "... K"."""
    words: list[Any] = [*(given.replace(",", " ").split() if isinstance(given, str) else given)]
    if words[:1] in (["..."], [...]):
        words[:1] = [None] * (tensor.dim() - len(words) + 1)
    axes = [None if word == "_" else word for word in words]
    is_name = re.compile(r"[A-Za-z]\w{0,30}", re.ASCII).fullmatch
    if len(axes) != tensor.dim() or not all(a is None or is_name(str(a)) for a in axes):
        raise UsageError(
            f"sizes: {name} has the shape {list(tensor.shape)}, so it needs {tensor.dim()} names "
            f'such as "M" or "_", not {given!r}'
        )
    return axes


class _Axes:
    """Axes that the user did not name share a name if they share a size, for shrinking."""

    def __init__(self) -> None:
        self.varying: dict[str, int] = {}
        self._by_size = {1: "1"}

    def of(self, name: str, tensor: Tensor, named: Sequence[str | None]) -> list[str]:
        axes = []
        for position, (axis, size) in enumerate(zip(named, tensor.shape, strict=True)):
            if axis is not None and self.varying.setdefault(axis, size) != size:
                raise UsageError(f"sizes: {axis} is both {self.varying[axis]} and {size}")
            axes.append(axis or self._by_size.setdefault(size, f"{name}.{position}"))
        return axes


def _range(name: str, given: Sequence[float], dtype: torch.dtype) -> list[float]:
    """Its ends moved inward to numbers of the dtype, so that no rounding leaves it."""
    limits = torch.finfo(dtype)

    def inward(x: float, whole: Callable[[float], int]) -> float:
        x = min(max(x, limits.min), limits.max)
        step = limits.eps * 2.0 ** (math.frexp(max(abs(x), limits.smallest_normal))[1] - 1)
        return float(whole(x / step) * step)

    if isinstance(given, tuple | list) and len(given) == 2 and given[0] <= given[1]:
        low, high = inward(given[0], math.ceil), inward(given[1], math.floor)
        if low <= high:
            return [low, high]
    raise UsageError(f"ranges: {name} needs (low, high) with a {dtype} between, not {given!r}")


def ranges_of(example: Example, variation: Variation) -> dict[int, list[float]]:
    """By the arguments' positions."""
    ranges = {}
    for name, given in by_name(variation.ranges, example.names, "ranges").items():
        value = example.values[position := example.names.index(name)]
        if isinstance(value, Tensor) and holds_numbers(value.dtype):
            ranges[position] = _range(name, given, value.dtype)
        elif isinstance(value, float):
            ranges[position] = _range(name, given, torch.float64)
        elif type(value) is int or (isinstance(value, Tensor) and value.dtype != torch.bool):
            low, high = _range(name, given, torch.float64)
            ranges[position] = [math.ceil(max(low, -(2**53))), math.floor(min(high, 2**53))]
            _range(name, ranges[position], torch.float64)
        else:
            raise UsageError(f"{name} stays as given, so it takes no range")
    return ranges


def _is_additive_mask(tensor: Tensor) -> bool:
    values = tensor.float()
    return bool((values <= _MASKED).any() and ((values <= _MASKED) | (values == 0)).all())


def working_dtype(values: Sequence[object]) -> torch.dtype:
    """The dtype of a looser contract's roundings, which also says if tensor cores can be used."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    widths = {t.itemsize: t.dtype for t in reversed(tensors) if t.is_floating_point()}
    return widths.get(2, torch.bfloat16 if 1 in widths else torch.float32)


def _rounding_points(steps: Sequence[Step], differentiated: Sequence[str]) -> list[str]:
    """Loosest first."""
    ops = {step["op"] for step in steps}
    points = ["partial sums"] if ops & {"linear", "sum", "cumsum", "softmax", "log_softmax"} else []
    points += ["products"] if "linear" in ops else []
    points += _SOFTMAX_POINTS if ops & {"softmax", "log_softmax"} else []
    points += dict.fromkeys(s["name"] for s in steps if s["op"] == "could_round")
    return points + [f"partial sums of grad_{name}" for name in differentiated if "linear" in ops]


@dataclass(frozen=True)
class Findings:
    """What running and tracing a reference has shown. Arguments are given by their positions."""

    outputs: Mapping[str, Tensor]
    """What it returns and then what it writes, by the engine's names."""
    views: Collection[str]
    """The returned ones that share an argument's memory."""
    writes: Writes
    fixed: Collection[int]
    differentiated: Sequence[int]
    seeded: Sequence[str]
    graph: Graph


def _is_distinct(tensor: Tensor) -> bool:
    if tensor.dtype not in (torch.int32, torch.int64):
        return False
    positions = tensor[tensor >= 0]
    return bool(len(positions.unique()) == len(positions))


def _describe_arguments(
    example: Example, plain: Sequence[str], variation: Variation, found: Findings, axes: _Axes
) -> list[dict[str, Any]]:
    pairs = zip(example.names, example.values, strict=True)
    tensors = {name: value for name, value in pairs if isinstance(value, Tensor)}
    floating = [name for name, tensor in tensors.items() if holds_numbers(tensor.dtype)]
    ranges = ranges_of(example, variation)
    sizes = by_name(variation.sizes, example.names, "sizes")
    sized = {name for name in tensors if not name.startswith(WEIGHT_PREFIX)}
    if misplaced := sizes.keys() - sized:
        raise UsageError(f"{min(misplaced)} stays as given, so it takes no sizes")

    in_graph = roles(found.graph.steps)
    scatters = any(step["op"] == "scatter" for step in found.graph.steps)
    described = []
    for i, (name, value) in enumerate(zip(example.names, example.values, strict=True)):
        if name not in tensors:
            described.append({"name": plain[i], **_setting(value)})
            continue
        entry = {"name": plain[i], "type": dtype_name(value.dtype), "weight": name not in sized}
        # Other shapes follow from no single axis, so they are neither varied nor cut.
        if name in sized and not variation.made_for:
            named = _named_axes(name, sizes.get(name, "..."), value)
            entry["axes"] = axes.of(plain[i], value, named)
            entry["distinct"] = scatters and name in sizes and _is_distinct(value)
        if name in floating and i not in found.fixed and not _is_additive_mask(value):
            is_data = sum(size > 1 for size in value.shape) > 1
            is_data |= value.shape == tensors[floating[0]].shape
            usual = ("data" if is_data and name in sized else "parameter", -1)
            entry["role"], entry["summed_axis"] = in_graph.get(plain[i], usual)
            entry["any_sign"] = variation.any_sign and name in sized
        if name in floating and i in ranges:
            entry["range"] = ranges[i]
        described.append(entry)
    return described


def _describe_outputs(plain: Sequence[str], found: Findings) -> list[dict[str, Any]]:
    outputs = [
        {
            "name": name,
            "dtype": dtype_name(tensor.dtype),
            "scalar": tensor.dim() == 0,
            "view": name in found.views,
            "gradient": f"grad_{name}" if name in found.seeded else None,
        }
        for name, tensor in found.outputs.items()
    ]
    writes = found.writes
    for output, i in zip(outputs[len(writes.returned) :], writes.sources, strict=True):
        output["written"] = plain[i]
        output |= {"returned_too": i in writes.returned_too, "inferred": writes.inferred}
    return outputs


def _mark_rows(arguments: Sequence[dict[str, Any]], outputs: Sequence[Any], graph: Graph) -> None:
    names = _native.row_inputs(graph.as_json())
    names += [output.get("written") for output in outputs if names]
    chosen = [argument for argument in arguments if argument["name"] in names]
    first_axes = {argument.get("axes", [None])[0] for argument in chosen}
    if len(first_axes) == 1 and len(chosen[0].get("axes", [])) > 1:
        for argument in chosen:
            argument["per_row"] = True


def describe(
    name: str, example: Example, plain: Sequence[str], variation: Variation, found: Findings
) -> dict[str, Any]:
    """The engine's `Signature`. `plain` are its names for the arguments."""
    axes = _Axes()
    arguments = _describe_arguments(example, plain, variation, found, axes)
    outputs = _describe_outputs(plain, found)
    for seeded in found.seeded:
        dtype = dtype_name(found.outputs[seeded].dtype)
        arguments.append({"name": f"grad_{seeded}", "type": dtype, "role": "parameter"})
    for i in found.differentiated:
        tensor = example.values[i]
        output = {"name": f"grad_{plain[i]}", "dtype": dtype_name(tensor.dtype)}
        outputs.append(output | {"scalar": tensor.dim() == 0})
    graph = found.graph
    is_large = any(math.prod(step["shape"]) > _MOST_ELEMENTS for step in graph.steps)
    if (variation.by_rows or is_large) and not graph.read_arguments:
        _mark_rows(arguments, outputs, graph)
    differentiated = [plain[i] for i in found.differentiated]
    return {
        "name": re.sub(r"^_(?=[a-z])", "", plain_name(name)),
        "working": dtype_name(working_dtype([*example.values, *found.outputs.values()])),
        "arguments": arguments,
        "outputs": outputs,
        "differentiated": differentiated,
        "varying": list(variation.made_for or axes.varying),
        "sizes": variation.made_for,
        "rounding_points": _rounding_points(graph.steps, differentiated),
        "depends_on_values": bool(graph.read_arguments),
        "gives_infinity": any(x.float().isinf().any() for x in found.outputs.values()),
    }
