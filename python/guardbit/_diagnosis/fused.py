"""References for the parts of PyTorch's fused layers, which it has no decompositions for."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten


def _addmm_activation(
    bias: Tensor, a: Tensor, b: Tensor, use_gelu: bool = False, **factors: float
) -> Tensor:
    total = torch.addmm(bias, a, b, **factors)
    return F.gelu(total, approximate="tanh" if a.is_cuda else "none") if use_gelu else total.relu()


def _transform_bias_rescale_qkv(qkv: Tensor, bias: Tensor, heads: int) -> list[Tensor]:
    query, key, value = (qkv + bias).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return [query * query.new_full([], query.size(-1) ** -0.5), key, value]


def _masked_softmax(x: Tensor, mask: Tensor, dim: int = -1, mask_type: int | None = None) -> Tensor:
    is_of_keys = mask_type == 1 and mask.dim() == 2
    return x.masked_fill(mask[:, None, None] if is_of_keys else mask, -math.inf).softmax(dim)


REFERENCES: dict[Any, Callable[..., Any]] = {
    aten._addmm_activation: _addmm_activation,
    aten._transform_bias_rescale_qkv: _transform_bias_rescale_qkv,
    aten._masked_softmax: _masked_softmax,
    aten.cudnn_batch_norm: aten.native_batch_norm,
    aten.miopen_batch_norm: aten.native_batch_norm,
}
