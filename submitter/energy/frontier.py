"""Our own policy. It tries a new size only beside one that is nearly the best, and then bets optimistically.

A size's cost is split into the cost of an epoch, which one run measures, and the number of epochs, which is
noisy and so is shared with its neighbours.
"""

import math
from dataclasses import dataclass, field

from submitter.energy.moments import Moments
from submitter.energy.policy import Choice, Outcome, Setting, cheapest_limit

NEARLY_BEST = 1.2  # an end of the tried range is worth going past while it is within this factor of the best
OPTIMISM = 0.85  # weighs the bonus for a size that has been run few times
NEIGHBOUR_RUNS = 1.0  # how many runs the neighbours' epochs count as
PRIOR_VARIANCE = 0.01  # of epochs relative to their mean, before any size has been run twice
LIMIT_REACH = 2  # how many steps around a neighbour's best power limit are profiled


@dataclass
class _Size:
    epochs: Moments
    epoch_costs: dict[int, float] = field(default_factory=dict)
    epoch_cost: float = math.inf
    limit: tuple[int, ...] = ()  # the cheapest, once one is known
    succeeded: bool = False
    failures: int = 0


class Frontier:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._sizes = [_Size(Moments(setting.window)) for _ in setting.sizes]
        self._start = self._low = self._high = setting.sizes.index(setting.default)
        self._attempts = 0
        self._estimates: dict[int, float] = {}  # by position, for the sizes that have succeeded
        self._launched: set[int] = set()  # tried for the first time, with no result yet

    def _around(self, position: int) -> list[_Size]:
        """The size at this position, and its neighbours."""
        return self._sizes[max(0, position - 1) : position + 2]

    def _estimate(self, position: int) -> None:
        own = self._sizes[position]
        beside = [size.epochs.mean for size in self._around(position) if size.succeeded and size is not own]
        weight = NEIGHBOUR_RUNS if beside else 0.0
        borrowed = weight * sum(beside) / len(beside) if beside else 0.0
        epochs = (own.epochs.mean * own.epochs.count + borrowed) / (own.epochs.count + weight)
        self._estimates[position] = max(own.epoch_cost * epochs, 1e-12)

    def _unexplored(self) -> int | None:
        """The next size past an end of the tried range, if that end is promising."""
        bar = NEARLY_BEST * min(self._estimates.values())
        ends = [
            (self._estimates[end], -step, end + step)
            for end, step in ((self._high, 1), (self._low, -1))
            if self._estimates.get(end, math.inf) <= bar and 0 <= end + step < len(self._sizes)
        ]
        return min(ends)[2] if ends else None

    def _most_hopeful(self) -> int:
        spread, freedom = 2 * PRIOR_VARIANCE, 2
        for position in self._estimates:
            epochs = self._sizes[position].epochs
            spread += epochs.squares / (epochs.mean**2 or 1.0)
            freedom += epochs.count - 1
        bonus = OPTIMISM * math.sqrt(max(spread, 0.0) / freedom * math.log(1 + self._attempts))
        return min(
            self._estimates,
            key=lambda p: math.log(self._estimates[p]) - bonus / math.sqrt(self._sizes[p].epochs.count),
        )

    def _position(self, busy: bool) -> int:
        if not self._estimates:  # nothing has worked yet: fan out from the default, smaller sizes first
            return min(range(len(self._sizes)), key=lambda p: (self._sizes[p].failures, abs(p - self._start)))
        position = self._unexplored()
        if position is not None and not (busy and self._launched):
            return position
        # Results come late while others run, so one bet would be repeated many times over.
        return min(self._estimates, key=self._estimates.__getitem__) if busy else self._most_hopeful()

    def _limits(self, position: int) -> tuple[int, ...]:
        """Similar sizes have similar best limits, so only those around a neighbour's are profiled."""
        limits, own = self._setting.limits, self._sizes[position]
        nearest = own if own.limit else next((size for size in self._around(position) if size.limit), None)
        if nearest is None or nearest.limit[0] not in limits:
            return limits
        index = limits.index(nearest.limit[0])
        around = limits[max(0, index - LIMIT_REACH) : index + LIMIT_REACH + 1]
        if nearest is not own:
            return around
        # The best so far may lie at the edge of what was profiled.
        return (*own.limit, *(limit for limit in around if limit not in own.epoch_costs))

    def choose(self, busy: bool) -> Choice:
        position = self._position(busy)
        if not self._low <= position <= self._high:
            self._launched.add(position)
        return Choice(self._setting.sizes[position], self._limits(position))

    def observe(self, outcome: Outcome) -> None:
        position = self._setting.sizes.index(outcome.size)
        size = self._sizes[position]
        self._attempts += 1
        self._launched.discard(position)
        self._low, self._high = min(self._low, position), max(self._high, position)
        for limit, epoch_cost in outcome.epoch_costs.items():  # real measurements vary, so they are averaged
            known = size.epoch_costs.get(limit, epoch_cost)
            size.epoch_costs[limit] = known + (epoch_cost - known) / (size.epochs.count + 1)
        if size.epoch_costs:
            size.limit = (cheapest_limit(size.epoch_costs),)
            size.epoch_cost = size.epoch_costs[size.limit[0]]
        size.failures += not outcome.reached
        if outcome.reached or size.succeeded:  # a failure costs its epochs, and then a whole run
            size.epochs.add(outcome.epochs + (0 if outcome.reached else size.epochs.mean))
            size.succeeded = True
        for near in range(max(0, position - 1), min(len(self._sizes), position + 2)):
            if self._sizes[near].succeeded:
                self._estimate(near)
