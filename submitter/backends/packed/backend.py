"""The submitter's side of a packed job. The record is in the bucket, and the one on this machine is a copy of it."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from submit_trainer.runtime.environment import PACKED_FLAG
from submitter import clock
from submitter.backends.packed import account
from submitter.backends.vertex import creation, preparation, reopening
from submitter.backends.vertex.base import VertexBackend
from submitter.backends.vertex.waiting import Waits
from submitter.errors import InputError, SubmitError
from submitter.formats import prices
from submitter.formats.request import render_packed, rental_labels
from submitter.google import jobs, logs
from submitter.google.calls import ATTEMPTS, ServiceError, patiently
from submitter.google.clients import Google
from submitter.google.versioned import Versioned
from submitter.history import bucket_lease
from submitter.history.bucket_record import BucketRecord
from submitter.history.store import Lease, Store
from submitter.job import cost, packing, remainder
from submitter.job.arguments import flag_value
from submitter.job.log_line import LogLine
from submitter.job.packing import Assignment
from submitter.job.state import Rental, Run
from submitter.job.wire import RUN_LABEL
from submitter.listener import Listener
from submitter.safe_text import masked, present_secrets

_CANCEL_WAIT = 20
_LEAVING_SECONDS = 180


def _assignment(run: Run) -> Assignment:
    return Assignment.of(run.id, run.output, len(run.rentals))


def _next_rental(run: Run) -> Rental:
    job, trials, now = remainder.job_left(run), remainder.trials_left(run), clock.now()
    spent = run.spend_usd(now) if run.rentals or run.managed_trials else 0.0
    timeout = packing.job_timeout(job, cost.rate(job, prices.load()), trials=trials, spent_usd=spent or 0.0)
    return Rental(packing.machines(job), timeout, now, is_cut_by_budget=timeout < packing.needed_seconds(job, trials))


def _as_recorded(bucket: BucketRecord, expected: Assignment) -> Run:
    """Whoever can write in the bucket wrote it, so it must not turn into a job of another kind, or in another place."""
    run = bucket.get(expected.run_id)
    if run.backend != "vertex" or not run.job.packed or not run.rentals or _assignment(run).root != expected.root:
        raise SubmitError(f"{expected.record} is not the record of a packed job that is kept there.")
    return run


class PackedBackend(VertexBackend):
    def __init__(self, store: Store, listener: Listener) -> None:
        super().__init__(store, listener)
        self._buckets: dict[str, BucketRecord] = {}
        self._waits: dict[str, Waits] = {}

    def _new_bucket(self, run: Run, attempts: int = ATTEMPTS) -> BucketRecord:
        return BucketRecord(Versioned(self.connect(run), attempts), _assignment(run).root, self._store.home)

    def _recorded(self, run: Run) -> Run:
        if run.id not in self._buckets:
            self._buckets[run.id] = self._new_bucket(run)
        return _as_recorded(self._buckets[run.id], _assignment(run))

    def _keep_a_copy(self, run: Run, before: Run | None = None) -> Run:
        old = {trial.id: trial for trial in before.trials} if before else {}
        if run != before:
            self._store.save(run, *(trial for trial in run.trials if trial != old.get(trial.id)))
        return run

    # Starting a CustomJob

    def _create(self, run: Run, bucket: BucketRecord) -> Run:
        """For the run's latest rental, which is in the bucket already."""
        google, resolved = self.connect(run), replace(preparation.resolved(run), timeout=run.rentals[-1].timeout)
        body = render_packed(run.job, resolved, _assignment(run), run.rentals[-1].machines)
        labels = rental_labels(run.id, len(run.rentals))
        self._keep_a_copy(run)
        try:
            remote = creation.create(google, run.job, body, labels, resolved.secrets.values(), self._listener.note)
        except creation.Refused as refusal:
            run.reason, run.rentals[-1] = str(refusal), replace(run.rentals[-1], is_settled=True)
            run.state, run.ended = ("interrupted", None) if run.rentals[1:] or run.trials else ("failed", clock.now())
            self._keep_a_copy(run)
            with contextlib.suppress(SubmitError):
                bucket.save(run)
            raise
        except jobs.OutcomeUnknown as error:
            doubt = "Vertex may have created the job all the same, so it was not sent again."
            raise SubmitError(f"{error}\n{doubt} `submit status {run.id}` shows it if it appears.") from error
        account.correct(run, remote, clock.now(), is_cancelled=False)
        return self._keep_a_copy(run)

    def _with_its_lessons(self, run: Run) -> Run:
        from submitter.search.lessons import earlier_costs

        for earlier in self._store.named(run.name):  # which may have ended since this machine last looked
            if earlier.rentals and not earlier.finished:
                try:
                    self.refresh(earlier)
                except SubmitError as error:
                    self._listener.note(f"Warning: this run learns nothing from {earlier.id}: {error}")
        return replace(run, earlier_costs=earlier_costs(run, self._store))

    def submit(self, draft: Run) -> Run:
        preparation.check_image(draft.job, self._listener)
        run = preparation.prepared(draft, self.connect(draft), self._store, self._listener)
        run = self._with_its_lessons(run) if run.job.recurring else run
        run.rentals.append(_next_rental(run))
        _ = self.connect(run).jobs  # a failure to make the client must not leave a job in doubt
        (bucket := self._new_bucket(run)).save(run)
        return self._create(run, bucket)

    def _await_lease(self, run: Run, bucket: BucketRecord) -> Lease:
        deadline = clock.now() + 2 * bucket_lease.SECONDS
        while (lease := bucket.acquire(run.id)) is None:
            if clock.now() > deadline:
                raise SubmitError(f"another process holds {run.id}. `submit status` shows whether it runs again.")
            clock.sleep(2)
        return lease

    def _resume(self, seen: Run) -> Run:
        if seen.unknown_keys:
            raise InputError(f"{seen.id} uses {seen.unknown_keys[0]}, which a later version of submit added. Upgrade.")
        preparation.resolved(seen)  # its secrets must be in this shell
        _next_rental(seen)  # and there must be some budget left
        bucket = self._new_bucket(seen)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._await_lease(seen, bucket).release)
            run = _as_recorded(bucket, _assignment(seen))
            if run.finished or len(run.rentals) != len(seen.rentals):  # somebody else was quicker
                return self.refresh(seen)
            run.rentals = [*seen.rentals, _next_rental(seen)]
            run.state, run.reason = "submitting", None
            bucket.save(run)
        price = f", at ${run.hourly_usd:,.2f} an hour each" if run.hourly_usd else ""
        self._listener.note(f"Carrying on in a new CustomJob, on {run.rentals[-1].machines} machine(s){price}.")
        return self._create(run, bucket)

    def _settled(self, run: Run) -> Run:
        """A job ends a little before its machines go, and only then is their cost known."""
        deadline, pauses = clock.now() + _LEAVING_SECONDS, clock.lengthening(0.5, 10)
        while run.finished and run.rentals[-1].handle and not run.rentals[-1].is_settled:
            if clock.now() > deadline:
                raise SubmitError(f"the machines of {run.id} have not yet gone. Try again in a few minutes.")
            clock.sleep(next(pauses))
            run = self.refresh(run)
        return run

    def reopen(self, before: Run, longer: Run) -> Run:
        longer = replace(longer, rentals=self._settled(before).rentals if before.rentals else [])
        run = reopening.prepared(before, longer, self.connect(longer), self._store, self._listener)
        run.rentals, run.state = [*run.rentals, _next_rental(run)], "submitting"
        _ = self.connect(run).jobs  # a failure to make the client must not leave a job in doubt
        bucket = self._new_bucket(run)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._await_lease(run, bucket).release)
            stored = bucket.look_for(run.id)
            if stored and len(stored.rentals) != len(before.rentals) and (before.rentals or stored.rentals[0].handle):
                self._keep_a_copy(_as_recorded(bucket, _assignment(run)))
                raise SubmitError(
                    f"{run.id} was carried on from elsewhere, so nothing was changed. See `submit status`."
                )
            bucket.clear_cancel(run.id)
            bucket.save(run, *run.trials)  # a cancel may have ended some without the loop's knowing
        return self._create(run, bucket)

    # Looking at it

    def _custom_job(self, run: Run, known: Run) -> Any | None:
        """Of the latest rental. Until the primary writes its name in the record, the copy may know more."""
        google, number = self.connect(run), len(run.rentals)
        labels, rentals = rental_labels(run.id, number), (*known.rentals[number - 1 : number], run.rentals[-1])
        handle = next(filter(None, (rental.handle for rental in rentals)), None)
        remote = handle and jobs.peek(google, handle)
        if remote and all(remote.labels.get(key) == value for key, value in labels.items()):
            return remote
        run.rentals[-1] = replace(run.rentals[-1], handle=handle)
        listed = next(iter(jobs.labelled(google, jobs.CUSTOM, labels)), None)
        return listed or (jobs.get(google, handle) if handle and not remote else None)

    def refresh(self, run: Run, *, usage: bool = False) -> Run:
        if run.finished and run.rentals[-1].is_settled:
            return run
        known, run = run, self._recorded(run)
        remote, is_cancelled = self._custom_job(run, known), False
        if not run.finished and (remote is None or jobs.has_ended(remote)):
            again = self._recorded(run)  # it may have had its last word since
            if len(again.rentals) != len(run.rentals):
                return self.refresh(known)
            run = again if remote else replace(again, rentals=run.rentals)
            is_cancelled = self._buckets[run.id].is_cancel_requested(run.id)
        account.correct(run, remote, clock.now(), is_cancelled=is_cancelled)
        run.reason = run.reason and masked(run.reason, present_secrets(run.job.secret_env))
        if usage and remote and not run.finished and jobs.is_waiting(remote):
            run.reason = self._waits.setdefault(run.id, Waits(self.connect(run))).explain(remote, run.created)
        return self._keep_a_copy(run, known)

    def adopt(self, remote: Any, google: Google) -> Run:
        """Keep a copy of a job that was submitted elsewhere, given any of its CustomJobs."""
        arguments = remote.job_spec.worker_pool_specs[0].container_spec.args
        assignment = Assignment.from_text(flag_value(list(arguments), PACKED_FLAG) or "")
        run = _as_recorded(BucketRecord(Versioned(google), assignment.root, self._store.home), assignment)
        own = next((each for each in self._store.newest() if each.id == run.id), None)
        if own and (not own.rentals or own.output != run.output):
            raise InputError(f"{remote.name} claims to be {run.id}, which is another job here.")
        return self.refresh(self._keep_a_copy(run))

    def detach(self, run: Run) -> Run:
        run = patiently(lambda: self.refresh(run), self._listener.note)
        return self._resume(run) if run.state == "interrupted" else run

    def follow(self, run: Run) -> Run:
        run = self.detach(run)
        for pause in clock.lengthening(0.5, 10):
            self._listener.update(run)
            if run.finished or run.state == "interrupted":
                break
            clock.sleep(pause)
            run = patiently(functools.partial(self.refresh, run, usage=True), self._listener.note)
        return run

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]:
        def look() -> logs.Sources:
            nonlocal run
            try:
                run = self.refresh(run)
            except ServiceError as error:  # the log may be all that can be read
                if not error.is_passing:
                    raise
            numbers = [rental.handle.rpartition("/")[2] for rental in run.rentals if rental.handle]
            is_over, ended = run.finished or run.state == "interrupted", run.rentals[-1].ended or run.ended or 0.0
            return logs.Sources(run.tuning_jobs | dict.fromkeys(numbers), ended if is_over else None)

        return logs.Follower(self.connect(run), run.created, self._listener.note).lines(look, follow=follow)

    def _halt(self, run: Run) -> bool:
        """Returns whether every CustomJob of the run was ending already."""
        google = self.connect(run)
        listed = {remote.name: remote for remote in jobs.labelled(google, jobs.CUSTOM, {RUN_LABEL: run.id})}
        if (handle := run.rentals[-1].handle) and handle not in listed:  # a new one may not be listed yet
            listed[handle] = jobs.get(google, handle)
        ours = (each for each in listed.values() if each and each.labels.get(RUN_LABEL) == run.id)
        running = [remote.name for remote in ours if not jobs.is_ending(remote)]
        for name in running:
            jobs.cancel(google, name)
        return not running

    def cancel(self, run: Run) -> Run:
        told = ""
        try:
            self._halt(run)
            told = "Vertex was told to stop the machines, but "
        finally:  # the loop heeds this too, should Vertex not have been reached
            try:
                self._new_bucket(run, attempts=2).request_cancel(run.id)
            except SubmitError as error:
                self._listener.note(f"Warning: {told}the cancel could not be noted in the bucket: {error}")
        deadline = clock.now() + _CANCEL_WAIT
        for pause in clock.lengthening(0.3, 5):
            is_heard = self._halt(run)
            try:
                run = self.refresh(run)
            except ServiceError as error:
                raise SubmitError(f"Its machines were told to stop, but its record is out of reach: {error}") from error
            if run.finished or clock.now() > deadline:
                break
            clock.sleep(pause)
        if not is_heard and not run.finished:
            raise SubmitError(f"Vertex does not show {run.id} as being cancelled, so it may still run. Try again.")
        return run
