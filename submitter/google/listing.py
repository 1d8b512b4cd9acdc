"""A project's Vertex jobs in brief, newest first. Vertex lists one collection of one region at a time."""

import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

from submitter.google.calls import ForeignReply, retried
from submitter.google.clients import Google
from submitter.google.jobs import CUSTOM, TUNING
from submitter.google.regions import ask_each
from submitter.job.wire import RESOURCE_FORM
from submitter.safe_text import some

_PAGE_SIZE = 100
_FIELDS = "name,displayName,labels,createTime"
_SECONDS = 20
_ACTION = "list jobs"


@dataclass(frozen=True)
class Entry:
    name: str
    region: str
    display_name: str
    labels: dict[str, str]
    created: float


def _page(google: Google, region: str, collection: str, token: str = "") -> tuple[list[Entry], str]:
    """Without the SDK's client, which takes longer to parse a page than Vertex does to send it."""
    query = urlencode({"pageSize": _PAGE_SIZE, "readMask": _FIELDS} | ({"pageToken": token} if token else {}))
    path = f"v1/projects/{google.project}/locations/{region}/{collection}?{query}"
    reply = retried(_ACTION, "aiplatform", lambda: google.ask(f"{region}-aiplatform", path, _SECONDS), attempts=3)
    try:
        entries = [
            Entry(
                job["name"],
                region,
                job.get("displayName", ""),
                dict(job.get("labels", {})),
                datetime.fromisoformat(job["createTime"]).timestamp(),
            )
            for job in reply.get(collection, [])
            if re.fullmatch(RESOURCE_FORM, job["name"])
        ]
    except (LookupError, TypeError, ValueError) as error:
        raise ForeignReply(_ACTION, "aiplatform", "not a list of jobs") from error
    return entries, str(reply.get("nextPageToken", ""))


def _newest_first(google: Google, region: str, collection: str) -> Iterator[Entry]:
    """Vertex promises no order. Later pages are left unread only where the first shows it to be newest first."""

    def later_pages(token: str) -> Iterator[Entry]:
        while token:
            entries, token = _page(google, region, collection, token)
            yield from entries

    first_page, token = _page(google, region, collection)
    times = [entry.created for entry in first_page]
    is_in_order = len(set(times)) > 1 and times == sorted(times, reverse=True)
    whole = itertools.chain(first_page, later_pages(token))
    return whole if is_in_order else iter(sorted(whole, key=lambda entry: -entry.created))


def entries(google: Google, regions: Sequence[str], note: Callable[[str], None]) -> Iterator[Entry]:
    """A region that refuses is told of and left out, unless all do."""
    places = list(itertools.product(regions, (CUSTOM, TUNING)))
    streams, errors = ask_each(places, lambda place: _newest_first(google, *place))
    if refusals := {region: error for (region, _), error in errors.items()}:
        note(f"Warning: jobs in {some(list(refusals))} may be missing: {next(iter(refusals.values()))}")
    return heapq.merge(*streams, key=lambda entry: -entry.created)
