"""Ops in terms of others: PyTorch's decompositions, and ours where it has none within ATen.

A change to the decomposition of a covered op changes its graphs, and so its baselines.
"""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from guardbit._tracing.decompositions import (
    functions,
    indexing,
    products,
    rankings,
    reductions,
    windows,
)

_MORE_OF_PYTORCHS = """
    addmm addmv native_layer_norm leaky_relu elu hardtanh native_group_norm
    native_group_norm_backward native_layer_norm_backward native_batch_norm_backward
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _batch_norm_with_update_functional _batch_norm_no_update batch_norm_backward
    _native_batch_norm_legit grid_sampler_2d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_bicubic2d upsample_linear1d
    upsample_bilinear2d upsample_trilinear3d reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d dist max_unpool2d max_unpool3d
    diagonal_copy permute_copy as_strided_copy narrow_copy view_copy unbind_copy
"""


def decompositions(covered: Container[Any]) -> dict[object, Callable[..., Any]]:
    """Ours, and PyTorch's for all but views, writes, and the ops whose packet is `covered`."""
    table = {
        op: function
        for op, function in _pytorchs().items()
        if isinstance(op, torch._ops.OpOverload)
        and not (op.is_view or op._schema.is_mutable or op.overloadpacket in covered)
    }
    for module in (functions, indexing, products, rankings, reductions, windows):
        table |= module.TABLE
    return table


def _pytorchs() -> dict[Any, Callable[..., Any]]:
    more = [getattr(torch.ops.aten, name) for name in _MORE_OF_PYTORCHS.split()]
    return {**core_aten_decompositions(), **get_decompositions(more)}
