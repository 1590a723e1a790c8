"""Tensors as the engine reads and makes them, and other libraries' arrays as tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from guardbit import _native

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_bits(tensor: Tensor) -> Tensor:
    """A view as integers, which every device can copy with any strides, and without a change."""
    return tensor.view(_INTEGERS[tensor.itemsize])


def dense(tensor: Tensor) -> tuple[str, Sequence[int], Tensor]:
    """Its dtype, its shape, and its bytes in order on the CPU. No device has to hold float64."""
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        _native.dtype_name(name)
    except _native.UsageError:
        raise _native.UsageError(f"no op takes or gives {name} tensors") from None
    values = tensor.detach().resolve_neg()
    values = as_bits(values) if values.itemsize == 1 else values
    values = values.cpu().contiguous()
    if values.numel() > 0 and values.data_ptr() == 0:
        raise _native.UsageError(f"a {type(tensor).__name__} holds no values of its own")
    return name, tensor.shape, values


def place(tensor: Tensor) -> tuple[str, int, int, Sequence[int], Sequence[int], int]:
    """Its device, address, element size, shape, strides and offset."""
    where = str(tensor.device), tensor.data_ptr(), tensor.itemsize
    return *where, tensor.shape, tensor.stride(), int(tensor.storage_offset())


def dtype_named(name: str) -> torch.dtype:
    """An older torch lacks some."""
    if not hasattr(torch, name):
        raise _native.UsageError(f"torch {torch.__version__} has no {name}")
    return getattr(torch, name)


def empty(dtype: str, shape: Sequence[int]) -> Tensor:
    """On the CPU."""
    return torch.empty(shape, dtype=dtype_named(dtype), device="cpu")


def from_any_library(value: Any) -> Any:
    """Each array in it that has DLPack, as a tensor over the same memory."""
    if isinstance(value, tuple | list):
        return [from_any_library(part) for part in value]
    if isinstance(value, Tensor) or not hasattr(value, "__dlpack__"):
        return value
    # torch has no negative strides, and older versions refuse read-only arrays.
    if hasattr(value, "__array_interface__") and hasattr(value, "flags"):
        is_usable = value.flags.writeable and min(value.strides, default=0) >= 0
        value = value if is_usable else value.copy()
    try:
        return torch.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise _native.UsageError(f"a {type(value).__name__} cannot be read: {error}") from None
