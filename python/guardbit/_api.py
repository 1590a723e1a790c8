"""The three ways to a verdict."""

import functools
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch

from guardbit import _callables, _native, _sim
from guardbit._report import Report

Kernel = Callable[..., Any] | str
DType: TypeAlias = torch.dtype | str
Settings = Mapping[str, Any]
File = str | os.PathLike[str]


def verify(
    kernel: Kernel,
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    dtype: DType | Sequence[DType] | None = None,
    inputs: Sequence[object] | torch.Tensor | None = None,
    device: torch.device | str | None = None,
    seed: int = 0,
    contract: Settings | None = None,
    supports: Settings | None = None,
    options: Settings | None = None,
    expect: Settings | None = None,
    invariant: Sequence[str | Settings] | str | None = None,
    tier: str = "quick",
    baselines: File | None = None,
    out: File | None = None,
    shrink_seconds: float = 30,
) -> Report:
    """Runs a kernel on the op's default cases, or on `inputs`, and judges what it does.

    Args:
        kernel: Any callable that takes the op's arguments in order, or a dispatcher op's name.
        op: What it computes; `guardbit list --ops` shows the ops.
        reference: Reserved for a PyTorch function in place of `op`; it is refused.
        dtype: The working dtype, or several; by default each that the op has.
        inputs: The op's arguments, in place of generated ones. Their strides are kept.
        device: By default that of `inputs`, or the CPU.
        seed: Of the generated inputs.
        contract: Changes to the default: "accumulator", "tf32", "may_round", "deterministic".
        supports: The kernel's limits, such as `{"contiguous": True, "K": {"multiple_of": 64}}`.
        options: Keyword arguments for the kernel.
        expect: Allowed transfers and syncs, counts of warnings, or a known failure.
        invariant: What must not change the bits: "batch", "threads", "layout", "graph".
        tier: "nightly" adds cases of model size.
        baselines: A folder of baselines to compare with; `Report.accept` writes them.
        out: Where the bundles of failures go; by default, a new temporary folder.
        shrink_seconds: How long failures may be rerun on smaller inputs.

    Raises:
        UsageError: It cannot be done as asked, which says nothing about the kernel.
    """
    if seed < 0:
        raise _native.UsageError(f"seed must not be negative, got {seed}")
    request = _request(
        {
            "contract": contract,
            "options": options,
            "expect": expect,
            "invariant": invariant or None,
        },
        out,
        op=_catalogue_op(op, reference),
        dtypes=[dtype] if isinstance(dtype, DType) else dtype,
        device=device,
        seed=seed,
        supports=supports,
        tier=tier,
        baselines=baselines,
        shrink_seconds=shrink_seconds,
    )
    name, adapt = _resolve(kernel, options or {})
    _sim.prepare(device)
    with _callables.counting_warnings():
        return Report(_native.verify(name, adapt, request, _arguments(inputs)))


def judge(
    output: torch.Tensor | Sequence[torch.Tensor],
    *,
    op: str | None = None,
    reference: Callable[..., Any] | None = None,
    inputs: Sequence[object] | torch.Tensor,
    contract: Settings | None = None,
    options: Settings | None = None,
    baselines: File | None = None,
    out: File | None = None,
) -> Report:
    """Judges the values, shape and dtype of a result that was computed from `inputs`.

    The other arguments are those of `verify`. The device of `inputs` says which tensor cores may
    have been used.
    """
    request = _request(
        {"contract": contract, "options": options},
        out,
        op=_catalogue_op(op, reference),
        baselines=baselines,
    )
    return Report(_native.judge(_callables.as_tensors(output), request, _arguments(inputs)))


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
    with _callables.counting_warnings():
        return Report(_native.repro(os.fspath(bundle), name, adapt, where))


def _catalogue_op(op: str | None, reference: object) -> str:
    if reference is not None or op is None:
        raise _native.UsageError(
            "give `op`, one of those that `guardbit list --ops` shows; bounds cannot be derived "
            "from a `reference` function"
        )
    return op


def _resolve(
    kernel: Kernel, options: Settings
) -> tuple[str, Callable[[int], tuple[str, _callables.Call]] | None]:
    if name := _callables.dispatcher_name(kernel):
        return name, None
    if not callable(kernel):
        raise TypeError(f"a kernel is a callable or a dispatcher op's name, not {kernel!r}")
    return _callables.name_of(kernel), functools.partial(_callables.adapt, kernel, options)


def _request(settings: Settings, out: File | None, **rest: object) -> str:
    def given(items: Settings) -> dict[str, object]:
        return {key: value for key, value in items.items() if value is not None}

    folder = Path(out or Path(tempfile.gettempdir(), f"guardbit-{uuid.uuid4().hex[:12]}"))
    request = given(rest) | {"settings": given(settings), "out": folder.absolute()}
    return json.dumps(request, default=_callables.plain)


def _arguments(inputs: Sequence[object] | torch.Tensor | None) -> list[object]:
    if inputs is None:
        return []
    values = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
    if not values:
        raise _native.UsageError("inputs is empty; leave it out to have inputs generated")
    for position, value in enumerate(values):
        if isinstance(value, torch.dtype | os.PathLike):
            values[position] = str(value)
        elif not isinstance(value, torch.Tensor | int | float | str | tuple | list | None):
            raise TypeError(f"input {position} is a {type(value).__name__}, which no op takes")
    return values
