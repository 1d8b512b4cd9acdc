"""hypertune's lines: a JSON object each, whose one free key is the tag. Its numbers are written as text."""

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from submit_trainer.runtime.reports import Report, Series
from submit_trainer.text import json_values

RESERVED_TAGS = ("checkpoint_path", "global_step", "timestamp", "trial")
Entry = dict[str, Any]
_WINDOW = 100  # hypertune rewrites its file with this many of its latest reports
_REMEMBERED_LINES = 20_000
_LARGEST_STEP = 2**63 - 1


def _entries_on(line: bytes) -> list[Entry]:
    """Several, if the writer puts no line break between them. None, if the line is only half written."""
    return [value for value in json_values.values_in(line.decode(errors="replace")) if isinstance(value, dict)]


def entries_in(text: str) -> list[Entry]:
    return [entry for line in text.encode(errors="replace").splitlines() for entry in _entries_on(line)]


def reports_in(entries: Iterable[Entry]) -> Iterator[Report]:
    for entry in entries:
        for tag in (key for key in entry if key not in RESERVED_TAGS):
            try:
                step = int(float(entry.get("global_step") or 0))
                report = Report(tag, step, float(entry[tag]), float(entry.get("timestamp") or 0))
            except (ValueError, TypeError, OverflowError):
                continue
            if abs(step) <= _LARGEST_STEP:
                yield report


def as_text(entries: Iterable[Entry]) -> str:
    return "".join(json.dumps(entry, sort_keys=True) + "\n" for entry in entries)


class NewEntries:
    """Picks out the lines that have not been seen before, since each report repeats the 99 before it."""

    def __init__(self) -> None:
        self.latest_lines: deque[bytes] = deque(maxlen=_WINDOW)
        self._seen: set[bytes] = set()
        self._seen_earlier: set[bytes] = set()
        self._untimed: dict[tuple[str, int], float] = {}

    def _is_new_untimed(self, entry: Entry) -> bool:
        """With no timestamp, a repeated line looks like a new one. It counts as new if it changes its step's value."""
        values = {(report.name, report.step): report.value for report in reports_in([entry])}
        is_new = any(self._untimed.get(key) != value for key, value in values.items())
        self._untimed |= values
        return is_new

    def among(self, lines: Iterable[bytes]) -> list[Entry]:
        entries = []
        for line in lines:
            if line in self._seen or line in self._seen_earlier:
                continue
            for entry in _entries_on(line):
                if "timestamp" in entry:
                    self._seen.add(line)
                    self.latest_lines.append(line)
                    entries.append(entry)
                elif self._is_new_untimed(entry):
                    entries.append(entry | {"timestamp": time.time()})
        if len(self._seen) > _REMEMBERED_LINES:
            self._seen_earlier, self._seen = self._seen, set()
        return entries


class Window:
    """What the file that Vertex reads should hold: the latest reports, and any older one that decides a value."""

    def __init__(self, tag: str | None) -> None:
        self._tag = tag
        self._count = 0
        self._latest: deque[tuple[int, Entry]] = deque(maxlen=_WINDOW)
        self._latest_of_tag: deque[tuple[int, Entry]] = deque(maxlen=_WINDOW)
        self._series: dict[str, Series] = {}
        self._arrivals: dict[str, int] = {}
        self._landmarks: dict[str, dict[int, tuple[int, Entry]]] = {}

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._count += 1
            numbered = (self._count, entry)
            self._latest.append(numbered)
            if self._tag in entry:
                self._latest_of_tag.append(numbered)
            for report in reports_in([entry]):
                if self._tag in (None, report.name):
                    self._keep_if_landmark(report, numbered)

    def _keep_if_landmark(self, report: Report, numbered: tuple[int, Entry]) -> None:
        series = self._series.setdefault(report.name, Series())
        series.add(report)
        arrival = self._arrivals[report.name] = self._arrivals.get(report.name, -1) + 1
        candidates = self._landmarks.get(report.name, {}) | {arrival: numbered}
        self._landmarks[report.name] = {place: candidates[place] for place in series.landmarks}

    def text(self) -> str:
        landmarks = (numbered for kept in self._landmarks.values() for numbered in kept.values())
        by_number = dict([*landmarks, *self._latest_of_tag, *self._latest])
        return as_text(by_number[number] for number in sorted(by_number))
