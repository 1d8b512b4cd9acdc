"""Objects that are written only if nobody else has been first. Leases and journals are built on these."""

import io
from typing import Any

from submit_trainer.runtime.objects import split
from submitter.google import buckets
from submitter.google.calls import ATTEMPTS, ServiceError, retried
from submitter.google.clients import Google

ABSENT = 0  # as a generation


class Versioned:
    def __init__(self, google: Google, attempts: int = ATTEMPTS, seconds: float = 20) -> None:
        self._google = google
        self._attempts = attempts
        self._seconds = seconds
        self._objects = buckets.objects(google, attempts, seconds)

    def _blob(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self._google.storage.bucket(bucket).blob(name)

    def read(self, uri: str) -> bytes | None:
        try:
            return self._objects.read(uri)
        except ServiceError as error:
            if error.status == 404:
                return None
            raise

    def generation(self, uri: str) -> int:
        blob = self._blob(uri)
        try:
            retried(f"read {uri}", "storage", lambda: blob.reload(timeout=self._seconds, retry=None), self._attempts)
        except ServiceError as error:
            if error.status == 404:
                return ABSENT
            raise
        return int(blob.generation)

    def write(self, uri: str, content: bytes, over: int | None) -> int | None:
        """Replaces that generation, or with None any. Returns the new one, or None if another was there.

        The other may be this very write, if the reply to an earlier try was lost.
        """
        blob = self._blob(uri)

        def send() -> None:
            options = {"if_generation_match": over, "timeout": self._seconds, "retry": None}
            blob.upload_from_file(io.BytesIO(content), size=len(content), **options)

        try:
            retried(f"write {uri}", "storage", send, self._attempts)
        except ServiceError as error:
            if error.status == 412:
                return None
            raise
        return int(blob.generation)

    def delete(self, uri: str) -> None:
        try:
            self._objects.delete(uri)
        except ServiceError as error:
            if error.status != 404:
                raise

    def first_name(self, folder: str) -> str | None:
        """In the order of the alphabet."""
        names = [blob.name.rpartition("/")[2] for blob in self._objects.starting_with(f"{folder}/", 1)]
        return min(names, default=None)

    def delete_all(self, folder: str) -> None:
        """In order of their names, so that what is left of a journal can still be read if this is cut off."""
        for uri in sorted(buckets.sizes(self._google, folder)):
            self.delete(uri)

    def subfolders(self, folder: str, start: str = "") -> list[str]:
        bucket, prefix = split(f"{folder}/")

        def listed() -> list[str]:
            pages = self._google.storage.list_blobs(
                bucket, prefix=prefix + start, delimiter="/", timeout=self._seconds, retry=None
            )
            list(pages)  # which gathers the prefixes
            return [name.removeprefix(prefix).rstrip("/") for name in sorted(pages.prefixes)]

        return retried(f"list {folder}", "storage", listed, self._attempts)
