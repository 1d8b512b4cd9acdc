"""Named texts in a bucket, changed all or nothing by one writer, and read in a few requests.

Each change is a new object, an entry, which is made only if its number is free. So no object is written twice, and of
two writers that have the same entries, only one can add the next.

Entry 0x2A3 holds every text that has changed since entry 0x2A0, which holds those since 0x200, which holds all. A
reader needs one entry for each hexadecimal digit. Names count down, so that a listing starts with the newest.
"""

import gzip
import json
import zlib
from collections.abc import Mapping
from typing import Any

from submitter.errors import Overtaken, SubmitError
from submitter.google.versioned import ABSENT, Versioned

_FORMAT = 1
_LAST_NUMBER = 999_999_999


def _base_of(number: int) -> int:
    """The entry that this one builds on: its number, with the last hexadecimal digit that is not zero made zero."""
    unit = 16
    while number % unit == 0:
        unit *= 16
    return number - number % unit


class Journal:
    def __init__(self, objects: Versioned, folder: str, writer: str) -> None:
        """It starts empty; `catch_up` reads what there is."""
        self.number = 0  # of the newest entry that it knows
        self.texts: dict[str, str] = {}
        self._objects, self._folder, self._writer = objects, folder, writer
        self._changed_at: dict[str, int] = {}

    def _uri(self, number: int) -> str:
        return f"{self._folder}/{_LAST_NUMBER - number:09}.json.gz"

    def _entry(self, number: int) -> dict[str, Any]:
        uri = self._uri(number)
        if (content := self._objects.read(uri)) is None:
            raise SubmitError(f"{uri} is missing from the job's record.")
        try:
            entry = dict(json.loads(gzip.decompress(content)))
            if entry["format"] > _FORMAT:
                raise SubmitError(f"{uri} was written by a newer version of submit. Upgrade to read it.")
            return entry | {"texts": dict(entry["texts"]), "writer": str(entry["writer"])}
        except (OSError, EOFError, zlib.error, ValueError, TypeError, LookupError) as error:
            raise SubmitError(f"{uri} is no entry of a job's record: {error}") from error

    def _take_in(self, number: int, texts: Mapping[str, str]) -> None:
        self.number = number
        self.texts.update(texts)
        self._changed_at.update(dict.fromkeys(texts, number))

    def _newest_number(self) -> int:
        name = self._objects.first_name(self._folder)
        if name is not None and not name[:9].isdecimal():
            raise SubmitError(f"{self._folder}/{name} is no entry of a job's record. Move it away.")
        return 0 if name is None else _LAST_NUMBER - int(name[:9])

    def _overtaken(self) -> Overtaken:
        return Overtaken(f"another process has taken over the record in {self._folder}, so this one stops.")

    def confirm(self) -> None:
        if self._newest_number() > self.number:
            raise self._overtaken()

    def catch_up(self) -> None:
        numbers = [self._newest_number()]
        while numbers[-1] > self.number:
            numbers.append(_base_of(numbers[-1]))
        for number in reversed(numbers[:-1]):
            self._take_in(number, self._entry(number)["texts"])

    def attachment(self, number: int) -> Any:
        return self._entry(number).get("attachment")

    def add(self, texts: Mapping[str, str], attachment: object = None) -> bool:
        """An attachment stays in this one entry.

        False means that nothing was added, since an earlier entry of ours, which had seemed to fail, has the number.
        """
        number = self.number + 1
        changed = {name: text for name, text in texts.items() if self.texts.get(name) != text}
        base = _base_of(number)
        carried = {name: self.texts[name] for name, at in self._changed_at.items() if at > base}
        entry = {"format": _FORMAT, "writer": self._writer, "texts": carried | changed, "attachment": attachment}
        content = gzip.compress(json.dumps(entry).encode(), compresslevel=1, mtime=0)
        if self._objects.write(self._uri(number), content, over=ABSENT) is not None:
            self._take_in(number, changed)
            return True
        there = self._entry(number)
        if there["writer"] != self._writer:
            raise self._overtaken()
        self._take_in(number, there["texts"])
        return there == entry
