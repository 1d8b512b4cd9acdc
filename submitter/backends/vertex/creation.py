"""Creates a job that Vertex then runs by itself. A refusal made no job, so one that should soon pass is waited out."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from submitter import clock
from submitter.backends.vertex import quotas
from submitter.errors import SubmitError
from submitter.google import jobs
from submitter.google.calls import ServiceError
from submitter.google.clients import Google
from submitter.google.refusals import Cause
from submitter.job.model import Job
from submitter.job.wire import Body

_RETRY_SECONDS = 30


class Refused(SubmitError):
    """No job was made."""


class NoQuota(Refused):
    """Another placement may have some."""

    def __init__(self, reason: str, refusal: str) -> None:
        super().__init__(reason)
        self.refusal = refusal  # without the advice


def create(
    google: Google,
    job: Job,
    body: Body,
    labels: Mapping[str, str],
    secrets: Collection[str],
    note: Callable[[str], None],
    record: Callable[[str | None], None] = lambda refusal: None,
) -> Any:
    """`record` is called with None before each try, and with the reason after each refusal but NoQuota."""
    deadline, has_said = clock.now() + jobs.AGENT_SECONDS, False
    while True:
        record(None)
        try:
            return jobs.create(google, body, labels, secrets, note)
        except ServiceError as error:
            reason = f"{error}\n{quotas.advice(job, str(error))}" if error.status == 429 else str(error)
            if quotas.is_lacking(error):  # the caller records it, as the job may not be over
                raise NoQuota(reason, str(error)) from error
            record(reason)
            never_arrived = error.status is None
            if not (error.cause is Cause.SERVICE_AGENT or never_arrived) or clock.now() > deadline:
                raise Refused(reason) from error
            if not has_said:
                note(f"{error}\nNo job was made. Trying again for up to {jobs.AGENT_SECONDS // 60} minutes.")
            has_said = True
        clock.sleep(_RETRY_SECONDS)
