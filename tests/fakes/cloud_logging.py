"""Cloud Logging's entries.list: pages, late arrivals, and the limit of 60 reads a minute."""

import bisect
import itertools
import json
import re
import secrets
import threading
from datetime import datetime

from google.cloud.logging_v2.types import ListLogEntriesRequest

from submitter import clock
from tests.fakes.replies import Refusal, stamp


class FakeLogging:
    def __init__(self):
        self.reads = []
        self.page_limit = lambda: 1000
        self._entries = []
        self._lock = threading.Lock()

    def add(self, job, text, *, task="workerpool0-0", trial=None, at=None, late=0.0, severity="INFO"):
        at = round(clock.now() if at is None else at, 6)
        with self._lock:
            # Ids sort in order of arrival here only by chance, as they do there.
            bisect.insort(self._entries, (at, secrets.token_hex(6), at + late, job, task, trial, text, severity))

    def list(self, body):
        request = ListLogEntriesRequest.from_json(body)
        assert request.resource_names and 'resource.type="ml_job"' in request.filter and len(request.filter) <= 20_000
        now = clock.now()
        self.reads.append(now)
        if sum(read > now - 60 for read in self.reads[-70:]) > 60:
            raise Refusal(429, "Quota exceeded for quota metric 'Read requests'")
        jobs = set(re.findall(r'resource\.labels\.job_id="(\w+)"', request.filter))
        bound = re.search(r'timestamp>="([^"]+)"', request.filter)
        since = datetime.fromisoformat(bound[1]).timestamp() if bound else now - 86_400
        key = re.search(r"jsonPayload\.(\w+):\*", request.filter)
        size, cursor = min(request.page_size or 50, self.page_limit()), json.loads(request.page_token or "null")
        with self._lock:
            if "desc" in request.order_by:
                rows = [
                    row
                    for row in reversed(self._entries)
                    if row[0] >= since and (not cursor or list(row[:2]) <= cursor)
                ]
            else:
                rows = itertools.islice(
                    self._entries, bisect.bisect_left(self._entries, tuple(cursor or [since])), None
                )
            wanted = (r for r in rows if r[2] <= now and r[3] in jobs and (not key or f'"{key[1]}":' in r[6]))
            page = list(itertools.islice(wanted, size + 1))
        answer = {"entries": [_entry(*row) for row in page[:size]]} if page[:size] else {}
        return answer | ({"nextPageToken": json.dumps(page[size][:2])} if page[size:] else {})


def _entry(at, insert_id, received, job, task, trial, text, severity):
    try:
        payload = {"jsonPayload": dict(json.loads(text))} if text.startswith("{") else {"textPayload": text}
    except ValueError:
        payload = {"textPayload": text}
    return payload | {
        "timestamp": stamp(at),
        "receiveTimestamp": stamp(received),
        "insertId": insert_id,
        "severity": payload.get("jsonPayload", {}).pop("severity", severity),
        "resource": {"type": "ml_job", "labels": {"job_id": job, "task_name": task}},
        "labels": {"ml.googleapis.com/trial_id": str(trial)} if trial else {},
    }
