"""Text tables as people and spreadsheets save them: finds the encoding, the separator and the header."""

import contextlib
import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from submit_trainer.runtime.errors import InputError
from submit_trainer.text.decoding import encoding_of
from submit_trainer.text.separators import separator_of, usual_width

_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Layout:
    encoding: str
    separator: str
    quoted: bool
    skip: int  # lines up to and including the header
    names: list[str]  # empty where a column has no heading
    spaced: bool  # a space may stand before an opening quote, which only the slow reader takes
    titles: int  # rows of text above the header
    has_row_names: bool  # the header is one cell short, as R writes it

    @property
    def dialect(self) -> dict[str, Any]:
        return _dialect(self.separator, self.quoted)


csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a cell may be a whole document


def _dialect(separator: str, quoted: bool) -> dict[str, Any]:
    """The options of `csv.reader`."""
    return {
        "delimiter": separator,
        "skipinitialspace": True,
        "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    }


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def _blocks(path: Path, most: int | None) -> Iterator[bytes]:
    with open_bytes(path) as file:
        yield from itertools.islice(iter(lambda: file.read(_SAMPLE_BYTES), b""), most)


def _quotes_are_syntax(path: Path, encoding: str, separator: str, most_blocks: int | None) -> bool:
    """False for tab-separated files such as MRPC's, where a quotation mark is just a character.

    One mark that breaks CSV's rules, anywhere in the file, shows that.
    """
    if separator != "\t" or not any(b'"' in block for block in _blocks(path, most_blocks)):
        return True
    with io.TextIOWrapper(open_bytes(path), encoding, "replace", newline="") as file:
        rows = itertools.islice(csv.reader(file, delimiter="\t", strict=True), most_blocks and _SAMPLE_LINES)
        try:
            return all(not any("\t" in cell and "\n" in cell for cell in row) for row in rows)
        except csv.Error:
            return False


def _records(lines: list[str], separator: str, quoted: bool) -> list[tuple[int, list[str]]]:
    """Each row, with the line that it ends on: a heading may hold a line break."""
    reader = csv.reader((line + "\n" for line in lines), **_dialect(separator, quoted))
    records = []
    with contextlib.suppress(csv.Error):  # a cell with no end, which reading the rows will name
        for row in reader:
            records.append((reader.line_num, [" ".join(cell.split()) for cell in row]))
    return records


def _is_numbers(row: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.,]*([eE][-+]?\d+)?", cell) for cell in row)


def _header(path: Path, records: list[tuple[int, list[str]]], width: int) -> tuple[int, list[str]]:
    fullest = max((sum(map(bool, row)) for _, row in records), default=0)
    # A title row has one cell of text, however many separators the spreadsheet padded it with.
    least = max(min(2, fullest), fullest * 0.6, 1)
    full = [(end, row) for end, row in records if sum(map(bool, row)) >= least and len(row) >= width - 1]
    for (end, row), (_, below) in zip(full, [*full[1:], (0, [])], strict=False):
        is_comment = row[0].startswith("# ") and not any(cell and _is_numbers([cell]) for cell in below)
        if is_comment or row[0].startswith("sep="):
            continue
        if _is_numbers(row) and row[:2] != ["0", "1"]:
            raise InputError(f"{path.name} line {end} holds numbers, not headings. Add a header row.")
        return end, row
    raise InputError(f"{path.name} is empty." if not fullest else f"{path.name} has no header row.")


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Otherwise the extra cell is at the end: a trailing separator, or a column with no heading."""
    longer = [row for row in rows if len(row) == len(header) + 1]
    return any(row[-1] for row in longer) and len({row[0] for row in longer}) == len(longer) > len(rows) / 2


def layout_of(path: Path, *, from_start_alone: bool = False) -> Layout:
    most_blocks = 1 if from_start_alone else None
    head = b"".join(_blocks(path, 1))
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path.name} is a workbook or an archive. Save the sheet as CSV.")
    encoding = encoding_of(_blocks(path, most_blocks))
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    if "\0" in text:
        raise InputError(f"{path.name} is not a CSV, Parquet or ORC table.")
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES]
    separator = separator_of(lines)
    quoted = _quotes_are_syntax(path, encoding, separator, most_blocks)
    records, width = _records(lines, separator, quoted), usual_width(lines, separator)[1]
    skip, header = _header(path, records, width)
    has_row_names = _has_row_names(header, [row for end, row in records if end > skip and any(row)])
    names = ["", *header] if has_row_names else header + [""] * (width - len(header))
    titles = sum(end < skip and any(row) and not row[0].startswith("sep=") for end, row in records)
    spaced = f'{separator} "' in text
    return Layout(encoding, separator, quoted, skip, names, spaced, titles, has_row_names)
