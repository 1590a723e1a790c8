"""Makes a Python callable into a kernel that the engine can call."""

import contextlib
import functools
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch

from guardbit._constants import constants_of
from guardbit._structure import Structure, as_tensors

Function = Callable[..., Any]
Call = Callable[[list[object], str], list[torch.Tensor]]
Adapted = tuple[str, Call, Callable[[], list[float]]]

_PACKAGE = os.path.join(os.path.dirname(__file__), "")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def dispatcher_name(kernel: Function | str) -> str | None:
    """The name by which the engine finds this kernel itself, if it can."""
    if isinstance(kernel, torch._ops.OpOverload):
        return str(kernel.name())
    if isinstance(kernel, torch._ops.OpOverloadPacket):
        return str(kernel._qualified_op_name)
    return kernel if isinstance(kernel, str) else None


def is_custom_op_named(value: object, name: str) -> bool:
    """Whether torch.library.custom_op made it, under this name in some namespace."""
    return isinstance(value, torch.library.CustomOpDef) and value._name == name


def _as_written(function: Function) -> Any:
    """What torch.library.custom_op wrapped, or the module that torch.compile did."""
    if isinstance(function, torch.library.CustomOpDef):
        return function._init_fn
    return getattr(function, "_orig_mod", function)


def name_of(function: Function) -> str:
    """A name that is the same in every process."""
    while isinstance(function, functools.partial):
        function = function.func
    written = _as_written(function)
    named = written if hasattr(written, "__name__") else type(written)
    owner = getattr(named, "__objclass__", named)  # A built-in method has no module of its own.
    return f"{owner.__module__}.{named.__name__}"


def describe(error: BaseException) -> str:
    """What was raised, and where."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """As its signature has them."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # A built-in, which takes what it takes.
        return list(inspect.signature(lambda *args, **kwargs: None).parameters.values())


def plain(value: object) -> object:
    """A setting that JSON has no type for, as one that it has."""
    if isinstance(value, torch.dtype | torch.device | os.PathLike):
        return str(value)
    if isinstance(value, set | frozenset | range):
        return sorted(value, key=str)
    raise TypeError(f"{value!r} cannot be a setting; bind it with functools.partial")


def _is_plain(value: object) -> bool:
    is_finite = isinstance(value, float) and math.isfinite(value)
    return is_finite or value is None or isinstance(value, bool | int | str)


def adapt(
    function: Function,
    asked: Mapping[str, object],
    structure: Structure | None,
    arguments: int,
    stored: str,
) -> Adapted:
    """Its options with their defaults, as JSON, its call, and what finds its constants.

    `asked` are the options to be set. The engine gives the number of its `arguments`, and their
    structure as it is `stored` in a bundle, which serves if there is no better.
    """
    if structure is None and (document := json.loads(stored)):
        structure = Structure.from_json(document)
    arguments = len(structure.args) if structure else arguments
    parameters = parameters_of(_as_written(function))
    kinds = {parameter.kind for parameter in parameters}
    positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
    most = arguments if inspect.Parameter.VAR_POSITIONAL in kinds else len(positional)
    taken = {parameter.name for parameter in positional[:arguments]}
    taken |= structure.kwargs.keys() if structure else set()
    others = {p.name: p.default for p in parameters if p.name not in taken}
    defaults = {name: value for name, value in others.items() if _is_plain(value)}
    as_json = json.loads(json.dumps(asked, default=plain))
    for name, value in as_json.items():
        if name in others or inspect.Parameter.VAR_KEYWORD in kinds:
            defaults.setdefault(name, value)

    def call(values: list[object], options: str) -> list[torch.Tensor]:
        # A kernel need not name optional arguments that it never gets.
        while not structure and len(values) > most and values[-1] is None:
            values.pop()
        # JSON has made text of a dtype and a list of a tuple; the kernel gets what was given.
        named = json.loads(options)
        named |= {name: asked[name] for name in asked if named.get(name) == as_json[name]}
        try:
            if _has_cuda_graphs():
                torch.compiler.cudagraph_mark_step_begin()
            with _always_compiling():
                if structure is None:
                    return _kept(as_tensors(function(*values, **named)))
                result = structure.call(function, values, **named)
            structure.require_places(result)
            return _kept(as_tensors(result))
        except (Exception, SystemExit) as error:
            raise RuntimeError(describe(error)) from None

    return json.dumps(defaults), call, functools.partial(constants_of, function)


def _has_cuda_graphs() -> bool:
    """Whether torch.compile has begun to record any."""
    return "torch._inductor.cudagraph_trees" in sys.modules and torch.cuda.is_initialized()


def _kept(results: list[torch.Tensor]) -> list[torch.Tensor]:
    """The outputs of torch.compile's CUDA graphs rightly last only until the next call."""
    if not _has_cuda_graphs():
        return results
    trees = sys.modules["torch._inductor.cudagraph_trees"]
    if not torch._C._is_key_in_tls("tree_manager_containers"):  # This thread has none.
        return results
    owned = set()
    for index in {x.device.index for x in results}:
        manager = None if index is None else trees.get_manager(index, create_if_none_exists=False)
        if manager is not None and manager.current_node is not None:
            owned |= {each.data_ptr() for each in manager.current_node.path_live_weakrefs()}
    return [x.clone() if x.untyped_storage().data_ptr() in owned else x for x in results]


def _always_compiling() -> contextlib.AbstractContextManager[object]:
    """After eight shapes torch.compile would run the eager function, and that would be verified."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    name = (
        "recompile_limit"
        if hasattr(torch._dynamo.config, "recompile_limit")
        else "cache_size_limit"
    )
    limits = {name: 1 << 20, f"accumulated_{name}": 1 << 20}
    patch: contextlib.AbstractContextManager[object] = torch._dynamo.config.patch(limits)
    return patch
