"""Finds a kernel by its name."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from guardbit import _callables, _libraries, _native

Adapt = Callable[[int, str], _callables.Adapted]

_STOCK: Mapping[str, _callables.Function] = {
    "stock::softmax": lambda x: torch.softmax(x, -1),
    "stock::log_softmax": lambda x: torch.log_softmax(x, -1),
    "stock::rms_norm": lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
    "stock::layer_norm": lambda x, w, bias, eps: F.layer_norm(x, w.shape, w, bias, eps),
    "stock::attention": lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask),
    "stock::cast": lambda x, dtype: x.to(dtype),
}
_registered: dict[str, Adapt] = {
    name: functools.partial(_callables.adapt, function, {}, None)
    for name, function in _STOCK.items()
}


def register_kernel(name: str, adapt: Adapt) -> None:
    """Gives a name to a kernel that is no dispatcher op."""
    _registered[name] = adapt


def kernel_names() -> str:
    """In order, as JSON."""
    return json.dumps(sorted({*_registered, *torch._C._dispatch_get_all_op_names()}))


def _overload(name: str, op: str) -> Any:
    """Of several, the one that is named after the op is preferred."""
    if name.startswith("torch.ops."):
        name = name.removeprefix("torch.ops.").replace(".", "::", 1)
    space, _, rest = name.partition("::")
    own, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, space), own, None) if space.isidentifier() and own else None
    overloads = packet.overloads() if packet is not None else []
    for wanted in [overload] if overload else [op, "default"]:
        if wanted in overloads:
            return getattr(packet, wanted)
    if space in _libraries.OWN_NAMESPACES and _libraries.PROBLEM:
        raise _native.UsageError(f"{name} is not available: {_libraries.PROBLEM}")
    spelt = _native.pick("kernel", name, kernel_names())
    raise _native.UsageError(f'unknown kernel "{name}"; did you mean "{spelt}"?')


def _dispatched(overload: Any, op: Mapping[str, Any]) -> _callables.Adapted:
    parameters, count = overload._schema.arguments, op["kernel_arguments"]
    takes_tensor = [str(each.type) in ("Tensor", "Optional[Tensor]") for each in parameters]
    pairs = zip(op["arguments"][:count], takes_tensor, strict=False)
    fits = all(ours["is_none"] or ours["is_tensor"] == theirs for ours, theirs in pairs)
    if (
        len(parameters) < count
        or not fits
        or not all(p.has_default_value() for p in parameters[count:])
    ):
        wanted = ", ".join(argument["name"] for argument in op["arguments"])
        raise _native.UsageError(
            f"{overload._schema} does not take the arguments of {op['name']} ({wanted})"
        )
    options = zip(parameters[count:], takes_tensor[count:], strict=True)
    defaults = {each.name: each.default_value for each, is_tensor in options if not is_tensor}

    def function(*arguments: object, **named: object) -> object:
        return overload(*arguments, **named)

    _, call, _ = _callables.adapt(function, {}, None, count, "null")
    return json.dumps(defaults, default=str), call, list


def find_kernel(name: str, adapt: Adapt | None, described: str) -> _callables.Adapted:
    """What `adapt` gives, or else a registered kernel or a dispatcher op."""
    op = json.loads(described)
    if adapt := adapt or _registered.get(name):
        return adapt(op["kernel_arguments"], op["structure"])
    return _dispatched(_overload(name, op["name"]), op)
