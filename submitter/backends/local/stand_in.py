"""A folder that looks like the source folder, but has the code as it was submitted.

It holds copies of the snapshot's files, and a link to every other file in and around the source folder, so that
relative paths lead where they did. What programs create, rename or delete there is done to the real folder afterwards.
"""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from submitter.history.snapshot import OwnFiles, Snapshot, digest_of

_LEVELS_ABOVE = 3  # how far up ../ reaches
_MOST_MIRRORED = 10_000  # a folder with more entries gets one link, and not one for each file
_BYTECODE = "__pycache__"


class _Stamp(NamedTuple):
    """Which file stands at a path, and when it was last written."""

    inode: int  # with its disk's number
    modified: int


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return _Stamp(status.st_dev << 64 | status.st_ino, status.st_mtime_ns)


def _inode(path: Path) -> int | None:
    stamp = _stamp(path)
    return stamp and stamp.inode


def _is_small(folder: Path) -> bool:
    entries = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    return next(itertools.islice(entries, _MOST_MIRRORED, None), None) is None


class StandIn:
    def __init__(
        self, source: str, snapshot: Snapshot, own: OwnFiles, job_folder: Path, note: Callable[[str], None]
    ) -> None:
        self._source = Path(source).resolve()
        self._snapshot = snapshot
        self._own = own
        self._job_folder = job_folder.resolve()
        self._note = note
        self._top = [self._source, *self._source.parents][: _LEVELS_ABOVE + 1][-1]
        self.root = self._place()  # stands for the top
        self.folder = self.root / self._source.relative_to(self._top)
        self._ledger = self._job_folder / "as-submitted.json"  # so that one left by a crash can be cleared
        self._links: dict[Path, _Stamp] = {}  # each with the real file as it was when the link was made
        self._mirrors: set[Path] = set()  # data folders that are real folders here, with a link for each file
        with contextlib.suppress(OSError, ValueError):
            links, mirrors = json.loads(self._ledger.read_text())
            self._links = {self.root / name: _Stamp(*stamp) for name, stamp in links.items()}
            self._mirrors = {self.root / name for name in mirrors}

    def _place(self) -> Path:
        """On the source folder's disk, where hard links and renames work."""
        beside = self._source.parent
        with contextlib.suppress(OSError):
            disks = [folder.stat().st_dev for folder in (self._job_folder, self._source, beside)]
            if disks[0] != disks[1] == disks[2] and os.access(beside, os.W_OK):
                return beside / f".{self._job_folder.name}-as-submitted"
        return self._job_folder / "as-submitted"

    def _write_ledger(self) -> None:
        start = len(str(self.root)) + 1
        links = {str(path)[start:]: stamp for path, stamp in self._links.items()}
        self._ledger.write_text(json.dumps([links, [str(path)[start:] for path in self._mirrors]]))

    def _real(self, path: Path) -> Path:
        return self._top / path.relative_to(self.root)

    def _copies(self) -> dict[Path, str]:
        """Where each file of the snapshot stands, and its digest."""
        files = ((name, file.digest) for name, file in self._snapshot.files.items() if name not in self._own)
        return {self.folder / name: digest for name, digest in files if digest and not self._snapshot.is_output(name)}

    def build(self) -> None:
        """Beside its place at first, so that half a stand-in is never taken for what a program wrote."""
        self._links, self._mirrors = {}, set()
        self._write_ledger()
        partial = self.root.with_name(f"{self.root.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        (partial / self.folder.relative_to(self.root)).mkdir(parents=True)
        for path, digest in self._copies().items():
            copy = partial / path.relative_to(self.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self._snapshot.content(digest))
            if self._snapshot.files[path.relative_to(self.folder).as_posix()].is_executable:
                copy.chmod(0o755)
        partial.rename(self.root)

    def _should_mirror(self, real: Path) -> bool:
        """Programs often remove their output folder whole, which `shutil.rmtree` refuses to do to a link."""
        is_plain_folder = real.is_dir() and not real.is_symlink() and not real.name.startswith(".")
        is_data = real.is_relative_to(self._source) and not self._job_folder.is_relative_to(real)
        return is_plain_folder and is_data and _is_small(real)

    def _link(self, path: Path) -> None:
        """A hard link where one can be made, since searches such as `find -type f` pass over symbolic ones."""
        real = self._real(path)
        stamp = _stamp(real)
        if real.is_relative_to(self._source) and real.is_file() and not real.is_symlink():
            with contextlib.suppress(OSError):
                path.hardlink_to(real)
        if _inode(path) != _inode(real):
            path.symlink_to(real)
        if stamp:
            self._links[path] = stamp

    def link_the_rest(self) -> None:
        """Also what has appeared in the real folders since the last call, but for new programs."""
        hidden = {self.folder / name for name in self._snapshot.added(str(self._source))}
        for parent, folders, files in os.walk(self.root):
            try:
                names = set(os.listdir(self._real(Path(parent)))) - {_BYTECODE, self.root.name, *folders, *files}
            except OSError:  # the real folder is gone, or closed to us
                continue
            for path in {Path(parent, name) for name in names} - hidden - self._mirrors:
                if path in self._links:  # a trial has removed it
                    continue
                with contextlib.suppress(FileExistsError, FileNotFoundError):  # a running program was first
                    if self._should_mirror(self._real(path)):
                        path.mkdir()
                        self._mirrors.add(path)
                        folders.append(path.name)
                    else:
                        self._link(path)
        self._write_ledger()

    def _entries(self) -> Iterator[Path]:
        """Each folder before what is in it. A link is never followed."""
        for parent, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if name != _BYTECODE]
            yield from (Path(parent, name) for name in (*folders, *files))

    def _is_link_to(self, path: Path, original: Path) -> bool:
        """Whether this is the link that we made at `original`, wherever it now stands."""
        if path.is_symlink():
            return path.readlink() == self._real(original)
        return original in self._links and _inode(path) == self._links[original].inode

    def _is_unreplaced(self, link: Path) -> bool:
        """Whether the real file is still the one that the link was made for."""
        return link in self._links and _inode(self._real(link)) == self._links[link].inode

    def _put_in_bin(self, real: Path) -> None:
        """Never deleted outright: the link may have gone because somebody is clearing out SUBMIT_HOME."""
        if real.is_relative_to(self._source) and real.is_file():
            folder = self._source / f".deleted-by-{self._job_folder.name}"
            if not folder.exists():
                self._note(f"Files that trials delete from {self._source} are moved to {folder.name}.")
            target = folder / real.relative_to(self._source)
            target.parent.mkdir(parents=True, exist_ok=True)
            real.replace(target)

    def _repeat_renames_and_deletions(self) -> None:
        gone = [link for link in self._links if not self._is_link_to(link, link) and self._is_unreplaced(link)]
        by_target = {self._real(link): link for link in gone}
        by_inode = {self._links[link].inode: link for link in gone}
        renamed = []
        for path in self._entries():
            link = by_target.get(path.readlink()) if path.is_symlink() else by_inode.get(_inode(path) or 0)
            if link and self._is_link_to(path, link):
                renamed.append((self._real(link), path))
        # A chain of renames, as when logs are rotated, must not write over a file that has yet to move.
        waiting = {old: old.with_name(f".{old.name}.{self._job_folder.name}") for old, _ in renamed}
        for old, aside in waiting.items():
            with contextlib.suppress(FileNotFoundError):
                old.rename(aside)
        for link in gone:
            if self._real(link) not in waiting and not os.path.lexists(link):
                self._put_in_bin(self._real(link))
        for old, path in renamed:
            if os.path.lexists(waiting[old]):
                self._move(waiting[old], path, may_replace=self._is_unreplaced(path))
                path.unlink()
        for folder in sorted(self._mirrors, reverse=True):
            with contextlib.suppress(OSError):  # only if it is empty
                if not folder.exists():
                    self._real(folder).rmdir()

    def _move(self, file: Path, path: Path, *, may_replace: bool) -> None:
        """To the real place of `path`. Something there that the trial never saw is kept too."""
        real = self._real(path)
        if os.path.lexists(real) and not may_replace:
            first = f"{real.name}.{self._job_folder.name}"
            names = (real.with_name(f"{first}.{count}" if count > 1 else first) for count in itertools.count(1))
            # Each trial starts from the snapshot's copy again, so of that file only the last version is of use.
            real = next(name for name in names if not os.path.lexists(name) or path in self._copies())
            self._note(f"A trial wrote {path.name}, which had been changed too. The trial's version is {real}.")
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.is_symlink() or (file.is_symlink() and real.is_file()):
            real.unlink()
        if file.is_symlink() and file.readlink().is_relative_to(self.root):
            real.symlink_to(self._real(file.readlink()))
        else:
            shutil.move(file, real)

    def _heed_write(self, name: str, *, is_edited: bool) -> None:
        """A file of the snapshot that a trial writes is its output, unless it may also be what the user has edited."""
        if self._snapshot.files[name].kind != "program" and not (is_edited and self._snapshot.is_mentioned(name)):
            self._note(f"A trial wrote {name}, which counts as its output from now on, and not as code.")
            self._own.add([name])

    def _has_seen(self, path: Path) -> bool:
        """Whether the real file is the one that was linked here, and has not been written since this one was."""
        real, ours = _stamp(self._real(path)), _stamp(path)
        if not (real and ours and self._is_unreplaced(path)):
            return False
        return real == self._links[path] or real.modified <= ours.modified

    def _move_back(self, path: Path, digest: str | None) -> None:
        """`digest` is that of the code that stood at this path, if any did."""
        if self._is_link_to(path, path):
            # A hard link whose real file was replaced meanwhile holds the only copy of what a trial wrote to it.
            if path.is_symlink() or self._is_unreplaced(path) or _stamp(path) == self._links[path]:
                return
        elif digest:
            if digest_of(path) == digest:
                return
            self._heed_write(path.relative_to(self.folder).as_posix(), is_edited=digest_of(self._real(path)) != digest)
        real = self._real(path)
        if _inode(real) == _inode(path):
            return
        has_seen_it = self._has_seen(path) or digest_of(real) in {digest, digest_of(path)} - {None}
        self._move(path, path, may_replace=has_seen_it)

    def clear(self) -> None:
        """Do to the real folders what programs did here, and remove it. One may be left from a crash."""
        if not self.root.exists() or not self._source.exists():
            return
        self._repeat_renames_and_deletions()
        copies = self._copies()
        ours = {folder for path in copies for folder in path.parents} | self._mirrors
        for path in list(self._entries()):
            if path.is_dir() and not path.is_symlink():
                if path not in ours:
                    self._real(path).mkdir(parents=True, exist_ok=True)
            else:
                self._move_back(path, copies.get(path))
        shutil.rmtree(self.root)
        self._ledger.unlink(missing_ok=True)
