"""Streams ORC, Parquet and CSV files in small batches, so that no whole copy of a table is ever held."""

import contextlib
import csv
import functools
import re
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import delimited, headings
from submit_trainer.tables.layout import Layout, layout_of

Batch = dict[str, Any]  # heading -> Arrow array
Note = Callable[[str], None]
_BATCH_ROWS = 16_384
_INDEX_COLUMN = re.compile(r"(Unnamed: \d+|__index_level_\d+__)?")


def _unheard(message: str) -> None:
    return None


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1" or path.suffix == ".parquet":
        return "parquet"
    starts_like_orc = magic.startswith(b"ORC") and path.suffix not in (".csv", ".tsv")  # a heading may start so too
    return "orc" if path.suffix == ".orc" or starts_like_orc else "text"


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def separator(path: Path) -> str | None:
    with _explained(path):
        return layout_of(path, from_start_alone=True).separator if _kind(path) == "text" else None


def is_bytes(column: Any) -> bool:
    kinds = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)
    return any(is_kind(column.type) for is_kind in kinds)


def plain(column: Any) -> Any:
    """As ordinary text, numbers or dates, where it is one of those in another form."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.uuid():
        return pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in column.storage.to_pylist()], pa.string())
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.storage
    if is_bytes(column) or pa.types.is_string_view(column.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.string())
    return column


def _rows_like(columns: list[Any], texts: list[str]) -> Any:
    """Which rows hold just these texts. The first column or two nearly always settle it."""
    alike = pc.equal(columns[0], texts[0])
    for column, text in zip(columns[1:], texts[1:], strict=True):
        if not alike.true_count:
            break
        alike = pc.and_(alike, pc.equal(column, text))
    return alike


def _text_batches(path: Path, form: Layout, keep_empty_rows: bool, note: Note) -> Iterator[tuple[list[str], list[Any]]]:
    left_out = Counter[str]()
    if form.titles:
        note(f"Skipping {form.titles} line(s) above the header of {path.name}.")
    if form.has_row_names:
        note(f"The header of {path.name} is one cell short, so its first column is taken for row names.")
    # Joined exports repeat their header.
    unwanted = {"repeated header": form.names} | ({} if keep_empty_rows else {"empty": [""] * len(form.names)})
    for batch in delimited.batches(path, form):
        columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
        for kind, texts in unwanted.items():
            if (alike := _rows_like(columns, texts)).true_count:
                left_out[kind] += alike.true_count
                columns = [column.filter(pc.invert(alike)) for column in columns]
        yield form.names, columns
    for kind, count in left_out.items():
        note(f"Leaving out {count:,} {kind} row(s) of {path.name}.")


def _typed_batches(path: Path) -> Iterator[Any]:
    if _kind(path) == "parquet":
        import pyarrow.parquet

        parquet = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        yield from parquet.iter_batches(_BATCH_ROWS, use_threads=False)
    else:
        import pyarrow.dataset  # pyarrow.orc reads only whole stripes, which can be millions of rows

        orc = pyarrow.dataset.dataset(path, format="orc")
        yield from orc.to_batches(batch_size=_BATCH_ROWS, batch_readahead=0, fragment_readahead=0, use_threads=False)


def _headed(path: Path, names: list[str], columns: list[Any], note: Note) -> Batch:
    """Columns without a heading are left out: they are row numbers or a spreadsheet's empty margin."""
    batch = {}
    for place, (name, column) in enumerate(zip(map(str.strip, names), columns, strict=True), 1):
        if name in batch:
            count = sum(other.strip() == name for other in names)
            raise InputError(f"{path.name} has {count} columns named {name!r}. Rename all but one.")
        if not _INDEX_COLUMN.fullmatch(name):
            batch[name] = plain(column)
        elif not pa.types.is_string(column.type) or pc.not_equal(column, "").true_count:
            note(f"Leaving out column {place} of {path.name}: it has no heading.")
    return batch


def batches(
    path: Path, *, keep_empty_rows: bool = False, from_start_alone: bool = False, note: Note = _unheard
) -> Iterator[Batch]:
    """`from_start_alone` is for a look at the first batch: it guesses the encoding, and does not read on to be sure."""
    note = functools.cache(note)
    with _explained(path):
        if _kind(path) == "text":
            form = layout_of(path, from_start_alone=from_start_alone)
            raw = _text_batches(path, form, keep_empty_rows, note)
        else:
            raw = ((batch.schema.names, batch.columns) for batch in _typed_batches(path))
        for names, columns in raw:
            batch = _headed(path, names, columns, note)
            if batch and rows_in(batch):
                yield batch


@dataclass(frozen=True)
class TableFile:
    path: Path
    partition: Mapping[str, str | None] = field(default_factory=dict)  # columns that its folders' names give

    def batches(self, **how: Any) -> Iterator[Batch]:
        for batch in batches(self.path, **how):
            for name, value in self.partition.items():
                if headings.match(batch, name) is None:
                    batch[name] = pa.repeat(pa.scalar(value, pa.string()), rows_in(batch))
            yield batch

    def headings(self) -> list[str]:
        """Quickly, however large the file is."""
        with _explained(self.path):
            if _kind(self.path) == "text":
                names = layout_of(self.path, from_start_alone=True).names
            else:
                names = next((batch.schema.names for batch in _typed_batches(self.path)), [])
        own = [name.strip() for name in names if not _INDEX_COLUMN.fullmatch(name.strip())]
        return [*own, *(name for name in self.partition if headings.match(own, name) is None)]


def check_label(tables: Sequence[TableFile], label: str) -> None:
    named = [(file, names) for file in tables if (names := file.headings())]
    lacking = [(file, names) for file, names in named if headings.match(names, label) is None]
    if 0 < len(lacking) < len(named):
        raise InputError(
            f"{lacking[0][0].path.name} has no column {label!r}, though other files do. "
            "If it is for predicting on, move it out of the folder, or name the training file itself."
        )
    for file, names in lacking:
        headings.find(names, label, file.path.name, "--label")
