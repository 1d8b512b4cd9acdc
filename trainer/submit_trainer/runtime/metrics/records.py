"""The records of a JSON, JSON-lines or CSV file that may still be being written. Its content shows which it is."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from submit_trainer.runtime.file_patterns import Look
from submit_trainer.runtime.metrics.keys import Unparsed
from submit_trainer.runtime.metrics.source import as_number, as_step
from submit_trainer.text import json_values
from submit_trainer.text.decoding import decode, encoding_of
from submit_trainer.text.separators import separator_of

LARGEST_RECORD = 32 * 2**20
_BLOCK = 2**20  # read in one go
_PROOF = 4096  # of what has been read, compared to tell a longer file from a new one
# A metric's file in MLflow's folder: a time, the value and the step.
_MLFLOW_LINE = re.compile(r"^\d{13} (-?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|nan|inf)) (-?\d+)\b", re.MULTILINE)


class Unreadable(Exception):
    """The file will never give a value."""


def _is_json(start: str) -> bool:
    return start.startswith(("{", "[")) or as_number(start.partition("\n")[0]) is not None


def _is_by_line(start: bytes) -> bool:
    """Whether each line can be read as it comes."""
    first, newline, _ = decode(start).lstrip().partition("\n")
    is_wide = encoding_of([start]).startswith(("utf-16", "utf-32"))
    return bool(newline) and not is_wide and (not _is_json(first) or any(True for _ in json_values.values_in(first)))


class Records:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._restart()

    def _restart(self) -> None:
        self._offset = 0
        self._start = self._end = b""  # of what has been read
        self._is_json: bool | None = None
        self._separator = ","
        self._header: list[str] = []
        self.has_more = False

    def _has_only_grown(self, file: BinaryIO, look: Look) -> bool:
        if not self._offset or look.size <= self._offset or file.read(len(self._start)) != self._start:
            return False
        file.seek(self._offset - len(self._end))
        return file.read(len(self._end)) == self._end

    def _is_another_header(self, cells: list[str]) -> bool:
        """As a program writes when it starts a second table in the same file."""
        return not set(filter(None, self._header)).isdisjoint(cells) and all(as_number(cell) is None for cell in cells)

    def _rows(self, text: str) -> Iterator[dict[str, str]]:
        if not self._header:
            lines = [line for line in text[:_BLOCK].splitlines()[:20] if line.strip() and not line.startswith("#")]
            self._separator = separator_of(lines, lines[0]) if lines and set(lines[0]) & set(",;\t|") else "\t"
        with contextlib.suppress(csv.Error):
            for row in csv.reader(io.StringIO(text, newline=""), delimiter=self._separator, skipinitialspace=True):
                cells = [cell.strip() for cell in row]
                if self._header and self._is_another_header(cells):
                    self._header = cells
                elif self._header:
                    has_row_name = len(cells) == len(self._header) + 1 and cells[-1]  # which R gives no heading
                    yield dict(zip(self._header, cells[1:] if has_row_name else cells, strict=False))
                elif any(cells) and not (len(cells) == 1 and cells[0].startswith("#")):
                    self._header = [cells[0].removeprefix("# "), *cells[1:]]  # NumPy writes its header as a comment

    def _parse(self, text: str, *, by_line: bool) -> list[Any]:
        if _MLFLOW_LINE.match(text):
            return [(as_step(step), float(value)) for value, step in _MLFLOW_LINE.findall(text)]
        if self._is_json is None and text.strip():
            self._is_json = _is_json(text.lstrip()[:_PROOF])
        if not self._is_json:
            return list(self._rows(text))
        if not by_line:
            return list(json_values.values_in(text))
        return [
            record
            for line in text.split("\n")
            for record in list(json_values.values_in(line)) or [Unparsed(line[:1000])]
        ]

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
        is_in_a_cell = not _is_json(decode(self._start or block[:_PROOF]).lstrip()) and block.count(b'"') % 2
        # A quoted cell may hold line breaks. A stray quote must not hold everything up, so only a short rest waits.
        cut = block.rfind(b"\n", 0, block.rfind(b'"')) + 1
        return block[:cut] if is_in_a_cell and len(block) - cut < _PROOF else block

    def skip_what_is_there(self, look: Look) -> list[Any]:
        """For a file from before the program started. Returns its first records, which a rewrite may repeat."""
        records = self.read(look, is_complete=True)[0]
        if self.has_more:
            with self._path.open("rb") as file:
                file.seek(look.size - _PROOF)
                self._end, self._offset, self.has_more = file.read(_PROOF), look.size, False
        return records

    def read(self, look: Look, *, is_complete: bool) -> tuple[list[Any], bool]:
        """The next records, and whether they are the file's first. Only a complete file's last line needs no end."""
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
                return self._parse(text if is_safe else text[: text.rfind("\n") + 1], by_line=False), True
            block = self._whole_lines(file, is_complete)
        self._offset += len(block)
        self._start, self._end = self._start or block[:_PROOF], (self._end + block)[-_PROOF:]
        return self._parse(decode(block), by_line=True), is_anew
