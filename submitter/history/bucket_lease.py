"""A lease in a bucket: one object that names its holder and its end, and that a thread renews.

It only keeps a second supervisor from trying. What keeps two from writing is the journal, whatever the clocks say.
"""

import contextlib
import json
import math
import secrets
import threading
from collections.abc import Sequence
from typing import NamedTuple

from submitter import clock
from submitter.errors import SubmitError
from submitter.google.versioned import ABSENT, Versioned

SECONDS = 45  # that it lasts without its holder
RENEWAL_SECONDS = 10
_SECONDS_BETWEEN_WRITES = 1.1  # Storage takes one write a second to an object


class Terms(NamedTuple):
    generation: int
    holder: int | None
    until: float

    @property
    def is_running(self) -> bool:
        return clock.now() < self.until


def new_holder() -> int:
    """A number for a process or a machine to go by. It is never 0."""
    return secrets.randbits(48) + 1


def read(objects: Versioned, uri: str) -> Terms:
    """The generation is read first, so it is never newer than the rest."""
    generation = objects.generation(uri)
    content = None if generation == ABSENT else objects.read(uri)
    try:
        stored = json.loads(content or "")
        return Terms(generation, int(stored["holder"]), float(stored["until"]))
    except (ValueError, TypeError, LookupError):
        return Terms(generation, None, 0.0)


class BucketLease:
    def __init__(self, objects: Versioned, uri: str, holder: int, generation: int) -> None:
        self._objects, self._uri, self._holder, self._generation = objects, uri, holder, generation
        self._lock = threading.Lock()
        self._is_released = False
        self._written_at = -math.inf

    @property
    def descriptors(self) -> Sequence[int]:
        """No file is open: a child takes over by knowing the holder's number."""
        return [self._holder]

    def _write(self, until: float) -> bool:
        """Returns whether it is still ours."""
        content = json.dumps({"holder": self._holder, "until": until}).encode()
        while (generation := self._objects.write(self._uri, content, over=self._generation)) is None:
            terms = read(self._objects, self._uri)
            if terms.holder != self._holder:
                return False
            self._generation = terms.generation  # a write of ours whose reply was lost
            if terms.until == until:
                return True
        self._generation, self._written_at = generation, clock.now()
        return True

    def take(self) -> bool:
        if not self._write(clock.now() + SECONDS):
            return False
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return True

    def renew(self) -> bool:
        """Returns whether there is any point in doing so again."""
        with self._lock, contextlib.suppress(SubmitError):  # in an outage nobody else can take it either
            return not self._is_released and self._write(clock.now() + SECONDS)
        return True

    def _keep_renewing(self) -> None:
        clock.sleep(RENEWAL_SECONDS)
        while self.renew():
            clock.sleep(RENEWAL_SECONDS)

    def hand_over(self) -> None:
        with self._lock:
            self._is_released = True

    def release(self) -> None:
        with self._lock, contextlib.suppress(SubmitError):  # it then runs out by itself
            was_held, self._is_released = not self._is_released, True
            if was_held:
                clock.sleep(max(0.0, self._written_at + _SECONDS_BETWEEN_WRITES - clock.now()))
                self._write(0.0)
