"""Keeps an index that is out of range away from an accelerator, where it would end the context."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_NAMES_OF_INDICES = {"index", "indices", "target", "offsets"}


def _is_on_accelerator(value: object) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.device.type not in ("cpu", "meta")  # type: ignore[attr-defined]


class IndicesTriedOnHost(TorchDispatchMode):  # type: ignore[misc]
    """Runs each op that takes indices on the CPU first, which raises for a bad one."""

    def __torch_dispatch__(
        self,
        op: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        takes_indices = any(each.name in _NAMES_OF_INDICES for each in op._schema.arguments)
        if takes_indices and any(map(_is_on_accelerator, pytree.tree_leaves((args, kwargs)))):
            on_host = pytree.tree_map_only(
                Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs or {})
            )
            try:
                op(*on_host[0], **on_host[1])
            except RuntimeError as error:
                if "not implemented for" not in str(error) and not isinstance(
                    error, NotImplementedError
                ):
                    raise
        return op(*args, **(kwargs or {}))
