"""Chooses the store that this machine keeps its jobs in."""

from pathlib import Path

from submitter.history.record import Record
from submitter.history.store import HomeStore


def open_store(home: Path | None = None) -> HomeStore:
    """In `SUBMIT_HOME`, unless another folder is given."""
    return Record(home)
