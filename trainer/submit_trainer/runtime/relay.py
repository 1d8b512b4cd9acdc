"""Stands between the program and the metric file that Vertex, or a rehearsal of it, reads."""

import contextlib
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TextIO

from submit_trainer.runtime import environment, hypertune_format
from submit_trainer.runtime.hypertune_format import Entry
from submit_trainer.runtime.metric_file import Pipe, PolledFile
from submit_trainer.runtime.reports import Tally
from submit_trainer.runtime.structured import note

_DEFAULT_FILE = "/tmp/hypertune/output.metrics"


def _private_file(beside: Path, *, as_pipe: bool) -> Pipe | PolledFile | None:
    for parent in (beside.parent, None):  # else in the temporary folder
        with contextlib.suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix=".submit-", dir=parent))
            folder.chmod(0o755)
            return Pipe(folder / beside.name) if as_pipe else PolledFile(folder / beside.name)
    return None


class Relay:
    def __init__(self, listed: Collection[str] = ()) -> None:
        """`listed` are the config's `metrics`. If there are any, only the wrapper may write to Vertex's file."""
        tag = os.environ.get(environment.VERTEX_METRIC_TAG) or next(iter(listed), None)
        self.tally = Tally(tag)
        self.window = hypertune_format.Window(tag)
        self._listed = listed
        self._path = Path(os.environ.get(environment.VERTEX_METRIC_FILE) or _DEFAULT_FILE).absolute()
        is_heard_already = self._path.is_fifo()  # a local runner has put its own pipe there
        wants_plain = bool(os.environ.get(environment.PLAIN_METRIC_FILE))
        steps_in = bool(listed) or not (is_heard_already or wants_plain)
        self._private = _private_file(self._path, as_pipe=not wants_plain) if steps_in else None
        # A program may name the usual file itself, and never look at the variable.
        self._direct = None if is_heard_already else PolledFile(self._path)
        self._appended: TextIO | None = None
        self._has_warned = False
        self.variables = {environment.VERTEX_METRIC_FILE: str(self._private.path)} if self._private else {}
        if is_heard_already and listed:
            # Open it now: `Pipe` writes into a pipe that has no writer, which could split a line of ours.
            self._pass_on([])

    def _pass_on(self, entries: list[Entry]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if environment.REHEARSAL in os.environ or self._path.is_fifo():  # our own reader takes any length
                self._appended = self._appended or self._path.open("a")
                self._appended.write(hypertune_format.as_text(entries))
                self._appended.flush()
            else:
                self._path.write_text(self.window.text())
        except OSError as error:
            if not self._has_warned:
                note(f"Warning: cannot write the metric file {self._path}: {error.strerror}.")
            self._has_warned = True

    def gather(self, read: list[Entry]) -> list[Entry]:
        """`read` are the entries that the wrapper has made since the last call."""
        reported = self._private.take() if self._private else []
        relayed = [entry for entry in reported if not any(name in entry for name in self._listed)] + read
        if relayed:
            self._direct = None  # from now on that file holds only what we write
        entries = relayed or (self._direct.take() if self._direct else [])
        self.window.add(entries)
        self.tally.add(hypertune_format.reports_in(entries))
        if relayed:
            self._pass_on(relayed)
        return entries

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._appended:
                self._appended.close()
        if self._private:
            self._private.close()
            with contextlib.suppress(OSError):
                self._private.path.unlink(missing_ok=True)
                self._private.path.parent.rmdir()
