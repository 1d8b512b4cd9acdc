"""A program's reports, whatever their source, and the running tally that is kept of them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

_LEAST_GAP = 1e-4  # reports that are closer were read in one batch, so their times are the reader's
_MOST_POINTS = 1000


class Report(NamedTuple):
    name: str
    step: int
    value: float
    time: float = 0.0


class _Point(NamedTuple):
    """Sorts as Vertex orders measurements: by step, and then by time."""

    step: int
    time: float
    arrival: int
    value: float


class Series:
    """One name's reports in bounded memory: an even sample of them, with the last, the lowest and the highest."""

    def __init__(self) -> None:
        self._count = 0
        self._stride = 1
        self._has_restarted = False
        self._sample: list[_Point] = []
        self._landmarks: dict[str, _Point] = {}  # "last" has the highest step, and "newest" arrived last

    def add(self, report: Report) -> None:
        point = _Point(report.step, report.time, self._count, report.value)
        if self._count % self._stride == 0:
            self._sample.append(point)
        if len(self._sample) > _MOST_POINTS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
        self._count += 1
        marks = self._landmarks
        first_step = self._sample[0].step
        if "newest" in marks and point.step <= first_step < marks["newest"].step:
            self._has_restarted = True
        marks["newest"] = point
        marks["last"] = max(marks.get("last", point), point)
        if math.isfinite(point.value):
            marks["lowest"] = min(marks.get("lowest", point), point, key=lambda each: each.value)
            marks["highest"] = max(marks.get("highest", point), point, key=lambda each: each.value)

    @property
    def landmarks(self) -> set[int]:
        """The places, in order of arrival, of the reports that decide a trial's value."""
        return {point.arrival for point in self._landmarks.values()}

    @property
    def last(self) -> float | None:
        return self._landmarks["last"].value if self._count else None

    @property
    def curve(self) -> list[tuple[int, float]]:
        points = sorted({*self._sample, *self._landmarks.values()})
        return [(point.step, point.value) for point in points if math.isfinite(point.value)]

    @property
    def seconds_per_step(self) -> float | None:
        if not self._count:
            return None
        first, last = min(self._sample), self._landmarks["last"]
        steps, seconds = last.step - first.step, last.time - first.time
        return seconds / steps if steps > 0 and seconds > _LEAST_GAP * self._count else None

    @property
    def step_warning(self) -> str | None:
        """Said when the steps began again, as in each fold, or the report that counts is not the final one."""
        last, newest = self._landmarks.get("last"), self._landmarks.get("newest")
        if last is None or newest is None:
            return None
        if last.value == newest.value or last.step == newest.step:
            restarted = "its steps went back, so its curve mixes several. Give each report a higher step."
            return restarted if self._has_restarted else None
        return (
            f"its steps went back. As on Vertex, the highest step counts: {last.value:.6g} at step {last.step}, "
            f"and not the final report, {newest.value:.6g} at step {newest.step}. Give each report a higher step."
        )


class Tally:
    """What one attempt has reported so far. With no tag given, the first name that it reports is followed."""

    def __init__(self, tag: str | None) -> None:
        self.tag = tag
        self.series = Series()
        self._last: dict[str, Report] = {}

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            self.tag = self.tag or report.name
            if report.name == self.tag:
                self.series.add(report)
            known = self._last.get(report.name, report)
            if (report.step, report.time) >= (known.step, known.time):
                self._last[report.name] = report

    @property
    def last_values(self) -> dict[str, float | None]:
        """None stands for NaN or infinity, which JSON cannot hold."""
        return {name: report.value if math.isfinite(report.value) else None for name, report in self._last.items()}

    @property
    def other_tags(self) -> list[str]:
        return sorted(name for name in self._last if name != self.tag)

    @property
    def diverged(self) -> bool:
        """Whether the last report is NaN or infinite."""
        return self.series.last is not None and not math.isfinite(self.series.last)
