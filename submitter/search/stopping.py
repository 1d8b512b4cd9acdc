"""Ends trials that are behind: successive halving, with the bar rising as a trial goes on."""

import bisect
import statistics
from collections.abc import Sequence

from submitter.job.state import Curve, Trial

_LEAST_PEERS = 2
_GRACE = 0.06  # no trial is stopped before this share of the usual length
_FINISH = 0.8  # nor after this one, where little is saved
_KEPT_TIMES_PROGRESS = 0.05  # the best half goes on at a tenth of the way, the best tenth at half


def _value_at(curve: Curve, step: int) -> float | None:
    """Interpolated between reports. A trial that ended sooner keeps its last value."""
    after = bisect.bisect_right(curve, step, key=lambda point: point[0])
    if after in (0, len(curve)):
        return curve[-1][1] if after else None
    (low_step, low), (high_step, high) = curve[after - 1], curve[after]
    return low + (high - low) * (step - low_step) / (high_step - low_step)


def _complete(trials: Sequence[Trial]) -> list[Curve]:
    return [trial.measurements for trial in trials if trial.state == "succeeded" and trial.measurements]


def reason_to_stop(trial: Trial, trials: Sequence[Trial], sign: int) -> str | None:
    complete = _complete(trials)
    if not complete or not trial.measurements:
        return None
    step, value = trial.measurements[-1]
    progress = step / max(1, statistics.median(curve[-1][0] for curve in complete))
    if not _GRACE <= progress <= _FINISH:
        return None
    peers = [
        other.measurements
        for other in trials
        if other.id != trial.id
        and other.measurements
        and (
            other.state in ("succeeded", "stopped") or (other.state == "running" and other.measurements[-1][0] >= step)
        )
    ]
    values = [seen for curve in peers if (seen := _value_at(curve, step)) is not None]
    ahead = sum(sign * seen > sign * value for seen in values)
    kept = max(1.0, (len(values) + 1) * min(0.5, _KEPT_TIMES_PROGRESS / progress))
    if len(values) < _LEAST_PEERS or ahead < kept:
        return None
    return f"was behind {ahead} of {len(values)} other trials at step {step}"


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
    return min(hopeful, best - 1e-9 * max(1.0, abs(best)))
