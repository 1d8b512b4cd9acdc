"""What the runs of a recurring job have shown so far, and what they saved against the default size."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from submitter.energy.policy import cheapest_limit
from submitter.history.store import Store
from submitter.job.figures import TrialCost
from submitter.job.state import Run


class SizeLesson(TypedDict):
    batch_size: int
    attempts: int
    reached: int
    power_limit: int | None
    cost: float | None  # the means of those that reached the target
    seconds: float | None


class Lessons(TypedDict):
    runs: int
    cost_unit: Literal["joules", "seconds"]
    best_batch_size: int | None
    saving: float | None
    sizes: list[SizeLesson]


def _kind(run: Run) -> Hashable:
    """Runs of one kind have costs that compare."""
    rules, pool = run.job.recurring, run.placed_job.primary
    goal = rules and (rules.flag, rules.metric, rules.target, rules.eta)
    return run.backend, pool.machine, pool.accelerator, goal


def _teaches(run: Run) -> bool:
    return run.state == "succeeded" and run.kind == "training"


def earlier_costs(run: Run, namesakes: Iterable[Run]) -> list[TrialCost]:
    """Of the finished runs of this job whose costs compare with this one's, oldest first."""
    earlier = sorted((other for other in namesakes if other.created < run.created), key=lambda other: other.created)
    return costs_of([other for other in earlier if _teaches(other) and _kind(other) == _kind(run)])


def costs_of(runs: Sequence[Run]) -> list[TrialCost]:
    return [trial.attempt_cost for run in runs for trial in run.trials if trial.attempt_cost]


@dataclass(frozen=True)
class _SizeTotals:
    attempts: int = 0
    reached: int = 0
    cost: float = 0.0  # these three are of those that reached the target
    seconds: float = 0.0
    power_limit: int | None = None

    def plus(self, trial: TrialCost) -> "_SizeTotals":
        if not trial["reached"]:
            return _SizeTotals(self.attempts + 1, self.reached, self.cost, self.seconds, self.power_limit)
        limit = cheapest_limit(dict(trial["epoch_costs"])) if trial["epoch_costs"] else None
        cost, seconds = self.cost + trial["cost"], self.seconds + trial["seconds"]
        return _SizeTotals(self.attempts + 1, self.reached + 1, cost, seconds, limit or None)

    def lesson(self, size: int) -> SizeLesson:
        return {
            "batch_size": size,
            "attempts": self.attempts,
            "reached": self.reached,
            "power_limit": self.power_limit,
            "cost": self.cost / self.reached if self.reached else None,
            "seconds": self.seconds / self.reached if self.reached else None,
        }


@dataclass(frozen=True)
class _Totals:
    """Running totals over runs of one kind, so that a long history is gone through once."""

    sizes: dict[int, _SizeTotals]
    runs: int = 0  # that succeeded
    spent: float = 0.0  # by those
    is_metered: bool = False

    def plus(self, run: Run) -> "_Totals":
        sizes, trials = dict(self.sizes), costs_of([run])
        for trial in trials:
            sizes[trial["size"]] = sizes.get(trial["size"], _SizeTotals()).plus(trial)
        is_metered = trials[-1]["metered"] if trials else self.is_metered
        if run.state != "succeeded":
            return _Totals(sizes, self.runs, self.spent, is_metered)
        return _Totals(sizes, self.runs + 1, self.spent + sum(trial["cost"] for trial in trials), is_metered)

    def lessons(self, default_size: int) -> Lessons:
        sizes = [totals.lesson(size) for size, totals in sorted(self.sizes.items())]
        costs = {row["batch_size"]: row["cost"] for row in sizes if row["cost"] is not None}
        usual = costs.get(default_size)
        return {
            "runs": self.runs,
            "cost_unit": "joules" if self.is_metered else "seconds",
            "best_batch_size": min(costs, key=costs.__getitem__, default=None),
            "saving": 1 - self.spent / (usual * self.runs) if usual and self.runs else None,
            "sizes": sizes,
        }


def lessons_by_run(runs: Sequence[Run], store: Store) -> dict[str, Lessons]:
    """For each of these that is recurring: what it and the runs before it have shown."""
    wanted = {run.id: run for run in runs if run.job.recurring and run.kind == "training"}
    found = {}
    for name in {run.name for run in wanted.values()}:
        totals: defaultdict[Hashable, _Totals] = defaultdict(lambda: _Totals({}))
        for stored in reversed(store.named(name)):
            run = wanted.get(stored.id, stored)
            kind = _kind(run)
            including_it = totals[kind].plus(run)
            if run.id in wanted and run.job.recurring:
                found[run.id] = including_it.lessons(run.job.recurring.first_size)
            if _teaches(run):
                totals[kind] = including_it
    return found
