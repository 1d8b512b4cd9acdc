"""For preflight: the files that a program wrote, and the numbers in them."""

import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from submit_trainer.runtime import file_patterns
from submit_trainer.runtime.file_patterns import Look, looks_of
from submit_trainer.runtime.metrics import keys, mlflow_files
from submit_trainer.runtime.metrics.records import Records, Unreadable

_MOST_FILES = 100_000
_MOST_DESCRIBED = 100
_MOST_KEYS = 40
_MOST_CHARACTERS = 40_000  # it travels as one log line
_READING_SECONDS = 3
_TABLES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")


def _numbers(path: Path, look: Look) -> dict[str, float]:
    if "tfevents" in path.name:
        from submit_trainer.runtime.metrics.events import EventFile

        return {tag: value for tag, _, value in itertools.islice(EventFile(path).scalars(), 20_000)}
    if path.suffix not in _TABLES and not mlflow_files.may_be_metric_file(path):
        return {}
    try:
        records, _ = Records(path).read(look, is_complete=True)
    except (OSError, Unreadable):
        return {}
    if records and isinstance(records[-1], keys.Unnamed):
        return {path.name: records[-1].value}
    return keys.numeric_keys(records)


class WrittenFiles:
    """Made before the program starts.

    `folders` are keyed as a config would write them: "{{model_dir}}" and the like, or "" for the working folder.
    """

    def __init__(self, folders: Mapping[str, Path]) -> None:
        self._folders = folders
        self._before = {name: self._looks(folder) for name, folder in folders.items()}

    @staticmethod
    def _looks(folder: Path) -> dict[Path, Look]:
        return looks_of(itertools.islice(file_patterns.matches(folder, "**"), _MOST_FILES))

    def described(self) -> list[dict[str, Any]]:
        """The newest first, and no more than fit in a log line."""
        written = [
            (str(Path(name, path.relative_to(folder))), path, look)
            for name, folder in self._folders.items()
            for path, look in self._looks(folder).items()
            if look != self._before[name].get(path)
        ]
        found: list[dict[str, Any]] = []
        deadline = time.monotonic() + _READING_SECONDS
        for name, path, look in sorted(written, key=lambda each: -each[2].modified)[:_MOST_DESCRIBED]:
            numbers = _numbers(path, look) if time.monotonic() < deadline else {}
            found.append({"file": name, "bytes": look.size, "numbers": dict(list(numbers.items())[:_MOST_KEYS])})
            if len(ascii(found)) > _MOST_CHARACTERS:
                return found[:-1]
        return found
