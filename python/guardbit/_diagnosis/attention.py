"""Each device's fused attention op, and its backward op, as plain attention."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from guardbit._diagnosis.calls import Call, Tensors, gradients_of

FORWARD = "attention"
_OPERANDS = ("query", "key", "value")


def is_attention(op: Any) -> bool:
    """They differ in their further arguments and results, but name the common ones alike."""
    return bool(op.name().startswith("aten::_scaled_dot_product_"))


def _function(is_causal: bool, scale: float | None) -> Any:
    def function(tensors: Tensors) -> list[Tensor]:
        query, key, value = (tensors[name] for name in _OPERANDS)
        shares_heads = query.size(-3) != key.size(-3)
        settings = {"is_causal": is_causal, "scale": scale, "enable_gqa": shares_heads}
        return [F.scaled_dot_product_attention(query, key, value, tensors.get("mask"), **settings)]

    return function


def call_of(op: str, named: Mapping[str, Any], outputs: Sequence[Tensor]) -> Call:
    """The statistics that it saves for the backward op are judged through that."""
    tensors = {name: named[name].detach() for name in _OPERANDS}
    if (mask := named.get("attn_mask", named.get("attn_bias"))) is not None:
        tensors["mask"] = mask.detach()
    settings = (bool(named.get("is_causal")), named.get("scale"))
    function = _function(*settings)
    if not op.endswith("_backward"):
        return Call(op, function, tensors, outputs[:1], (FORWARD, *settings), is_stock=True)
    tensors["gradient0"] = next(iter(named.values())).detach()
    gradients = gradients_of(function, _OPERANDS)
    call = Call(op, gradients, tensors, outputs[:3], (op, *settings), is_stock=True)
    return replace(call, adds_into_result=True)


def part_of(call: Call, batch: Tensor, heads: Tensor, queries: Tensor) -> Call:
    """A forward call on these positions of its first three axes."""
    assert isinstance(call.key, tuple)
    _, is_causal, scale = call.key
    query, key, value = (call.tensors[name] for name in _OPERANDS)
    chosen = (batch[:, None, None], heads[:, None], queries)
    shared = (batch[:, None], heads // (query.size(1) // key.size(1)))
    tensors = {"query": query[chosen], "key": key[shared], "value": value[shared]}
    if "mask" in call.tensors:
        tensors["mask"] = call.tensors["mask"].expand(*query.shape[:3], key.size(2))[chosen]
    if is_causal:
        is_later = torch.arange(key.size(2), device=key.device) > queries[:, None]
        tensors["mask"] = tensors.get("mask", query.new_zeros([])).where(~is_later, -math.inf)
    return replace(
        call,
        function=_function(False, scale),
        tensors=tensors,
        outputs=[call.outputs[0][chosen]],
        key=(FORWARD, False, scale),
    )
