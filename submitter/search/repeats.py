"""Finds a trial that only repeats earlier ones.

Settings often differ with no effect, as two shares of the features that round to one count do.
"""

import itertools
import math
from collections.abc import Sequence

from submitter.job.state import Curve, Trial
from submitter.search.curves import Curves, Scores

_HOPE = 0.35  # each further doubling of a twin's steps is credited with this share of what its last one gained


def _retraces(curve: Curve, other: Curve) -> bool:
    """Equal at every step that they share, and not merely flat."""
    if curve[0][0] == other[0][0] and curve[0] != other[0]:
        return False
    values = dict(other)
    shared = [(value, values[step]) for step, value in curve if step in values]
    return all(ours == theirs for ours, theirs in shared) and len(set(shared)) >= 3


def _wobble(curve: Scores) -> float:
    """Its largest setback in its second half. A gain that is no larger is luck."""
    scores = [score for step, score in zip(curve.steps, curve.scores, strict=True) if 2 * step >= curve.last_step]
    return max(peak - score for peak, score in zip(itertools.accumulate(scores, max), scores, strict=True))


def is_in_vain(trial: Trial, trials: Sequence[Trial], curves: Curves, planned_steps: float, best: float) -> bool:
    """Whether the trial retraces ended ones, its twins, whose curve will not beat the best.

    One twin is not enough, as a parameter may act only late. It takes two that went further and still agree.
    """
    if len(trial.measurements) < 3:
        return False
    ended = (other for other in trials if other.state in ("succeeded", "stopped") and other.measurements)
    further = (other for other in ended if other.measurements[-1][0] > trial.measurements[-1][0])
    twins = [other for other in further if _retraces(trial.measurements, other.measurements)]
    if len(twins) < 2:
        return False
    longest = max(twins, key=lambda twin: twin.measurements[-1][0])
    if not all(_retraces(twin.measurements, longest.measurements) for twin in twins):
        return False
    curve = curves.of(longest)
    wobble = _wobble(curve)
    if planned_steps <= curve.last_step:
        return curve.at(planned_steps) <= best + wobble
    if not wobble and longest.state == "succeeded":
        return False  # it was still gaining when it ended
    last_gain = curve.last - curve.at(curve.last_step // 2)
    return curve.last + _HOPE * last_gain * math.log2(planned_steps / curve.last_step) <= best + wobble
