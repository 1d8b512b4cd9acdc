"""Zeus (You, Chung and Chowdhury, NSDI 2023): two rounds of pruning, then Gaussian Thompson sampling."""

import math

import numpy as np

from submitter.energy.moments import Moments
from submitter.energy.policy import Choice, Outcome, Setting, cheapest_limit

_ROUNDS = 2


class _Pruning:
    """Walks down from a starting size, then up, each way until a size fails."""

    def __init__(self, sizes: list[int], start: int) -> None:
        self.survivors = sizes
        self._rounds_left = _ROUNDS
        self._begin(start)

    def _begin(self, start: int) -> None:
        self._rounds_left -= 1
        self._passed: dict[int, float] = {}
        down = [size for size in reversed(self.survivors) if size <= start]
        self._walks = [walk for walk in (down, [size for size in self.survivors if size > start]) if walk]

    @property
    def next_size(self) -> int | None:
        return self._walks[0][0] if self._walks else None

    def advance(self, outcome: Outcome) -> None:
        if outcome.reached:
            self._passed[self._walks[0].pop(0)] = outcome.cost
        if not outcome.reached or not self._walks[0]:
            self._walks.pop(0)
        if not self._walks and self._passed:
            self.survivors = sorted(self._passed)
            if self._rounds_left:
                self._begin(min(self._passed, key=self._passed.__getitem__))


class Zeus:
    def __init__(self, setting: Setting) -> None:
        self._limits = setting.limits
        self._random = np.random.default_rng(setting.seed)
        self._pruning = _Pruning(list(setting.sizes), setting.default)
        self._costs = {size: Moments(setting.window) for size in setting.sizes}
        self._limit_of: dict[int, tuple[int, ...]] = {}
        self._cheapest = (math.inf, setting.default)
        self._awaited: int | None = None  # pruning advances only on the size that it asked for

    def _sample(self) -> int:
        sizes = self._pruning.survivors
        # The authors' simulator makes this draw too; making it keeps the two comparable seed for seed.
        self._random.choice(len(sizes), len(sizes), replace=False)
        draws = {}
        for size, z in zip(sizes, self._random.standard_normal(len(sizes)).tolist(), strict=True):
            seen = self._costs[size]
            draws[size] = seen.mean - z * math.sqrt(max(seen.squares, 0.0)) / seen.count if seen.count else -math.inf
        return min(draws, key=draws.__getitem__)

    def choose(self, busy: bool) -> Choice:
        if not busy:
            self._awaited = self._pruning.next_size
        size = self._cheapest[1] if busy else self._awaited or self._sample()
        return Choice(size, self._limit_of.get(size, self._limits))

    def observe(self, outcome: Outcome) -> None:
        if outcome.size not in self._limit_of and outcome.epoch_costs:
            self._limit_of[outcome.size] = (cheapest_limit(outcome.epoch_costs),)
        self._costs[outcome.size].add(outcome.cost)
        if outcome.reached and outcome.cost < self._cheapest[0]:
            self._cheapest = (outcome.cost, outcome.size)
        if outcome.size == self._awaited:
            self._awaited = None
            self._pruning.advance(outcome)
