"""The store of one steered job, which any machine may supervise. Its record is in the bucket, with a copy here."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from submit_trainer.runtime.reports import Report
from submitter import clock
from submitter.errors import SubmitError
from submitter.google.calls import ServiceError, patiently
from submitter.history import bucket_lease, copies
from submitter.history.batches import Batches
from submitter.history.bucket_lease import BucketLease
from submitter.history.bucket_record import BucketRecord
from submitter.history.store import JobStore, Lease, Store
from submitter.job.state import Run, Trial

T = TypeVar("T")
_HOLDER_FILE = "holder"
_PATIENCE_MINUTES = 1  # for the steps that cannot do without the bucket
_SECONDS_AFTER_A_FAILURE = 10
_STALE_SECONDS = 60


def _holder_of(folder: Path) -> int:
    """This machine's number in the job's lease. A lease that has it, while the file lock is free, has no holder."""
    with contextlib.suppress(OSError, ValueError):
        return int((folder / _HOLDER_FILE).read_text())
    holder = bucket_lease.new_holder()
    with contextlib.suppress(OSError):  # the next process here then waits for the lease to run out
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _HOLDER_FILE).write_text(str(holder))
    return holder


class _WrittenThrough:
    """The copy is never ahead of the bucket."""

    def __init__(self, bucket: BucketRecord, local: Store) -> None:
        self._bucket, self._local = bucket, local

    def reports(self, run_id: str, trial: int, attempt: int) -> list[Report]:
        return self._bucket.reports(run_id, trial, attempt)

    def is_cancel_requested(self, run_id: str) -> bool:
        return self._bucket.is_cancel_requested(run_id)

    def save(self, run: Run, *trials: Trial, reports: Mapping[int, Sequence[Report]] | None = None) -> None:
        self._bucket.save(run, *trials, reports=reports)
        self._local.save(run, *trials, reports=reports)


class _BothLeases:
    def __init__(self, here: Lease, shared: BucketLease, before_leaving: Callable[[], None]) -> None:
        self._here, self._shared, self._before_leaving = here, shared, before_leaving

    @property
    def descriptors(self) -> Sequence[int]:
        return self._here.descriptors

    def release(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._here.release)
            cleanup.callback(self._shared.release)
            self._before_leaving()

    def hand_over(self) -> None:
        self._before_leaving()
        self._shared.hand_over()
        self._here.hand_over()


class SharedRecord(JobStore):
    def __init__(
        self,
        local: Store,
        bucket: BucketRecord,
        hurried: BucketRecord,
        checked: Callable[[Run], Run],
        note: Callable[[str], None],
    ) -> None:
        """`hurried` is the same bucket, tried once and briefly, for what must not hold a cancel up."""
        self._checked = checked
        self._local, self._bucket, self._hurried, self._note = local, bucket, hurried, note
        self._batches: Batches | None = None  # while it holds the lease
        self._steps: dict[int | None, object] = {}  # the state last saved, by trial; None is the run itself
        self._is_cancel_owed = self._has_warned = self._has_waited = False
        self._next_look = 0.0

    def _patiently(self, call: Callable[[], T]) -> T:
        return patiently(call, self._note, _PATIENCE_MINUTES, pause=5)

    def _pull(self, run_id: str) -> Run | None:
        stored = self._bucket.look_for(run_id)
        return stored and copies.keep(self._local, self._checked(stored))

    def get(self, run_id: str) -> Run:
        if self._batches:
            self._batches.write_all()
        own = self._local.get(run_id)
        if own.finished or self._local.is_leased(run_id):
            return own
        try:
            self._pass_on_a_cancel(run_id)
            return self._pull(run_id) or own
        except ServiceError as error:
            if not self._has_warned:
                self._note(f"Warning: {run_id} is shown as last seen: {error}")
            self._has_warned = True
            return own

    # Writing

    def _is_a_step(self, run: Run, trials: Sequence[Trial]) -> bool:
        """Whether more has changed than a running trial's figures, which can wait for a few seconds."""
        now: dict[int | None, object] = {None: (run.state, run.reason, run.place)}
        now |= {trial.id: (trial.attempt, trial.latest.state, trial.latest.is_leaving) for trial in trials}
        is_step = any(self._steps.get(key) != step for key, step in now.items())
        self._steps |= now
        return is_step

    def save(self, run: Run, *trials: Trial, reports: Mapping[int, Sequence[Report]] | None = None) -> None:
        """Running trials are followed through an outage. Nothing starts meanwhile, as that takes `confirm`."""
        assert self._batches, "only the lease's holder writes"
        self._batches.save(run, *trials, reports=reports)
        if run.state == "running":
            self._batches.write(is_awaited=self._is_a_step(run, trials))
        else:
            self._patiently(self._batches.write_all)

    def confirm(self, run_id: str) -> None:
        """Raises unless all that was saved is in the bucket, and nobody else has written there since."""
        assert self._batches
        self._batches.write_all()
        while True:
            asked = clock.now()
            self._bucket.confirm(run_id)
            if clock.now() < asked + _STALE_SECONDS:  # or this process has slept, and the answer is old
                return

    def reports(self, run_id: str, trial: int, attempt: int) -> list[Report]:
        return self._patiently(lambda: self._bucket.reports(run_id, trial, attempt))

    # The lease

    def _await_the_shared_lease(self, run_id: str) -> BucketLease | None:
        """None once another machine is seen to renew it. The lease of one that has died is waited out."""
        holder, seen_generation = _holder_of(self._local.folder(run_id)), None
        while (lease := self._patiently(lambda: self._bucket.acquire(run_id, holder))) is None:
            generation = self._patiently(lambda: self._bucket.terms(run_id)).generation
            if seen_generation not in (None, generation):
                return None
            if not self._has_waited:
                most = bucket_lease.SECONDS
                self._note(f"Another machine has been running it. Waiting up to {most} s to see if it still does.")
            seen_generation, self._has_waited = generation, True
            clock.sleep(2)
        return lease

    def _with_the_shared_lease(self, run_id: str, here: Lease) -> Lease | None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(here.release)
            if (shared := self._await_the_shared_lease(run_id)) is None:
                return None
            cleanup.callback(shared.release)
            own = self._local.look_for(run_id)
            if own and not self._patiently(lambda: self._pull(run_id)):  # a rule of the bucket may have removed it
                self._bucket.save(own, *own.trials)
            cleanup.pop_all()
        self._batches, self._steps = Batches(_WrittenThrough(self._bucket, self._local), self._note), {}
        return _BothLeases(here, shared, self._write_what_is_left)

    def _write_what_is_left(self) -> None:
        batches, self._batches = self._batches, None
        with contextlib.suppress(SubmitError):  # the next supervisor finds it all out again
            if batches:
                batches.write_all()

    def acquire(self, run_id: str) -> Lease | None:
        here = self._local.acquire(run_id)
        return here and self._with_the_shared_lease(run_id, here)

    def take_over(self, run_id: str, descriptors: Sequence[int]) -> Lease:
        if lease := self._with_the_shared_lease(run_id, self._local.take_over(run_id, descriptors)):
            return lease
        raise SubmitError(f"another machine has taken the lease of {run_id}.")

    def is_leased(self, run_id: str) -> bool:
        if self._local.is_leased(run_id):
            return True
        if self._local.get(run_id).finished:
            return False
        try:
            terms = self._bucket.terms(run_id)
        except ServiceError:  # which `get` tells of
            return False
        return terms.is_running and terms.holder != _holder_of(self._local.folder(run_id))

    # Cancelling

    def _pass_on_a_cancel(self, run_id: str) -> None:
        if self._is_cancel_owed:
            self._hurried.request_cancel(run_id)
            self._is_cancel_owed = False

    @property
    def is_cancel_owed(self) -> bool:
        """Whether one that was asked for has yet to reach the bucket."""
        return self._is_cancel_owed

    def request_cancel(self, run_id: str) -> None:
        self._is_cancel_owed = True
        with contextlib.suppress(ServiceError):  # it is tried again once the machines have been told
            self._pass_on_a_cancel(run_id)
        self._local.request_cancel(run_id)

    def clear_cancel(self, run_id: str) -> None:
        self._bucket.clear_cancel(run_id)
        self._local.clear_cancel(run_id)

    def is_cancel_requested(self, run_id: str) -> bool:
        """The loop asks in every round, so this is also when saves that were held back are written."""
        if self._batches:
            self._batches.write(is_awaited=False)
        if self._local.is_cancel_requested(run_id):
            return True
        try:
            return clock.now() >= self._next_look and self._hurried.is_cancel_requested(run_id)
        except ServiceError:
            self._next_look = clock.now() + _SECONDS_AFTER_A_FAILURE
            return False
