"""A tensor of the example in another shape."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _is_causal(mask: Tensor) -> bool:
    if mask.dim() < 2 or mask.shape[-1] != mask.shape[-2] or mask.shape[-1] < 2:
        return False
    return bool(torch.equal(mask, _causal_like(mask, mask.shape)))


def _causal_like(mask: Tensor, shape: Sequence[int]) -> Tensor:
    corner = mask.flatten()[: mask.shape[-1]]
    return torch.where(torch.ones(tuple(shape), dtype=torch.bool).tril(), corner[0], corner[-1])


def stretched(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Each element is repeated or dropped where it stands, so that padding stays at the end."""
    if list(shape) == list(tensor.shape):
        return tensor
    is_mask = tensor.dtype == torch.bool or (tensor.is_floating_point() and tensor.itemsize > 1)
    if is_mask and _is_causal(tensor):
        return _causal_like(tensor, shape)
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        tensor = tensor.index_select(axis, torch.arange(new) * old // new)
    return tensor


def extended(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Its own values where it has some, and others beyond them."""
    result = (torch.rand(tuple(shape)) * 0.5 + 0.25).to(tensor.dtype)
    shared = tuple(slice(min(a, b)) for a, b in zip(tensor.shape, shape, strict=True))
    result[shared] = tensor[shared]
    return result
