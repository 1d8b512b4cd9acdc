"""The plan of a search: its suggestions, within its limits, under its stopping rule."""

import math
from collections.abc import Sequence

from submitter.job import points
from submitter.job.space import Point, Search
from submitter.job.state import Ending, Run, Trial, next_trial_id
from submitter.search.curves import succeeded
from submitter.search.lengths import Lengths
from submitter.search.limits import Limits
from submitter.search.plans import Plan, Seen
from submitter.search.stopping import StoppingRule
from submitter.search.suggestions import Suggestions

_MARGIN = 1.1  # on the time that a trial is expected to take
_TRIES = 5  # for a point that fits in what is left
_TIMED_TRIALS = 50  # the latest, whose times tell the next one's
ALL_TRIED = "every point of the search space has been tried."


def suggestions_for(run: Run, search: Search, rule: StoppingRule | None = None) -> Suggestions:
    """Rebuilt from the run's trials, and from those of any warm start."""
    suggestions = Suggestions(search, run.earlier, is_earlier_alike=run.forerunner is not None)
    rule = rule or StoppingRule(run.job)
    for trial in run.trials:
        suggestions.recall(trial.id, trial.parameters)
        if trial.state != "running":
            _tell(suggestions, rule, trial, run.trials)
    return suggestions


def _tell(suggestions: Suggestions, rule: StoppingRule, trial: Trial, trials: Sequence[Trial]) -> None:
    if trial.has_verdict:
        suggestions.tell(trial.id, None if trial.state == "failed" else rule.curves.expected_score(trial, trials))
    else:
        suggestions.abandon(trial.id)


def _timed(run: Run, trials: Sequence[Trial]) -> list[Trial]:
    """The trials whose times predict the next one's. A managed job's do not: theirs include a machine's start-up."""
    return succeeded(trials[run.managed_trials :])[-_TIMED_TRIALS:]


def least_room(run: Run) -> float:
    """The seconds that must be left for a trial like the shortest so far to start."""
    if not (timed := _timed(run, run.trials)):
        return 0.0
    lengths = Lengths(timed)
    return _MARGIN * min(lengths.seconds(trial.parameters) for trial in timed)


class SearchPlan(Plan):
    def __init__(self, run: Run, search: Search) -> None:
        self.slots, self.max_time = search.parallel_trials, search.max_time
        self._run, self._search, self._limits = run, search, Limits(run, search)
        self._rule = StoppingRule(run.job)
        self._suggestions = suggestions_for(run, search, self._rule)
        self._most = search.max_trials or math.inf
        # Someone who asks for more trials than there are points gets them, as a noisy program may be worth it.
        self._may_repeat = bool(search.max_trials and search.algorithm != "grid")
        self._may_repeat &= not run.extensions and not run.forerunner
        self._judged: dict[int, int] = {}  # by trial, the last step at which the stopping rule was asked
        self._nothing_fits = False  # until another trial ends

    def learn(self, trial: Trial, trials: Sequence[Trial]) -> None:
        self._nothing_fits = False
        _tell(self._suggestions, self._rule, trial, trials)

    def _fitting_point(self, trials: Sequence[Trial], room: float) -> Point | None:
        number = next_trial_id(trials)
        timed = _timed(self._run, trials) if math.isfinite(room) else []
        lengths = Lengths(timed) if timed else None
        for _ in range(_TRIES if lengths and lengths.follow_parameters else 1):
            point = self._suggestions.ask(number)
            if lengths is None or _MARGIN * lengths.seconds(point) <= room:
                return point
            self._suggestions.abandon(number)
        self._nothing_fits = True
        return None

    def _has_no_point(self) -> bool:
        return not self._may_repeat and not self._suggestions.has_untried

    def propose(self, trials: Sequence[Trial], room: float = math.inf) -> Point | None:
        is_over = len(trials) >= self._most or self._nothing_fits or self._has_no_point()
        return None if is_over or self._limits.out_of_patience(trials) else self._fitting_point(trials, room)

    def _is_time_the_limit(self, trials: Sequence[Trial]) -> bool:
        """Whether time or money will end the search, and not its count. With both, whichever is running out faster."""
        most = min(self._most, points.count(self._search.parameters))
        if self.max_time is None:
            return math.isinf(most)
        return self._run.search_seconds / self.max_time >= len(trials) / most

    def judge(self, trial: Trial, seen: Seen, trials: Sequence[Trial]) -> Ending | None:
        step = trial.measurements[-1][0] if trial.measurements else 0
        if not self._search.early_stopping or step <= self._judged.get(trial.id, 0):
            return None
        self._judged[trial.id] = step
        reason = self._rule.reason_to_stop(trial, trials, is_replaced=self._is_time_the_limit(trials))
        return Ending("stopped", reason) if reason else None

    def success(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        if (reached := self._limits.target_reached(trials)) or not exhausted or len(trials) >= self._most:
            return reached
        if self._nothing_fits:
            limits = {"search.max_time": self.max_time, "budget_usd": self._run.job.budget_usd}
            return f"no further trial could finish within {' and '.join(key for key in limits if limits[key])}."
        is_all_tried = self._has_no_point() and self._search.algorithm != "grid"  # which is how a grid is meant to end
        return ALL_TRIED if is_all_tried else self._limits.out_of_patience(trials)

    def failure(self, trials: Sequence[Trial], exhausted: bool) -> str | None:
        return self._limits.failure(trials, exhausted)
