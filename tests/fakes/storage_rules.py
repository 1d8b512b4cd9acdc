"""What Cloud Storage does and its emulator does not: preconditions, the rate of writes, and short listings.

The statuses and texts are those of Google's pages on request preconditions, quotas and status codes.
"""

import json
import math
import re

from gcp_storage_emulator.storage import Storage

from submitter import clock
from tests.fakes.replies import Refusal

PRECONDITION_FAILED = "At least one of the pre-conditions you specified did not hold."
TOO_FAST = (
    "The object {name} exceeded the rate limit for object mutation operations (create, update, and delete). "
    "Please reduce your request rate."
)


class QuickStorage(Storage):
    def _write_config_to_file(self):
        """The emulator writes out every object's metadata after each change, which only a restart would read."""


def _changed_object(method, path, query, body):
    """The bucket and name that this request writes or deletes, if it does."""
    if method == "DELETE" and (found := re.fullmatch(r"/storage/v1/b/([^/]+)/o/(.+)", path)):
        return found[1], found[2]
    if method == "POST" and "upload_id" not in query and (found := re.fullmatch(r"/upload/storage/v1/b/(.+)/o", path)):
        if "name" in query:
            return found[1], query["name"][0]
        text = body[:20_000].decode(errors="replace")
        return found[1], json.JSONDecoder().raw_decode(text, text.index("{"))[0]["name"]
    return None


class StorageRules:
    def __init__(self, storage):
        self.too_fast = []  # the objects whose writes were refused for their rate
        self._storage = storage
        self._changed = {}

    def admit(self, method, path, query, body):
        """Call it with the emulator's lock held, just before the emulator acts."""
        if (target := _changed_object(method, path, query, body)) is None:
            return
        present = self._storage.objects.get(target[0], {}).get(target[1], {}).get("generation", "0")
        if query.get("ifGenerationMatch", [present]) != [present]:
            raise Refusal(412, PRECONDITION_FAILED)
        if clock.now() < self._changed.get(target, -math.inf) + 1 and "/record/" in target[1]:
            self.too_fast.append(target[1])
            raise Refusal(429, TOO_FAST.format(name="/".join(target)))
        self._changed[target] = clock.now()

    def short_listing(self, method, path, query):
        """None for any request but a listing with a limit."""
        found = re.fullmatch(r"/storage/v1/b/([^/]+)/o", path)
        if method != "GET" or not found or "maxResults" not in query or found[1] not in self._storage.buckets:
            return None
        items, _ = self._storage.get_file_list(found[1], query.get("prefix", [None])[0])
        return {"kind": "storage#objects", "items": items[: int(query["maxResults"][0])]}
