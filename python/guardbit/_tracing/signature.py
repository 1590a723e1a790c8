"""Describes a reference's arguments and results, and how the user wants them varied."""

import inspect
import keyword
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from guardbit import _callables
from guardbit._native import UsageError
from guardbit._tracing.roles import roles
from guardbit._tracing.steps import Step, dtype_name

# The names of results and gradients, and those that an exported script uses.
_TAKEN = re.compile(r"out\d*|grad_.*|torch|tensor|check|device|kernel|result|inf|nan|list")
_SOFTMAX_POINTS = ["log-sum-exp", "exponentials", "logarithm", "sum of exponentials"]
# No real value is this low; an additive mask's is.
_MASKED = -1e4


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """As the function names its first `count` arguments."""
    named = function.forward if isinstance(function, torch.nn.Module) else function
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in _callables.parameters_of(named) if p.kind in positional]
    return names[:count] + [f"arg{i}" for i in range(len(names), count)]


def plain_name(name: str, earlier: Sequence[str] = ()) -> str:
    """A name that can stand in a file's name or in a script, and that differs from `earlier`."""
    plain = re.sub(r"[^a-z0-9_]+", "_", name.lower()).strip("_")[:60]
    if not plain[:1].isalpha() or keyword.iskeyword(plain) or _TAKEN.fullmatch(plain):
        plain = f"_{plain}"
    return f"{plain}_{len(earlier)}" if plain in map(plain_name, earlier) else plain


@dataclass(frozen=True)
class Variation:
    """The arguments of `verify` that say how inputs vary. Each names arguments, or numbers them."""

    fixed: Iterable[str | int] = ()
    ranges: Mapping[str | int, Sequence[float]] = field(default_factory=dict)
    sizes: Mapping[str | int, Sequence[str | None] | str] = field(default_factory=dict)

    def fixed_among(self, names: Sequence[str]) -> list[bool]:
        """Whether each of these arguments is fixed."""
        chosen = _by_name(dict.fromkeys(self.fixed), names, "fixed")
        return [name in chosen for name in names]


def _by_name(given: Mapping[str | int, Any], names: Sequence[str], what: str) -> dict[str, Any]:
    known: dict[str | int, str] = {name.lower(): name for name in names}
    known |= {name: name for name in names} | dict(enumerate(names))
    found = {}
    for key, value in given.items():
        name = known.get(key) or known.get(str(key).lower())
        if name is None:
            raise UsageError(f"{what}: {key!r} is none of the arguments {', '.join(names)}")
        found[name] = value
    return found


def _setting(name: str, value: object) -> dict[str, object]:
    """An argument that is no tensor."""
    if value is None:
        return {"type": "none"}
    if isinstance(value, torch.dtype):
        return {"type": "dtype", "value": str(value)}
    if isinstance(value, tuple | list) and all(type(n) is int and n > 0 for n in value):
        return {"type": "sizes", "value": list(value)}
    for kind, word in ((bool, "flag"), (int, "integer"), (float, "number"), (str, "text")):
        if isinstance(value, kind) and not (isinstance(value, float) and not math.isfinite(value)):
            return {"type": word, "value": value}
    raise UsageError(
        f"the argument {name} cannot be {value!r:.100}; bind it with functools.partial, in the "
        "kernel and in the reference"
    )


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


def _is_additive_mask(tensor: Tensor) -> bool:
    values = tensor.float()
    return bool((values <= _MASKED).any() and ((values <= _MASKED) | (values == 0)).all())


def _working_dtype(tensors: Sequence[Tensor]) -> torch.dtype:
    """The dtype of a looser contract's roundings, which also says if tensor cores can be used."""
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


def describe(
    *,
    name: str,
    names: Mapping[str, str],
    arguments: Sequence[object],
    results: Mapping[str, Tensor],
    differentiated: Sequence[str],
    seeded: Sequence[str],
    steps: Sequence[Step],
    variation: Variation,
) -> dict[str, Any]:
    """The engine's `Signature`. `names` maps the function's names to plain ones."""
    values = dict(zip(names, arguments, strict=True))
    tensors = {given: value for given, value in values.items() if isinstance(value, Tensor)}
    floating = [given for given, tensor in tensors.items() if tensor.is_floating_point()]
    fixed = _by_name(dict.fromkeys(variation.fixed), list(names), "fixed")
    ranges = _by_name(variation.ranges, list(names), "ranges")
    sizes = _by_name(variation.sizes, list(names), "sizes")
    if misplaced := (ranges.keys() - floating) | (sizes.keys() - tensors.keys()):
        raise UsageError(f"{min(misplaced)} stays as given, so it takes no range or sizes")
    if not tensors:
        raise UsageError("the reference needs a tensor among its inputs, and not within a list")

    in_graph = roles(steps)
    axes = _Axes()
    described = []
    for given, plain in names.items():
        if given not in tensors:
            described.append({"name": plain, **_setting(given, values[given])})
            continue
        tensor = tensors[given]
        named = _named_axes(given, sizes.get(given, "..."), tensor)
        entry: dict[str, object] = {"name": plain, "type": dtype_name(tensor.dtype)}
        entry["axes"] = axes.of(plain, tensor, named)
        if given in floating and given not in fixed and not _is_additive_mask(tensor):
            is_data = sum(size > 1 for size in tensor.shape) > 1
            is_data |= tensor.shape == tensors[floating[0]].shape
            usual = ("data" if is_data else "parameter", -1)
            entry["role"], entry["summed_axis"] = in_graph.get(plain, usual)
        if given in ranges:
            entry["range"] = _range(given, ranges[given], tensor.dtype)
        described.append(entry)
    for result in seeded:
        dtype = dtype_name(results[result].dtype)
        described.append({"name": f"grad_{result}", "type": dtype, "role": "parameter"})

    memories = {tensor.untyped_storage()._cdata for tensor in tensors.values()}
    outputs = [
        {
            "name": result,
            "dtype": dtype_name(tensor.dtype),
            "scalar": tensor.dim() == 0,
            "view": tensor.untyped_storage()._cdata in memories,
            "gradient": f"grad_{result}" if result in seeded else None,
        }
        for result, tensor in results.items()
    ]
    for given, tensor in tensors.items():
        if names[given] in differentiated:
            output = {"name": f"grad_{names[given]}", "dtype": dtype_name(tensor.dtype)}
            outputs.append(output | {"scalar": tensor.dim() == 0})
    return {
        "name": re.sub(r"^_(?=[a-z])", "", plain_name(name)),
        "working": dtype_name(_working_dtype([*tensors.values(), *results.values()])),
        "arguments": described,
        "outputs": outputs,
        "differentiated": list(differentiated),
        "varying": list(axes.varying),
        "rounding_points": _rounding_points(steps, differentiated),
    }
