"""The store in a bucket. Each job has its own `record` folder, with a journal, a lease and any cancel request."""

import contextlib
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from submit_trainer.runtime.reports import Report
from submitter import clock
from submitter.errors import Overtaken, SubmitError
from submitter.google.versioned import ABSENT, Versioned
from submitter.history import bucket_lease, documents
from submitter.history.bucket_lease import BucketLease
from submitter.history.journal import Journal
from submitter.job import ids
from submitter.job.state import Run, Trial
from submitter.job.wire import ID_FORM

_READS_AT_ONCE = 8


def _reports_name(trial: int, attempt: int) -> str:
    """Of the text that lists the entries to which an attempt's reports are attached."""
    return f"reports/{trial}/{attempt}"


def _in_order(texts: Mapping[str, str], prefix: str) -> list[str]:
    numbered = {int(name.removeprefix(prefix)): text for name, text in texts.items() if name.startswith(prefix)}
    return [numbered[number] for number in sorted(numbered)]


def _first(runs: list[Run], limit: int) -> list[Run]:
    return runs if limit < 0 else runs[:limit]


class BucketRecord:
    def __init__(self, objects: Versioned, root: str, home: Path) -> None:
        """`root` is the URI of the folder that holds a folder for each job."""
        self.home = home
        self._objects, self._root = objects, root
        self._token = secrets.token_hex(8)
        # Each job has one journal to read and another to write. A writer finds that it was overtaken when its next
        # number is taken, which it would miss if reading had caught its journal up.
        self._read: dict[str, Journal] = {}
        self._written: dict[str, Journal] = {}
        self._first_seen: dict[tuple[str, int], float] = {}

    def folder(self, run_id: str) -> Path:
        return self.home / "jobs" / run_id

    def uri(self, run_id: str, name: str) -> str:
        return f"{self._root}/{run_id}/record/{name}"

    def _current(self, run_id: str, known: Journal | None = None) -> Journal:
        journal = known or Journal(self._objects, self.uri(run_id, "journal"), self._token)
        journal.catch_up()
        return journal

    def _reader(self, run_id: str) -> Journal:
        journal = self._read[run_id] = self._current(run_id, self._read.get(run_id))
        return journal

    def save(self, run: Run, *trials: Trial, reports: Mapping[int, Sequence[Report]] | None = None) -> None:
        journal = self._written[run.id] = self._written.get(run.id) or self._current(run.id)
        texts = {"run": documents.run_text(run)} | {f"trial/{t.id}": documents.trial_text(t) for t in trials}
        if not run.unknown_keys:  # what we could not read is left as it is
            texts["job"] = documents.job_text(run.job)
        batches = {
            _reports_name(trial.id, trial.attempt): documents.reports_text(reports[trial.id])
            for trial in trials
            if reports and reports.get(trial.id)
        }
        while True:
            lists = {name: [*json.loads(journal.texts.get(name, "[]")), journal.number + 1] for name in batches}
            if journal.add(texts | {name: json.dumps(numbers) for name, numbers in lists.items()}, batches):
                return

    def save_if(self, run: Run, condition: Callable[[Run], bool]) -> bool:
        """For one who holds no lease: written only if there is a record, and it is as the condition wants it."""
        while True:
            journal = self._written[run.id] = self._current(run.id)
            stored = self._run_in(journal.texts, run.id)
            if stored is None or not condition(stored):
                return False
            with contextlib.suppress(Overtaken):
                if stored != run:
                    self.save(run, *run.trials)
                return True

    def confirm(self, run_id: str) -> None:
        """For the lease's holder. Raises Overtaken if it no longer is."""
        self._written[run_id].confirm()

    def look_for(self, run_id: str) -> Run | None:
        return self._run_in(self._reader(run_id).texts, run_id)

    def _run_in(self, texts: Mapping[str, str], run_id: str) -> Run | None:
        if not texts:
            return None
        try:
            run = documents.read_run({}, texts["job"], texts["run"], _in_order(texts, "trial/"))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise SubmitError(f"cannot read the record in {self.uri(run_id, '')}: {error}") from error
        if run.id != run_id:
            raise SubmitError(f"{self.uri(run_id, '')} holds the record of another job.")
        return run

    def get(self, run_id: str) -> Run:
        if run := self.look_for(run_id):
            return run
        raise SubmitError(f"{self._root} has no job {run_id}.")

    def reports(self, run_id: str, trial: int, attempt: int) -> list[Report]:
        journal, name = self._written.get(run_id) or self._reader(run_id), _reports_name(trial, attempt)
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            attachments = pool.map(journal.attachment, json.loads(journal.texts.get(name, "[]")))
            return [report for batches in attachments for report in documents.read_reports(batches[name])]

    def ids(self, start: str = "") -> list[str]:
        """Of the folders, not all of which need hold a record."""
        return [name for name in self._objects.subfolders(self._root, start) if re.fullmatch(ID_FORM, name)]

    def ids_named(self, name: str) -> list[str]:
        """Of the jobs that may have this name, since an id begins with its name's slug."""
        slug = ids.slug(name)
        return [each for each in self.ids(f"{slug}-") if not ids.is_whole(each) or ids.slug_in(each) == slug]

    def _newest_of(self, run_ids: Sequence[str]) -> list[Run]:
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            return sorted(filter(None, pool.map(self.look_for, run_ids)), key=lambda run: -run.created)

    def newest(self, limit: int = -1) -> list[Run]:
        return _first(self._newest_of(self.ids()), limit)

    def named(self, name: str, limit: int = -1) -> list[Run]:
        return _first([run for run in self._newest_of(self.ids_named(name)) if run.name == name], limit)

    def _shut_out_earlier_writers(self, run_id: str) -> None:
        """An entry that changes nothing takes the number that an earlier holder would write next."""
        journal = self._current(run_id)
        while journal.number:
            try:
                journal.add({})
                break
            except Overtaken:
                journal.catch_up()
        self._written[run_id] = journal

    def acquire(self, run_id: str, holder: int | None = None) -> BucketLease | None:
        """`holder` is that of a process that is known to have ended, whose lease need not run out first."""
        uri, holder = self.uri(run_id, "lease"), holder or bucket_lease.new_holder()
        terms = bucket_lease.read(self._objects, uri)
        # If its holder's clock is ahead of ours, only our own clock shows that it is no longer renewed.
        unchanged = clock.now() - self._first_seen.setdefault((run_id, terms.generation), clock.now())
        if terms.is_running and terms.holder != holder and unchanged <= bucket_lease.SECONDS:
            return None
        lease = BucketLease(self._objects, uri, holder, terms.generation)
        if not lease.take():
            return None
        try:
            self._shut_out_earlier_writers(run_id)
        except SubmitError:
            lease.release()
            raise
        return lease

    def take_over(self, run_id: str, descriptors: Sequence[int]) -> BucketLease:
        if lease := self.acquire(run_id, *descriptors):
            return lease
        raise SubmitError(f"another process has taken the lease of {run_id}.")

    def terms(self, run_id: str) -> bucket_lease.Terms:
        return bucket_lease.read(self._objects, self.uri(run_id, "lease"))

    def is_leased(self, run_id: str) -> bool:
        return self.terms(run_id).is_running

    def request_cancel(self, run_id: str) -> None:
        self._objects.write(self.uri(run_id, "cancel"), b"", over=ABSENT)

    def clear_cancel(self, run_id: str) -> None:
        self._objects.delete(self.uri(run_id, "cancel"))

    def is_cancel_requested(self, run_id: str) -> bool:
        return self._objects.generation(self.uri(run_id, "cancel")) != ABSENT

    def forget(self, run_id: str) -> None:
        self._objects.delete_all(self.uri(run_id, "").rstrip("/"))
        self._read.pop(run_id, None)
        self._written.pop(run_id, None)

    def mark_as_deleted(self, run_id: str) -> None:
        """For a schedule's run, which would otherwise pass for one that has no record yet."""
        self._objects.write(self.uri(run_id, "deleted"), b"", over=ABSENT)

    def is_deleted(self, run_id: str) -> bool:
        return self._objects.generation(self.uri(run_id, "deleted")) != ABSENT
