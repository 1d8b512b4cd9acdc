"""A working folder for one trial alone, as a container would give it.

It starts as a copy of the source folder. What the code names beside that is copied too, as in ../models.
What is too large to copy for each trial is linked, and so is all else around, so that relative paths still work.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from submit_trainer.runtime import file_patterns
from submit_trainer.runtime.file_patterns import Look, look_of

RUNNING_SUFFIX = ".running"
_LEVELS_ABOVE = 3
_MOST_FILES = 2000  # a folder with more is a data set
_SMALL_BYTES = 2**20  # always copied
_ROOM_BYTES = 256 * 2**20  # for the larger ones together
_ROOM_FOR_OUTPUTS = 2 * 2**30  # for what earlier runs left under the names that this one will write
_CODE_SUFFIXES = (".py", ".ipynb", ".sh", ".r", ".yaml", ".yml", ".toml", ".cfg", ".ini")
_BESIDE = re.compile(r"""(?<![\w./])\.\.(?:/|["']\)? *[,/] *["'])(\w[-\w.]*)""")  # ../name, or "..", "name"


def _is_data_set(folder: Path) -> bool:
    names = (name for _, folders, files in os.walk(folder) for name in (*files, *folders))
    is_large = next(itertools.islice(names, _MOST_FILES, None), None) is not None
    return is_large and not any(name.endswith(".py") for name in os.listdir(folder))


def _modified(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime_ns
    return None


class OwnFolder:
    def __init__(self, source: Path, kept: Path, written: Sequence[str]) -> None:
        """`written` are the patterns of the files that the program will write, which are never shared.

        In the methods, `real` is a path in or around the source folder, and `mine` is its place in this trial's copy.
        """
        self._source = source.resolve()
        self._kept = kept
        self._root = kept.with_name(kept.name + RUNNING_SUFFIX)
        self._top = [self._source, *self._source.parents][: _LEVELS_ABOVE + 1][-1]
        self.path = self._root / self._source.relative_to(self._top)
        self._written = {path for pattern in written for path in file_patterns.files(self._source, pattern)}
        self._written_in = [self._source / file_patterns.fixed_start(pattern) for pattern in written]
        self._room, self._room_for_outputs = _ROOM_BYTES, _ROOM_FOR_OUTPUTS
        self._copies: dict[Path, Look | None] = {}
        self._links: list[Path] = []
        self._shared: dict[Path, int | None] = {}  # what is linked inside the source folder, and when it was written
        self._named_beside: set[str] = set()
        self.left_out: list[str] = []

    def _link(self, real: Path, mine: Path) -> None:
        mine.symlink_to(real)
        self._links.append(mine)

    def _share(self, real: Path, mine: Path) -> None:
        self._link(real, mine)
        self._shared[real] = _modified(real)

    def _place_file(self, real: Path, mine: Path, size: int) -> None:
        if real in self._written and size > self._room_for_outputs:
            self.left_out.append(str(real.relative_to(self._source)))
            return
        if real in self._written:
            self._room_for_outputs -= size
        elif size > max(self._room, _SMALL_BYTES) or not os.access(real, os.R_OK):
            self._share(real, mine)
            return
        elif size > _SMALL_BYTES:
            self._room -= size
        shutil.copy2(real, mine)
        self._copies[mine] = look_of(mine)
        if size <= _SMALL_BYTES and real.suffix.lower() in _CODE_SUFFIXES:
            self._named_beside.update(_BESIDE.findall(mine.read_text(errors="replace")))

    def _place_folder(self, real: Path, mine: Path) -> None:
        is_written = any(start.is_relative_to(real) for start in self._written_in)
        holds_this_copy = self._root.parent.resolve().is_relative_to(real.resolve())
        leads_back = real.parent.resolve().is_relative_to(real.resolve())
        if file_patterns.is_tooling(real) or leads_back or not os.access(real, os.R_OK | os.X_OK):
            self._link(real, mine)
        elif holds_this_copy and is_written:
            mine.mkdir()
        elif holds_this_copy:
            self._link(real, mine)
        elif not is_written and (real.is_symlink() or _is_data_set(real)):
            self._share(real, mine)
        elif real in self._written_in and _is_data_set(real):
            mine.mkdir()
            self.left_out.append(f"{real.relative_to(self._source)}/")
        else:
            self._copy(real, mine)

    def _place(self, real: Path, mine: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # it has just gone
            if look := look_of(real):
                self._place_file(real, mine, look.size)
            elif not os.path.isdir(real):
                self._link(real, mine)
            elif real.name != "__pycache__":
                self._place_folder(real, mine)

    def _copy(self, folder: Path, target: Path) -> None:
        target.mkdir(exist_ok=True)
        for real in sorted(folder.iterdir()):
            self._place(real, target / real.name)

    def make(self, arguments: Sequence[str]) -> None:
        shutil.rmtree(self._root, ignore_errors=True)  # an attempt that was killed may have left one
        self.path.mkdir(parents=True)
        self._copy(self._source, self.path)
        named = self._named_beside.union(*map(_BESIDE.findall, arguments)) - {self._source.name}
        has_parent = self._source != self._top
        for name in sorted(named):
            if has_parent and os.path.exists(self._source.parent / name):
                self._place(self._source.parent / name, self.path.parent / name)
        levels = len(self._source.relative_to(self._top).parts)
        for real, mine in zip(self._source.parents[:levels], self.path.parents, strict=False):
            with contextlib.suppress(PermissionError):
                for name in set(os.listdir(real)) - set(os.listdir(mine)):
                    self._link(real / name, mine / name)

    def redirected(self, word: str) -> str:
        """An argument, with an absolute path into the source folder leading to this one instead."""
        flag, equals, value = word.rpartition("=")
        if not os.path.isabs(value) or not Path(value).is_relative_to(self._source):
            return word
        return f"{flag}{equals}{self.path}{value.removeprefix(str(self._source))}"

    def shared_and_written(self) -> list[str]:
        changed = (real for real, modified in self._shared.items() if _modified(real) != modified)
        return [os.path.relpath(real, self._source) for real in changed]

    def tidy(self) -> None:
        """Leaves only what the program wrote."""
        unchanged = [copy for copy, look in self._copies.items() if look_of(copy) == look]
        for path in (*unchanged, *filter(os.path.islink, self._links)):
            with contextlib.suppress(OSError):
                path.unlink()
        for parent, _, _ in os.walk(self._root, topdown=False):
            if os.path.basename(parent) == "__pycache__":
                shutil.rmtree(parent, ignore_errors=True)
            with contextlib.suppress(OSError):  # unless it is empty
                os.rmdir(parent)
        with contextlib.suppress(OSError):
            self.path.rename(self._kept)
            for level in self.path.parents[: len(self.path.relative_to(self._root).parts)]:
                level.rmdir()
        with contextlib.suppress(OSError):
            self._root.rename(self._kept.with_name(f"{self._kept.name}-above"))
