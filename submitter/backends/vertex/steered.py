"""Our loop in charge of Vertex's machines."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from submitter.backends.supervised import SupervisedBackend
from submitter.backends.vertex import preparation, reopening
from submitter.backends.vertex.base import VertexBackend
from submitter.backends.vertex.custom_jobs import CustomJobRunner
from submitter.errors import SubmitError
from submitter.google import jobs, logs
from submitter.history.store import Store
from submitter.job.log_line import LogLine
from submitter.job.state import Run
from submitter.job.wire import RUN_LABEL
from submitter.listener import Listener
from submitter.search.runner import Runner

_CANCELS_AT_ONCE = 8


class SteeredBackend(VertexBackend, SupervisedBackend):
    trials_outlive_supervisor = True
    can_limit_power = False
    halt_after = 0  # a supervisor sleeps between polls, and may be waiting for a service that is down
    stuck_after = 300

    def __init__(self, store: Store, listener: Listener) -> None:
        VertexBackend.__init__(self, store, listener)
        SupervisedBackend.__init__(self, store, listener)

    def prepared(self, draft: Run) -> Run:
        preparation.check_image(draft.job, self._listener)
        return preparation.prepared(draft, self.connect(draft), self._store, self._listener)

    def prepared_again(self, before: Run, longer: Run) -> Run:
        return reopening.prepared(before, longer, self.connect(longer), self._store, self._listener)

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
        return logs.Sources(run.tuning_jobs | run.trial_jobs, ended)

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]:
        follower = logs.Follower(self.connect(run), run.created, self._listener.note)
        return follower.lines(lambda: self._sources(run), follow=follow)
