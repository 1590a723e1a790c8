"""Tells a module whose weights were quantised or folded from one that is wrong."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guardbit._diagnosis.boundaries import Boundary
from guardbit._diagnosis.calls import Call, Tensors

# So that the bias is lost beside the weights, and no float16 weight below 64 overflows.
_PROBE = 1024.0
_PROBED_ROWS = 256


def _bits_of(layer: nn.Module, weights: int) -> float:
    """How many it stores for each weight."""

    def parts(value: object) -> list[Tensor]:
        if hasattr(value, "__tensor_flatten__"):
            return [x for n in value.__tensor_flatten__()[0] for x in parts(getattr(value, n))]
        return [value] if isinstance(value, Tensor) else []

    held = [*layer.parameters(), *layer.buffers(), *vars(layer).values()]
    codes = [
        x for each in held for x in parts(each) if x.itemsize == 1 or not x.is_floating_point()
    ]
    if not codes:
        return 16
    largest = max(codes, key=lambda x: x.nbytes)
    if largest.is_floating_point():
        return 5  # fp8 is no finer than that, near its largest value.
    is_unpacked = largest.numel() == weights
    levels = int(largest.max()) - int(largest.min())
    return levels.bit_length() if is_unpacked else 8 * int(largest.nbytes) / weights


def _weights_in_effect(layer: nn.Module, x: Tensor) -> Tensor:
    """What it gives for each unit vector."""
    width = x.size(-1)
    bias = layer(x.new_zeros(1, width)).float()
    units = torch.arange(width, device=x.device)
    rows = (F.one_hot(part, width).to(x.dtype) * _PROBE for part in units.split(_PROBED_ROWS))
    return torch.cat([(layer(part).float() - bias) / _PROBE for part in rows]).T


def _is_rounding_of(effective: Tensor, weight: Tensor, bits: float) -> bool:
    error = (effective - weight).abs()
    # The reference has the quantised values already, so it leaves no room for other errors.
    if (error <= weight.abs() / 128).float().mean() > 0.9 and bits < 7:
        return False
    # The widest gap of FP4 is 5.3 of the even steps from the least weight to the largest.
    step = 2 * weight.abs().max() / 2**bits
    slope = (effective * weight).sum() / weight.square().sum()
    return bool(error.max() <= 1.5 * step and abs(slope - 1) <= 2**-bits + 2**-8)


def with_weights_in_effect(boundary: Boundary, call: Call) -> Call | None:
    """The call with the layer's own weights, if those are the reference's in fewer bits."""
    layer, x = boundary.real, call.tensors.get("input")
    if not isinstance(boundary.reference, nn.Linear) or x is None:
        return None
    assert isinstance(layer, nn.Module)
    weight = call.tensors["weight"].float()
    if (bits := _bits_of(layer, weight.numel())) > 8:
        return None
    with torch.no_grad():
        effective = _weights_in_effect(layer, x)
    if not _is_rounding_of(effective, weight, bits):
        return None

    def function(tensors: Tensors) -> list[Tensor]:
        x = tensors["input"]
        # A kernel may scale the weights or the sums, and round before it adds the bias.
        # The factor keeps the engine from taking the weights for exact in 16 bits.
        product = F.linear(x, (tensors["weight"] * (1 + 2**-20 * (x.itemsize < 4))).to(x.dtype))
        return [product + tensors["bias"] if "bias" in tensors else product]

    return replace(call, function=function, tensors={**call.tensors, "weight": effective})


def is_within_folding(call: Call) -> bool:
    """Whether one more rounding of each weight, as folding makes, explains its error."""
    with torch.no_grad():
        pairs = zip(call.outputs, call.held_to_float32().function(call.tensors), strict=True)
        errors = [(x.dtype, (x - right).abs(), right.abs()) for x, right in pairs]
    return all(
        error.norm() <= 2 * torch.finfo(dtype).eps * size.norm()
        and error.max() <= 4 * torch.finfo(dtype).eps * size.max()
        for dtype, error, size in errors
    )


def is_within_8_bit_inputs(boundary: Boundary, call: Call) -> bool:
    """Whether the layer rounds its input to 8-bit integers, and that explains its error."""
    x, weight = call.tensors["input"], call.tensors["weight"]
    probes = x.new_zeros(2, x.size(-1))
    probes[1, :16] = _PROBE / 600  # Less than half a step.
    probes[:, 0] = _PROBE
    with torch.no_grad():
        if not torch.equal(*boundary.real(probes)):
            return False
        (right,) = call.held_to_float32().function(call.tensors)
    # One scale for the whole tensor is the coarsest.
    deviation = x.float().abs().max() / 127 / 12**0.5 * weight.norm(dim=1)
    errors = (call.outputs[0] - right) / (
        deviation + right.abs() * torch.finfo(x.dtype).eps + 1e-30
    )
    return bool(errors.square().mean() <= 1.5**2 and errors.abs().max() <= 8)
