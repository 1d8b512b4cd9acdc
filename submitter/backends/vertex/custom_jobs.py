"""The runner of a steered job: each attempt is a CustomJob of its own."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from submit_trainer.runtime.progress import UPLOAD_FAILED
from submitter import clock
from submitter.backends.vertex import billing, endings, preparation, quotas
from submitter.backends.vertex.uploads import Upload, UploadReader
from submitter.backends.vertex.waiting import Waits
from submitter.formats.request import attempt_labels, render_attempt
from submitter.google import buckets, jobs
from submitter.google.calls import ServiceError
from submitter.google.clients import Google
from submitter.google.refusals import Cause
from submitter.job.cost import in_steps
from submitter.job.launch import Paths, paths
from submitter.job.state import Run
from submitter.job.wire import RUN_LABEL, TRIAL_LABEL
from submitter.safe_text import masked, present_secrets
from submitter.search.runner import (
    Blocked,
    Busy,
    Exit,
    Key,
    Outcome,
    Progress,
    Refused,
    Started,
    Stray,
    Task,
    Unconfirmed,
    Unreachable,
)

_OUTAGE_SECONDS = 1800  # how long a passing fault is waited out
_APPEARING_SECONDS = 2 * jobs.LISTING_SECONDS  # how long a new job is given to show, before it counts as never made
_LONG_AGO = 3600
_USUAL_WAIT = 60  # a shorter wait for a machine is not worth a word


def _unreachable(error: ServiceError, *, has_machine: bool = True) -> Unreachable:
    return Unreachable(str(error), _OUTAGE_SECONDS if error.is_passing else 0, has_machine=has_machine)


def _key_of(remote: Any) -> Key | None:
    found = re.fullmatch(r"(\d+)-(\d+)", remote.labels.get(TRIAL_LABEL, ""))
    return (int(found[1]), int(found[2])) if found else None


@dataclasses.dataclass
class _Followed:
    handle: str
    started: float
    uploads: UploadReader
    seen_ended: float | None = None  # when it was first seen to have ended


class CustomJobRunner:
    slots = 10_000

    def __init__(self, run: Run, google: Google, note: Callable[[str], None]) -> None:
        self._job, self._run_id, self._output = run.job, run.id, run.output
        self._resolve = functools.partial(preparation.resolved, run)  # it reads secrets, which only a start needs
        self._google = google
        self._note = note
        self._has_created = bool(run.trial_jobs)
        self._followed: dict[Key, _Followed] = {}
        self._doubted: dict[Key, float] = {}
        self._pauses = clock.lengthening(0.5, 10)
        self._waits = Waits(google)

    def _paths(self, task: Task) -> Paths:
        return paths(self._job, self._output, self._run_id, task)

    def prepare(self, task: Task) -> None:
        if task.number == 1:
            return
        try:
            for folder, aside in self._paths(task).set_aside(task.number - 1).items():
                buckets.move(self._google, folder, aside)
        except ServiceError as error:
            if error.is_passing:
                raise Busy(str(error)) from error
            self._note(f"Warning: trial {task.trial} may inherit files from its last attempt: {error}")

    def _follow(self, task: Task, handle: str) -> Started:
        where = self._paths(task)
        uploads = UploadReader(self._google, where.progress)
        self._followed[task.key] = _Followed(handle, task.started or clock.now(), uploads)
        self._has_created = True
        return Started(where.model, handle)

    def start(self, task: Task) -> Started:
        resolved = dataclasses.replace(self._resolve(), timeout=task.timeout)
        body, labels = render_attempt(self._job, resolved, task), attempt_labels(self._run_id, task)
        try:
            remote = jobs.create(self._google, body, labels, resolved.secrets.values(), self._note)
        except jobs.OutcomeUnknown as error:
            raise Unconfirmed(str(error)) from error
        except ServiceError as error:
            raise self._after_refusal(error) from error
        return self._follow(task, remote.name)

    def _after_refusal(self, error: ServiceError) -> Exception:
        if error.cause is Cause.SERVICE_AGENT:
            return Busy(str(error), jobs.AGENT_SECONDS)
        if error.is_passing:
            advice = f" {quotas.advice(self._job, str(error))}" if "custom_model_training" in str(error) else ""
            return Busy(f"{error}{advice}")
        # If a trial of this job was accepted before, then it is the project that has changed.
        return Blocked(str(error)) if self._has_created else Refused(str(error))

    def _listed(self, task: Task) -> Any | None:
        return next(iter(jobs.labelled(self._google, jobs.CUSTOM, attempt_labels(self._run_id, task))), None)

    def _may_yet_appear(self, task: Task) -> bool:
        """Timed from our first doubt, since a supervisor can be suspended between recording a start and sending it."""
        now = clock.now()
        since = self._doubted.setdefault(task.key, now)
        return now < min(since + _APPEARING_SECONDS, (task.started or 0) + _LONG_AGO)

    def find(self, task: Task) -> Started | None:
        if task.handle:
            return self._follow(task, task.handle)
        may_yet_appear = self._may_yet_appear(task)  # asked first, so that the last look comes after the time is up
        try:
            remote = self._listed(task)
        except ServiceError as error:
            raise _unreachable(error) from error
        if remote is None and may_yet_appear:
            raise Unconfirmed(f"waiting to see whether Vertex created trial {task.trial}.")
        return None if remote is None else self._follow(task, remote.name)

    def _exit(self, task: Task, remote: Any, followed: _Followed) -> Exit | None:
        if not jobs.has_ended(remote):
            return None
        now, state = clock.now(), jobs.state_of(remote)
        followed.seen_ended = followed.seen_ended or now
        billed = billing.seconds_of(remote, followed.seen_ended)
        if endings.awaits_cause(remote, now, followed.seen_ended):
            # The cause decides whether it gets another attempt. One that is being stopped will get none anyway.
            return Exit("halted", endings.NO_CAUSE, billed_seconds=billed) if task.is_stopping else None
        if state == "SUCCEEDED":
            return Exit("succeeded", billed_seconds=billed)
        if state == "CANCELLED" and (task.is_stopping or not endings.timed_out(remote)):
            return Exit("halted", "was cancelled on Vertex.", billed_seconds=billed)
        if endings.timed_out(remote):
            return Exit("failed", endings.timeout_reason(self._job, endings.timeout_of(remote)), billed_seconds=billed)
        if f"status of {UPLOAD_FAILED}." in remote.error.message:
            lost = f"could not store its reports or outputs in {self._output}"
            error = f"trial {task.trial} ran, but {lost}. Its log says why."
            return Exit("blocked", error, billed_seconds=billed)
        cause = masked(endings.failure_reason(self._job, remote), present_secrets(self._job.secret_env))
        outcome: Outcome = "preempted" if endings.lost_its_machine(remote) else "failed"
        return Exit(outcome, f"failed on Vertex: {cause}", billed_seconds=billed)

    def _waiting(self, task: Task, remote: Any) -> str | None:
        if clock.now() < (task.started or 0) + _USUAL_WAIT:
            return None
        since = min(followed.started for followed in self._followed.values())
        numbers = [followed.handle.rpartition("/")[2] for followed in self._followed.values()]
        return self._waits.explain(remote, since, numbers)

    def _read(self, task: Task, handle: str) -> Any | None:
        """None only if neither way of asking finds it: a job that is given up goes on costing."""
        try:
            remote = jobs.get(self._google, handle)
            return self._listed(task) if remote is None else remote
        except ServiceError as error:
            raise _unreachable(error) from error

    def _upload(self, task: Task, remote: Any, followed: _Followed) -> Upload | None:
        is_result = jobs.state_of(remote) == "SUCCEEDED"
        try:
            return None if jobs.state_of(remote) == "QUEUED" else followed.uploads.read(is_expected=is_result)
        except ServiceError as error:
            if is_result or not (task.is_stopping or jobs.has_ended(remote)):
                raise _unreachable(error, has_machine=not is_result) from error
            return None  # its fate does not hang on it

    def poll(self, task: Task) -> Progress:
        followed = self._followed[task.key]
        # The state is read first: once it is final, the upload that follows is the last one.
        remote = self._read(task, followed.handle)
        if remote is None and self._may_yet_appear(task):
            return Progress()
        if remote is None:
            del self._followed[task.key]
            seconds = in_steps(task.started, clock.now())
            return Progress(exit=Exit("halted", "was deleted from Vertex.", billed_seconds=seconds))
        if task.is_stopping and not jobs.is_ending(remote):
            self.stop(task)  # the last request did not arrive
        upload, end = self._upload(task, remote, followed), self._exit(task, remote, followed)
        waiting, usage = self._waiting(task, remote), upload.usage if upload else None
        if end:
            del self._followed[task.key]
        seconds = usage["seconds"] if usage else 0.0
        if upload is None:
            return Progress(exit=end, waiting=waiting)
        end = end and dataclasses.replace(end, silence=upload.silence)
        return Progress(upload.reports, end, usage, seconds=seconds, waiting=waiting, warning=upload.doubt)

    def stop(self, task: Task) -> None:
        """A passing fault is only told, since `poll` asks again for as long as the job shows no sign of ending."""
        self._pauses = clock.lengthening(0.5, 10)
        try:
            jobs.cancel(self._google, str(task.handle))
        except ServiceError as error:
            if not error.is_passing:
                raise
            self._note(f"Still trying: {error}")

    def sweep(self, spared: Collection[Key]) -> list[Stray]:
        strays = []
        try:
            for remote in jobs.labelled(self._google, jobs.CUSTOM, {RUN_LABEL: self._run_id}):
                key = _key_of(remote)
                if key is None or key in spared:
                    continue
                if not jobs.is_ending(remote):
                    jobs.cancel(self._google, remote.name)
                strays.append(Stray(key, remote.name, billing.seconds_of(remote, clock.now())))
        except ServiceError as error:
            self._note(f"Warning: could not look for stray jobs labelled {RUN_LABEL}={self._run_id}: {error}")
        return strays

    def wait(self) -> None:
        clock.sleep(next(self._pauses))

    def close(self) -> None:
        return None
