"""How each covered ATen op becomes steps. An op that is a view needs no rule."""

from collections.abc import Callable
from typing import Any

from guardbit._tracing import arithmetic, blocks, convolution, integers, movement, reductions
from guardbit._tracing.call import Call

__all__ = ["RULES", "Call"]

RULES: dict[Any, Callable[..., Any]] = (
    integers.RULES | arithmetic.RULES | movement.RULES | reductions.RULES | convolution.RULES
) | blocks.RULES
