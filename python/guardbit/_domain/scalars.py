"""Which floating-point numbers among the arguments may vary, and how far."""

import math
import re
from collections.abc import Mapping

from guardbit._domain.probe import Probe, are_same

_LOWER = re.compile(r"(?<![a-z])(lo|low|lower|min|minimum|qmin)(?![a-z])")
_UPPER = re.compile(r"(?<![a-z])(hi|high|upper|max|maximum|qmax)(?![a-z])")


def _is_read(probe: Probe, position: int) -> bool:
    x = probe.values[position]
    others = (3.1 * x + 0.37, x / 7.3, 1000 * x)
    return not all(are_same(probe.with_one(position, other), probe.expected) for other in others)


def free_floats(probe: Probe, positions: list[int]) -> list[int]:
    """Not one that only the kernel reads, such as a dropout of 0, nor one that mirrors another."""
    unread = [i for i in positions if not _is_read(probe, i)]

    def mirrors(i: int, j: int) -> bool:
        a, b = probe.values[i], probe.values[j]
        if j in unread:
            return a == b or math.isclose(a * b, 1) or math.isclose(a + b, 1)
        return a != b and math.isclose(a * b, 1)

    read = [i for i in positions if i not in unread]
    return [i for i in read if not any(mirrors(i, j) for j in positions if j != i)]


def ordered_ranges(numbers: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Ranges in which a lower and an upper limit, known by their names, cannot cross."""
    ranges = {}
    for lower in filter(_LOWER.search, numbers):
        for upper in filter(_UPPER.search, numbers):
            low, high = numbers[lower], numbers[upper]
            if low < high:
                middle, reach = (low + high) / 2, 4 * (high - low)
                ranges[lower] = (max(low - reach, 0) if low >= 0 else low - reach, middle)
                ranges[upper] = (middle, high + reach)
    return ranges
