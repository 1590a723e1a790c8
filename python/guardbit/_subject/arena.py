"""An input on its device, between guard bands. harness/probes/geometry.h says where."""

import mmap
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from guardbit._tensors import as_bits

_BEFORE_DISTANT_ROWS = 1 << 31
_LINUX_NO_RESERVE = 0x4000


def _vast(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the host only the pages that are touched ever exist.

    An offset that wraps at 32 bits lands in as much again before it, and so gives no signal.
    """
    count += _BEFORE_DISTANT_ROWS
    if device.type != "cpu":
        return torch.empty(count, dtype=dtype, device=device)[_BEFORE_DISTANT_ROWS:]
    lazily = _LINUX_NO_RESERVE if hasattr(mmap, "MADV_HUGEPAGE") else 0
    pages = mmap.mmap(-1, count * dtype.itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | lazily)
    return torch.frombuffer(pages, dtype=dtype)[_BEFORE_DISTANT_ROWS:]


class Slab:
    """Its memory holds in turn the values and their decoy. `tensor` is what the kernel gets."""

    def __init__(self, values: Tensor, geometry: Mapping[str, Any], device: torch.device) -> None:
        self._shape, self._geometry = values.shape, geometry
        bits = as_bits(values)
        decoy = bits.flatten().roll(-geometry["turn"]).view(bits.shape)
        self._images = [self._image(bits), self._image(decoy)]
        self._on_device = [image.to(device) for image in self._images]
        self._loaded = self._images[0]
        pieces, size = self._loaded.shape
        if pieces > 1:
            apart = geometry["strides"][0]
            whole = _vast(apart * (pieces - 1) + size, values.dtype, device)
        else:
            apart, whole = size, torch.empty(size, dtype=values.dtype, device=device)
        self._memory = whole.as_strided((pieces, size), (apart, 1))
        start = whole.storage_offset() + geometry["offset"]
        self.tensor = whole.as_strided(values.shape, geometry["strides"], start)

    def _elements(self, image: Tensor) -> Tensor:
        """An expanded axis has one element in memory."""
        strides = self._geometry["strides_in_image"]
        shape = [
            size if stride else min(size, 1)
            for size, stride in zip(self._shape, strides, strict=True)
        ]
        return image.as_strided(shape, strides, self._geometry["offset"])

    def _image(self, bits: Tensor) -> Tensor:
        shape = self._geometry["pieces"], self._geometry["piece_size"] * bits.itemsize
        image = torch.full(shape, self._geometry["guard"], dtype=torch.uint8).view(bits.dtype)
        target = self._elements(image)
        target.copy_(bits.as_strided(target.shape, bits.stride()))
        return image

    def load(self, is_decoy: bool) -> None:
        """As a write, which a kernel that keeps something made of a weight can notice."""
        self._loaded = self._images[is_decoy]
        as_bits(self._memory).copy_(self._on_device[is_decoy])
        torch.autograd.graph.increment_version(self._memory)

    def changes(self) -> tuple[bool, bool]:
        """Whether its elements differ from what was loaded, and whether anything else does."""
        now = as_bits(self._memory).cpu().contiguous()
        if now.equal(self._loaded):
            return False, False
        has_other_elements = not self._elements(now).equal(self._elements(self._loaded))
        now = now.clone()
        self._elements(now).copy_(self._elements(self._loaded))
        return has_other_elements, not now.equal(self._loaded)

    def holds(self, output: Tensor) -> bool:
        """Whether it points into this memory. An MPS pointer is a handle."""
        if output.numel() == 0 or output.device != self._memory.device:
            return False
        start, size = self._memory.data_ptr(), self._memory[0].nbytes
        is_inside = output.device.type != "mps" and start <= output.data_ptr() < start + size
        return bool(
            is_inside
            or output.untyped_storage().data_ptr() == self._memory.untyped_storage().data_ptr()
        )
