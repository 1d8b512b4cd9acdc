"""Gathers the loop's saves, so that a round of it costs one write to the bucket and an outage does not stop it."""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from submit_trainer.runtime.reports import Report
from submitter import clock
from submitter.google.calls import ServiceError, patiently
from submitter.history.store import LoopStore
from submitter.job.state import Run, Trial

OUTAGE_MINUTES = 20  # for which Cloud Storage is waited for. The machines are paid for meanwhile
_PROGRESS_SECONDS = 5  # between writes that nothing waits for
_CANCEL_SECONDS = 10
_RETRY_SECONDS = 3


@dataclass
class _Batch:
    run: Run
    trials: dict[int, Trial] = field(default_factory=dict)
    reports: dict[int, list[Report]] = field(default_factory=dict)
    was_tried: bool = False  # it may have been written, so it must be tried again just as it is

    def takes(self, trials: Sequence[Trial]) -> bool:
        """Reports go to a trial's latest attempt, so those of two attempts cannot go together."""
        is_retry = any(self.trials[t.id].attempt != t.attempt for t in trials if self.reports.get(t.id))
        return not self.was_tried and not is_retry


def _as_it_is_now(trial: Trial) -> Trial:
    kept = copy.copy(trial)
    kept.attempts = list(trial.attempts)  # the one part that the loop changes in place
    return kept


class Batches:
    """Whoever acts on a save must first see `write` return True."""

    def __init__(self, store: LoopStore, note: Callable[[str], None]) -> None:
        self._store, self._note = store, note
        self._waiting: deque[_Batch] = deque()
        self._is_urgent = self._is_cancelled = False
        self._written_at = self._asked_at = self._next_try = 0.0
        self._failing_since: float | None = None

    def save(self, run: Run, *trials: Trial, reports: Mapping[int, Sequence[Report]] | None = None) -> None:
        if not self._waiting or not self._waiting[-1].takes(trials):
            self._waiting.append(_Batch(run))
        batch = self._waiting[-1]
        batch.run = copy.copy(run)
        for trial in trials:
            batch.trials[trial.id] = _as_it_is_now(trial)
            batch.reports.setdefault(trial.id, []).extend((reports or {}).get(trial.id, ()))
        self._is_urgent |= any(trial.state != "running" for trial in trials)

    def reports(self, run_id: str, trial: int, attempt: int) -> list[Report]:
        return patiently(lambda: self._store.reports(run_id, trial, attempt), self._note, OUTAGE_MINUTES, pause=5)

    def is_cancel_requested(self, run_id: str) -> bool:
        if not self._is_cancelled and not self._failing_since and clock.now() >= self._asked_at + _CANCEL_SECONDS:
            try:
                self._is_cancelled = self._store.is_cancel_requested(run_id)
            except ServiceError as error:  # `cancel` also ends the CustomJob, so this look can be missed
                if not error.is_passing:
                    raise
            self._asked_at = clock.now()
        return self._is_cancelled

    def write_all(self) -> None:
        while self._waiting:
            batch = self._waiting[0]
            batch.was_tried = True
            self._store.save(batch.run, *batch.trials.values(), reports=batch.reports)
            self._waiting.popleft()
        self._written_at, self._is_urgent = clock.now(), False

    def _after_failure(self, error: ServiceError) -> None:
        now = clock.now()
        if not error.is_passing or now > (self._failing_since or now) + 60 * OUTAGE_MINUTES:
            raise error
        if not self._failing_since:
            self._note(f"Running trials go on, and no more start until the record can be written: {error}")
        self._failing_since, self._next_try = self._failing_since or now, now + _RETRY_SECONDS

    def write(self, *, is_awaited: bool) -> bool:
        """If it is time to. Returns whether all that was saved is in the bucket."""
        is_due = is_awaited or self._is_urgent or clock.now() >= self._written_at + _PROGRESS_SECONDS
        if self._waiting and is_due and clock.now() >= self._next_try:
            try:
                self.write_all()
            except ServiceError as error:
                self._after_failure(error)
            else:
                if self._failing_since:
                    self._note("The record can be written again.")
                self._failing_since = None
        return not self._waiting
