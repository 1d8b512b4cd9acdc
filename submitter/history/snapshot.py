"""A job's code as it was submitted. Each file is stored under the hash of its content, and so only once."""

import contextlib
import functools
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from submitter.errors import SubmitError
from submitter.history import code_files
from submitter.history.code_files import Kind
from submitter.history.code_text import CodeText, is_named_like_settings
from submitter.job.state import Run
from submitter.secret_files import holds_secret

_FOLDER = "snapshots"
_SETTLED_SECONDS = 2  # the coarsest file times in use
_MOST_BYTES = 256 * 2**20


class File(NamedTuple):
    kind: Kind
    digest: str | None  # None if it was not kept: too large, unreadable, or a key
    is_executable: bool = False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


# By a file's inode, size and times, so that an unchanged one is read once.
_known_digests: dict[tuple[int, ...], str] = {}


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remember(status: os.stat_result, digest: str) -> str:
    if time.time() > status.st_ctime + _SETTLED_SECONDS:  # or a second write could have the same times
        _known_digests[_identity(status)] = digest
    return digest


def digest_of(path: Path | str) -> str | None:
    """None for anything but a file that can be read."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or _identity(status) in _known_digests:
            return _known_digests.get(_identity(status))
        with open(path, "rb", buffering=0) as file:
            return _remember(status, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError:
        return None


def _keep(folder: str, content: bytes) -> str:
    """One that a crash cut short has the wrong size, and is written again."""
    digest = _digest(content)
    descriptor = os.open(f"{folder}/{digest}", os.O_WRONLY | os.O_CREAT, 0o600)
    with open(descriptor, "wb") as file:
        if os.fstat(descriptor).st_size != len(content):
            file.write(content)
            file.truncate()
    return digest


def _stored(folder: str, path: str, kind: Kind) -> tuple[File, int]:
    """The file's entry, and how many bytes were kept for it."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > code_files.LARGEST_BYTES[kind]:
            return File(kind, None), 0
        with open(path, "rb", buffering=0) as file:
            content = file.readall()
    except OSError:
        return File(kind, None), 0
    if holds_secret(os.path.basename(path), content):
        return File(kind, None), 0
    digest = _remember(status, _keep(folder, content))
    return File("program" if content.startswith(b"#!") else kind, digest, bool(status.st_mode & 0o100)), len(content)


def take(home: Path, source: str, apart: Collection[str], note: Callable[[str], None]) -> str:
    """Stores the folder's code, and returns the digest of its list of files."""
    folder, room = str(home / _FOLDER), _MOST_BYTES
    files: dict[str, File] = {}
    try:
        os.makedirs(folder, exist_ok=True)
        try:
            for name, kind in code_files.find(source, [str(home), *apart]):
                if room <= 0:
                    files[name] = File(kind, None)
                    continue
                known_kind = "settings" if kind == "unsure" and is_named_like_settings(name) else kind
                files[name], size = _stored(folder, f"{source}/{name}", known_kind)
                room -= size
        except code_files.TooLarge:
            room = 0
        if room <= 0:
            note(
                f"Warning: {source} is very large, so only the code nearest its top is kept as submitted. "
                "Set `source` to the code's own folder, and name data under `inputs`."
            )
        return _keep(folder, json.dumps(files, sort_keys=True).encode())
    except OSError as error:
        raise SubmitError(f"cannot keep a copy of the code in {folder}: {error.strerror}.") from error


class Snapshot:
    def __init__(self, home: Path, digest: str, config: str = "") -> None:
        """`config` is the job's own text, which names files too."""
        self._folder = home / _FOLDER
        self._config = config
        self._answers: dict[tuple[str, str], bool] = {}
        self.files = {name: File(*fields) for name, fields in json.loads(self.content(digest)).items()}
        self._program_folders = {os.path.dirname(name) for name, file in self.files.items() if file.kind == "program"}

    def content(self, digest: str) -> bytes:
        with contextlib.suppress(OSError):
            content = (self._folder / digest).read_bytes()
            if _digest(content) == digest:
                return content
        raise SubmitError(f"the job's copy of its code, {self._folder / digest}, is missing or damaged.")

    @functools.cached_property
    def text(self) -> CodeText:
        """Read only once something has changed."""
        kept = (
            file.digest for name, file in self.files.items() if file.kind != "unsure" and not name.endswith(".ipynb")
        )
        return CodeText(self._config, (self.content(digest).decode(errors="replace") for digest in kept if digest))

    def _remembered(self, question: Callable[[str], bool], name: str) -> bool:
        if (question.__name__, name) not in self._answers:
            self._answers[question.__name__, name] = question(name)
        return self._answers[question.__name__, name]

    def is_output(self, name: str) -> bool:
        return self._remembered(self.text.writes, name)

    def is_mentioned(self, name: str) -> bool:
        return self._remembered(self.text.mentions, name)

    def changed(self, source: str) -> list[str]:
        """The files that are changed or gone, but for those that the code plainly writes."""
        kept = ((name, file.digest) for name, file in self.files.items())
        differing = [name for name, digest in kept if digest and digest_of(f"{source}/{name}") != digest]
        # A notebook saves itself while it is open, and is seldom what runs.
        matters = [name for name in differing if not name.endswith(".ipynb") or self.is_mentioned(name)]
        return [name for name in matters if not self.is_output(name)]

    def added(self, source: str) -> list[str]:
        """New programs beside the old ones, which the code could now find."""
        found = []
        for folder in sorted(self._program_folders):
            with contextlib.suppress(OSError):
                names = [name for name in os.listdir(f"{source}/{folder}") if code_files.kind_of(name) == "program"]
                found += [os.path.join(folder, name) for name in sorted(names)]
        new = [name for name in found if name not in self.files and os.path.isfile(f"{source}/{name}")]
        return [name for name in new if self._remembered(self.text.could_load, name) and not self.is_output(name)]

    def edits(self, source: str, own: "OwnFiles") -> list[str]:
        """All that makes the folder's code differ from this."""
        return [name for name in (*self.changed(source), *self.added(source)) if name not in own]


def of_run(run: Run, home: Path) -> Snapshot | None:
    return Snapshot(home, run.provenance.code, json.dumps(run.job.to_native())) if run.provenance.code else None


class OwnFiles:
    """The files of a job's snapshot that its program turned out to write. They count as data from then on."""

    def __init__(self, job_folder: Path) -> None:
        self._path = job_folder / "own-files.json"
        try:
            self.names: set[str] | None = set(json.loads(self._path.read_text()))
        except (OSError, ValueError):
            self.names = None  # no attempt has ended yet

    def __contains__(self, name: str) -> bool:
        return name in (self.names or ())

    def add(self, names: Collection[str]) -> None:
        self.names = {*(self.names or ()), *names}
        with contextlib.suppress(OSError):  # a full disk is told elsewhere
            self._path.write_text(json.dumps(sorted(self.names)))
