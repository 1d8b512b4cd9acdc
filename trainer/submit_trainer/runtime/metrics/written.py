"""A metric in a JSON, JSON-lines or CSV file."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from submit_trainer.runtime import file_patterns
from submit_trainer.runtime.file_patterns import Look, looks_of
from submit_trainer.runtime.metrics import keys
from submit_trainer.runtime.metrics.records import Records, Unreadable
from submit_trainer.runtime.metrics.source import Places, Sample, Source, nearest_names

_REMEMBERED = 10_000  # of a file's first values, to know them again when it is rewritten


class _File:
    """Gives each value once, whether the program appends to the file or writes all of it again."""

    def __init__(self, path: Path, key: str) -> None:
        self.records = Records(path)
        self.look: Look | None = None
        self.is_written = False  # by this program
        self.keys: dict[str, float] = {}
        self.last: Sample | None = None
        self.unread: str | None = None
        self._key = key
        self._first_samples: list[str] = []  # as text, in which NaN equals NaN
        self._handed_on = 0  # how many of the file's samples have been returned as new
        self._position = 0  # of the next sample in the file; a rewrite starts again from 0

    def _is_new(self, sample: Sample) -> bool:
        """For each sample in turn. After a rewrite, the first one that differs is new, and so are all that follow."""
        position = self._position
        self._position += 1
        if position < len(self._first_samples) and self._first_samples[position] != repr(sample):
            self._handed_on = position
            del self._first_samples[position:]
        if position < self._handed_on:
            return False
        self._handed_on += 1
        if position < _REMEMBERED:
            self._first_samples.append(repr(sample))
        return True

    def _new_among(self, records: list[Any]) -> list[Sample]:
        new = []
        for record in records:
            for sample in keys.samples(record, self._key):
                if isinstance(sample, str):
                    self.unread = sample
                    continue
                self.last, self.unread = sample, None
                if self._is_new(sample):
                    new.append(sample)
        return new

    def pass_over(self, look: Look) -> None:
        self._new_among(self.records.skip_what_is_there(look))
        self.look, self.last, self.unread = look, None, None

    def read(self, look: Look, *, is_complete: bool) -> list[Sample]:
        records, is_anew = self.records.read(look, is_complete=is_complete)
        if is_anew:
            self._position = 0
        self.look, self.is_written = look, True
        new = self._new_among(records)
        if self.last is None and len(self.keys) < 1000:
            self.keys |= keys.numeric_keys(records)
        return new


class Written(Source):
    def __init__(self, name: str, settings: Mapping[str, str], places: Places) -> None:
        super().__init__(name, settings, places)
        self._folder, self._pattern, self._key = places.working, settings["file"], settings.get("key") or name
        self._files: dict[Path, _File] = {}
        self._completed: set[Path] = set()
        self._latest: Sample | None = None
        for path, look in self._looks().items():
            self._files[path] = _File(path, self._key)
            with contextlib.suppress(OSError, Unreadable):
                self._files[path].pass_over(look)
            self._files[path].look = look

    def _looks(self) -> dict[Path, Look]:
        return file_patterns.oldest_first(looks_of(file_patterns.matches(self._folder, self._pattern)))

    def read(self, *, has_ended_well: bool = False) -> bool:
        for path, look in self._looks().items():
            file = self._files.setdefault(path, _File(path, self._key))
            needs_last_look = has_ended_well and file.is_written and path not in self._completed
            if look == file.look and not file.records.has_more and not needs_last_look:
                continue
            try:
                new = file.read(look, is_complete=has_ended_well)
            except OSError:  # it is being replaced
                continue
            except Unreadable as error:
                self.failure = f"{path.name}, which {self.name} is read from, {error}."
                return False
            if new:
                self._latest = new[-1]
            self.unread = file.unread
            self.add(new)
            if file.records.has_more:
                return True
            if has_ended_well:
                self._complete(path, file)
        return False

    def _complete(self, path: Path, file: _File) -> None:
        """A rewrite that repeats earlier values gives nothing new, but the file's last value must still count."""
        self._completed.add(path)
        if file.last and repr(file.last) != repr(self._latest):
            self._latest = file.last
            self.add([file.last])
        if sum(other.last is not None for other in self._files.values()) > 1:
            self.doubt = f"{self.name} is in several files that match {self._pattern}. The one written last counts."

    def why_silent(self) -> str:
        written = [file for file in self._files.values() if file.is_written]
        if written:
            found = list(dict.fromkeys(key for file in written for key in file.keys))
            others = f"It has {nearest_names(self._key, found)}." if found else "It holds no JSON or CSV with numbers."
            return f"{self._pattern} has no number under {self._key}. {others}"
        if self._files:
            return f"{self._pattern} was there before, and the program did not write it."
        same_kind = file_patterns.matches(self._folder, f"**/*{Path(self._pattern).suffix or '.json'}")
        names = [str(path.relative_to(self._folder)) for path in itertools.islice(same_kind, 1000)]
        nearest = f" The nearest there: {nearest_names(self._pattern, names)}." if names else ""
        return f"the program wrote no {self._pattern} in its working folder.{nearest}"
