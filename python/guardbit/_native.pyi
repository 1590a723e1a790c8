from collections.abc import Callable, Sequence

import torch

_Adapter = Callable[[int], tuple[str, Callable[[list[object], str], list[torch.Tensor]]]]

_Tracer = Callable[[dict[str, torch.Tensor], str], tuple[str, dict[str, torch.Tensor]]]

class UsageError(ValueError): ...

def verify(
    name: str,
    adapt: _Adapter | None,
    options: str,
    inputs: Sequence[object],
    trace: _Tracer | None,
    /,
) -> str: ...
def judge(
    outputs: Sequence[torch.Tensor],
    options: str,
    inputs: Sequence[object],
    trace: _Tracer | None,
    /,
) -> str: ...
def repro(bundle: str, name: str | None, adapt: _Adapter | None, device: str | None, /) -> str: ...
def accept(report: str, /) -> str: ...
def serve(device: str, files: list[str], load: Callable[[str], None], /) -> int: ...
def record_warning(message: bytes, /) -> bool: ...
def register_kernel(name: str, adapt: _Adapter, /) -> None: ...
