"""Trials' learning curves, in a form that compares: higher is better, and any step has a score."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from submitter.job.model import Job
from submitter.job.state import Trial


@dataclass(frozen=True)
class Scores:
    """What a trial's value would have been, had it ended at each step."""

    steps: list[int]
    scores: list[float]

    @property
    def last_step(self) -> int:
        return self.steps[-1]

    @property
    def last(self) -> float:
        return self.scores[-1]

    def at(self, step: float) -> float:
        """Interpolated between reports. Before the first and after the last, it is theirs."""
        after = bisect.bisect_right(self.steps, step)
        if after in (0, len(self.steps)):
            return self.scores[-1 if after else 0]
        share = (step - self.steps[after - 1]) / (self.steps[after] - self.steps[after - 1])
        return self.scores[after - 1] * (1 - share) + self.scores[after] * share

    def last_report_by(self, step: float) -> int | None:
        count = bisect.bisect_right(self.steps, step)
        return self.steps[count - 1] if count else None

    def after(self, step: float) -> list[float]:
        return self.scores[bisect.bisect_right(self.steps, step) :]


class Curves:
    """Of one job's trials. Each is converted once, as long as it does not grow."""

    def __init__(self, job: Job) -> None:
        self.sign = job.sign
        self._keeps_best = job.search is not None and job.search.measurement == "best"
        self._known: dict[int, tuple[object, Scores]] = {}

    def of(self, trial: Trial) -> Scores:
        """The trial must have reported."""
        points = trial.measurements
        source, known = self._known.get(trial.id, (None, None))
        if known is None or source is not points or known.last_step != points[-1][0]:
            scores = [self.sign * value for _, value in points]
            scores = list(itertools.accumulate(scores, max)) if self._keeps_best else scores
            known = Scores([step for step, _ in points], scores)
            self._known[trial.id] = points, known
        return known

    def expected_score(self, trial: Trial, trials: Sequence[Trial]) -> float | None:
        """Its value, higher being better. A stopped trial is credited with what finished ones gained after its step."""
        if trial.value is None:
            return None
        reached = self.sign * trial.value
        finished = [self.of(other) for other in succeeded(trials)] if trial.state == "stopped" else []
        if not finished or not trial.measurements:
            return reached
        step, best = trial.measurements[-1][0], max(other.last for other in finished)
        hopeful = reached + statistics.median(other.last - other.at(step) for other in finished)
        just_below_best = best - 1e-9 * max(1.0, abs(best))
        score = min(hopeful, just_below_best)
        return score if math.isfinite(score) else reached  # sums of huge values overflow


def succeeded(trials: Sequence[Trial]) -> list[Trial]:
    """Those that ran to their end, and have a curve."""
    return [trial for trial in trials if trial.state == "succeeded" and trial.measurements]
