"""The first pass over a table: what each column holds, and so which reader it needs."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cells, files, headings
from submit_trainer.tables.encoding import Column, Encoding
from submit_trainer.tables.files import TableFile
from submit_trainer.tables.tally import MAX_CATEGORIES, Tally

_MOSTLY = 0.9
_FEW_TEXTS = 20
_DECIMALS = list(cells.DECIMAL_READERS)
_LOOSE_READERS = ("time of day", "year and month")  # scores and codes often look like these
_EXACT_IN_FLOAT32 = 2**24


def _have_leading_zeros_that_matter(texts: list[str]) -> bool:
    """01, 001 and 1 would all be the number 1."""
    digits = [text for text in texts if text.isdecimal()]
    return len({text.lstrip("0") for text in digits}) < len(digits)


def _are_long_ids(tally: Tally) -> bool:
    """A few whole numbers that recur, and that float32 would merge."""
    span, count = tally.span("number"), len(tally.distinct)
    is_few = not tally.has_many_numbers and count <= min(MAX_CATEGORIES, tally.filled / 2)
    if not is_few or not span.is_whole or max(-span.low, span.high) <= _EXACT_IN_FLOAT32:
        return False
    ids = {int(text) for text in map(str, tally.distinct) if text.removeprefix("-").isdecimal() and len(text) < 39}
    return len({np.float32(float(number)) for number in ids}) < len(ids)


class ColumnScan:
    def __init__(self, skipped: Collection[str] = (), with_values: Collection[str] = ()) -> None:
        """It keeps no tally of the `skipped` columns, and every distinct value of those `with_values`."""
        self.tallies: dict[str, Tally] = {}
        self.headings: dict[str, None] = {}
        self.rows = 0
        self.notes: list[str] = []
        self._skipped, self._with_values = skipped, with_values
        self._separators: set[str | None] = set()

    def _known_as(self, names: Collection[str]) -> dict[str, str]:
        """Files may spell a heading differently."""
        unmatched = {name: None for name in self.headings if name not in names}
        known = {name: name if name in self.headings else headings.match(unmatched, name) or name for name in names}
        self.headings |= dict.fromkeys(known.values())
        return known

    def _add(self, batch: files.Batch, where: str, first_row: int) -> None:
        skipped = {headings.match(batch, name) for name in self._skipped}
        with_values = {headings.match(batch, name) for name in self._with_values}
        for heading, name in self._known_as(batch).items():
            if heading not in skipped:
                self.tallies.setdefault(name, Tally(heading in with_values)).add(batch[heading], where, first_row)
        self.rows += files.rows_in(batch)

    def read(self, file: TableFile, *, until_decimal_mark_is_known: bool = False) -> int:
        """Returns the number of rows that it read."""
        self._separators.add(files.separator(file.path))
        before = self.rows
        for batch in file.batches(note=self.notes.append):
            self._add(batch, file.path.name, self.rows - before)
            has_text = any(tally.has_text for tally in self.tallies.values())
            if until_decimal_mark_is_known and (self._decimal_mark_of_table() or not has_text):
                break
        return self.rows - before

    def add_start(self, file: TableFile) -> None:
        """Its first rows alone, however large it is."""
        for batch in itertools.islice(file.batches(from_start_alone=True), 1):
            self._add(batch, file.path.name, 0)

    def merge(self, other: "ColumnScan") -> None:
        """Take in what another machine saw of its own files."""
        self.rows += other.rows
        self.notes += other.notes
        self._separators |= other._separators
        for heading, name in self._known_as(other.headings).items():
            if tally := other.tallies.get(heading):
                self.tallies.setdefault(name, Tally(tally.keeps_values)).merge(tally)

    def reader(self, name: str, *, is_categorical: bool = False) -> str:
        tally = self.tallies[name]
        readers = tally.complete_readers()
        if not tally.has_text or not tally.filled:
            is_id = tally.typed_reader == "number" and _are_long_ids(tally)
            return "text" if is_id else tally.typed_reader
        if "number" in readers and (_have_leading_zeros_that_matter(tally.texts()) or _are_long_ids(tally)):
            return "text"
        if is_categorical:
            return "number" if "number" in readers else "text"
        if {"day/month/year", "month/day/year"} <= set(readers):
            raise InputError(
                f"the dates in column {name!r}, such as {tally.texts()[0]!r}, could be day-first or "
                "month-first. Write them as YYYY-MM-DD."
            )
        if readers[:2] == _DECIMALS:
            return self.decimal_mark(name)
        if readers:
            return readers[0]
        self._refuse_strays(name)
        return "text"

    def _refuse_strays(self, name: str) -> None:
        """A few typing errors must not turn a column of numbers or dates into categories."""
        tally = self.tallies[name]
        reader, count = max(tally.readable.items(), key=lambda item: item[1], default=("number", 0))
        are_codes = reader in _DECIMALS and not tally.has_words
        is_mostly_read = count >= _MOSTLY * tally.filled
        if not is_mostly_read or len(tally.distinct) <= _FEW_TEXTS or are_codes or reader in _LOOSE_READERS:
            return
        kind = "numbers" if reader in _DECIMALS else "dates"
        raise InputError(
            f"column {name!r} holds {kind}, except for {tally.first_unreadable[reader]}. "
            "Correct that cell, or name the column in --ignore-columns or --categorical-columns."
        )

    def _decimal_mark_of_table(self) -> str | None:
        marks = {tuple(tally.complete_readers()[:2]) for tally in self.tallies.values()}
        if ("decimal comma",) in marks and ("number",) not in marks:
            return "decimal comma"
        # Decimal commas do not go with commas between cells.
        return "number" if ("number",) in marks or self._separators == {","} else None

    @cached_property
    def _table_mark(self) -> str | None:
        """Cached, so ask for it only once every file is read."""
        return self._decimal_mark_of_table()

    def decimal_mark(self, name: str) -> str:
        """For a column that reads both ways, such as 1,234: the other columns decide."""
        if mark := self._table_mark:
            return mark
        odd = set(",." if ";" in self._separators else ",")
        if doubtful := [text for text in self.tallies[name].texts() if odd & set(text)]:
            raise InputError(
                f"{doubtful[0]!r} (column {name!r}) could mark decimals or thousands. "
                "Save the table with commas between cells, decimal points and no thousands separator."
            )
        return "number"


def adapted(encoding: Encoding, table: Sequence[TableFile]) -> Encoding:
    """A model's encoding, with this table's own decimal mark. The first rows nearly always show which it is."""
    used = {headings.key(column.name) for column in [*encoding.features, encoding.label]}
    scan = ColumnScan([name for name in table[0].headings() if headings.key(name) not in used])
    for file in table:
        scan.read(file, until_decimal_mark_is_known=True)

    def adapt(column: Column) -> Column:
        name = headings.match(scan.tallies, column.name)
        if name is None or column.reader not in _DECIMALS or scan.tallies[name].complete_readers()[:2] != _DECIMALS:
            return column  # if the trained reader does not fit, encoding finds the one that does
        return replace(column, reader=scan.decimal_mark(name))

    return Encoding(list(map(adapt, encoding.features)), adapt(encoding.label))
