"""A metric that the program prints.

The `regex` package runs the patterns, because it can give one up after a time, which Python's own cannot.
"""

import contextlib
import difflib
import math
import re
import time
from collections.abc import Iterator, Mapping

import regex

from submit_trainer.runtime.metrics.lines import Batch
from submit_trainer.runtime.metrics.source import Places, Sample, Source, as_number, as_step

_LINE_SECONDS = 0.5
_SPARE_SECONDS = 3.0
_SECONDS_A_CHARACTER = 2e-6
_NOT_FINITE = re.compile(r"(?<![\w.])[-+]?(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_MARKER = "7.0717273"  # a number that any pattern for numbers takes
_EXPONENT = re.compile(r"[eE][-+]?\d+|(?<=[eE])[-+]\d+|D[-+]\d+")
_AFTER_A_COMMA = re.compile(r"(?:(?:,\d{3})+(?:\.\d+)?|,\d+)(?![,.]?\d)")
_MOST_CANDIDATES = 200
_SHOWN_LINES = 5
_LONGEST_KEPT = 10_000  # more than is shown, so that a secret is masked before it is cut
_MOST_REPEATS = 10_000


def value_group(pattern: "regex.Pattern[str]") -> int | None:
    """The group named `value`, or else the first that is not `step`."""
    others = (number for number in range(1, pattern.groups + 1) if number != pattern.groupindex.get("step"))
    return pattern.groupindex.get("value") or next(others, None)


def is_too_large(pattern: str) -> bool:
    """Compiling a pattern writes its counted repeats out, which for (a{999}){999} takes minutes and gigabytes."""
    counts = [int(count) for count in re.findall(r"\)\{(\d+)", pattern)]
    longest = max(map(int, re.findall(r"(?<!\))\{(\d+)", pattern)), default=1)
    return math.prod(filter(None, counts)) * longest > _MOST_REPEATS


def _for_many_lines(pattern: str) -> "regex.Pattern[str] | None":
    """A form that finds each line's first match in one pass, since setting a time limit for each line is slow."""
    with contextlib.suppress(regex.error):
        if not re.search(r"\\[AZG]|\(\?[=!]", pattern):  # these would see the line's end differently
            return regex.compile(f"(?:{pattern})[^\\n]*", regex.MULTILINE)
    return None


def _shape(line: str) -> str:
    """The same for lines that differ only in their numbers."""
    return re.sub(r"[\d\s]+", "", line[:200])


class _Nearest:
    """Keeps a few lines that look like what the pattern wants, at little cost for each."""

    def __init__(self, name: str, pattern: str) -> None:
        literal = re.sub(r"\\[a-zA-Z]|\[[^\]]*\]|\?P?<\w+>", " ", pattern[:1000])
        self._words = re.findall(r"[^\W\d_]{2,}", f"{literal} {name}".lower())
        self._stems = {word[:3] for word in self._words}
        self._likely: dict[str, str] = {}  # the latest line of each shape
        self._latest: list[str] = []

    def hear(self, text: str, lines: list[str]) -> None:
        self._latest = [*self._latest, *filter(str.strip, lines[-50:])][-50:]
        lowered = text.replace("\u0130", "I").lower()  # the one letter that grows when it is lowered
        for stem in self._stems:
            end = len(lowered)
            for _ in range(_SHOWN_LINES):
                if (found := lowered.rfind(stem, 0, end)) < 0:
                    break
                end = lowered.rfind("\n", 0, found) + 1
                self._keep(text[end : end + _LONGEST_KEPT].partition("\n")[0])

    def _keep(self, line: str) -> None:
        self._likely[_shape(line)] = line
        if len(self._likely) > _MOST_CANDIDATES:
            self._likely = dict(sorted(self._likely.items(), key=lambda item: -self._likeness(item[1]))[:20])

    def _likeness(self, line: str) -> float:
        words = set(re.findall(r"[^\W\d_]{2,}", line[:300].lower()))
        stems = {word[:3] for word in words}
        near = sum(bool(difflib.get_close_matches(word, words, 1, 0.8)) for word in self._words[:10])
        return near + len(stems & self._stems) + bool(re.search(r"\d", line)) / 2

    def lines(self) -> list[str]:
        latest = {_shape(line): line[:_LONGEST_KEPT] for line in self._latest}
        newest_first = list((self._likely | latest).values())[::-1]
        return sorted(newest_first, key=self._likeness, reverse=True)[:_SHOWN_LINES]


class Printed(Source):
    def __init__(self, name: str, settings: Mapping[str, str], places: Places) -> None:
        super().__init__(name, settings, places)
        self._pattern = regex.compile(settings["pattern"])
        self._quick = _for_many_lines(settings["pattern"])
        self._group = value_group(self._pattern) or 0
        self._has_steps = "step" in self._pattern.groupindex
        self._nearest = _Nearest(name, settings["pattern"])
        self._spare_seconds = _SPARE_SECONDS  # matching spends it, and each character of output earns some back
        self._drawn: str | None = None  # what a progress bar last showed

    def _rest_of_number(self, text: str, line: str, end: int) -> str:
        """The exponent or digits that follow the group. Without them, [0-9.]+ would read 1e-05 and 1,234.5 as 1."""
        if rest := _EXPONENT.match(line, end):
            return rest[0]
        rest = _AFTER_A_COMMA.match(line, end) if text.lstrip("-+").isdecimal() else None
        return rest[0] if rest and "," not in self._pattern.pattern else ""

    def _value(self, found: "regex.Match[str]") -> float | None:
        text, line, end = found[self._group], found.string, found.end(self._group)
        if text is None:
            return None
        if line[end : end + 1] in "eED-+,":
            text += self._rest_of_number(text, line, end)
        try:
            number: float | None = float(text)
        except ValueError:
            number = as_number(text)
        self.unread = text if number is None else None
        return number

    def _diverged(self, line: str) -> "tuple[regex.Match[str], float] | None":
        """Whether the pattern would match if the line's nan or inf were a number.

        A pattern for digits passes over "loss: nan", and the trial would keep its last good value.
        """
        word = _NOT_FINITE.search(line)
        found = word and self._pattern.search(_NOT_FINITE.sub(_MARKER, line), timeout=_LINE_SECONDS)
        return (found, float("nan")) if found and found[self._group] == _MARKER else None

    def _in_one_pass(self, batch: Batch) -> list[Sample] | None:
        """None where each line has to be looked at by itself."""
        if self._quick is None or batch.redrawn or batch.names_nan_or_infinity:
            return None
        try:
            matches = list(self._quick.finditer(batch.text, timeout=_LINE_SECONDS))
        except TimeoutError:
            self._quick = None
            return None
        if any("\n" in found[0] for found in matches):
            return None
        valued = [(found, value) for found in matches if (value := self._value(found)) is not None]
        return [(as_step(found["step"]) if self._has_steps else None, value) for found, value in valued]

    def _line_by_line(self, batch: Batch) -> Iterator[Sample]:
        search, deadline = self._pattern.search, time.thread_time() + self._spare_seconds
        for place, line in enumerate(batch.lines):
            try:
                found = search(line, timeout=_LINE_SECONDS)
                value = self._value(found) if found else None
                if value is None and batch.names_nan_or_infinity:
                    found, value = self._diverged(line) or (None, None)
            except TimeoutError:
                found = None
                self.doubt = f"the pattern for {self.name} took too long on a line, which was passed over."
            checks_the_clock = self.doubt or place % 64 == 0  # which is too slow to do for every line
            if checks_the_clock and time.thread_time() > deadline:
                return  # `hear` then gives the pattern up
            if found is None or value is None:
                continue
            step = as_step(found["step"]) if self._has_steps else None
            if place in batch.redrawn:  # a bar shows one value many times
                drawn, self._drawn = self._drawn, f"{step} {value}"
                if drawn == self._drawn:
                    continue
            yield step, value

    def hear(self, batch: Batch) -> None:
        started = time.thread_time()
        self._spare_seconds += _SECONDS_A_CHARACTER * len(batch.text)
        samples = self._in_one_pass(batch)
        self.add(list(self._line_by_line(batch)) if samples is None else samples)
        self._spare_seconds = min(_SPARE_SECONDS, self._spare_seconds - (time.thread_time() - started))
        if self._spare_seconds < 0:
            self.failure = f"the pattern for {self.name} is too slow. Leave out a leading .* and nested repeats."
        if not self.count:
            self._nearest.hear(batch.text, batch.lines)

    def why_silent(self) -> str:
        if self.unread is not None:
            return f"the group of {self._pattern.pattern} matches, but holds no number:\n  | {self.unread}"
        lines = "".join(f"\n  | {line}" for line in self._nearest.lines())
        ending = f"The nearest are:{lines}" if lines else "The program printed nothing."
        return f"no line matches the pattern {self._pattern.pattern}\n  {ending}"
