"""Follows a metric file while the program appends to it or rewrites it, and gives the records that are new."""

from pathlib import Path
from typing import Any, BinaryIO

from submit_trainer.runtime.file_patterns import Look
from submit_trainer.runtime.metrics.parsing import Parser, is_json
from submit_trainer.text import json_values
from submit_trainer.text.decoding import decode, encoding_of

LARGEST_RECORD = 32 * 2**20
_BLOCK = 2**20  # read in one go
_EDGE_BYTES = 4096  # the first and last bytes read are kept, to tell a file that grew from one that was rewritten
_LONGEST_OPEN_CELL = 4096


class Unreadable(Exception):
    """The file will never give a value."""


def _is_by_line(start: bytes) -> bool:
    """Whether each line can be read as it comes."""
    first, newline, _ = decode(start).lstrip().partition("\n")
    is_wide = encoding_of([start]).startswith(("utf-16", "utf-32"))
    return bool(newline) and not is_wide and (not is_json(first) or any(True for _ in json_values.values_in(first)))


def _without_open_cell(lines: bytes) -> bytes:
    """Holds back a row whose quoted cell has a line break and no end yet. A long one is taken for a stray quote."""
    if lines.count(b'"') % 2 == 0:
        return lines
    row_start = lines.rfind(b"\n", 0, lines.rfind(b'"')) + 1
    return lines[:row_start] if len(lines) - row_start < _LONGEST_OPEN_CELL else lines


class Records:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._restart()

    def _restart(self) -> None:
        self._offset = 0
        self._start = self._end = b""  # of what has been read
        self._parser = Parser()
        self.has_more = False

    def _has_only_grown(self, file: BinaryIO, look: Look) -> bool:
        if not self._offset or look.size <= self._offset or file.read(len(self._start)) != self._start:
            return False
        file.seek(self._offset - len(self._end))
        return file.read(len(self._end)) == self._end

    def _whole_lines(self, file: BinaryIO, is_complete: bool) -> bytes:
        file.seek(self._offset)
        block = file.read(_BLOCK)
        block += file.readline(LARGEST_RECORD) if len(block) == _BLOCK else b""
        if len(block) >= _BLOCK + LARGEST_RECORD:
            raise Unreadable(f"has a line of over {LARGEST_RECORD >> 20} MiB")
        self.has_more = bool(file.read(1))
        if is_complete and not self.has_more:
            return block
        block = block[: block.rfind(b"\n") + 1]
        is_csv = not is_json(decode(self._start or block[:_EDGE_BYTES]).lstrip())
        return _without_open_cell(block) if is_csv else block

    def skip_what_is_there(self, look: Look) -> list[Any]:
        """For a file from before the program started. Returns its first records, which a rewrite may repeat."""
        records = self.read(look, is_complete=True)[0]
        if self.has_more:
            with self._path.open("rb") as file:
                file.seek(look.size - _EDGE_BYTES)
                self._end, self._offset, self.has_more = file.read(_EDGE_BYTES), look.size, False
        return records

    def read(self, look: Look, *, is_complete: bool) -> tuple[list[Any], bool]:
        """The next records, and whether they start from the top of the file.

        A last line with no line break is held back, unless `is_complete` says that the program has finished.
        """
        with self._path.open("rb") as file:
            is_anew = not self._has_only_grown(file, look)
            if is_anew:
                self._restart()
                file.seek(0)
            if is_anew and not _is_by_line(file.read(_BLOCK)):
                if look.size > LARGEST_RECORD:
                    raise Unreadable(f"is over {LARGEST_RECORD >> 20} MiB, and is not written a record to a line")
                file.seek(0)
                text = decode(file.read(LARGEST_RECORD))
                is_safe = is_complete or text.lstrip().startswith(("{", "["))  # anything else may end in half a number
                return self._parser.records(text if is_safe else text[: text.rfind("\n") + 1], by_line=False), True
            block = self._whole_lines(file, is_complete)
        self._offset += len(block)
        self._start, self._end = self._start or block[:_EDGE_BYTES], (self._end + block)[-_EDGE_BYTES:]
        return self._parser.records(decode(block), by_line=True), is_anew
