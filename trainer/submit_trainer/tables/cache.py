"""Keeps an encoded table for the later trials of a search, where they share a machine."""

import contextlib
import fcntl
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

from submit_trainer.runtime import environment
from submit_trainer.tables.dataset import Peers, Table
from submit_trainer.tables.locations import Locations
from submit_trainer.tables.settings import TableSettings

_MOST_TABLES = 2  # for each machine; a search that tunes how the table is read must not fill the disk


def _version(place: str) -> tuple[object, ...]:
    try:
        found = os.stat(place)
    except OSError:
        return (place,)
    return place, found.st_size, found.st_mtime_ns


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Trials that start together wait for the first to read the table."""
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # then each reads it
            fcntl.flock(cleanup.enter_context(path.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        yield


def _store(table: Table, path: Path) -> None:
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    try:
        with partial.open("wb") as file:
            pickle.dump(table, file, protocol=5)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        print(f"Each trial will read the table itself, as it cannot be kept: {error}")


def table(where: Locations, settings: TableSettings, peers: Peers, load: Callable[[], Table]) -> Table:
    folder = os.environ.get(environment.SHARED_FOLDER)
    if not folder or not os.path.isdir(folder):
        return load()
    versions = [list(map(_version, places)) for places in (where.training, where.held_out)]
    key = hashlib.sha256(repr((versions, settings, peers.rank, peers.size)).encode()).hexdigest()
    path = Path(folder, f"{key[:32]}.table")
    # With several machines in each, two trials could each hold a lock that the other waits for.
    with _locked(path) if peers.size == 1 else contextlib.nullcontext():
        if not all(peers.gather(path.exists())):
            loaded = load()
            if len(list(path.parent.glob("*.table"))) < _MOST_TABLES * peers.size:
                _store(loaded, path)
            return loaded
    print("Using the table as an earlier trial encoded it.")
    with path.open("rb") as file:
        kept: Table = pickle.load(file)
    return kept
