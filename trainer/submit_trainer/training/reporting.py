"""What the trainer tells the outside while it works: the metric and its pace."""

import math
import os
import time
from collections.abc import Mapping
from typing import Any

import hypertune

from submit_trainer.runtime import environment
from submit_trainer.runtime.errors import InputError, TrainerError
from submit_trainer.runtime.hypertune_format import RESERVED_TAGS
from submit_trainer.runtime.structured import emit
from submit_trainer.training import metrics
from submit_trainer.training.flags import Options

_DEFAULT_TAG = "training/hptuning/metric"  # hypertune's


def _open_tuner(*, is_awaited: bool) -> Any | None:
    """A metric file that cannot be written stops a trial, whose result it is, and no other run."""
    # hypertune fails on an empty value or a bare file name.
    if path := os.environ.pop(environment.VERTEX_METRIC_FILE, ""):
        os.environ[environment.VERTEX_METRIC_FILE] = os.path.abspath(path)
    try:
        tuner = hypertune.HyperTune()
        open(tuner.metric_path, "a").close()
    except OSError as error:
        if is_awaited:
            raise TrainerError(f"cannot write hypertune's metric file: {error}") from error
        print(f"Warning: the metric is only printed, as hypertune's file cannot be written: {error}")
        return None
    return tuner


def awaited_tag() -> str | None:
    """The one that a search is waiting for."""
    tag = os.environ.get(environment.VERTEX_METRIC_TAG, "").strip()
    return None if tag == _DEFAULT_TAG and not environment.trial() else tag or None


def tag_for(options: Options, metric: str) -> str:
    awaited = awaited_tag()
    usual = options.metric or (metrics.RMSE_TAG if metric == "rmse" else metrics.ACCURACY_TAG)
    return options.metric_tag or (awaited if awaited and metrics.measured_by(awaited) == metric else usual)


class Metric:
    def __init__(self, tag: str) -> None:
        expected = awaited_tag()
        if expected and expected != tag:
            goal = metrics.goal(metrics.measured_by(tag) or "accuracy")
            rename = "" if metrics.measured_by(expected) else f" Or pass --metric-tag={expected}."
            raise InputError(
                f"the job waits for the metric {expected!r}, but the trainer reports {tag!r}. "
                f"Set `metric: {tag}` and `goal: {goal}`.{rename}"
            )
        if tag in RESERVED_TAGS:
            raise InputError(f"--metric-tag cannot be {tag!r}: hypertune uses that name itself.")
        self.tag = tag
        self._has_reported = False
        self._tuner = _open_tuner(is_awaited=bool(expected or environment.trial()))

    def report(self, step: int, value: float) -> None:
        if not math.isfinite(value):
            raise TrainerError(f"training diverged: {self.tag} is {value} at step {step}. Lower --hpo-lr.")
        if self._tuner:
            self._tuner.report_hyperparameter_tuning_metric(self.tag, value, global_step=step)
        self._has_reported = True
        print(f"step {step}: {self.tag} = {value:.5f}", flush=True)

    def report_last(self, step: int, value: float, others: Mapping[str, float]) -> None:
        """Reports the other scores too. The metric must be the first name ever heard: a single run follows that one."""
        is_first = not self._has_reported
        if is_first:
            self.report(step, value)
        for name, other in others.items():
            if self._tuner and name != self.tag:
                self._tuner.report_hyperparameter_tuning_metric(name, other, global_step=step)
        if not is_first:
            self.report(step, value)

    def meets_target(self, value: float) -> bool:
        """A recurring job trains only until its metric is good enough."""
        try:
            return value >= float(os.environ[environment.TARGET])
        except (KeyError, ValueError):
            return False


class Pace:
    """Prints seconds per step and the time remaining: soon, then less and less often."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._first: tuple[int, float] | None = None
        self._due = 0.0

    def done(self, step: int) -> None:
        now = time.monotonic()
        if self._first is None:  # the first step pays for warm-up, so timing starts after it
            self._first = (step, now)
            return
        first_step, start = self._first
        if step <= first_step or (now < self._due and step < self._total):
            return
        self._due = now + min(60, max(2, (now - start) / 4))
        seconds = (now - start) / (step - first_step)
        emit(
            f"step {step} of {self._total}: {seconds:.3g} s a step, {seconds * (self._total - step):.0f} s remaining",
            pace={"step": step, "total": self._total, "seconds_per_step": seconds},
        )
