"""The three ways to a verdict."""

import functools
import math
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
from guardbit._request import Inputs, prepare
from guardbit._structure import Structure, as_tensors
from guardbit._tensors import from_any_library

Kernel = Callable[..., Any] | str
DType: TypeAlias = torch.dtype | str
Settings = Mapping[str, Any]
Names = Sequence[str | int] | str | int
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
    fixed: Names | None = None,
    ranges: Mapping[Any, Sequence[float]] | None = None,
    sizes: Mapping[Any, Sequence[str | None] | str] | None = None,
    writes: Names | None = None,
    vary_weights: bool = True,
    search_seconds: float | None = None,
    search_cases: int | None = None,
) -> Report:
    """Runs a kernel on many inputs, and judges what it does against `reference` or `op`.

    Args:
        kernel: Any callable that takes the op's arguments in order, or a dispatcher op's name.
        op: What it computes, if that is among the ops that `guardbit list --ops` shows.
        reference: What it computes, as a PyTorch function. Its dtypes say where a kernel may round.
        dtype: The working dtype, or several; by default each that the op has.
        inputs: The arguments, with their strides. For `op` they replace the generated ones. For
            `reference` they are examples, which are judged as they are and then varied: a tuple,
            a dict of keyword arguments, or a function of named sizes that makes either.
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
        ranges: Limits to the values of tensors or numbers, such as `{"x": (-4, 4)}`.
        sizes: Names for the axes whose sizes may vary, such as `{"x": "M K", "w": "_ K"}`.
        writes: The arguments that the kernel writes; by default, those that `reference` does.
            One that `reference` does not write gets the next of its results.
        vary_weights: False keeps the weights of a module as they are.
        search_seconds: Also searches this long for sizes, layouts and values on which it fails.
        search_cases: Ends a search after this many cases. With `seed`, that repeats one exactly.

    Raises:
        UsageError: It cannot be done as asked, which says nothing about the kernel.
    """
    if seed < 0:
        raise _native.UsageError(f"seed must not be negative, got {seed}")
    search = {"search_seconds": search_seconds, "search_cases": search_cases}
    for key, limit in search.items():
        if limit is not None and not 0 <= limit < math.inf:
            raise _native.UsageError(f"{key} must be finite and not negative, got {limit}")
    _sim.prepare(device)
    prepared = prepare(
        kernel,
        op=op,
        reference=reference,
        inputs=inputs,
        dtype=dtype,
        seed=seed,
        supports=supports,
        contract=contract,
        options=options,
        expect=expect,
        invariant=invariant,
        backward=backward,
        fixed=fixed,
        ranges=ranges,
        sizes=sizes,
        writes=writes,
        vary_weights=vary_weights,
    )
    request = prepared.as_json(
        device=device,
        seed=seed,
        tier=tier,
        **_run(baselines, allow_new, out, shrink_seconds),
        **{key: limit or None for key, limit in search.items()},
    )
    name, adapt = _resolve(kernel, options or {}, prepared.structure)
    # Looking for anomalies, autograd would raise at the NaN that some cases hold.
    with _listening.listening(), torch.autograd.set_detect_anomaly(False):
        return Report(_native.verify(name, adapt, request, prepared.inputs, prepared.references))


def judge(
    output: Any,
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
    writes: Names | None = None,
) -> Report:
    """Judges the values, shape and dtype of a result that was computed from `inputs`.

    The other arguments are those of `verify`. The device of `inputs` says which tensor cores may
    have been used. If the kernel writes arguments, `inputs` holds copies from before the call, and
    `output` ends with those arguments as the kernel left them. With `op`, they may also be NumPy
    arrays, or anything else that has DLPack.
    """
    if op is not None:
        output, inputs = from_any_library(output), from_any_library(inputs)
    settings: Settings = {"contract": contract, "options": options, "writes": writes}
    prepared = prepare(None, op=op, reference=reference, inputs=inputs, **settings)
    if prepared.structure:
        prepared.structure.require_places(output)
    outputs = as_tensors(output)
    for each in prepared.references:
        each.require_written_among(outputs)
    request = prepared.as_json(**_run(baselines, allow_new, out, shrink_seconds))
    return Report(_native.judge(outputs, request, prepared.inputs, prepared.references))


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


def _resolve(
    kernel: Kernel, options: Settings, structure: Structure | None = None
) -> tuple[str, Callable[[int, str], _callables.Adapted] | None]:
    if (name := _callables.dispatcher_name(kernel)) and (not structure or structure.is_flat()):
        return name, None
    if not callable(kernel):
        raise TypeError(
            f"a kernel is a callable{'' if name else ' or a dispatcher op by name'}, "
            f"not a {type(kernel).__name__}"
        )
    adapt = functools.partial(_callables.adapt, kernel, options, structure)
    return name or _callables.name_of(kernel), adapt


def output_folder(out: File | None) -> Path:
    """By default a temporary one, which does not exist yet."""
    return Path(out or Path(tempfile.gettempdir(), f"guardbit-{uuid.uuid4().hex[:12]}")).absolute()


def _run(
    baselines: File | None, allow_new: bool, out: File | None, shrink_seconds: float
) -> dict[str, object]:
    return {
        "baselines": None if baselines is None else os.fspath(baselines),
        "allow_new": bool(allow_new),
        "owns_baselines": isinstance(baselines, OwnFolder),
        "out": output_folder(out),
        "shrink_seconds": shrink_seconds,
    }
