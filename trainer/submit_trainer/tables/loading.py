"""Reads a table in two passes: one to choose the encoding, and one to encode this machine's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from submit_trainer.runtime import storage
from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cells, choosing, doubts, files, folds, headings, locations, moments
from submit_trainer.tables.column_scan import ColumnScan
from submit_trainer.tables.dataset import HELD_OUT, Chunk, Floats, Numbers, Peers, Table
from submit_trainer.tables.encoding import Column, Encoding
from submit_trainer.tables.files import TableFile
from submit_trainer.tables.locations import Locations
from submit_trainer.tables.settings import TableSettings


def class_names(label: Column) -> list[Any]:
    """The label's values, in its own terms. Regression has none."""
    names = label.spellings or label.values or []
    return [int(name) if isinstance(name, float) and name.is_integer() else name for name in names]


def weights_in(batch: files.Batch, column: Column, labels: Floats, where: str) -> Floats:
    weights = column.read(batch)
    if (is_bad := ~(weights >= 0) & ~np.isnan(labels)).any():
        cell = column.cells_in(batch)[int(is_bad.argmax())].as_py()
        raise InputError(f"a weight is a number from 0 up, but {column.name!r} has {cell!r} in {where}.")
    return weights


@dataclass(frozen=True)
class _Part:
    """One of this machine's files."""

    file: TableFile
    first_row: int  # in the whole table
    is_held_out: bool


