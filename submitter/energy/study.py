"""Runs many replays across the cores and sums them up against the default and the oracle."""

import csv
import functools
import itertools
import math
import multiprocessing
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from submit_trainer.runtime.environment import cores
from submit_trainer.text.spreadsheets import spreadsheet_safe
from submitter.energy import simulator
from submitter.energy.policy import cost
from submitter.energy.simulator import Attempt, Expected, Rules
from submitter.energy.traces import Group, Workload

_LAST_JOBS = 5
_JOBS_IN_A_BATCH = 5000
_ATTEMPT_COLUMNS = ("job", "batch_size", "power_limit", "energy_j", "time_s", "reached")


class _Task(NamedTuple):
    workload: str
    source: int | Group  # a seed, or a group of a cluster trace


class _Result(NamedTuple):
    jobs: int
    weight: float  # jobs, each scaled by its runtime ratio
    attempts: int
    energy: float
    seconds: float
    final_energy: float  # of one job, averaged over the last few
    costs: list[float]  # of each recurrence
    history: list[Attempt]


@dataclass(frozen=True)
class Summary:
    """One workload. Totals are means over seeds, or sums over groups. Regret is in optimal jobs."""

    jobs: int
    attempts: float
    energy_joules: float
    time_seconds: float
    cost: float
    energy_over_default: float
    time_over_default: float
    cost_over_default: float
    cost_over_oracle: float
    regret: float
    regret_error: float | None
    energy_saving: float
    default: Expected
    oracle: Expected
    regret_curve: list[float]


def _run(workloads: Mapping[str, Workload], rules: Rules, keeps_history: bool, tasks: Sequence[_Task]) -> list[_Result]:
    results = []
    for name, source in tasks:
        workload, costs = workloads[name], []
        if isinstance(source, Group):
            history = list(simulator.replay_group(workload, rules, source))
            jobs, weight = len(source.jobs), sum(job.ratio for job in source.jobs)
        else:
            history = list(simulator.replay_job(workload, rules, source))
            weight = jobs = workload.recurrences
            costs = [0.0] * jobs
            for attempt in history:
                costs[attempt.job] += cost(attempt.energy, attempt.seconds, rules.eta, workload.max_watts)
        final = sum(a.energy for a in history if a.job >= jobs - _LAST_JOBS) / min(jobs, _LAST_JOBS)
        energy, seconds = sum(a.energy for a in history), sum(a.seconds for a in history)
        results.append(
            _Result(jobs, weight, len(history), energy, seconds, final, costs, history if keeps_history else [])
        )
    return results


def _batches(tasks: Sequence[_Task], workloads: Mapping[str, Workload]) -> Iterator[list[_Task]]:
    batch, jobs = [], 0
    for task in tasks:
        batch.append(task)
        jobs += len(task.source.jobs) if isinstance(task.source, Group) else workloads[task.workload].recurrences
        if jobs >= _JOBS_IN_A_BATCH or task is tasks[-1]:
            yield batch
            batch, jobs = [], 0


def _summary(workload: Workload, rules: Rules, results: list[_Result], grouped: bool) -> Summary:
    usual, best = simulator.default(workload, rules.eta), simulator.oracle(workload, rules.eta)
    repeats = 1 if grouped else len(results)

    def total(values: Iterable[float]) -> float:
        return sum(values) / repeats

    weight = total(result.weight for result in results)
    energy = total(result.energy for result in results)
    seconds = total(result.seconds for result in results)
    settled_energy = energy / weight if grouped else total(result.final_energy for result in results)
    paid = cost(energy, seconds, rules.eta, workload.max_watts)
    regrets = [sum(result.costs) / best.cost - result.jobs for result in results]
    by_job = (statistics.fmean(costs) / best.cost - 1 for costs in zip(*(r.costs for r in results), strict=True))
    return Summary(
        jobs=round(total(result.jobs for result in results)),
        attempts=total(result.attempts for result in results),
        energy_joules=energy,
        time_seconds=seconds,
        cost=paid,
        energy_over_default=energy / (usual.energy * weight),
        time_over_default=seconds / (usual.seconds * weight),
        cost_over_default=paid / (usual.cost * weight),
        cost_over_oracle=paid / (best.cost * weight),
        regret=paid / best.cost - weight,
        regret_error=statistics.stdev(regrets) / math.sqrt(repeats) if repeats > 1 else None,
        energy_saving=1 - settled_energy / usual.energy,
        default=usual,
        oracle=best,
        regret_curve=list(itertools.accumulate(by_job)),
    )


def simulate(
    workloads: Mapping[str, Workload],
    rules: Rules,
    *,
    seeds: Sequence[int] = (1,),
    groups: Sequence[Group] | None = None,
    history: TextIO | None = None,
    processes: int | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Summary]:
    tasks = [_Task(g.dataset, g) for g in groups] if groups else [_Task(w, s) for w in workloads for s in seeds]
    batches = list(_batches(tasks, workloads))
    work = functools.partial(_run, workloads, rules, history is not None)
    writer = csv.writer(history, lineterminator="\n") if history else None
    if writer:
        writer.writerow(["workload", "group" if groups else "seed", *_ATTEMPT_COLUMNS])
    results: dict[str, list[_Result]] = {name: [] for name in workloads}
    processes = min(processes or cores(), len(batches))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        finished = itertools.chain.from_iterable((pool.map if processes > 1 else map)(work, batches))
        for done, ((name, source), result) in enumerate(zip(tasks, finished, strict=True), 1):
            label = spreadsheet_safe(source.name) if isinstance(source, Group) else source
            if writer:
                writer.writerows((name, label, attempt.job + 1, *attempt[1:]) for attempt in result.history)
            results[name].append(result._replace(history=[]))
            on_progress(done, len(tasks))
    return {name: _summary(workloads[name], rules, found, bool(groups)) for name, found in results.items() if found}
