"""A store in memory. It keeps the documents that the real one does, and passes the same contract."""

from submitter import SubmitError
from submitter.google.clients import Google
from submitter.google.versioned import Versioned
from submitter.history import documents
from submitter.history.bucket_record import BucketRecord
from tests.fakes.google import BUCKET, PROJECT


def in_the_bucket(home, attempts=8):
    """The real store, on the fake's bucket."""
    return BucketRecord(Versioned(Google(PROJECT, "us-central1"), attempts), f"gs://{BUCKET}/jobs", home)


class _Lease:
    descriptors = ()

    def __init__(self, leased, run_id):
        self.release = self.hand_over = lambda: leased.discard(run_id)


class MemoryStore:
    def __init__(self, home):
        self.home = home
        self._runs, self._trials, self._reports = {}, {}, {}
        self._leased, self._cancelled = set(), set()

    def folder(self, run_id):
        return self.home / "jobs" / run_id

    def save(self, run, *trials, reports=None):
        texts = {trial.id: documents.trial_text(trial) for trial in trials}
        self._runs[run.id] = (run.created, run.name, documents.job_text(run.job), documents.run_text(run))
        self._trials.setdefault(run.id, {}).update(texts)
        for trial in trials:
            self._reports.setdefault((run.id, trial.id, trial.attempt), []).extend((reports or {}).get(trial.id, ()))

    def get(self, run_id):
        if run_id not in self._runs:
            raise SubmitError(f"there is no job {run_id} in memory.")
        trials = [text for _, text in sorted(self._trials[run_id].items())]
        return documents.read_run({}, *self._runs[run_id][2:], trials)

    def forget(self, run_id):
        self._runs.pop(run_id, None)
        self._trials.pop(run_id, None)

    def look_for(self, run_id):
        return self.get(run_id) if run_id in self._runs else None

    def reports(self, run_id, trial, attempt):
        return list(self._reports.get((run_id, trial, attempt), ()))

    def newest(self, limit=-1):
        return [self.get(run_id) for run_id in sorted(self._runs, key=self._runs.get, reverse=True)][
            : None if limit < 0 else limit
        ]

    def named(self, name, limit=-1):
        return [run for run in self.newest() if run.name == name][: None if limit < 0 else limit]

    def acquire(self, run_id):
        if run_id in self._leased:
            return None
        self._leased.add(run_id)
        return _Lease(self._leased, run_id)

    def is_leased(self, run_id):
        return run_id in self._leased

    def request_cancel(self, run_id):
        self._cancelled.add(run_id)

    def clear_cancel(self, run_id):
        self._cancelled.discard(run_id)

    def is_cancel_requested(self, run_id):
        return run_id in self._cancelled
