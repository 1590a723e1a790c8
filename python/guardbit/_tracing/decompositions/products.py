"""Matrix products of other kinds, and the gradients of convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit._tracing.decompositions.common import Table, wide

aten = torch.ops.aten
Sizes = Sequence[int]


def _addbmm(x: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    if bias is not None:
        return NotImplemented
    dtype, a, b = out_dtype or a.dtype, wide(a), wide(b)
    if offs is None:
        return (a @ b).to(dtype)
    ends = [int(end) for end in offs]
    groups = list(enumerate(map(slice, [0, *ends], ends)))
    if a.dim() == b.dim():
        return torch.stack([a[:, part] @ b[part] for _, part in groups]).to(dtype)
    # PyTorch leaves what follows the last group unwritten.
    if a.dim() == 2:
        rest = a.new_zeros(len(a) - ends[-1], b.size(2))
        return torch.cat([*(a[part] @ b[i] for i, part in groups), rest]).to(dtype)
    rest = a.new_zeros(a.size(1), b.size(1) - ends[-1])
    return torch.cat([*(a[i] @ b[:, part] for i, part in groups), rest], 1).to(dtype)


def _trilinear(a: Tensor, b: Tensor, c: Tensor, *settings: Any) -> Tensor:
    factors = []
    for x, axes in zip((a, b, c), settings, strict=False):
        for axis in sorted(axes):
            x = x.unsqueeze(axis)
        factors.append(wide(x))
    return (factors[0] * factors[1] * factors[2]).sum(settings[3]).to(a.dtype)


def _distances(a: Tensor, b: Tensor, p: float, _mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(wide(a)[..., None, :] - b[..., None, :, :], p, -1).to(a.dtype)


def _weight_gradient(
    x: Tensor, gradient: Tensor, window: Sizes, groups: int, *how: Sizes
) -> Tensor:
    """Of a plain convolution. It is another, in which the batch and the channels change places."""
    stride, padding, dilation = how
    by_channel = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    zeros = [0] * len(window)
    whole = aten.convolution(
        by_channel, gradient.transpose(0, 1), None, dilation, padding, stride, False, zeros, groups
    )
    return whole.transpose(0, 1)[(..., *map(slice, window))].contiguous()


def _convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    _output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    window = weight.shape[2:]
    how = [[*each] * (len(window) // len(each)) for each in (stride, padding, dilation)]
    found: list[Tensor | None] = [None, None, None]
    if wanted[0]:
        # What a stride skipped at the end must come back.
        sizes = zip(x.shape[2:], window, *how, strict=True)
        skipped = [
            0 if transposed else (n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in sizes
        ]
        back = aten.convolution(gradient, weight, None, *how, not transposed, skipped, groups)
        found[0] = back[(..., *map(slice, x.shape[2:]))]
    if wanted[1]:
        pair = (gradient, x) if transposed else (x, gradient)
        found[1] = _weight_gradient(*pair, window, groups, *how)
    if wanted[2]:
        found[2] = gradient.sum([0, *range(2, x.dim())])
    return tuple(found)


TABLE: Table = {
    aten.addbmm.default: _addbmm,
    aten._int_mm.default: lambda a, b: a.int() @ b.int(),
    aten._trilinear.default: _trilinear,
    aten._cdist_forward.default: _distances,
    aten.convolution_backward.default: _convolution_backward,
}
if hasattr(aten, "_grouped_mm"):  # From torch 2.8 on.
    TABLE[aten._grouped_mm.default] = _grouped_mm
