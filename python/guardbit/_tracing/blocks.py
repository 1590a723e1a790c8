"""Rules for `guardbit.quantize` and `guardbit.dequantize`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from guardbit import _native
from guardbit._blocks import DEQUANTIZE, QUANTIZE, holds_numbers
from guardbit._tracing import integers
from guardbit._tracing.call import Call
from guardbit._tracing.steps import Step, Steps, Value, dtype_name

_CODE_STEPS = ("code_bytes", "quantized_elements")


def _step_of(steps: Steps, value: Value | None, is_stored: bool = False) -> int:
    """An argument that was not given has no elements."""
    if value is None:
        return steps.emit("number", [], [0], number="0.0")
    # Whatever a kernel may skip elsewhere, codes and scales are those that it stored.
    is_cast = is_stored and value.pending == value.dtype and value.dtype.itemsize == 1
    return steps.dense(steps.require(value) if is_cast else steps.rounded(value))


def _quantize(call: Call, x: Value, format: str, tensor_scale: Value | None) -> list[Value]:
    steps = call.steps
    args = [_step_of(steps, x), _step_of(steps, tensor_scale)]
    if (scale := _native.block_dtypes(format, dtype_name(x.dtype))[1]) == dtype_name(x.dtype):
        format += f" scale={scale}"  # The format may say "working".

    def emit(op: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
        step = steps.emit(op, args, shape, format=format)
        return Value(step, torch.empty(tuple(shape), device="meta"), dtype, steps.name)

    codes, *scales = call.results
    if codes.dtype == torch.int32:
        whole = emit("code_bytes", [*codes.shape[:-1], 4 * codes.shape[-1]], torch.uint8)
        made = [integers.reinterpreted(call, whole)]
    else:
        are_numbers = holds_numbers(codes.dtype) or codes.dtype == torch.int8
        made = [emit(_CODE_STEPS[are_numbers], codes.shape, codes.dtype)]
    for each in scales:
        op = "quantized_scales" if holds_numbers(each.dtype) else "scale_bytes"
        made.append(emit(op, each.shape, each.dtype))
    steps.quantized.append((made, args, format))
    return made


def _is_unchanged(made: Value, part: Value) -> bool:
    is_as_wide = holds_numbers(made.dtype) or made.dtype.itemsize == part.dtype.itemsize
    return made.is_same(part) and part.pending is None and is_as_wide


def _round_trip(steps: Steps, parts: Sequence[Value], format: str, whole: int) -> Step | None:
    """If these are just what a quantiser gave. Its codes and scales then err together."""
    for made, args, made_in in steps.quantized:
        are_its = len(made) == len(parts) and all(map(_is_unchanged, made, parts))
        if are_its and args[1] == whole and _native.decode_alike(format, made_in):
            return {"args": args, "format": made_in}
    return None


def _dequantize(
    call: Call,
    codes: Value,
    scales: Value | None,
    format: str,
    tensor_scale: Value | None,
    zeros: Value | None,
    groups: Value | None,
) -> Value:
    steps = call.steps
    if any(part and part.dtype == torch.int64 for part in (codes, zeros)):
        raise NotImplementedError("on int64 codes; pass them as int32 or uint8")
    whole = _step_of(steps, tensor_scale)
    parts = [part for part in (codes, scales, zeros, groups) if part]
    if settings := _round_trip(steps, parts, format, whole):
        step = steps.emit("round_trip", shape=call.shape, dtype="float32", **settings)
    else:
        args = [_step_of(steps, part, is_stored=True) for part in (codes, scales)]
        args += [whole, _step_of(steps, zeros), _step_of(steps, groups)]
        widths = [
            part.dtype.itemsize if part and not holds_numbers(part.dtype) else 0
            for part in (codes, scales, zeros)
        ]
        if steps.made_by(codes) == "quantized_elements" and codes.dtype == torch.int8:
            widths[0] = 0  # As numbers, they keep their errors.
        step = steps.emit(
            "dequantize", args, call.shape, dtype="float32", format=format, strides=widths
        )
    view = torch.empty(call.shape, device="meta")
    return Value(step, view, torch.float32, steps.name, pending=torch.float32)


def structured_parts(node: Node) -> list[Node]:
    """The arguments whose values cannot change places: groups, and codes that hold their scales."""
    if node.target is not DEQUANTIZE.default:
        return []
    codes, scales, *_, groups = node.args
    return [part for part in (groups, codes if scales is None else None) if part]


RULES: dict[Any, Callable[..., Any]] = {QUANTIZE: _quantize, DEQUANTIZE: _dequantize}
