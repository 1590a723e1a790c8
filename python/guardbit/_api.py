"""The three ways to a verdict."""

import functools
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch

from guardbit import _callables, _listening, _native, _sim
from guardbit._report import Report

Kernel = Callable[..., Any] | str
DType: TypeAlias = torch.dtype | str
Settings = Mapping[str, Any]
Inputs: TypeAlias = Sequence[object] | torch.Tensor
File = str | os.PathLike[str]


@dataclass(frozen=True)
class OwnFolder:
    """Baselines that are one call's alone, so that it fails for any that it does not reach."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


def verify(
    kernel: Kernel,
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    dtype: DType | Sequence[DType] | None = None,
    inputs: Inputs | None = None,
    device: torch.device | str | None = None,
    seed: int = 0,
    contract: Settings | None = None,
    supports: Settings | None = None,
    options: Settings | None = None,
    expect: Settings | None = None,
    invariant: Sequence[str | Settings] | str | None = None,
    tier: str = "quick",
    baselines: File | None = None,
    allow_new: bool = False,
    out: File | None = None,
    shrink_seconds: float = 30,
    backward: bool = False,
    fixed: Sequence[str | int] | str | int | None = None,
    ranges: Mapping[Any, Sequence[float]] | None = None,
    sizes: Mapping[Any, Sequence[str | None] | str] | None = None,
) -> Report:
    """Runs a kernel on many inputs, and judges what it does against `reference` or `op`.

    Args:
        kernel: Any callable that takes the op's arguments in order, or a dispatcher op's name.
        op: What it computes, if that is among the ops that `guardbit list --ops` shows.
        reference: What it computes, as a PyTorch function. Its dtypes say where a kernel may round.
        dtype: The working dtype, or several; by default each that the op has.
        inputs: The arguments, with their strides. For `op` they replace the generated ones. For
            `reference` they are examples, which are judged as they are and then varied.
        device: By default that of `inputs`, or the CPU.
        seed: Of the generated inputs.
        contract: Changes to the default: "accumulator", "tf32", "may_round", "deterministic".
        supports: The kernel's limits, such as `{"contiguous": True, "K": {"multiple_of": 64}}`.
        options: Keyword arguments for the kernel.
        expect: Allowed transfers and syncs, counts of warnings, or a known failure.
        invariant: What must not change the bits: "batch", "threads", "layout", "graph".
        tier: "nightly" adds cases of model size.
        baselines: A folder of baselines to compare with; `Report.accept` writes them.
        allow_new: Lets a case lack a baseline though the folder has some for this type of device.
        out: Where the bundles of failures go; by default, a new temporary folder.
        shrink_seconds: The time for failures' causes, shrinking and a looser contract together.
        backward: With `reference`, also verifies the gradients of the arguments.
        fixed: The arguments of `reference` whose values are not to be varied.
        ranges: Limits to the values of some, such as `{"x": (-4, 4)}`.
        sizes: Names for the axes whose sizes may vary, such as `{"x": "M K", "w": "_ K"}`.

    Raises:
        UsageError: It cannot be done as asked, which says nothing about the kernel.
    """
    if seed < 0:
        raise _native.UsageError(f"seed must not be negative, got {seed}")
    _sim.prepare(device)
    fixed = [fixed] if isinstance(fixed, str | int) else fixed
    subject = _subject(op, reference, inputs, backward, fixed=fixed, ranges=ranges, sizes=sizes)
    request = _request(
        {
            "contract": contract,
            "options": options,
            "expect": expect,
            "invariant": invariant or None,
        },
        out,
        **subject.request,
        dtypes=[dtype] if isinstance(dtype, DType) else dtype,
        device=device,
        seed=seed,
        supports=supports,
        tier=tier,
        **_comparison(baselines, allow_new),
        shrink_seconds=shrink_seconds,
    )
    name, adapt = _resolve(kernel, options or {})
    # Looking for anomalies, autograd would raise at the NaN that some cases hold.
    with _listening.listening(), torch.autograd.set_detect_anomaly(False):
        return Report(_native.verify(name, adapt, request, subject.inputs, subject.reference))


def judge(
    output: torch.Tensor | Sequence[torch.Tensor],
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    inputs: Inputs,
    contract: Settings | None = None,
    options: Settings | None = None,
    baselines: File | None = None,
    allow_new: bool = False,
    out: File | None = None,
    shrink_seconds: float = 5,
) -> Report:
    """Judges the values, shape and dtype of a result that was computed from `inputs`.

    The other arguments are those of `verify`. The device of `inputs` says which tensor cores may
    have been used.
    """
    subject = _subject(op, reference, inputs)
    request = _request(
        {"contract": contract, "options": options},
        out,
        **subject.request,
        **_comparison(baselines, allow_new),
        shrink_seconds=shrink_seconds,
    )
    return Report(
        _native.judge(_callables.as_tensors(output), request, subject.inputs, subject.reference)
    )


def repro(
    bundle: File, kernel: Kernel | None = None, *, device: torch.device | str | None = None
) -> Report:
    """Runs a failure's bundle again, with its own kernel and device or with these.

    A bundle holds no code. If its kernel was a Python function and none is given, the outputs that
    it holds are judged.
    """
    name, adapt = (None, None) if kernel is None else _resolve(kernel, {})
    _sim.prepare(device)
    where = None if device is None else str(device)
    with _listening.listening():
        return Report(_native.repro(os.fspath(bundle), name, adapt, where))


@dataclass(frozen=True)
class _Subject:
    """What is to be computed: its part of the request, the inputs and the reference."""

    request: dict[str, object]
    inputs: list[object]
    reference: object = None


def _subject(
    op: str | None,
    reference: Callable[..., Any] | None,
    inputs: Inputs | None,
    backward: bool = False,
    **variation: Any,
) -> _Subject:
    variation = {key: value for key, value in variation.items() if value is not None}
    if (op is None) == (reference is None):
        raise _native.UsageError(
            "give either `reference`, a PyTorch function, or `op`, one of those that "
            "`guardbit list --ops` shows"
        )
    if reference is None:
        if backward or variation:
            raise _native.UsageError(f"`{min(variation, default='backward')}` needs a `reference`")
        return _Subject({"op": op}, _arguments(inputs))
    if not callable(reference):
        raise _native.UsageError(
            f"`reference` is a {type(reference).__name__}; pass the function that computes the "
            "result from `inputs`, such as `lambda x, w: x @ w.T`"
        )
    if inputs is None:
        raise _native.UsageError("a `reference` needs example `inputs`")
    # Tracing takes a second or two to import, which `op` has no need of.
    from guardbit._tracing.reference import Reference
    from guardbit._tracing.signature import Variation

    examples = _listed(inputs)
    device = torch.get_default_device()
    traced = _native.in_default_state(
        lambda: Reference(reference, examples, Variation(**variation), backward, device)
    )
    arguments = _arguments([*examples, *traced.gradients])
    return _Subject({"signature": traced.signature}, arguments, traced)


def _resolve(
    kernel: Kernel, options: Settings
) -> tuple[str, Callable[[int], tuple[str, _callables.Call]] | None]:
    if name := _callables.dispatcher_name(kernel):
        return name, None
    if not callable(kernel):
        raise TypeError(
            f"a kernel is a callable or a dispatcher op's name, not a {type(kernel).__name__}"
        )
    return _callables.name_of(kernel), functools.partial(_callables.adapt, kernel, options)


def _comparison(baselines: File | None, allow_new: bool) -> dict[str, object]:
    return {
        "baselines": None if baselines is None else os.fspath(baselines),
        "allow_new": bool(allow_new),
        "owns_baselines": isinstance(baselines, OwnFolder),
    }


def _request(settings: Settings, out: File | None, **rest: object) -> str:
    def given(items: Settings) -> dict[str, object]:
        return {key: value for key, value in items.items() if value is not None}

    folder = Path(out or Path(tempfile.gettempdir(), f"guardbit-{uuid.uuid4().hex[:12]}"))
    request = given(rest) | {"settings": given(settings), "out": folder.absolute()}
    return json.dumps(request, default=_callables.plain)


def _listed(inputs: Inputs) -> list[object]:
    if isinstance(inputs, Mapping):
        raise TypeError("inputs are given in order, not by name")
    values = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
    if not values:
        raise _native.UsageError("inputs is empty; leave it out to have inputs generated")
    return values


def _arguments(inputs: Inputs | None) -> list[object]:
    values = [] if inputs is None else _listed(inputs)
    for position, value in enumerate(values):
        if isinstance(value, torch.dtype | os.PathLike):
            values[position] = str(value)
        elif not isinstance(value, torch.Tensor | int | float | str | tuple | list | None):
            raise TypeError(f"input {position} is a {type(value).__name__}, which no op takes")
    return values
