"""Our loop in charge of Vertex's machines."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from submitter.backends.supervised import SupervisedBackend
from submitter.backends.vertex import preparation
from submitter.backends.vertex.custom_jobs import CustomJobRunner
from submitter.errors import InputError, SubmitError
from submitter.google import buckets, jobs, logs
from submitter.google.clients import Google
from submitter.job.log_line import LogLine
from submitter.job.model import Job
from submitter.job.program import WRAPPER
from submitter.job.state import Run
from submitter.job.wire import RUN_LABEL
from submitter.listener import Listener
from submitter.search.runner import Runner

_CANCELS_AT_ONCE = 8


def check_steerable(job: Job, listener: Listener) -> None:
    pool = job.primary
    if pool.program.uses_wrapper:
        return
    if pool.command or pool.package:
        raise InputError(
            "a steered or recurring job on Vertex needs our image's wrapper to read its metric. Give your "
            "image as `base_image`, or its `dockerfile`; or, for an image that `submit build` pushed, "
            f"start `command` with {WRAPPER}."
        )
    listener.note(f"Assuming that {pool.image} came from `submit build`: no other image can be steered.")


class SteeredBackend(SupervisedBackend):
    trials_outlive_supervisor = True
    can_limit_power = False
    halt_after = 0  # a supervisor sleeps between polls, and may be waiting for a service that is down
    stuck_after = 300

    def connect(self, run: Run) -> Google:
        return preparation.google_for(run)

    def settle(self, job: Job) -> Job:
        return preparation.with_project(job)

    def fingerprint(self, job: Job, uri: str) -> str | None:
        return preparation.fingerprint(job, uri)

    def prepared(self, draft: Run) -> Run:
        check_steerable(draft.job, self._listener)
        return preparation.prepared(draft, self.connect(draft), self._store, self._listener)

    def runner(self, run: Run) -> Runner:
        return CustomJobRunner(run, self.connect(run), self._listener.note)

    def _halt(self, run: Run) -> None:
        google = self.connect(run)

        def cancel_all(names: list[str]) -> None:
            with ThreadPoolExecutor(_CANCELS_AT_ONCE) as pool:
                list(pool.map(lambda name: jobs.cancel_in_a_hurry(google, name), names))

        try:
            _ = google.jobs  # made once, before the threads want it
            cancel_all([trial.handle for trial in run.trials if trial.handle and trial.latest.is_active])
            # The list shows any that the record does not know of, and any request that did not arrive.
            listed = jobs.labelled(google, jobs.CUSTOM, {RUN_LABEL: run.id}, attempts=2)
            cancel_all([remote.name for remote in listed if not jobs.is_ending(remote)])
        except SubmitError as error:
            self._listener.note(f"Warning: not every machine is known to be stopping: {error}")

    def _sources(self, run: Run) -> logs.Sources:
        run = self.refresh(run)
        ended = run.ended
        if run.state == "interrupted":  # no more will start, so the log ends with the trials that are running
            google = self.connect(run)
            remotes = [jobs.get(google, t.handle) for t in run.trials if t.state == "running" and t.handle]
            if all(remote is None or jobs.has_ended(remote) for remote in remotes):
                ends = [*(jobs.moment(r.end_time) for r in remotes if r), *(trial.ended for trial in run.trials)]
                ended = max(filter(None, ends), default=0.0)
        return logs.Sources(run.trial_jobs, ended)

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]:
        follower = logs.Follower(self.connect(run), run.created, self._listener.note)
        return follower.lines(lambda: self._sources(run), follow=follow)

    def download(self, run: Run, location: str, folder: Path) -> None:
        buckets.download(self.connect(run), location, folder)
