"""Puts a machine's files back as its image had them, so that a trial finds nothing of an earlier one."""

import contextlib
import json
import os
import shutil
import stat
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

_MOST_ENTRIES, _MOST_IN_A_FOLDER = 100_000, 10_000  # each is looked at after every trial
_MOST_COPIED_BYTES = 2**30
_Look = list[int | str]  # the mode; then a file's size and time, or a link's target


def _look(path: str) -> _Look | None:
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            return [found.st_mode, os.readlink(path)]
    except OSError:
        return None
    return [found.st_mode, found.st_size, found.st_mtime_ns] if stat.S_ISREG(found.st_mode) else [found.st_mode]


def _is_folder_on(device: int, path: str) -> bool:
    """Never a link, or a mount: a trial may have put a bucket there."""
    try:
        found = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_dev == device and (path == "/" or not os.path.ismount(path))


def remove(path: str | Path) -> None:
    """As much of it as can be, without leaving its own disk."""
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif _is_folder_on(os.stat(os.path.dirname(path)).st_dev, str(path)):
            os.chmod(path, stat.S_IRWXU)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)


class Disk:
    def __init__(self, roots: Sequence[Path], spared: Collection[Path], kept_in: Path) -> None:
        """What was there is noted in `kept_in`, by the first to use that.

        A root may lie in a spared folder. One that is not on the first root's disk is left alone.
        """
        self._spared, self._kept_in = set(map(str, spared)), kept_in
        self._device = roots[0].stat().st_dev
        self._roots = list(filter(self._is_ours_to_enter, map(str, roots)))
        listing = kept_in / "listing.json"
        if not listing.exists():
            folders = self._as_it_is_now()
            self._copy_the_smallest(folders)
            listing.with_suffix(".part").write_text(json.dumps(folders))
            listing.with_suffix(".part").rename(listing)
        self._folders: dict[str, dict[str, _Look]] = json.loads(listing.read_text())  # parents first

    def _paths_in(self, folder: str) -> list[str]:
        try:
            paths = (os.path.join(folder, name) for name in os.listdir(folder) if name != "__pycache__")
            return [path for path in paths if path not in self._spared]
        except OSError:
            return []

    def _is_ours_to_enter(self, path: str) -> bool:
        return _is_folder_on(self._device, path)

    def _as_it_is_now(self) -> dict[str, dict[str, _Look]]:
        folders: dict[str, dict[str, _Look]] = {}
        waiting, entries = deque(self._roots), 0
        while waiting and entries < _MOST_ENTRIES:
            paths = self._paths_in(folder := waiting.popleft())
            is_environment = any(os.path.basename(path) in ("pyvenv.cfg", "conda-meta") for path in paths)
            if folder in folders or len(paths) > _MOST_IN_A_FOLDER or (is_environment and folder not in self._roots):
                continue
            folders[folder] = {path: look for path in paths if (look := _look(path))}
            entries += len(paths)
            waiting += filter(self._is_ours_to_enter, paths)
        return dict(sorted(folders.items()))

    def _copy_of(self, path: str) -> Path:
        return self._kept_in / "files" / path.lstrip("/")

    def _copy_the_smallest(self, folders: dict[str, dict[str, _Look]]) -> None:
        self._kept_in.mkdir(exist_ok=True)
        looks = (pair for folder in folders.values() for pair in folder.items())
        room = _MOST_COPIED_BYTES
        for size, path in sorted((int(look[1]), path) for path, look in looks if stat.S_ISREG(int(look[0]))):
            if (room := room - size) < 0:
                return
            with contextlib.suppress(OSError):  # what cannot be read can seldom be changed
                self._copy_of(path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, self._copy_of(path))

    def _differences(self) -> Iterator[tuple[str, _Look | None]]:
        """Each path with how it was. A folder that is put back meanwhile is then looked into."""
        left_alone: set[str] = set()
        for folder, before in self._folders.items():
            if os.path.dirname(folder) in left_alone or not self._is_ours_to_enter(folder):
                left_alone.add(folder)
                continue
            yield from ((path, None) for path in self._paths_in(folder) if path not in before)
            yield from ((path, look) for path, look in before.items() if _look(path) != look)

    def covers(self, folder: Path) -> bool:
        return str(folder) in self._folders

    def changes(self) -> list[Path]:
        return [Path(path) for path, _ in self._differences()]

    def _put_back(self, path: str, look: _Look | None) -> None:
        mode = int(look[0]) if look else 0
        if stat.S_ISREG(mode) and not self._copy_of(path).exists():
            return  # a changed file may still serve, and a missing one cannot
        if not (stat.S_ISDIR(mode) and os.path.isdir(path) and not os.path.islink(path)):
            remove(path)
        if stat.S_ISDIR(mode):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, stat.S_IMODE(mode))
        elif look and stat.S_ISLNK(mode):
            os.symlink(str(look[1]), path)
        elif stat.S_ISREG(mode) and not os.path.lexists(path):
            shutil.copy2(self._copy_of(path), path)

    def restore(self) -> list[Path]:
        """Returns what could not be put back."""
        failed = []
        for path, look in self._differences():
            with contextlib.suppress(OSError):
                self._put_back(path, look)
            if _look(path) != look:
                failed.append(Path(path))
        return failed
