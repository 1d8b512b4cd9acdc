"""The backends, by name. Each is imported only when a job needs it."""

import pkgutil

from submitter.backends.base import Backend
from submitter.history.record import Record
from submitter.job.state import Run
from submitter.listener import Listener

BACKENDS = {
    "local": "submitter.backends.local.processes:LocalBackend",
    "docker": "submitter.backends.local.containers:DockerBackend",
    "vertex": "submitter.backends.vertex.managed:ManagedBackend",
    "steered": "submitter.backends.vertex.steered:SteeredBackend",
}


def backend_for(run: Run, record: Record, listener: Listener) -> Backend:
    name = "steered" if run.backend == "vertex" and run.job.steered else run.backend
    backend: Backend = pkgutil.resolve_name(BACKENDS[name])(record, listener)
    return backend
