"""A job's lines from Cloud Logging, each exactly once, within the project's 60 reads a minute."""

import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from submit_trainer.runtime import structured
from submitter import clock
from submitter.google.calls import ATTEMPTS, TIMEOUT, ForeignReply, patiently, retried
from submitter.google.clients import Google
from submitter.job.log_line import LogLine

LATE_SECONDS = 90  # how long after its timestamp a line is waited for, once the job has ended
_OVERLAP = 120  # how far back a sweep reads again
_SWEEP_SECONDS = 30
_POLL_SECONDS = 5
_READ_SECONDS, _BURST = 2.0, 8  # at most 38 reads in any minute
_JOBS_IN_A_FILTER = 300  # a filter holds 20,000 characters
_RAW_PREFIX = re.compile(r"^\d{4}-\d\d-\d\dT\S+ std(?:out|err) [FP](?: |$)")
# Our figures arrive parsed, or else as text: behind that prefix or a progress bar, or inside `message`.
_AS_TEXT = json.dumps(f'"{structured.KEY}":')
_HAS_FIGURES = f"(jsonPayload.{structured.KEY}:* OR textPayload:{_AS_TEXT} OR jsonPayload.message:{_AS_TEXT})"
_NOT_PRIMARY = re.compile("workerpool[1-3]|(worker|ps|evaluator)-replica")
Entry = dict[str, Any]


@dataclass(frozen=True)
class Sources:
    jobs: Mapping[str, int | None]  # Vertex's job number, and the trial if the whole job is one
    ended: float | None  # when the last of them ended, if all have


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _resource_labels(entry: Entry) -> dict[str, Any]:
    return dict(entry.get("resource", {}).get("labels", {}))


def _text(entry: Entry) -> tuple[str, dict[str, Any]]:
    text, figures = structured.unpack(entry["jsonPayload"]) if entry.get("jsonPayload") else ("", {})
    if figures:
        return text, figures
    return structured.unpack(_RAW_PREFIX.sub("", text or entry.get("textPayload", "")))


def _trial(entry: Entry, figures: Mapping[str, Any], jobs: Mapping[str, int | None]) -> int | None:
    labels = entry.get("labels", {})
    # Whether Vertex labels lines with their trial is unconfirmed, so every known form is tried.
    named = str(labels.get("ml.googleapis.com/trial_id") or labels.get("trial_id") or figures.get("trial") or "")
    own = jobs.get(_resource_labels(entry).get("job_id", ""))
    return own or (int(named) if named.isdecimal() else None)


class _Reader:
    def __init__(self, google: Google, say: Callable[[str], None], attempts: int = ATTEMPTS) -> None:
        self._google = google
        self._attempts = attempts
        self._say = say
        self._free_at = 0.0  # when the next request may go

    def _request(self, body: dict[str, Any]) -> dict[str, Any]:
        self._free_at = max(self._free_at, clock.now() - _BURST * _READ_SECONDS) + _READ_SECONDS
        clock.sleep(self._free_at - clock.now())
        # The client's own list_entries hides its pages, and takes no timeout.
        connection = self._google.logging._connection
        page = connection.api_request("POST", "/entries:list", data=body, timeout=TIMEOUT)
        if not isinstance(page, dict):
            raise ForeignReply("read the logs", "logging", "not a page of entries")
        return page

    def pages(
        self, jobs: Sequence[str], since: float, *, only: str = "", order: str = "asc", patient: bool = False
    ) -> Iterator[list[Entry]]:
        for start in range(0, len(jobs), _JOBS_IN_A_FILTER):
            ids = [f'resource.labels.job_id="{number}"' for number in jobs[start : start + _JOBS_IN_A_FILTER]]
            which = ids[0] if len(ids) == 1 else f"({' OR '.join(ids)})"
            body: dict[str, Any] = {
                "resourceNames": [f"projects/{self._google.project}"],
                "filter": f'resource.type="ml_job" AND {which} AND timestamp>="{_stamp(since)}"{only}',
                "orderBy": f"timestamp {order}",
                "pageSize": 1000,
            }
            while True:
                request = functools.partial(self._request, body)
                read = functools.partial(retried, "read the logs", "logging", request, self._attempts)
                page = patiently(read, self._say) if patient else read()
                yield page.get("entries", [])
                if not page.get("nextPageToken"):  # an empty page with a token is not the end
                    break
                body = body | {"pageToken": page["nextPageToken"]}


