"""What a search would cost, and how long it would take, under each engine, given how long its trials take."""

import heapq
import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from submitter.job import cost, packing
from submitter.job.model import Job
from submitter.job.space import Engine

_MOST_SIMULATED = 5000


@dataclass(frozen=True)
class Lengths:
    """Trials' seconds in an earlier run."""

    whole: Sequence[float]  # of those that ran to their end
    as_run: Sequence[float]  # with those that were stopped early
    source: str


@dataclass(frozen=True)
class Forecast:
    engine: Engine
    machine_seconds: float  # billed, with start-up and idle time
    wall_seconds: float
    idle_share: float = 0.0  # of the time after start-up

    def usd(self, hourly_usd: float) -> float:
        return self.machine_seconds * hourly_usd / 3600


def _end_of_the_last(lengths: Sequence[float], trials: int, slots: int) -> float:
    """When each starts as soon as a slot is free."""
    simulated = min(trials, _MOST_SIMULATED)
    free_at = [0.0] * min(slots, simulated)
    for seconds in itertools.islice(itertools.cycle(lengths), simulated):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at) * (trials / slots) / (simulated / len(free_at))


def forecast(job: Job, engine: Engine, lengths: Lengths) -> Forecast:
    """For a recurring job, that of a run whose first attempt succeeds."""
    is_stopped_early = engine != "managed" and job.search and job.search.early_stopping
    seconds = [min(each, job.timeout or each) for each in (lengths.as_run if is_stopped_early else lengths.whole)]
    trials, slots = cost.most_trials(job) if job.search else 1, packing.trials_at_once(job)
    if engine != "packed":
        rented = [cost.USUAL_START_UP + each for each in seconds]
        billed = statistics.fmean(cost.in_steps(0, each) for each in rented)
        return Forecast(engine, trials * billed, _end_of_the_last(rented, trials, slots))
    work = trials * statistics.fmean(seconds)
    busy = max(_end_of_the_last(seconds, trials, slots), work / slots)
    wall = cost.USUAL_START_UP + busy
    return Forecast(engine, packing.machines(job) * cost.in_steps(0, wall), wall, 1 - work / (slots * busy))


def usable(job: Job) -> list[Engine]:
    """Of a search."""
    program = job.primary.program
    if not (program.is_built or program.uses_wrapper or job.engine != "managed"):
        return ["managed"]
    is_distributed = sum(pool.replicas for pool in job.replica_pools()) > 1
    return ["managed", "steered"] if is_distributed else ["managed", "steered", "packed"]
