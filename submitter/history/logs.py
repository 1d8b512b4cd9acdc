"""The file that keeps a local job's log."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from submitter.job.log_line import LogLine

_FILE = "log.jsonl"


class Log(Protocol):
    """Threads write to it, so a failure is kept for the supervisor to find, and not raised."""

    path: Path
    failure: OSError | None

    def write(self, text: str, trial: int, task: str) -> None: ...

    def close(self) -> None: ...


class LogWriter:
    def __init__(self, folder: Path) -> None:
        self.path = folder / _FILE
        self.failure: OSError | None = None
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("ab", buffering=0)
        self._is_mid_line = self._file.tell() > 0  # a crash may have cut the last line short

    def write(self, text: str, trial: int, task: str) -> None:
        line = json.dumps(vars(LogLine(round(time.time(), 3), text, trial, task))).encode() + b"\n"
        with self._lock:
            if self._file.closed:
                return
            line, self._is_mid_line = (b"\n" if self._is_mid_line else b"") + line, True
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError as error:
                self.failure = error
            else:
                self._is_mid_line = False

    def close(self) -> None:
        with self._lock:
            self._file.close()


def read_log(folder: Path, is_growing: Callable[[], bool]) -> Iterator[LogLine]:
    position = 0
    while True:
        growing = is_growing()  # asked before reading, so that the last lines are not missed
        if (folder / _FILE).exists():
            with (folder / _FILE).open("rb") as file:
                file.seek(position)
                while (raw := file.readline()).endswith(b"\n"):
                    position += len(raw)
                    try:
                        yield LogLine(**json.loads(raw))
                    except ValueError:
                        continue
        if not growing:
            return
        time.sleep(0.2)
