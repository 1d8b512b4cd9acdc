"""What every source of a metric shares."""

import contextlib
import difflib
import math
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from submit_trainer.runtime.metrics.lines import Batch

Sample = tuple[int | None, float]  # a step, if the program gave one, and a value
Numbered = tuple[int, float]
WHOLE_REPORTS = 5000  # of each metric. After them, a flood is thinned
_THINNED_BATCH = 10
_MOST_WAITING = 50_000
_LARGEST_STEP = 2**53
_WRAPPING = re.compile(r"""^(?:tensor|array|np\.\w+)?[(\['"]+""", re.IGNORECASE)
_FORTRAN_EXPONENT = re.compile(r"(?<=\d)D(?=[-+]\d)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class Places:
    """The folders in which a program's files are looked for."""

    working: Path
    logs: Path | None


def as_number(text: str) -> float | None:
    """Besides what `float` takes, it reads "0.93.", "93%", "1,234.5", "0,93" and "tensor(0.93)"."""
    with contextlib.suppress(ValueError):
        return float(text)
    text = _WRAPPING.sub("", text.strip()).rstrip(".,;%)]}'\"").replace("\N{MINUS SIGN}", "-")
    text = _FORTRAN_EXPONENT.sub("e", text)
    with contextlib.suppress(ValueError):
        return float(text.replace(",", "" if _THOUSANDS.fullmatch(text) else "."))
    return None


def as_step(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    number = as_number(value) if isinstance(value, str) else value
    if isinstance(number, int | float) and 0 <= number < _LARGEST_STEP and number == int(number):
        return int(number)
    return None


def nearest_names(wanted: str, names: list[str]) -> str:
    """For a message: the names that are most like the wanted one."""
    ranked = sorted(names, key=lambda name: -difflib.SequenceMatcher(None, wanted.lower(), name.lower()[:200]).ratio())
    return ", ".join(ranked[:12]) + (f" and {len(ranked) - 12} more" if len(ranked) > 12 else "")


def _thinned(reports: list[Numbered], most: int) -> list[Numbered]:
    """An even sample, with the reports that can decide a trial's value: the last, the lowest and the highest."""
    values = [value for _, value in reports]
    finite = [value for value in values if math.isfinite(value)] or values[-1:]
    deciding = {len(reports) - 1, values.index(min(finite)), values.index(max(finite))}
    evenly_spread = range(0, len(reports), math.ceil(len(reports) / most))
    return [reports[place] for place in sorted(deciding.union(evenly_spread))]


class Source(ABC):
    """One metric. It is made before the program starts, and so can tell what was there already."""

    def __init__(self, name: str, settings: Mapping[str, str], places: Places) -> None:
        self.name = name
        self.count = 0
        self.was_thinned = False
        self.doubt: str | None = None  # a reason to distrust its values
        self.unread: str | None = None  # its latest report, if that was no number
        self.failure: str | None = None  # why it has given up
        self._lock = threading.Lock()
        self._waiting: list[Numbered] = []
        self._room = WHOLE_REPORTS  # how many more are handed on before thinning starts
        self._step = 0  # of the latest report, as it is handed on
        self._given_step = 0  # the latest that the program gave
        self._shift = 0  # added to the program's steps, once they have gone back

    def hear(self, batch: Batch) -> None:
        """Takes in some of the program's output."""
        return

    def read(self, *, has_ended_well: bool = False) -> bool:
        """Takes in what is new in the program's files, or a bounded part of it. Returns whether there is more."""
        return False

    @abstractmethod
    def why_silent(self) -> str:
        """For a metric that never arrived: what was looked for, and what came nearest."""

    def add(self, samples: Iterable[Sample]) -> None:
        """Steps never go back, even where the program's do, so that its final report is the one that counts."""
        with self._lock:
            waiting, step, before = self._waiting, self._step, len(self._waiting)
            for given, value in samples:
                if given is None:
                    step += 1
                else:
                    if given < self._given_step or given + self._shift < step:
                        self._shift = step + 1 - given
                    self._given_step, step = given, given + self._shift
                waiting.append((step, value))
            self._step, self.count = step, self.count + len(waiting) - before
            if len(waiting) > _MOST_WAITING:
                self._waiting, self.was_thinned = _thinned(waiting, WHOLE_REPORTS), True

    def take(self) -> list[Numbered]:
        with self._lock:
            reports, self._waiting = self._waiting, []
        most = max(self._room, _THINNED_BATCH)
        if len(reports) > most:
            reports, self.was_thinned = _thinned(reports, most), True
        self._room -= len(reports)
        return reports
