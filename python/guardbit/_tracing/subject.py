"""From the arguments of `verify` and `judge` to traced references."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from guardbit import _modules, _native
from guardbit._native import UsageError
from guardbit._structure import as_tensors
from guardbit._tracing.example import Example, copy_of, default_sizes, made_by
from guardbit._tracing.reference import Reference
from guardbit._tracing.signature import Variation, working_dtype


@dataclass(frozen=True)
class Traced:
    """A reference, in each dtype that was asked for."""

    references: list[Reference]
    not_judged: list[str]


def _shared_weights(reference: object, kernel: Any, example: Example) -> dict[str, str]:
    paths = _modules.matching_paths(reference, kernel)

    def run() -> list[torch.Tensor]:
        values = [copy_of(value) for value in example.values]
        results = as_tensors(example.structure.call(kernel, values))
        return results + [value for value in values if isinstance(value, torch.Tensor)]

    try:
        return _modules.without_copied(paths, kernel, run) if paths else paths
    except Exception:  # The engine will report that the kernel throws.
        return paths


def _weights_note(reference: object, shared: Sequence[str]) -> list[str]:
    module = _modules.module_of(reference)
    kept = [path for path, _ in module.named_parameters() if path not in shared] if module else []
    if not kept:
        return []
    listed = ", ".join(kept[:4]) + (f" and {len(kept) - 4} more" if len(kept) > 4 else "")
    return [f"other values of {listed}, and any gradients, since the kernel reads no such weights"]


def trace(
    reference: Callable[..., Any],
    inputs: Any,
    variation: Variation,
    kernel: object = None,
    dtypes: Sequence[str] = (),
) -> Traced:
    """Without a `kernel`, a module's weights stay constants of the graph."""
    make = inputs if callable(inputs) else lambda: inputs
    sizes = default_sizes(make)
    if sizes and variation.sizes:
        raise UsageError("`inputs` is a function that names its sizes, so leave `sizes` out")

    def given(sizes: Mapping[str, int], draw: int) -> Example:
        made = made_by(make, sizes, variation.seed + draw) if callable(inputs) else inputs
        return Example.of(made, reference)

    first = given(sizes, 0)
    varies = kernel is not None and variation.vary_weights
    shared = _shared_weights(reference, kernel, first) if varies else {}
    old = working_dtype(first.with_weights(reference, list(shared)).values)

    def example(dtype: torch.dtype, sizes: Mapping[str, int], draw: int) -> Example:
        made = given(sizes, draw) if sizes else first
        return made.with_weights(reference, list(shared)).cast(old, dtype)

    wanted = dict.fromkeys(getattr(torch, _native.dtype_name(name)) for name in dtypes)
    variation = replace(
        variation, made_for=sizes, kernel_paths=shared, calls_kernel=kernel is not None
    )
    device = torch.get_default_device()
    references = _native.in_default_state(
        lambda: [
            Reference(reference, functools.partial(example, dtype), variation, device)
            for dtype in wanted or [old]
        ]
    )
    return Traced(references, _weights_note(reference, list(shared)) if varies else [])
