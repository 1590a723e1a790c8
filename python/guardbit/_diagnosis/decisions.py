"""Makes later runs choose and draw as the first did, so that their outputs can be compared."""

from collections.abc import Sequence

import torch
from torch import Tensor

from guardbit._diagnosis import ops
from guardbit._diagnosis.calls import is_floating, tensors_in
from guardbit._diagnosis.interception import Site
from guardbit._diagnosis.ops import Invocation

aten = torch.ops.aten
_RANKINGS = (aten.argmax, aten.argmin, aten.topk, aten.sort, aten.max, aten.min)
_LARGEST_KEPT = 1 << 24


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """Unseen by autograd."""
    with torch.inference_mode():
        tensor.data.copy_(values)


def _decides(invocation: Invocation, outputs: Sequence[Tensor]) -> bool:
    op = invocation.op
    if invocation.is_random:  # Where the numbers depend on an input, the seed has to do.
        reads = not invocation.written and any(map(is_floating, tensors_in(invocation.args)))
        return not reads or not is_floating(outputs[0])
    gives_integers = not all(map(is_floating, outputs))
    return gives_integers and (op.overloadpacket in _RANKINGS or not ops.is_stock(op))


class Decisions:
    """By site, and by how many calls have been made there."""

    def __init__(self) -> None:
        self._made: dict[tuple[Site, int], list[Tensor]] = {}

    def note(self, place: tuple[Site, int], invocation: Invocation, outputs: list[Tensor]) -> None:
        """Keeps the outputs, if they are a decision."""
        if _decides(invocation, outputs) and outputs[0].numel() <= _LARGEST_KEPT:
            self._made[place] = [x.detach().clone() for x in outputs]

    def repeat(
        self, place: tuple[Site, int], invocation: Invocation, outputs: list[Tensor]
    ) -> None:
        """Overwrites the outputs, if they are one."""
        made = self._made.get(place, [])
        if [x.shape for x in made] != [x.shape for x in outputs]:
            return
        if len(made) == 2 and invocation.op.overloadpacket in _RANKINGS:
            # The values are this run's own, from the positions that the first run chose.
            source, dim = invocation.args[0].detach(), invocation.named.get("dim", -1)
            positions = made[1] if made[1].dim() == source.dim() else made[1].unsqueeze(dim)
            made = [source.gather(dim, positions).view(made[1].shape), made[1]]
        for output, values in zip(outputs, made, strict=True):
            overwrite(output, values)
