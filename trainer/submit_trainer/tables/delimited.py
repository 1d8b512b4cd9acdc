"""Reads the rows of a text table: with Arrow where it can, and else with Python's slower, more forgiving reader."""

import collections
import contextlib
import csv
import io
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables.layout import Layout, open_bytes

_SLOW_BATCH_CELLS = 300_000


def _swallows_rows(lines: list[str], form: Layout) -> bool:
    """Whether a record of several lines comes of a stray quote, and not of a cell with line breaks."""
    try:
        next(csv.reader((line.rstrip(" \r\n") + "\n" for line in lines), **form.dialect, strict=True))
    except csv.Error:
        return True
    # A second stray quote, as in 5", closes the first one legally.
    return len(form.names) > 2 and all(line.count(form.separator) == len(form.names) - 1 for line in lines)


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

    with io.TextIOWrapper(open_bytes(path), form.encoding, "replace", newline="") as file:
        try:
            for row in csv.reader(remembered(itertools.islice(file, form.skip, None)), **form.dialect):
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
        io.TextIOWrapper(open_bytes(path), encoding, newline="") as original,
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
