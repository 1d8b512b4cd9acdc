"""Ends a trial that will not beat the best one: it is heading for less, or it is a repeat."""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence

from submitter.job.state import Curve, Trial

_GRACE = 0.1  # no trial is stopped before this share of the usual length
_FINISH = 0.8  # nor after this one, where little is saved
# Each further doubling of the steps is credited with this share of what the last one gained. That spares slow
# starters, such as low learning rates, which a rule on rank alone stops though they often win.
_HOPE = 0.35


def _value_at(curve: Curve, step: int) -> float | None:
    """Interpolated between reports. A trial that ended sooner keeps its last value."""
    after = bisect.bisect_right(curve, step, key=lambda point: point[0])
    if after in (0, len(curve)):
        return curve[-1][1] if after else None
    (low_step, low), (high_step, high) = curve[after - 1], curve[after]
    return low + (high - low) * (step - low_step) / (high_step - low_step)


def _forecast(curve: Curve, step: int, progress: float) -> float | None:
    """Where a curve seemed to be heading at this step."""
    value, halfway = _value_at(curve, step), _value_at(curve, step // 2)
    return None if value is None or halfway is None else value + _HOPE * (value - halfway) * -math.log2(progress)


def _complete(trials: Sequence[Trial]) -> list[Curve]:
    return [trial.measurements for trial in trials if trial.state == "succeeded" and trial.measurements]


def _planned_steps(trial: Trial, trials: Sequence[Trial]) -> int | None:
    """Known if some parameter, such as the number of trees, has always been the last step, or that never varies."""
    ends = [(t.parameters, t.measurements[-1][0]) for t in trials if t.state == "succeeded" and t.measurements]
    for name, value in trial.parameters.items():
        if all(parameters.get(name) == last for parameters, last in ends):
            return int(value) if not isinstance(value, str) else None
    return ends[0][1] if len({last for _, last in ends}) == 1 else None


def _retraces(curve: Curve, other: Curve) -> bool:
    """Equal at every step that they share, and not merely flat."""
    values = dict(other)
    shared = [(value, values[step]) for step, value in curve if step in values]
    return all(ours == theirs for ours, theirs in shared) and len(set(shared)) >= 3


def _wobble(curve: Curve, sign: int) -> float:
    """Its largest setback in its second half. A gain that is no larger is luck."""
    scores = [sign * value for step, value in curve if 2 * step >= curve[-1][0]]
    return max(peak - score for peak, score in zip(itertools.accumulate(scores, max), scores, strict=True))


def _is_a_vain_repeat(trial: Trial, trials: Sequence[Trial], sign: int, best: float) -> bool:
    """Settings often differ with no effect, as shares of the features that round to one count do.

    It takes two twins that went further and never parted to rule out a parameter that acts only late.
    """
    ended = (other for other in trials if other.state in ("succeeded", "stopped") and other.measurements)
    further = (other for other in ended if other.measurements[-1][0] > trial.measurements[-1][0])
    twins = [other for other in further if _retraces(trial.measurements, other.measurements)]
    if len(twins) < 2:
        return False
    longest = max(twins, key=lambda twin: twin.measurements[-1][0])
    curve, planned = longest.measurements, _planned_steps(trial, trials)
    if planned is None or not all(_retraces(twin.measurements, curve) for twin in twins):
        return False
    wobble = _wobble(curve, sign)
    if planned <= curve[-1][0]:
        ending = _value_at(curve, planned)
    elif wobble or longest.state == "stopped":
        ending = _forecast(curve, curve[-1][0], curve[-1][0] / planned)
    else:
        return False  # it was still gaining when it ended
    return ending is not None and sign * ending <= sign * best + wobble


def reason_to_stop(trial: Trial, trials: Sequence[Trial], sign: int) -> str | None:
    complete = _complete(trials)
    if not complete or not trial.measurements:
        return None
    step = trial.measurements[-1][0]
    progress = step / max(1, statistics.median(curve[-1][0] for curve in complete))
    if not _GRACE <= progress <= _FINISH:
        return None
    values = [sign * other.value for other in trials if other.state == "succeeded" and other.value is not None]
    if trial.value is not None and values and sign * trial.value > max(values):
        return None  # it leads, and a stopped trial cannot be best
    best = max(complete, key=lambda curve: sign * curve[-1][1])
    if _is_a_vain_repeat(trial, trials, sign, best[-1][1]):
        return f"was repeating finished trials, value for value, up to step {step}"
    forecast, rival = (_forecast(curve, step, progress) for curve in (trial.measurements, best))
    # Where even the best trial looked this poor at this step, the metric gains late and the forecast is worthless.
    if forecast is None or rival is None or sign * forecast >= min(sign * rival, sign * best[-1][1]):
        return None
    return f"was heading for {forecast:.5g} at step {step}, short of the best trial"


def expected_score(trial: Trial, trials: Sequence[Trial], sign: int) -> float | None:
    """The trial's value, higher being better. A stopped one is credited with what others gained after its step."""
    if trial.value is None:
        return None
    complete = _complete(trials)
    if trial.state != "stopped" or not complete:
        return sign * trial.value
    step = trial.measurements[-1][0]
    gains = [sign * (c[-1][1] - seen) for c in complete if (seen := _value_at(c, step)) is not None]
    best = max(sign * curve[-1][1] for curve in complete)
    hopeful = sign * trial.value + (statistics.median(gains) if gains else 0.0)
    score = min(hopeful, best - 1e-9 * max(1.0, abs(best)))
    return score if math.isfinite(score) else sign * trial.value  # sums of huge values overflow