class Follower:
    """Polls from the newest line, and every so often sweeps an overlap for lines that came late.

    Only the lines inside the overlap are remembered, as hashes, so memory does not grow with the log.
    """

    def __init__(self, google: Google, created: float, say: Callable[[str], None]) -> None:
        self._reader = _Reader(google, say)
        self._say = say
        self._floor = self._newest = created - _OVERLAP
        self._seen: dict[int, set[int]] = {}  # by second

    def _read(self, sources: Sources, *, sweep: bool, patient: bool) -> Iterator[LogLine]:
        began, since = clock.now(), self._floor if sweep else self._newest
        for page in self._reader.pages(list(sources.jobs), since, patient=patient):
            reached = since
            for entry in page:
                when = reached = datetime.fromisoformat(entry["timestamp"]).timestamp()
                labels = _resource_labels(entry)
                key = hash((when, entry.get("insertId"), labels.get("job_id"), labels.get("task_name")))
                seen = self._seen.setdefault(int(when), set())
                if key not in seen:
                    seen.add(key)
                    text, figures = _text(entry)
                    yield LogLine(
                        when,
                        text.rstrip("\n"),
                        _trial(entry, figures, sources.jobs),
                        labels.get("task_name", ""),
                    )
            self._newest = max(self._newest, min(reached, clock.now()))
            if sweep and len(sources.jobs) <= _JOBS_IN_A_FILTER:
                self._floor = max(self._floor, min(reached, began) - _OVERLAP)
                self._seen = {second: keys for second, keys in self._seen.items() if second >= int(self._floor)}

    def lines(self, look: Callable[[], Sources], *, follow: bool) -> Iterator[LogLine]:
        swept, said = -math.inf, False
        while True:
            sources, began = look(), clock.now()
            wait = math.inf if sources.ended is None else sources.ended + LATE_SECONDS - began
            last = not follow or wait <= 0
            sweep = last or began - swept >= _SWEEP_SECONDS
            yield from self._read(sources, sweep=sweep, patient=follow)
            if last:
                return
            swept = clock.now() if sweep else swept
            if sources.ended is not None and not said:
                self._say(f"The job has ended. Waiting {wait:.0f} s for late lines; Ctrl-C skips that.")
                said = True
            clock.sleep(min(_POLL_SECONDS, wait))


def service_lines(google: Google, jobs: Sequence[str], created: float) -> dict[str, list[str]]:
    """What Vertex itself has lately logged about each job, newest first."""
    only = ' AND resource.labels.task_name="service"'
    pages = _Reader(google, lambda message: None, attempts=1).pages(jobs, created - _OVERLAP, only=only, order="desc")
    found: dict[str, list[str]] = {}
    for entry in next(filter(None, itertools.islice(pages, 3)), []):
        labels = _resource_labels(entry)
        if labels.get("task_name") == "service":
            found.setdefault(labels.get("job_id", ""), []).append(_text(entry)[0].strip())
    return found


def newest_figures(
    google: Google, trials: Collection[int], sources: Sources, created: float
) -> tuple[dict[int, dict[str, Any]], bool]:
    """By trial, the newest figure of each kind that its primary logged; and whether that is all there is."""
    found: dict[int, dict[str, Any]] = {number: {} for number in trials}
    until = f' AND timestamp<="{_stamp(sources.ended + _OVERLAP)}"' if sources.ended else ""
    reader = _Reader(google, lambda message: None)
    pages = reader.pages(list(sources.jobs), created - _OVERLAP, only=f"{until} AND {_HAS_FIGURES}", order="desc")
    for entry in itertools.chain.from_iterable(itertools.islice(pages, _BURST - 1)):
        figures = _text(entry)[1]
        trial = _trial(entry, figures, sources.jobs)
        task = _resource_labels(entry).get("task_name", "")
        if trial in found and not _NOT_PRIMARY.match(task):
            found[trial] = figures | found[trial]
    return found, all("usage" in figures for figures in found.values()) or next(pages, None) is None
