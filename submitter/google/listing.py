"""A project's Vertex jobs in brief, newest first. Vertex lists one collection of one region at a time."""

import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

from submitter.google.calls import ForeignReply, ServiceError, retried
from submitter.google.clients import Google
from submitter.google.jobs import CUSTOM, TUNING
from submitter.job.wire import RESOURCE_FORM
from submitter.safe_text import some

_PAGE_SIZE = 100
_FIELDS = "name,displayName,labels,createTime"
_LISTS_AT_ONCE = 16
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


def _newest_first(google: Google, region: str, collection: str, first: tuple[list[Entry], str]) -> Iterator[Entry]:
    """Vertex promises no order. Later pages are left unread only where the first shows it to be newest first."""

    def later(token: str) -> Iterator[Entry]:
        while token:
            entries, token = _page(google, region, collection, token)
            yield from entries

    times, whole = [entry.created for entry in first[0]], itertools.chain(first[0], later(first[1]))
    is_in_order = len(set(times)) > 1 and times == sorted(times, reverse=True)
    return whole if is_in_order else iter(sorted(whole, key=lambda entry: -entry.created))


def entries(google: Google, regions: Sequence[str], note: Callable[[str], None]) -> Iterator[Entry]:
    """A region that refuses is told of and left out, unless all do."""

    def begin(place: tuple[str, str]) -> Iterator[Entry] | ServiceError:
        try:
            return _newest_first(google, *place, _page(google, *place))
        except ServiceError as error:
            return error

    places = list(itertools.product(regions, (CUSTOM, TUNING)))
    first = begin(places[0])  # alone, so that being offline or signed out shows at once
    if isinstance(first, ServiceError) and first.status in (None, 401):
        raise first
    with ThreadPoolExecutor(_LISTS_AT_ONCE) as pool:
        streams = dict(zip(places, [first, *pool.map(begin, places[1:])], strict=True))
    refusals = {region: error for (region, _), error in streams.items() if isinstance(error, ServiceError)}
    open_streams = [stream for stream in streams.values() if not isinstance(stream, ServiceError)]
    if not open_streams:
        raise next(iter(refusals.values()))
    if refusals:
        note(f"Warning: jobs in {some(list(refusals))} may be missing: {next(iter(refusals.values()))}")
    return heapq.merge(*open_streams, key=lambda entry: -entry.created)
