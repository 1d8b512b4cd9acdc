"""Turns the text of a metric file into records. Its content shows whether it is JSON, CSV or MLflow's."""

import contextlib
import csv
import io
from collections.abc import Iterator
from typing import Any

from submit_trainer.runtime.metrics import mlflow_files
from submit_trainer.runtime.metrics.keys import Unparsed
from submit_trainer.runtime.metrics.source import as_number
from submit_trainer.text import json_values
from submit_trainer.text.separators import separator_of

_JSON_SAMPLE = 4096  # characters looked at to tell JSON from CSV
_SEPARATOR_SAMPLE = 2**20  # and to find the separator


def is_json(start: str) -> bool:
    return start.startswith(("{", "[")) or as_number(start.partition("\n")[0]) is not None


def _separator(text: str) -> str:
    """A tab for a table of one column, so that a decimal comma does not split its cells."""
    first_lines = text[:_SEPARATOR_SAMPLE].splitlines()[:20]
    lines = [line for line in first_lines if line.strip() and not line.startswith("#")]
    has_several_columns = bool(lines) and any(mark in lines[0] for mark in ",;\t|")
    return separator_of(lines, lines[0]) if has_several_columns else "\t"


def _json_lines(text: str) -> list[Any]:
    records: list[Any] = []
    for line in text.split("\n"):
        records += list(json_values.values_in(line)) or [Unparsed(line[:1000])]
    return records


class Parser:
    """For one file, from its start. It remembers the format and the header from one piece of text to the next."""

    def __init__(self) -> None:
        self._is_json: bool | None = None
        self._separator = ","
        self._header: list[str] = []

    def _is_another_header(self, cells: list[str]) -> bool:
        """As a program writes when it starts a second table in the same file."""
        repeats_a_heading = not set(filter(None, self._header)).isdisjoint(cells)
        return repeats_a_heading and all(as_number(cell) is None for cell in cells)

    def _rows(self, text: str) -> Iterator[dict[str, str]]:
        if not self._header:
            self._separator = _separator(text)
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

    def records(self, text: str, *, by_line: bool) -> list[Any]:
        """`by_line` says that each line of JSON stands alone, so that a broken one hides no others."""
        if reports := mlflow_files.reports_in(text):
            return reports
        if self._is_json is None and text.strip():
            self._is_json = is_json(text.lstrip()[:_JSON_SAMPLE])
        if not self._is_json:
            return list(self._rows(text))
        return _json_lines(text) if by_line else list(json_values.values_in(text))
