"""What every backend does."""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from submitter.errors import InputError
from submitter.job.log_line import LogLine
from submitter.job.model import Job
from submitter.job.state import Run


class Backend(Protocol):
    def settle(self, job: Job) -> Job:
        """The job with anything that it leaves to this machine's settings, such as the project, filled in."""

    def fingerprint(self, job: Job, uri: str) -> str | None:
        """Of an input in Cloud Storage. None where it cannot be read, or would take credentials to."""

    def submit(self, draft: Run) -> Run:
        """Prepare what the job needs and record it. A backend with no loop of ours also starts it."""

    def reopen(self, before: Run, longer: Run) -> Run:
        """As `submit`, for a search that has ended as `before` shows, and is to go on as `longer`."""

    def follow(self, run: Run) -> Run:
        """See the job to its end, supervising it if nobody else does."""

    def detach(self, run: Run) -> Run:
        """Have the job go on without this process."""

    def refresh(self, run: Run, *, usage: bool = False) -> Run:
        """The job as it is now. Usage can cost a backend extra requests."""

    def logs(self, run: Run, *, follow: bool) -> Iterator[LogLine]: ...

    def cancel(self, run: Run) -> Run:
        """The paid machines come first: nothing else that is down or stuck may keep them running."""

    def download(self, run: Run, location: str, folder: Path) -> None:
        """Copy a trial's output into an empty folder."""

    def read(self, run: Run, location: str) -> bytes | None:
        """One file of a trial's output, if it is there."""


def move_without_overwriting(source: Path, destination: Path) -> None:
    files = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    for name in files:
        if (destination / name).exists() and not filecmp.cmp(source / name, destination / name, shallow=False):
            raise InputError(f"{destination / name} exists and differs. Choose another folder with --output.")
    for name in files:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / name, destination / name)
