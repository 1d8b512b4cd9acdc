"""Replays a workload's trace under a policy: one job over and over, or a group of jobs that overlap."""

import heapq
import math
import statistics
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from submitter.energy.policies import POLICIES
from submitter.energy.policy import Choice, Outcome, Setting, cheapest_limit, cost
from submitter.energy.traces import Group, TraceJob, Workload
from submitter.errors import SubmitError

_MOST_FAILURES = 20
_MOST_RELAUNCHES = 1000


@dataclass(frozen=True)
class Rules:
    policy: str = "frontier"
    eta: float = 0.5
    beta: float = 2.0
    window: int = 0


class Attempt(NamedTuple):
    job: int
    size: int
    limit: int
    energy: float
    seconds: float
    reached: bool


class Expected(NamedTuple):
    """One configuration, averaged over its runs."""

    cost: float
    energy: float
    seconds: float
    size: int
    limit: int


def expected(workload: Workload, size: int, limit: int, eta: float) -> Expected:
    epochs = statistics.fmean(run if math.isfinite(run) else workload.epoch_cap for run in workload.runs[size])
    seconds, watts = workload.power[size][limit]
    energy, seconds = epochs * seconds * watts, epochs * seconds
    return Expected(cost(energy, seconds, eta, workload.max_watts), energy, seconds, size, limit)


def default(workload: Workload, eta: float) -> Expected:
    return expected(workload, workload.default_size, max(workload.power[workload.default_size]), eta)


def oracle(workload: Workload, eta: float) -> Expected:
    """The cheapest configuration among the sizes whose every run meets the target within the cap."""
    sure = [size for size in workload.sizes if max(workload.runs[size]) <= workload.epoch_cap] or workload.sizes
    options = [expected(workload, size, limit, eta) for size in sure for limit in workload.power[size]]
    return min(options, key=lambda option: (option.cost, -option.limit))


class _Replay:
    def __init__(self, workload: Workload, rules: Rules, seed: int) -> None:
        self._workload = workload
        self._rules = rules
        self._random = np.random.default_rng(seed)
        self._profiles: dict[Choice, dict[int, float]] = {}
        self._profiled: dict[int, dict[int, float]] = {}
        setting = Setting(workload.sizes, workload.default_size, workload.limits, seed, rules.window)
        self.policy = POLICIES[rules.policy](setting)
        self.best = math.inf

    def _epoch_costs(self, choice: Choice) -> dict[int, float]:
        if choice not in self._profiles:
            power = self._workload.power[choice.size]
            eta, max_watts = self._rules.eta, self._workload.max_watts
            limits = [limit for limit in choice.limits if limit in power] or [max(power)]
            self._profiles[choice] = {p: cost(power[p][0] * power[p][1], power[p][0], eta, max_watts) for p in limits}
        return self._profiles[choice]

    def attempt(self, job: int, busy: bool) -> tuple[Attempt, Outcome]:
        workload, choice = self._workload, self.policy.choose(busy)
        power, runs = workload.power[choice.size], workload.runs[choice.size]
        epoch_costs = self._epoch_costs(choice)
        limit = cheapest_limit(epoch_costs)
        needed = runs[self._random.integers(len(runs))]
        # The default policy stands for no tool at all, so nothing cuts it off.
        bound = math.inf if self._rules.policy == "default" else self._rules.beta * self.best / epoch_costs[limit]
        allowed = math.floor(min(workload.epoch_cap, bound))
        epochs = min(needed, allowed)
        epoch_seconds, watts = power[limit]
        seconds, energy = epochs * epoch_seconds, epochs * epoch_seconds * watts
        # Trying several limits is paid for once, by the first attempt to be launched: they share its first epoch.
        if len(epoch_costs) > 1 and self._profiled.get(choice.size) is not epoch_costs:
            self._profiled[choice.size] = epoch_costs
            if epochs:
                seconds += statistics.fmean(power[p][0] for p in epoch_costs) - epoch_seconds
                energy += statistics.fmean(power[p][0] * power[p][1] for p in epoch_costs) - epoch_seconds * watts
        paid, reached = cost(energy, seconds, self._rules.eta, workload.max_watts), needed <= allowed
        attempt = Attempt(job, choice.size, limit, energy, seconds, reached)
        return attempt, Outcome(choice.size, paid, reached, epochs, epoch_costs)


def replay_job(workload: Workload, rules: Rules, seed: int) -> Iterator[Attempt]:
    """Each recurrence makes attempts until one reaches the target."""
    replay = _Replay(workload, rules, seed)
    for job in range(workload.recurrences):
        total = 0.0
        for _ in range(_MOST_FAILURES):
            attempt, outcome = replay.attempt(job, busy=False)
            total += outcome.cost
            replay.policy.observe(outcome if outcome.epochs else outcome._replace(cost=100 * rules.beta * replay.best))
            if outcome.epochs:
                yield attempt
            if outcome.reached:
                break
        else:
            raise SubmitError(f"{workload.name} missed its target {_MOST_FAILURES} times in a row. Raise --beta.")
        replay.best = min(replay.best, total)


class _Flight(NamedTuple):
    """An attempt that has been launched. They sort by their ends, and then by the order of launching."""

    end: float
    order: int
    tries: int
    job: TraceJob
    attempt: Attempt
    outcome: Outcome


def replay_group(workload: Workload, rules: Rules, group: Group) -> Iterator[Attempt]:
    """Attempts in order of completion. An outcome is fixed at launch and revealed at the trace's end time."""
    replay = _Replay(workload, rules, zlib.adler32(group.name.encode()))
    flying: list[_Flight] = []
    launches = 0

    def launch(number: int, job: TraceJob, start: float, tries: int) -> None:
        nonlocal launches
        if tries > _MOST_RELAUNCHES:
            raise SubmitError(f"a job of group {group.name} never reaches its target. Raise --beta.")
        launches += 1
        attempt, outcome = replay.attempt(number, busy=bool(flying))
        heapq.heappush(flying, _Flight(start + job.end - job.start, launches, tries, job, attempt, outcome))

    def settle(until: float) -> Iterator[Attempt]:
        while flying and flying[0].end <= until:
            end, _, tries, job, attempt, outcome = heapq.heappop(flying)
            replay.policy.observe(outcome)
            if outcome.reached:
                replay.best = min(replay.best, outcome.cost)
            else:
                launch(attempt.job, job, end, tries + 1)
            if outcome.epochs:
                yield attempt._replace(energy=attempt.energy * job.ratio, seconds=attempt.seconds * job.ratio)

    for number, job in enumerate(sorted(group.jobs, key=lambda job: job.start)):
        yield from settle(job.start)
        launch(number, job, job.start, 1)
    yield from settle(math.inf)
