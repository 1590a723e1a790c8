"""An op that judges many calls, and is traced only once."""

from collections.abc import Sequence

from torch import Tensor

from guardbit import _native


class Formula:
    """`request` and each `settings` are JSON."""

    def __init__(self, request: str, references: Sequence[object]) -> None:
        self._own = _native.formula(request, references)

    def judge(self, outputs: Sequence[Tensor], inputs: Sequence[object], settings: str) -> str:
        """The result as JSON, with no cause and no bundle."""
        return _native.judge_by_formula(self._own, inputs, settings, outputs)

    def exact(self, inputs: Sequence[object], settings: str) -> list[Tensor]:
        """The float64 results, each rounded once to its dtype."""
        return _native.exact_by_formula(self._own, inputs, settings)
