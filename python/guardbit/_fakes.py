"""The shapes and dtypes of the ops' results, for torch.compile and for meta tensors.

Arguments are checked when the real op runs.
"""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]


def _fake(function: Callable[..., object]) -> None:
    torch.library.register_fake(f"guardbit::{function.__name__}", function)


@_fake
def capture_copy(*_: object) -> None:
    return None


@_fake
def expert_matmul(h: Tensor, w: Tensor, ids: Tensor, **_: object) -> Tensor:
    return h.new_empty((*h.shape[:2], w.shape[1]))


@_fake
def moe_ffn(x: Tensor, *_: Tensor, **__: object) -> Tensor:
    return x.new_empty(x.shape)


@_fake
def route(logits: Tensor, k: int, **_: object) -> Pair:
    shape = (logits.shape[0], k)
    return logits.new_empty(shape, dtype=torch.int64), logits.new_empty(shape, dtype=torch.float32)


@_fake
def gemm_4bit(a: Tensor, packed: Tensor, shape: Sequence[int], *_: object) -> Tensor:
    return a.new_empty((*a.shape[:-1], shape[0]))


@_fake
def quantize_4bit(w: Tensor, blocksize: int, quant_type: str) -> Pair:
    packed = w.new_empty(((w.numel() + 1) // 2, 1), dtype=torch.uint8)
    return packed, w.new_empty(((w.numel() + blocksize - 1) // blocksize,), dtype=torch.float32)


@_fake
def dequantize_4bit(
    packed: Tensor,
    shape: Sequence[int],
    absmax: Tensor,
    blocksize: int,
    quant_type: str,
    dtype: torch.dtype,
    *_: Tensor | None,
) -> Tensor:
    return packed.new_empty(shape, dtype=dtype)


def _keep_chunk_size_static(op: torch._ops.OpOverloadPacket | torch._ops.OpOverload) -> None:
    """torch.compile may make an integer symbolic, and the schema's type `Any` takes no symbol."""
    dispatch = op._op

    @functools.wraps(dispatch)
    def call(*arguments: object, **options: object) -> object:
        if isinstance(size := options.get("chunk_size"), torch.SymInt):
            options["chunk_size"] = int(size)
        return dispatch(*arguments, **options)

    op._op = call


for _name in ("lm_head", "lm_head_backward", "_lm_head_with_sums", "_lm_head_backward_from_sums"):
    _head = getattr(torch.ops.guardbit, _name)
    _keep_chunk_size_static(_head.default)
    _keep_chunk_size_static(_head)
    torch.jit._builtins._register_builtin(_head.op, _head._qualified_op_name)  # For TorchScript.


@_fake
def lm_head(hidden: Tensor, *_: Tensor, **__: object) -> Pair:
    logprobs = hidden.new_empty(hidden.shape[:1], dtype=torch.float32)
    return logprobs, torch.empty_like(logprobs)


@_fake
def lm_head_backward(hidden: Tensor, weight: Tensor, *_: Tensor, **__: object) -> Pair:
    return hidden.new_empty(hidden.shape), weight.new_empty(weight.shape)


@_fake
def _lm_head_with_sums(hidden: Tensor, *_: Tensor, **__: object) -> tuple[Tensor, Tensor, Tensor]:
    logprobs = hidden.new_empty(hidden.shape[:1], dtype=torch.float32)
    return logprobs, torch.empty_like(logprobs), logprobs.new_empty((hidden.shape[0], 4))


@_fake
def _lm_head_backward_from_sums(
    hidden: Tensor, weight: Tensor, *_: Tensor | None, **__: object
) -> Pair:
    return hidden.new_empty(hidden.shape), weight.new_empty(weight.shape)


@dataclass
class _FakeModel:
    _width: int

    @classmethod
    def __obj_unflatten__(cls, fields: Sequence[tuple[str, str]]) -> "_FakeModel":
        return cls(int(dict(fields)["width"]))

    def width(self) -> int:
        return self._width

    def __len__(self) -> int:
        raise TypeError("a guardbit.Model has no len()")


torch._library.register_fake_class("guardbit::Model", _FakeModel)
# PyTorch complains that it cannot shield a model from the trace with a copy. No op changes one.
logging.getLogger("torch._library.fake_class_registry").addFilter(
    lambda record: "a guardbit.Model" not in record.getMessage()
)


@_fake
def activations(
    model: torch.ScriptObject | _FakeModel,
    tokens: Tensor,
    hook: str,
    *,
    d_in: int | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
    store_device: torch.device | None = None,
    **_: object,
) -> Tensor:
    if d_in is None:
        d_in = model.width()
    shape = (*tokens[:, start:stop:step].shape, d_in)
    return tokens.new_empty(shape, dtype=torch.float32, device=store_device or tokens.device)
