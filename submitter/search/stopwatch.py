"""The time that a loop has left: of its search's `max_time`, and before any deadline."""

import math
from dataclasses import dataclass

from submitter import clock
from submitter.job.fields import duration

_LONGEST_GAP = 60  # between two readings. In a longer one the laptop slept, or the process was suspended


@dataclass(frozen=True)
class Deadline:
    """When the job ends with what it has."""

    at: float
    reason: str


class Stopwatch:
    """It runs only while a loop does, so time spent interrupted does not count."""

    def __init__(self, seconds: float, max_time: float | None, deadline: Deadline | None) -> None:
        self._seconds = self._seconds_stored = seconds
        self._max_time, self._deadline = max_time, deadline
        self._read_at = clock.now()

    def read(self) -> float:
        now = clock.now()
        self._seconds += min(max(0.0, now - self._read_at), _LONGEST_GAP)
        self._read_at = now
        return self._seconds

    def read_to_store(self) -> float:
        self._seconds_stored = self.read()
        return self._seconds_stored

    @property
    def should_be_stored(self) -> bool:
        """So that a crash gives back no more than a second, or a hundredth of the time."""
        return self._max_time is not None and self.read() - self._seconds_stored >= max(1.0, self._max_time / 100)

    def left(self) -> float:
        until_deadline = self._deadline.at - clock.now() if self._deadline else math.inf
        return min(until_deadline, (self._max_time or math.inf) - self.read())

    def why_time_is_up(self) -> str | None:
        if self._deadline and clock.now() >= self._deadline.at:
            return self._deadline.reason
        if self._max_time and self.read() >= self._max_time:
            return f"the time is up (search.max_time is {duration(self._max_time)})."
        return None
