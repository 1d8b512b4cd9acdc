"""The backends, by name, and what the rest of the tool may know of each. One is imported only when a job needs it."""

import pkgutil
from dataclasses import dataclass

from submitter.backends.base import Backend
from submitter.errors import InputError
from submitter.history.store import Store
from submitter.job.model import BackendName, Job
from submitter.job.state import Run
from submitter.listener import Listener


@dataclass(frozen=True)
class Traits:
    implementation: str
    here: str | None = None  # what to call the hardware, if it is the user's own
    runs_by_itself: bool = False  # it needs no supervisor on this machine
    has_our_loop: bool = True  # or it takes no advice on what to try
    uses_images: bool = True

    @property
    def is_rented(self) -> bool:
        """Its machines are paid for, may have to be waited for, and outlive this process."""
        return self.here is None


BACKENDS = {
    "local": Traits("submitter.backends.local.machine:LocalBackend", here="this machine", uses_images=False),
    "docker": Traits("submitter.backends.local.machine:DockerBackend", here="Docker here"),
    "managed": Traits("submitter.backends.vertex.managed:ManagedBackend", runs_by_itself=True, has_our_loop=False),
    "steered": Traits("submitter.backends.vertex.steered:SteeredBackend"),
    "packed": Traits("submitter.backends.packed.backend:PackedBackend", runs_by_itself=True),
    "pieced": Traits("submitter.backends.vertex.pieced:PiecedBackend", runs_by_itself=True, has_our_loop=False),
}


def traits_for(backend: BackendName, job: Job) -> Traits:
    return BACKENDS[job.engine if backend == "vertex" else backend]


def traits_of(run: Run) -> Traits:
    return BACKENDS["pieced"] if run.is_pieced_together else traits_for(run.backend, run.job)


def open_backend(traits: Traits, store: Store, listener: Listener) -> Backend:
    backend: Backend = pkgutil.resolve_name(traits.implementation)(store, listener)
    return backend


def backend_for(run: Run, store: Store, listener: Listener) -> Backend:
    return open_backend(traits_of(run), store, listener)


def backend_for_rehearsal(job: Job, asked: str | None) -> BackendName:
    """In the image where there is no other way to run the program, or where the config says so."""
    if asked not in (None, "local", "docker"):
        raise InputError(f"a rehearsal runs on this machine: --backend is local or docker, not {asked}.")
    only_in_image = job.dockerfile or not job.primary.program.is_built
    in_image = asked == "docker" if asked else only_in_image or job.backend == "docker"
    return "docker" if in_image else "local"


def console_link(run: Run) -> str | None:
    if run.backend != "vertex":
        return None
    if not run.resource:
        return f"https://console.cloud.google.com/vertex-ai/training/custom-jobs?project={run.job.project}"
    from submitter.google import jobs

    return jobs.console_link(run.resource, str(run.job.project))
