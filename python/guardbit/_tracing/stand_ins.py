"""Functions that are replaced while a reference runs, by ones that spell out what they compute."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.flex_attention import flex_attention

from guardbit import _marks
from guardbit._blocks import dequantize


def _same(x: Tensor) -> Tensor:
    return x.clone()


_required = torch.library.custom_op("guardbit_tracing::required", _same, mutates_args=())
_required.register_autograd(lambda _context, gradient: gradient)
_required.register_fake(_same)
REQUIRED = torch.ops.guardbit_tracing.required.default


def _nothing(x: Tensor, is_memory: bool) -> Tensor:
    return x.new_empty(0, dtype=torch.int64)


_read = torch.library.custom_op("guardbit_tracing::read", _nothing, mutates_args=())
READ = torch.ops.guardbit_tracing.read.default
"""Shows in a trace that Python took a tensor's values, or its memory."""


class _Mix(torch.autograd.Function):  # type: ignore[misc]
    """softmax(scores) @ value, with the backward pass of flash attention."""

    @staticmethod
    def forward(context: Any, scores: Tensor, value: Tensor) -> Tensor:
        rounded = scores.softmax(-1).to(value.dtype).float()
        mixed = (rounded @ value.float()).to(value.dtype)
        context.save_for_backward(rounded, value, mixed)
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        dtype = gradient.dtype
        probabilities, value, mixed, gradient = (
            x.float() for x in (*context.saved_tensors, gradient)
        )
        slopes = (gradient @ value.mT).to(dtype).float()
        # The probabilities' mean of those slopes, which flash attention takes from its result.
        mean = (gradient * mixed).sum(-1, keepdim=True)
        return (probabilities * (slopes - mean)).to(dtype).float(), probabilities.mT @ gradient


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As fused kernels compute it, which round the operands of each product to the dtype."""
    if dropout_p > 0:
        raise NotImplementedError("attention with dropout draws random numbers")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
    scores = query.float() @ key.float().mT * scale
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
    blind = None
    if attn_mask is not None:
        hidden = ~attn_mask if attn_mask.dtype == torch.bool else attn_mask == -math.inf
        blind = hidden.all(-1, keepdim=True)
        if attn_mask.dtype != torch.bool:
            scores = scores + attn_mask
        scores = scores.masked_fill(hidden, -math.inf).masked_fill(blind, 0)
    mixed = _Mix.apply(scores, value)
    return mixed if blind is None else mixed.masked_fill(blind, 0)


def _flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    *_: object,
) -> tuple[Tensor, ...]:
    """The result, and each row's log-sum-exp and, from torch 2.9 on, largest score, in base 2."""
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query.float() @ key.float().mT * scale
    # The functions are written for one element, and serve for indices that broadcast.
    counts = (torch.arange(size, device=query.device) for size in scores.shape)
    indices = [count.view(-1, *[1] * (3 - axis)) for axis, count in enumerate(counts)]
    hidden = ~block_mask[-1](*indices).expand(scores.shape)
    scores = score_mod(scores, *indices).float().masked_fill(hidden, -math.inf)
    blind = hidden.all(-1, keepdim=True)
    mixed = _Mix.apply(scores.masked_fill(blind, 0), value.expand(len(query), -1, -1, -1))
    totals = (scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2))
    return mixed.masked_fill(blind, 0), *totals[: 1 + (torch.__version__ >= "2.9")]


def _multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """The mode is off within a function that it was shown, and so would miss this call."""
    with mock.patch.object(F, "scaled_dot_product_attention", _attention):
        return F.multi_head_attention_forward(*args, **kwargs)


def _decoded(codes: Tensor, scales: Tensor) -> Tensor:
    """An operand of `_scaled_mm`, whose dtypes and shapes tell its format as they do on CUDA."""
    if scales.dtype == torch.float32:
        preset = "deepseek_activations" if len(scales) == len(codes) else "deepseek_weights"
    else:
        preset = "nvfp4 swizzled" if scales.dtype == torch.float8_e4m3fn else "mxfp8 swizzled"
    return dequantize(codes, scales, f"{preset} element={codes.dtype}")


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """With a scale for each tensor, for each row and column, or for each block."""
    if scale_result is not None:
        raise NotImplementedError("_scaled_mm with scale_result is not covered")
    by_line = scale_a.numel() in (1, a.size(0)) and scale_b.numel() in (1, b.size(1))
    if by_line and scale_a.dtype == torch.float32:
        product = a.float() @ b.float() * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    else:
        is_swizzled = scale_b.dtype != torch.float32
        product = _decoded(a, scale_a) @ _decoded(b.T, scale_b if is_swizzled else scale_b.T).T
    return (product if bias is None else product + bias.float()).to(out_dtype or a.dtype)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the values, to check them."""
    count = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    return (tensor.unsqueeze(-1) == torch.arange(count, device=tensor.device)).long()


_STAND_INS: Mapping[object, Callable[..., Any]] = {
    _marks.required: _required,
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _multi_head_attention,
    flex_attention: _flex_attention,
    F.one_hot: _one_hot,
    Tensor.data.__get__: Tensor.detach,  # The trace would take its result for a constant.
    torch._scaled_mm: _scaled_mm,
}
# These hand values to Python without an op that the trace would show.
_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr)


def _parameter(_class: type, data: Tensor | None = None, requires_grad: bool = True) -> Tensor:
    """A real one would leave the trace."""
    parameter = (torch.empty(0) if data is None else data).detach().requires_grad_(requires_grad)
    parameter._is_param = True
    return parameter


class StandIns(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, the stand-ins are called. That for attention takes much memory."""

    def __init__(self, for_attention: bool = True) -> None:
        super().__init__()
        self._skipped = None if for_attention else F.scaled_dot_product_attention
        self._patches = contextlib.ExitStack()

    def __enter__(self) -> object:
        self._patches.enter_context(mock.patch.object(torch.nn.Parameter, "__new__", _parameter))
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._patches.close()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function in _READERS and args[0].numel() > 0:
            _read(args[0].detach(), function is not Tensor.tolist)
        if function is not self._skipped:
            function = _STAND_INS.get(function, function)
        return function(*args, **(kwargs or {}))
