"""Log lines, made safe to show, and the file that keeps a local job's."""

import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from submitter.errors import InputError

MASK = "********"
_FILE = "log.jsonl"
_CONTROL = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)?"  # titles, links, clipboard
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


@dataclass(frozen=True)
class LogLine:
    time: float
    text: str
    trial: int | None = None
    task: str = ""


def printable(text: str) -> str:
    """Without terminal control codes. A progress bar's redraws are set apart by spaces."""
    return _CONTROL.sub("", re.sub(r"\r+(?=[^\r\n])", " ", text.lstrip("\r")))


def read_secrets(names: Iterable[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        raise InputError(f"secret_env names {', '.join(missing)}, which this shell has not set. Export it first.")
    return {name: os.environ[name] for name in names}


def present_secrets(names: Iterable[str]) -> list[str]:
    """Secrets are never stored, so later commands can mask only those that their own shell has."""
    return [os.environ[name] for name in names if name in os.environ]


def masked(text: str, secrets: Iterable[str]) -> str:
    """Each line of a secret is masked on its own, since logs are read by the line."""
    lines = ((line.strip(), secret.strip()) for secret in secrets for line in secret.splitlines())
    parts = {line for line, whole in lines if len(line) > 3 or (line and line == whole)}  # a lone brace tells nothing
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, MASK).replace(json.dumps(part)[1:-1], MASK)
    return text


class LogWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / _FILE).open("a", buffering=1)
        self._lock = threading.Lock()
        if self._file.tell():
            self._file.write("\n")  # ends any line that a crash cut short

    def write(self, text: str, trial: int, task: str) -> None:
        with self._lock:
            if not self._file.closed:
                self._file.write(json.dumps(vars(LogLine(round(time.time(), 3), text, trial, task))) + "\n")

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
