"""Finds the files that a pattern names, and tells those that a program wrote from those that were there before."""

import contextlib
import fnmatch
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

NOT_THE_PROGRAMS = (".git", ".hg", ".svn", "__pycache__", "node_modules")
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_WILDCARD = re.compile(r"[*?\[]")


class Look(NamedTuple):
    """Enough of a file's state to show that it has been written."""

    inode: int
    size: int
    modified: int


def look_of(path: Path | str) -> Look | None:
    """None for anything but a plain file. Opening a pipe or a device could wait for ever."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return Look(status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def looks_of(paths: Iterable[Path]) -> dict[Path, Look]:
    return {path: look for path in paths if (look := look_of(path))}


def oldest_first(looks: Mapping[Path, Look]) -> dict[Path, Look]:
    return dict(sorted(looks.items(), key=lambda item: item[1].modified))


def is_tooling(folder: Path) -> bool:
    return folder.name in NOT_THE_PROGRAMS or any(os.path.exists(folder / mark) for mark in ENVIRONMENT_MARKS)


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        return sorted(found, key=lambda entry: entry.name)
    return []


def _below(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    if not parts:
        yield folder
    elif parts[0] == "**":
        yield from _below(folder, parts[1:] or ["*"])
        for entry in entries(folder):
            if entry.is_dir(follow_symlinks=False) and not is_tooling(Path(entry)):
                yield from _below(Path(entry), parts)
    elif os.path.lexists(folder / parts[0]):  # a name with brackets is first taken as it stands
        yield from _below(folder / parts[0], parts[1:])
    elif _WILDCARD.search(parts[0]):
        for entry in entries(folder):
            if fnmatch.fnmatchcase(entry.name, parts[0]):
                yield from _below(Path(entry), parts[1:])


def matches(folder: Path, pattern: str) -> Iterator[Path]:
    """Files and folders. `**` stands for any depth, and follows no link."""
    return _below(folder, PurePosixPath(pattern).parts)


def files(folder: Path, pattern: str) -> Iterator[Path]:
    """The files that match, and all that are in a folder that matches."""
    for path in matches(folder, pattern):
        if not os.path.isdir(path):
            yield path
        elif not pattern.endswith("**") and not is_tooling(path):
            yield from (inner for inner in matches(path, "**") if not os.path.isdir(inner))


def fixed_start(pattern: str) -> PurePosixPath:
    """The part of a pattern before its first wildcard."""
    parts = PurePosixPath(pattern).parts
    return PurePosixPath(*itertools.takewhile(lambda part: not _WILDCARD.search(part), parts))
