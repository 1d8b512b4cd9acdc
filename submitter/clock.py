"""The time, as waits on Google's services see it. In one place, so that tests can speed it up."""

import time
from collections.abc import Iterator


def now() -> float:
    return time.time()


def sleep(seconds: float) -> None:
    time.sleep(max(0.0, seconds))


def lengthening(first: float, longest: float) -> Iterator[float]:
    """Pauses between polls: quick news at first, few requests later."""
    while True:
        yield first
        first = min(longest, first * 1.3)