class _Loader:
    def __init__(self, where: Locations, settings: TableSettings, peers: Peers, scratch: Path) -> None:
        """Each machine takes its own files or, where there are too few, its own rows of every file."""
        self._where, self._settings, self._peers = where, settings, peers
        self._by_file = len(where.training) >= peers.size
        places = [*where.training, *where.held_out]
        partitions = locations.partitions(places)
        own = range(peers.rank, len(places), peers.size) if self._by_file else range(len(places))
        tables = {n: TableFile(storage.localise(places[n], scratch), partitions[n]) for n in own}
        self.scan, rows = self._scanned(tables)
        starts = np.cumsum([0, *(rows[n] for n in range(len(places)))])
        self._parts = [_Part(file, int(starts[n]), n >= len(where.training)) for n, file in tables.items()]
        self._weight = settings.weight and choosing.number_column(self.scan, settings.weight, "--weight-column")
        self._time = settings.time and choosing.number_column(self.scan, settings.time, "--split")

    def _scanned(self, tables: dict[int, TableFile]) -> tuple[ColumnScan, dict[int, int]]:
        settings = self._settings
        scan = ColumnScan(settings.unscanned, [settings.label, *settings.categorical])
        files.check_label(list(tables.values()), settings.label)  # before the long pass
        rows = {number: scan.read(file) for number, file in tables.items()}
        (scan, rows), *others = self._peers.gather((scan, rows)) if self._by_file else [(scan, rows)]
        for other_scan, other_rows in others:
            scan.merge(other_scan)
            rows |= other_rows
        if scan.rows:
            settings.check(scan.headings, "the table")
        return scan, rows

    def _keys(self, batch: files.Batch, where: str) -> Numbers:
        """What a split by time or by group goes by."""
        if self._time:
            return self._time.numbers(batch[headings.find(batch, self._time.name, where)])
        return folds.group_keys(batch[headings.find(batch, str(self._settings.group), where)])

    def _encoded(self, encoding: Encoding) -> Iterator[tuple[Chunk, Numbers | None, int]]:
        """Each chunk with its keys, and its count of unlabelled rows.

        Folds are dealt over the whole table, so that any number of machines hold out the same rows.
        """
        settings, peers, rows = self._settings, self._peers, self.scan.rows
        random = np.random.default_rng(settings.seed)
        fold_of = random.permutation(np.resize(np.arange(settings.folds, dtype=np.uint8), rows))
        keep = np.zeros(rows, bool)
        keep[slice(None) if self._by_file else slice(peers.rank, None, peers.size)] = True
        if settings.sample < 1:
            keep &= random.random(rows, np.float32) < settings.sample
        for part in self._parts:
            start, where = part.first_row, part.file.path.name
            for batch in part.file.batches():
                labels = encoding.label.read(batch)
                span = slice(start, start + len(labels))
                start = span.stop
                mask = keep[span] & ~np.isnan(labels)
                chunk = Chunk(
                    encoding.matrix(batch, may_lack_columns=True)[mask],
                    labels[mask],
                    np.full(mask.sum(), HELD_OUT, np.uint8) if part.is_held_out else fold_of[span][mask],
                    weights_in(batch, self._weight, labels, where)[mask] if self._weight else None,
                )
                keys = self._keys(batch, where)[mask] if settings.time or settings.group else None
                yield chunk, keys, int((keep[span] & ~mask).sum())

    def _split_by_time(self, time: Column, chunks: list[Chunk], times: list[Numbers]) -> str:
        starts = folds.period_starts(times, self._settings, self._peers)
        for chunk, part in zip(chunks, times, strict=True):
            chunk.folds[:] = folds.by_time(part, chunk.folds, starts)
        if timeless := sum(self._peers.gather(sum(int(np.isnan(part).sum()) for part in times))):
            self.scan.notes.append(f"Training on the {timeless:,} row(s) with no {time.name!r}, as the earliest.")
        if len(starts) == 1:
            self.scan.notes.append("One period is held out, and it may be a calm one. --cv-folds=4 judges on four.")
        start = moments.as_text(starts[-1]) if time.reader in cells.DATE_READERS else f"{starts[-1]:.15g}"
        return f"the rows with {time.name} from {start} on"

    def _held_out(self, chunks: list[Chunk], keys: list[Numbers]) -> str:
        """Deals the folds again where the split is not random, and says which rows are held out."""
        settings = self._settings
        if self._time:
            return self._split_by_time(self._time, chunks, keys)
        share = "each fold" if settings.bag_folds > 1 else f"one fold in {settings.folds}"
        if settings.group:
            for chunk, dealt in zip(chunks, folds.by_group(keys, settings, self._peers), strict=True):
                chunk.folds[:] = dealt
            self.scan.notes.append(f"Leaving out {settings.group!r}: the held-out groups are new to the model.")
            return f"{share}, of whole groups of {settings.group}"
        names = (place.rpartition("/")[2] for place in self._where.held_out)
        return headings.listed(names, 3) or f"{share}, at random"

    def table(self, encoding: Encoding) -> Table:
        encoded = list(self._encoded(encoding))
        pa.default_memory_pool().release_unused()
        chunks = [chunk for chunk, _, _ in encoded]
        if unlabelled := sum(self._peers.gather(sum(count for _, _, count in encoded))):
            self.scan.notes.append(f"Leaving out {unlabelled:,} row(s) with no {encoding.label.name!r}.")
        keys = [part for _, part, _ in encoded if part is not None]
        held_out = self._held_out(chunks, keys)
        if not all(self._peers.gather(bool(chunks))):
            raise InputError("a machine's files have no rows. Remove the empty files, or use fewer workers.")
        return Table(
            chunks=chunks,
            encoding=encoding.to_json(),
            titles=[column.title for column in encoding.features],
            class_names=class_names(encoding.label),
            runs=folds.runs(self._settings, has_validation_files=bool(self._where.held_out)),
            held_out=held_out,
            held_out_files=len(self._where.held_out),
            fingerprint=doubts.fingerprint(chunks, self._peers),
            notes=list(dict.fromkeys(self.scan.notes)),
            trends=folds.trends(chunks, keys, self._peers) if self._time else [],
        )


def load(
    where: Locations, settings: TableSettings, peers: Peers, scratch: Path, encoding: Encoding | None = None
) -> Table:
    """With a saved model's `encoding`, or else one that is chosen here."""
    loader = _Loader(where, settings, peers, scratch)
    return loader.table(encoding or choosing.encoding_of(loader.scan, settings))
