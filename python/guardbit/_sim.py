"""What PyTorch's Python side asks of the simulated accelerator."""

import sys
import types

import torch


def prepare(device: object) -> None:
    """Lets a Python kernel make tensors on `sim`, if that is the device."""
    if str(device).lower().partition(":")[0] != "sim" or hasattr(torch, "sim"):
        return
    module = types.ModuleType("torch.sim")
    vars(module).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        manual_seed_all=lambda seed: None,  # It has no generator of its own.
        get_rng_state=lambda device=None: torch.empty(0, dtype=torch.uint8),
        set_rng_state=lambda state, device=None: None,
        _is_in_bad_fork=lambda: False,
    )
    sys.modules["torch.sim"] = vars(torch)["sim"] = module
