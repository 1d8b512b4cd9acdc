"""Text tables as people and spreadsheets save them: finds the encoding, the separator and the header."""

import collections
import contextlib
import csv
import gzip
import io
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.csv

from submit_trainer.runtime.errors import InputError
from submit_trainer.text.decoding import encoding_of
from submit_trainer.text.separators import separator_of, usual_width

_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 200
_SLOW_BATCH_CELLS = 300_000


@dataclass(frozen=True)
class Layout:
    encoding: str
    separator: str
    quoted: bool
    skip: int  # lines up to and including the header
    names: list[str]  # empty where a column has no heading
    spaced: bool  # a space may stand before an opening quote, which only the slow reader takes
    titles: int = 0  # rows of text above the header
    has_row_names: bool = False  # the header is one cell short, as R writes it


csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # a cell may be a whole document


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else path.open("rb")


def _blocks(path: Path, most: int | None) -> Iterator[bytes]:
    with _open(path) as file:
        yield from itertools.islice(iter(lambda: file.read(_SAMPLE_BYTES), b""), most)


def _quotes_are_syntax(path: Path, encoding: str, separator: str, most_blocks: int | None) -> bool:
    """False for files such as MRPC's, where a quotation mark is just a character. One stray one anywhere tells."""
    if separator != "\t" or not any(b'"' in block for block in _blocks(path, most_blocks)):
        return True
    with io.TextIOWrapper(_open(path), encoding, "replace", newline="") as file:
        rows = itertools.islice(csv.reader(file, delimiter="\t", strict=True), most_blocks and _SAMPLE_LINES)
        try:
            return all(not any("\t" in cell and "\n" in cell for cell in row) for row in rows)
        except csv.Error:
            return False


def _records(lines: list[str], separator: str, quoted: bool) -> list[tuple[int, list[str]]]:
    """Each row, with the line that it ends on: a heading may hold a line break."""
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, quoting=quoting)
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


def layout(path: Path, *, from_start_alone: bool = False) -> Layout:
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
    return Layout(encoding, separator, quoted, skip, names, f'{separator} "' in text, titles, has_row_names)


def _swallows_rows(lines: list[str], form: Layout) -> bool:
    """Whether a record of several lines comes of a stray quote, and not of a cell with line breaks."""
    try:
        next(csv.reader((line.rstrip(" \r\n") + "\n" for line in lines), **_dialect(form), strict=True))
    except csv.Error:
        return True
    # A second stray quote, as in 5", closes the first one legally.
    return len(form.names) > 2 and all(line.count(form.separator) == len(form.names) - 1 for line in lines)


def _dialect(form: Layout) -> dict[str, Any]:
    quoting = csv.QUOTE_MINIMAL if form.quoted else csv.QUOTE_NONE
    return {"delimiter": form.separator, "skipinitialspace": True, "quoting": quoting}


def _rows(path: Path, form: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with the line that it ends on."""
    record: list[str] = []
    line_number = form.skip

    def remembered(lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    def unclosed() -> InputError:
        return InputError(
            f"{path.name} line {line_number + 1} opens a quotation mark and does not close it, which would swallow "
            f"the rows below: {record[0].strip()[:80]!r}. Close or remove the mark."
        )

    with io.TextIOWrapper(_open(path), form.encoding, "replace", newline="") as file:
        try:
            for row in csv.reader(remembered(itertools.islice(file, form.skip, None)), **_dialect(form)):
                if len(record) > 1 and _swallows_rows(record, form):
                    raise unclosed()
                line_number += len(record)
                record.clear()
                yield line_number, row
        except csv.Error as error:
            if len(record) > 1:
                raise unclosed() from error
            raise


def _even_rows(path: Path, form: Layout) -> Iterator[list[str]]:
    """The slow path, for rows of uneven length: takes those that lose nothing and names the others."""
    width = len(form.names)
    for line, row in _rows(path, form):
        if len(row) != width and not "".join(row).strip(" \t\x1a"):
            continue
        if any(cell.strip() for cell in row[width:]) or any(form.names[len(row) :]):
            raise InputError(
                f"{path.name} line {line} has {len(row)} cells, but the header has "
                f"{width}: {form.separator.join(row)[:80]!r}. Mend or remove that line."
            )
        yield (row + [""] * width)[:width]


def _batch(rows: list[list[str]]) -> Any:
    columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
    return pa.record_batch(columns, names=[str(index) for index in range(len(columns))])


def _as_utf8(path: Path, encoding: str, cleanup: contextlib.ExitStack) -> Path:
    """The file itself, or a recoded copy that lasts until `cleanup` closes."""
    if encoding == "utf-8":
        return path
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "recoded.csv")
    with (
        io.TextIOWrapper(_open(path), encoding, newline="") as original,
        copy.open("w", encoding="utf-8", newline="") as recoded,
    ):
        shutil.copyfileobj(original, recoded)
    return copy


def _fast_batches(utf8_path: Path, form: Layout) -> Iterator[Any]:
    """Arrow opens the file itself, and is given no Python file or codec.

    It reads ahead on a thread of its own, which may outlive the reader. If that thread touches a Python object
    while Python is exiting, the process aborts with status 134.
    """
    names = [str(index) for index in range(len(form.names))]
    block = min(1024, max(16, len(names))) << 14  # small blocks save memory, but each costs time for every column
    file = pa.OSFile(os.fsencode(utf8_path))
    yield from pyarrow.csv.open_csv(
        pa.CompressedInputStream(file, "gzip") if utf8_path.suffix == ".gz" else file,
        pyarrow.csv.ReadOptions(block_size=block, use_threads=False, skip_rows=form.skip, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=form.separator, quote_char='"' if form.quoted else False, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _has_line_break(batch: Any) -> bool:
    texts = (column.buffers()[2].to_pybytes() for column in batch.columns)
    return any(b"\n" in text or b"\r" in text for text in texts)


def batches(path: Path, form: Layout) -> Iterator[Any]:
    """Batches of text cells, in one pass. Their columns are named by position."""
    given, quotes_are_sound = 0, False
    with contextlib.ExitStack() as cleanup, contextlib.suppress(pa.ArrowInvalid, UnicodeError, OSError):
        if not form.spaced:
            for batch in _fast_batches(_as_utf8(path, form.encoding, cleanup), form):
                if not quotes_are_sound and _has_line_break(batch):  # Arrow reads past an unclosed quote in silence
                    collections.deque(_rows(path, form), maxlen=0)
                    quotes_are_sound = True
                given += batch.num_rows
                yield batch
            return
    # The slow reader takes more, or names the cause.
    rest = itertools.islice(_even_rows(path, form), given, None)
    while rows := list(itertools.islice(rest, max(100, _SLOW_BATCH_CELLS // len(form.names)))):
        yield _batch(rows)
