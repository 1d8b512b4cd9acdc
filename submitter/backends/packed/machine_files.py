"""Which of a container's files are put back between trials, and what is said when trials meet each other's."""

import sys
from collections.abc import Sequence
from pathlib import Path

from submit_trainer.runtime import file_patterns
from submitter.backends.packed import disk

_WRAPPERS_PYTHON = "/opt/submit-wrapper"
_SYSTEM_FOLDERS = "bin boot dev etc gcs home lib lib32 lib64 libx32 opt proc root run sbin sys usr var"
_SHARED_MEMORY = Path("/dev/shm")  # a trial that is stopped early leaves its workers' files there
_ADVICE = (
    "Trials on one machine share that. Write by relative paths, in an image with a WORKDIR, or under TMPDIR; "
    "or set trials_per_machine to 1."
)


def is_in_an_image() -> bool:
    """Anywhere else, the files are not ours to put back."""
    return sys.prefix == _WRAPPERS_PYTHON


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths[:3])) + (f" and {len(paths) - 3} more" if paths[3:] else "")


class MachineFiles:
    def __init__(self, keepers_scratch: Path) -> None:
        self._working = Path.cwd()
        roots = [Path("/"), self._working, Path("/tmp"), Path("/var/tmp")]
        spared = [keepers_scratch, *(Path("/", name) for name in _SYSTEM_FOLDERS.split())]
        self._disk = disk.Disk(roots, spared, keepers_scratch / "image")
        self._in_shared_memory = set(_SHARED_MEMORY.glob("*"))
        self.covers_the_working_folder = self._disk.covers(self._working)
        self.warning: str | None = None  # for the next trial
        self.put_back()  # after the trial of a worker that was killed

    def put_back(self) -> None:
        """Call it only while no trial runs."""
        for path in set(_SHARED_MEMORY.glob("*")) - self._in_shared_memory:
            disk.remove(path)
        left = self._disk.restore()
        self.warning = f"an earlier trial changed {_listed(left)}, which could not be put back." if left else None

    def judge_sharing(self, outputs: Sequence[str]) -> tuple[str | None, str | None]:
        """A warning and an error, for trials that run side by side and should have changed only their own copies."""
        if not (changed := self._disk.changes()):
            return None, None
        files = (file for pattern in outputs for file in file_patterns.files(self._working, pattern))
        astray = [file for file in files if any(map(file.is_relative_to, changed))]
        error = f"cannot tell whose output {_listed(astray)} is. {_ADVICE}" if astray else None
        return f"a trial wrote {_listed(changed)}. {_ADVICE}", error
