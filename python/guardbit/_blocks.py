"""Block formats in PyTorch code. The engine computes both functions, and both can be traced."""

import functools
import json

import torch
from torch import Tensor

from guardbit import _native
from guardbit._formula import Formula
from guardbit._tensors import dtype_named

# Only a format gives the bytes of these their meaning, so they are held and judged as bytes.
OPAQUE_DTYPES = tuple(
    getattr(torch, name)
    for name in ("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2")
    if hasattr(torch, name)
)


def holds_numbers(dtype: torch.dtype) -> bool:
    """Whether it is a floating dtype that the engine computes with."""
    return bool(dtype.is_floating_point) and dtype not in OPAQUE_DTYPES


@functools.cache
def _formula(op: str) -> Formula:
    return Formula(json.dumps({"op": op, "settings": {}}), [])


def _dequantize(
    codes: Tensor,
    scales: Tensor | None,
    format: str,
    tensor_scale: Tensor | None,
    zeros: Tensor | None,
    groups: Tensor | None,
) -> Tensor:
    arguments = [codes, scales, format, "float32", tensor_scale, zeros, groups]
    return _formula("dequantize").exact(arguments, "{}")[0].to(codes.device)


def _quantize(x: Tensor, format: str, tensor_scale: Tensor | None) -> list[Tensor]:
    parts = _formula("quantize").exact([x, format, tensor_scale], "{}")
    dtypes = _native.block_dtypes(format, str(x.dtype))
    pairs = zip(parts, dtypes, strict=False)
    return [part.view(dtype_named(dtype)).to(x.device) for part, dtype in pairs]


torch.library.custom_op("guardbit_blocks::dequantize", _dequantize, mutates_args=())
torch.library.custom_op(
    "guardbit_blocks::quantize",
    _quantize,
    mutates_args=(),
    schema="(Tensor x, str format, Tensor? tensor_scale) -> Tensor[]",
)
DEQUANTIZE = torch.ops.guardbit_blocks.dequantize
QUANTIZE = torch.ops.guardbit_blocks.quantize


def _plain(value: Tensor | float | None) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        return value if value is None else value.detach()
    return torch.full((), value, dtype=torch.float32)


def dequantize(
    codes: Tensor,
    scales: Tensor | None,
    format: str,
    *,
    tensor_scale: Tensor | float | None = None,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """The float32 values [..., N, K] of a quantised matrix, or of a stack of them.

    Args:
        codes: As the format stores them.
        scales: One for each block; None if the format keeps them among the codes.
        format: A preset, settings, or both, such as "mxfp4 swizzled".
        tensor_scale: The further scale of a whole matrix, as in NVFP4.
        zeros: The packed zero points, as in GPTQ's `qzeros`.
        groups: The block of each position along K, as in GPTQ's `g_idx`.
    """
    return DEQUANTIZE(_plain(codes), _plain(scales), format, _plain(tensor_scale), zeros, groups)


def quantize(
    x: Tensor, format: str, *, tensor_scale: Tensor | float | None = None
) -> tuple[Tensor, Tensor | None]:
    """The codes and scales of x[..., N, K], by the format's scale rule and tie rule.

    The scales are None if the format keeps them among the codes. In a reference, the kernel must
    quantise in just this way.
    """
    codes, *scales = QUANTIZE(x.detach(), format, _plain(tensor_scale))
    return codes, scales[0] if scales else None
