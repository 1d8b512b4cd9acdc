"""The first pass over a table: what each column holds, and so how to encode it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.errors import InputError
from submit_trainer.tables import cells, files
from submit_trainer.tables.encoding import Column, Encoding

_MAX_CATEGORIES = 20_000
_MAX_CLASSES = 500
_MAX_NUMBERED_CLASSES = 20
_MOSTLY = 0.9


@dataclass
class _Tally:
    filled: int = 0
    readable: Counter[str] = field(default_factory=Counter)
    first_unreadable: dict[str, str] = field(default_factory=dict)
    distinct: set[Any] = field(default_factory=set)  # stops growing past the limit
    has_text: bool = False

    def add(self, column: Any, where: str, first_row: int, is_label: bool) -> None:
        if cells.is_text(column):
            self.has_text = True
            column = cells.cleaned(column)
            self._try_readers(column, where, first_row)
        elif is_label:
            column = cells.native(column)
        self.filled += len(column) - column.null_count
        if (self.has_text or is_label) and len(self.distinct) <= _MAX_CATEGORIES:
            self.distinct.update(pc.unique(column).drop_null().to_pylist())

    def _try_readers(self, text: Any, where: str, first_row: int) -> None:
        counts = pc.value_counts(text.drop_null())
        values = counts.field("values")
        for name, reader in cells.READERS.items():
            if self.filled > 1000 and self.readable[name] < self.filled / 2:
                continue
            good = pc.is_valid(reader(values))
            self.readable[name] += pc.sum(counts.field("counts").filter(good)).as_py() or 0
            if name not in self.first_unreadable and len(bad := values.filter(pc.invert(good))):
                row = first_row + pc.index(text, bad[0]).as_py() + 1
                self.first_unreadable[name] = f"{bad[0].as_py()[:60]!r} in data row {row} of {where}"

    def merge(self, other: "_Tally") -> None:
        self.filled += other.filled
        self.readable.update(other.readable)
        self.first_unreadable = other.first_unreadable | self.first_unreadable
        self.distinct |= other.distinct
        self.has_text |= other.has_text

    def complete_readers(self) -> list[str]:
        return [name for name in cells.READERS if self.readable[name] and name not in self.first_unreadable]


class Survey:
    def __init__(self, paths: Iterable[Path], label: str) -> None:
        self.rows = 0
        self._label = label
        self._tallies: dict[str, _Tally] = {}
        for path in paths:
            row = 0
            for batch in files.batches(path):
                self._add(batch, path.name, row)
                row += len(batch[next(iter(batch))])
            self.rows += row

    def _add(self, batch: files.Batch, where: str, first_row: int) -> None:
        if not self._tallies:
            self._label = files.find_column(list(batch), self._label, where, "--label")
            self._tallies = {name: _Tally() for name in batch}
        for name, tally in self._tallies.items():
            column = batch[files.find_column(list(batch), name, where)]
            if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
                raise InputError(f"column {name!r} of {where} holds {column.type}. Flatten it or leave it out.")
            tally.add(column, where, first_row, name == self._label)

    def merge(self, other: "Survey") -> None:
        """Take in what another machine saw of its own files."""
        self.rows += other.rows
        if not self._tallies:
            self._label, self._tallies = other._label, other._tallies
            return
        for name, tally in self._tallies.items() if other._tallies else ():
            tally.merge(other._tallies[files.find_column(list(other._tallies), name, "another worker's data")])

    def _reader(self, name: str) -> str:
        tally = self._tallies[name]
        readers = tally.complete_readers()
        if not tally.has_text or not tally.filled:
            return "number"
        if {"day/month/year", "month/day/year"} <= set(readers):
            raise InputError(
                f"the dates in column {name!r}, such as {min(tally.distinct)!r}, could be day-first or "
                "month-first. Write them as YYYY-MM-DD."
            )
        if readers[:2] == ["number", "decimal comma"]:
            return self._decimal_mark(name)
        if readers:
            return readers[0]
        reader, count = max(tally.readable.items(), key=lambda item: item[1])
        if count >= _MOSTLY * tally.filled and len(tally.distinct) > _MAX_NUMBERED_CLASSES:
            kind = "numbers" if reader in ("number", "decimal comma") else "dates"
            raise InputError(
                f"column {name!r} holds {kind}, except for {tally.first_unreadable[reader]}. "
                "Correct that cell or leave it empty."
            )
        return "text"

    def _decimal_mark(self, name: str) -> str:
        """For a column that reads both ways, such as 1,234: the other columns decide."""
        marks = {tuple(tally.complete_readers()[:2]) for tally in self._tallies.values()}
        if ("decimal comma",) in marks and ("number",) not in marks:
            return "decimal comma"
        doubtful = sorted(value for value in self._tallies[name].distinct if "," in str(value))
        if doubtful and ("number",) not in marks:
            raise InputError(
                f"the comma in {doubtful[0]!r} (column {name!r}) could mark decimals or thousands. "
                "Save the table with decimal points and no thousands separator."
            )
        return "number"

    def _label_column(self, task: str) -> Column:
        name, tally = self._label, self._tallies[self._label]
        reader = self._reader(name)
        if reader == "text":
            if task == "regression":
                raise InputError(f"--task=regression needs numbers, but {name!r} has {min(tally.distinct)!r}.")
            classes: list[Any] = Column.distinct_text(tally.distinct)
        else:
            texts = pa.array([value for value in tally.distinct if isinstance(value, str)], pa.string())
            numbers = {value for value in tally.distinct if not isinstance(value, str)}
            numbers |= set(cells.READERS[reader](texts).drop_null().to_pylist())
            classes = sorted(value for value in numbers if abs(value) < float("inf"))
            few_whole = len(classes) <= _MAX_NUMBERED_CLASSES and all(value.is_integer() for value in classes)
            if task == "regression" or (task == "auto" and not few_whole):
                return Column(name, reader)
        if not 2 <= len(classes) <= _MAX_CLASSES:
            raise InputError(
                f"the label {name!r} has {len(classes)} distinct value(s); a classifier takes 2 to "
                f"{_MAX_CLASSES}. Check --label, or pass --task=regression."
            )
        return Column(name, reader, classes)

    def encoding(self, task: str) -> Encoding:
        if not self.rows:
            raise InputError("the table has a header but no rows.")
        features = []
        for name, tally in self._tallies.items():
            if name == self._label:
                continue
            reader = self._reader(name)
            if reader == "text" and len(tally.distinct) > _MAX_CATEGORIES:
                print(f"Leaving out {name!r}: it has over {_MAX_CATEGORIES:,} distinct texts.")
            elif tally.filled:
                features.append(
                    Column(name, reader, Column.distinct_text(tally.distinct) if reader == "text" else None)
                )
        if not features:
            raise InputError(f"the table has no column to learn from besides the label {self._label!r}.")
        return Encoding(features, self._label_column(task))
