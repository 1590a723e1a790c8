"""Finds which axes of an example must change together, by trying the reference on larger ones."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from guardbit._domain.probe import Outputs, are_same

Place: TypeAlias = tuple[int, int | None]
"""An argument's position, and its axis; or None, for an integer."""
Places: TypeAlias = frozenset[Place]

_MOST_COMPANIONS = 3
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Dimension:
    """Each of its places has this size divided by a number, and rounded up."""

    name: str
    size: int
    divisors: Mapping[Place, int]
    step: int = 1

    def at(self, size: int) -> dict[Place, int]:
        """The size of each place."""
        return {place: -(-size // divisor) for place, divisor in self.divisors.items()}


def _divisor(large: int, small: int) -> int | None:
    """The size of a block, if `small` may count the blocks of `large`."""
    if large % small == 0:
        return large // small
    block = 1 << (large // small).bit_length()
    return block if block > 8 and math.ceil(large / block) == small else None


def _subsets(units: Sequence[Places], most: int) -> Iterator[Places]:
    for count in range(most + 1):
        for chosen in itertools.combinations(units, count):
            yield frozenset().union(*chosen)


class Ties:
    """`units` are the places that are known to go together, and `run` tries other sizes."""

    def __init__(
        self,
        sizes: Mapping[Place, int],
        units: Sequence[Places],
        run: Callable[[Mapping[Place, int]], Outputs],
        most_trials: int,
    ) -> None:
        self._sizes = sizes
        self._units = units
        self._run = run
        self._most_trials = most_trials
        self._expected = run({})

    def _size(self, places: Places) -> int:
        return max(self._sizes[place] for place in places)

    def _follows(self, places: Places, factor: float) -> bool:
        """The reference takes them at other sizes, and reads what is new."""
        changed = {place: math.ceil(self._sizes[place] * factor) for place in places}
        outputs = self._run(changed)
        return outputs is not None and not are_same(outputs, self._expected)

    def _needed_with(self, unit: Places) -> Places | None:
        size = self._size(unit)
        others = [other for other in self._units if other != unit]
        equal = [other for other in others if self._size(other) == size]
        related = [
            other
            for other in others
            if other not in equal and _divisor(*sorted((size, self._size(other)), reverse=True))
        ]
        alike = [frozenset().union(*equal)] if len(equal) > _MOST_COMPANIONS + 2 else []
        alike = [*_subsets(equal, _MOST_COMPANIONS + 2), *alike]
        companions = itertools.islice(_subsets(related, _MOST_COMPANIONS), 1, None)
        trials = itertools.chain(
            ((places, 2.0) for places in alike),
            ((places | more, 2.0) for more in companions for places in alike),
        )
        # A table that is read only up to some size lets it shrink, but not grow.
        smaller = [(places, 0.5) for places in alike[: self._most_trials // 8] if size > 3]
        for places, factor in (*itertools.islice(trials, self._most_trials), *smaller):
            if self._follows(unit | places, factor):
                return unit | places
        return None

    def _step(self, dimension: Dimension) -> int:
        def takes(step: int) -> bool:
            sizes = (dimension.size + step, dimension.size - step)
            return any(size > 1 and self._run(dimension.at(size)) is not None for size in sizes)

        fitting = (step for step in _STEPS if dimension.size % step == 0 and takes(step))
        return next(fitting, dimension.size)

    def dimensions(self, name_of: Callable[[Place], str]) -> list[Dimension]:
        """Those of axes, in the order of the arguments."""
        groups: list[Places] = []
        for unit in sorted(self._units, key=self._size, reverse=True):
            if any(unit <= group for group in groups) or not (needed := self._needed_with(unit)):
                continue
            joined = needed.union(*(group for group in groups if group & needed))
            groups = [*(group for group in groups if not group & needed), joined]
        found = []
        for group in groups:
            size = self._size(group)
            axes = [p for p in group if p[1] is not None and self._sizes[p] == size]
            divisors = {place: _divisor(size, self._sizes[place]) or 0 for place in group}
            if axes and all(divisors.values()):
                dimension = Dimension(name_of(min(axes)), size, divisors)
                found.append((min(axes), replace(dimension, step=self._step(dimension))))
        return [dimension for _, dimension in sorted(found, key=lambda pair: pair[0])]
