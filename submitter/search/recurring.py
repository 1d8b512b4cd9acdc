"""A recurring job's plan: pick a batch size from earlier runs, stop at the target, retry what costs too much."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from submitter.energy.policies import POLICIES
from submitter.energy.policy import Outcome, Setting, cheapest_limit, cost
from submitter.energy.power import Limiter
from submitter.job.cost import most_trials
from submitter.job.figures import TrialCost
from submitter.job.model import Recurring
from submitter.job.space import Point
from submitter.job.state import Curve, Ending, Run, Trial
from submitter.search.lessons import costs_of
from submitter.search.plans import Plan, Seen

_UNLIMITED = 0  # stands for the power limit where we do not set one
_RECENT_RUNS = 10  # the best cost is taken from these, so that growing data does not cut off every attempt
_PROFILE_SECONDS = 5
_SAVING_SECONDS = 30
_MOST_CRASHES = 3


class _Mark(NamedTuple):
    """How far the running attempt had got at some moment."""

    reports: int
    seconds: float
    cost: float


@dataclass
class _PowerProfile:
    """Tries each power limit for a few reports of the running attempt, then keeps the cheapest."""

    waiting: list[int]
    costs: dict[int, float] = field(default_factory=dict)
    mark: _Mark | None = None  # when the present limit began


class RecurringPlan(Plan):
    def __init__(self, run: Run, rules: Recurring, earlier: Sequence[TrialCost], limiter: Limiter | None) -> None:
        self._job = run.job
        self._rules = rules
        self._limiter = limiter if limiter and limiter.limits else None
        attempts = [*earlier, *costs_of([run])]
        attempts = [attempt for attempt in attempts if attempt["metered"] == attempts[-1]["metered"]]
        self._limits = self._limiter.limits if self._limiter else (_UNLIMITED,)
        setting = Setting(tuple(rules.sizes), rules.first_size, self._limits, len(attempts), rules.window)
        self._policy = POLICIES[rules.policy](setting)
        for attempt in attempts:  # nothing of the policy is stored, so every earlier attempt is replayed to it
            self._policy.choose(busy=False)
            self._observe(attempt)
        recent = [attempt for attempt in attempts if attempt["reached"]][-(rules.window or _RECENT_RUNS) :]
        self._best = min((attempt["cost"] for attempt in recent), default=math.inf)
        self._metered = bool(recent and recent[-1]["metered"])
        self._profile = _PowerProfile([])
        self._reports_judged = 0
        self._at_target: _Mark | None = None

    def _observe(self, attempt: TrialCost) -> None:
        if attempt["size"] in self._rules.sizes:
            known = {limit: each for limit, each in attempt["epoch_costs"] if limit in self._limits}
            # Start-up is left out where that is known, or a size that needs few epochs would seem to have dear ones.
            share = attempt.get("epoch_share") or 1 / max(1, attempt["epochs"])
            whole = {self._limits[0]: attempt["cost"] * share} if attempt["epochs"] else {}
            # A failure that came cheaply, such as running out of memory, must not look like a bargain.
            paid = attempt["cost"] if attempt["reached"] else max(attempt["cost"], attempt["bound"] or 0.0)
            self._policy.observe(Outcome(attempt["size"], paid, attempt["reached"], attempt["epochs"], known or whole))

    def _cost(self, seen: Seen) -> tuple[float, bool]:
        """The cost so far, and whether it counts energy. With no meter it is the time."""
        joules = seen.usage.get("energy_joules") if seen.usage else None
        most_watts = seen.usage.get("gpu_max_watts") if seen.usage else None
        if joules is None or not most_watts:
            return seen.seconds, False
        return cost(joules, seen.seconds, self._rules.eta, most_watts), True

    def _bound(self, trials: Sequence[Trial]) -> float:
        """After a second cut-off the job itself has probably grown, so the bound doubles each time."""
        return self._rules.beta * self._best * 2.0 ** max(0, len(trials) - 2)

    def _has_reached(self, curve: Curve) -> bool:
        return any(self._job.sign * value >= self._job.sign * self._rules.target for _, value in curve)

    def _advance_profile(self, limiter: Limiter, reports: int, seen: Seen) -> None:
        profile, spent = self._profile, self._cost(seen)[0]
        if not profile.waiting or not reports:  # the time before the first report is start-up
            return
        if mark := profile.mark:
            if reports == mark.reports or seen.seconds - mark.seconds < _PROFILE_SECONDS:
                return
            profile.costs[profile.waiting.pop(0)] = (spent - mark.cost) / (reports - mark.reports)
        profile.mark = _Mark(reports, seen.seconds, spent)
        limiter.set(profile.waiting[0] if profile.waiting else cheapest_limit(profile.costs))

    def propose(self, trials: Sequence[Trial], room: float = math.inf) -> Point | None:
        if any(trial.state == "succeeded" for trial in trials) or self.failure(trials, exhausted=False):
            return None
        choice = self._policy.choose(busy=False)
        self._profile, self._at_target = _PowerProfile(list(choice.limits)), None
        if self._limiter:
            self._limiter.set(choice.limits[0])
        return {self._rules.flag: choice.size}

    def judge(self, trial: Trial, seen: Seen, trials: Sequence[Trial]) -> Ending | None:
        spent, metered = self._cost(seen)
        if self._has_reached(trial.measurements):
            self._at_target = self._at_target or _Mark(len(trial.measurements), seen.seconds, spent)
            # Our trainer stops itself. Another program gets until its next report to save its model.
            went_on = self._has_reached(trial.measurements[:-1])
            is_due = went_on or seen.seconds > self._at_target.seconds + _SAVING_SECONDS
            is_ours = self._job.primary.program.stops_at_target
            return Ending("succeeded", "reached the target") if is_due and not is_ours else None
        if self._limiter and len(trial.measurements) != self._reports_judged:
            self._advance_profile(self._limiter, len(trial.measurements), seen)
        self._reports_judged = len(trial.measurements)
        if self._rules.policy != "default" and metered == self._metered and spent > self._bound(trials):
            return Ending("stopped", f"cost over {self._bound(trials) / self._best:g} times the best run")
        return None

    def assess(self, trial: Trial, seen: Seen, ending: Ending, trials: Sequence[Trial]) -> tuple[Ending, TrialCost]:
        reached = self._has_reached(trial.measurements) and ending.state == "succeeded"
        if ending.state == "succeeded" and not reached:
            ending = Ending("stopped", f"ended short of the target, {self._rules.target:g}")
        spent, metered = self._cost(seen)
        spent, seconds = (self._at_target.cost, self._at_target.seconds) if self._at_target else (spent, seen.seconds)
        curve, bound = trial.measurements, self._bound(trials)
        epochs = next((n for n in range(1, len(curve)) if self._has_reached(curve[n - 1 : n])), len(curve))
        pace = seen.reports.series.seconds_per_step if len(curve) > 1 else None
        epoch_seconds = pace and pace * (curve[-1][0] - curve[0][0]) / (len(curve) - 1)
        return ending, {
            "size": int(trial.parameters[self._rules.flag]),
            "reached": reached,
            "cost": spent,
            "seconds": seconds,
            "metered": metered,
            "epochs": epochs,
            "epoch_share": min(1 / epochs, epoch_seconds / seconds) if epoch_seconds and seconds else None,
            "epoch_costs": list(self._profile.costs.items()),
            "bound": bound if math.isfinite(bound) else None,
        }

    def learn(self, trial: Trial, trials: Sequence[Trial]) -> None:
        if trial.attempt_cost:
            self._observe(trial.attempt_cost)

    def failure(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        if not trials or any(trial.state in ("succeeded", "running") for trial in trials):
            return None
        crashed = [trial for trial in trials if trial.state == "failed"]
        if len(crashed) >= _MOST_CRASHES:
            return f"{len(crashed)} attempts failed. The last {crashed[-1].reason}"
        repeats = len(trials) - len({trial.parameters[self._rules.flag] for trial in trials})
        hopeless = math.isinf(self._best) and (repeats or len(trials) == len(self._rules.sizes))
        if hopeless or len(trials) >= (most_trials(self._job) or 0):
            return f"no attempt reached {self._rules.metric} {self._rules.target:g}. The last {trials[-1].reason}"
        return None
