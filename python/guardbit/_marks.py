"""What a reference can say beyond its dtypes."""

import torch


def required(rounded: torch.Tensor) -> torch.Tensor:
    """Marks the cast that made a tensor as one that the kernel must make too, as in a quantiser.

    For example, `guardbit.required((x / scale).to(torch.float8_e4m3fn))`. The tensor is unchanged.
    """
    if torch.overrides.has_torch_function_unary(rounded):
        return torch.overrides.handle_torch_function(required, (rounded,), rounded)
    return rounded
