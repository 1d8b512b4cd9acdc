"""What the three ways of running on Vertex have in common."""

from pathlib import Path

from submitter.backends.vertex import preparation
from submitter.google import buckets
from submitter.google.clients import Google, need_project
from submitter.history.store import Store
from submitter.job.model import Job
from submitter.job.state import Run
from submitter.listener import Listener


class VertexBackend:
    def __init__(self, store: Store, listener: Listener) -> None:
        self._store = store
        self._listener = listener
        self._clients: dict[str, Google] = {}

    def connect(self, run: Run) -> Google:
        google = preparation.google_for(run)
        return self._clients.setdefault(google.parent, google)

    def settle(self, job: Job) -> Job:
        return job.model_copy(update={"project": need_project(job.project)})

    def fingerprint(self, job: Job, uri: str) -> str | None:
        return buckets.fingerprint(Google(need_project(job.project), job.location), uri)

    def download(self, run: Run, location: str, folder: Path) -> None:
        buckets.download(self.connect(run), location, folder)

    def read(self, run: Run, location: str) -> bytes | None:
        return buckets.read(self.connect(run), location)
