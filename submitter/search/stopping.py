"""Ends a trial that will not beat the best one. The constants were chosen with `benchmarks.curves`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from submitter.job.model import Job
from submitter.job.state import Trial
from submitter.search import repeats
from submitter.search.curves import Curves, Scores, succeeded
from submitter.search.lengths import Lengths

_FINISH = 0.8  # past this share of its length, stopping a trial saves little
_MOST_GROWTH = 2.5  # of a curve's gain, from one doubling of its steps to the next
_STILL_CLIMBING = 0.75  # its highest score came after this share of its steps so far
_DEAR_START_UP = 0.1  # of a trial's training time


@dataclass(frozen=True)
class _Temper:
    """How readily trials are stopped."""

    fewest_reports: int
    grace: float  # the share of its length in which no trial is stopped
    spared: float  # the top share of the trials at each step


_GENTLE = _Temper(fewest_reports=2, grace=0.07, spared=1 / 2)
_BOLD = _Temper(fewest_reports=1, grace=0.0, spared=1 / 3)


def _gain_per_doubling(curve: Scores, score: float, step: float) -> float | None:
    """Over the half of the steps before this one, or as many of those as were reported."""
    start = max(curve.steps[0], step / 2)
    return (score - curve.at(start)) / math.log2(step / start) if start < step else None


def _forecast(curve: Scores, length: float) -> float:
    """The most that it can be hoped to reach: each doubling of the steps gains what the last one did.

    That is cut sharply if its gains are fading, and raised if they are growing, as a slow starter's do.
    """
    step = curve.last_step
    recent_peak = max(curve.after(step / 2))  # so that one bad report does not end it
    gain = max(0.0, _gain_per_doubling(curve, recent_peak, step) or 0.0)
    earlier_gain = _gain_per_doubling(curve, curve.at(step / 2), step / 2) or 0.0
    growth = min(_MOST_GROWTH, gain / earlier_gain) if earlier_gain > 0 else _MOST_GROWTH
    return recent_peak + gain * growth**2 * math.log2(length / step)


def _is_climbing(curve: Scores) -> bool:
    return curve.steps[curve.scores.index(max(curve.scores))] >= _STILL_CLIMBING * curve.last_step


class StoppingRule:
    def __init__(self, job: Job) -> None:
        self.curves = Curves(job)
        self._lengths: tuple[int, Lengths] | None = None

    def _lengths_of(self, finished: Sequence[Trial]) -> Lengths:
        """Worked out anew only when one more trial has finished."""
        if self._lengths is None or self._lengths[0] != len(finished):
            self._lengths = len(finished), Lengths(finished)
        return self._lengths[1]

    def _keeps_up(
        self, trial: Trial, trials: Sequence[Trial], best: Trial, temper: _Temper, step_of: Callable[[Trial], float]
    ) -> bool:
        """With the best trial, or with the top of the field. `step_of` says where each is compared with it."""
        curve = self.curves.of(trial)
        if curve.last >= self.curves.of(best).at(step_of(best)):
            return True
        if not _is_climbing(curve):
            return False
        others = [other for other in trials if other is not trial and other.measurements]
        far_enough = [each for each in others if each.state == "succeeded" or each.measurements[-1][0] >= step_of(each)]
        field = [self.curves.of(other).at(step_of(other)) for other in far_enough]
        place = 1 + sum(score > curve.last for score in field)
        return place <= temper.spared * (1 + len(field))

    def reason_to_stop(self, trial: Trial, trials: Sequence[Trial], *, is_replaced: bool = False) -> str | None:
        """`is_replaced` says that time or money is the limit, so that what is saved goes into another trial."""
        finished = succeeded(trials)
        if not finished or not trial.measurements:
            return None
        curve, lengths = self.curves.of(trial), self._lengths_of(finished)
        best = max(finished, key=lambda other: self.curves.of(other).last)
        best_score, step, length = self.curves.of(best).last, curve.last_step, lengths.expected(trial.parameters)
        if curve.last > best_score or not 0 < step <= _FINISH * length:
            return None
        temper = _BOLD if is_replaced and lengths.start_up_share() < _DEAR_START_UP else _GENTLE
        if len(curve.steps) < temper.fewest_reports or step < temper.grace * length:
            return None

        planned = lengths.planned(trial.parameters)
        if planned and repeats.is_in_vain(trial, trials, self.curves, planned, best_score):
            return f"was repeating finished trials, value for value, up to step {step}"
        forecast = _forecast(curve, length)
        if not forecast < best_score or self._keeps_up(trial, trials, best, temper, lambda other: step):
            return None

        def same_share(other: Trial) -> float:
            """A schedule that stretches with the length makes a long trial look poor at any one step."""
            return self.curves.of(other).last_report_by(step * lengths.expected(other.parameters) / length) or 0

        if lengths.follow_parameters:
            is_too_early_to_tell = not same_share(best)
            if is_too_early_to_tell or self._keeps_up(trial, trials, best, temper, same_share):
                return None
        return f"was heading for {self.curves.sign * forecast:.5g} at step {step}, short of the best trial"
