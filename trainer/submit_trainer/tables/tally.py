"""What one column was seen to hold, in bounded memory."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.tables import cells, files, missing, moments
from submit_trainer.tables.encoding import Column

MAX_CATEGORIES = 20_000
_FEW_NUMBERS = 1000
_TYPED = ""  # in `Tally.spans`, for the values of a typed file, which need no reader
_CODE = r"^[A-Za-z]{1,3}[-.]?\d[\w.]*$"  # V45, E849.0


@dataclass
class Span:
    """The values that one reader made of a column."""

    low: float = math.inf
    high: float = -math.inf
    is_whole: bool = True
    has_infinity: bool = False
    parts: dict[str, set[float]] = field(default_factory=dict)  # the least and greatest of each, in each batch

    def add(self, column: Any, reader: str) -> None:
        numbers = column.to_numpy(zero_copy_only=False)
        self.has_infinity |= bool(np.isinf(numbers).any())
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return
        self.low, self.high = min(self.low, float(numbers.min())), max(self.high, float(numbers.max()))
        self.is_whole = self.is_whole and bool((numbers == np.floor(numbers)).all())
        for name in moments.PARTS if reader in cells.DATE_READERS else ():
            values = moments.part(name, numbers)
            self.parts.setdefault(name, set()).update((float(values.min()), float(values.max())))

    def merge(self, other: "Span") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.is_whole &= other.is_whole
        self.has_infinity |= other.has_infinity
        for name, values in other.parts.items():
            self.parts.setdefault(name, set()).update(values)


@dataclass
class Tally:
    keeps_values: bool = False  # it is a label, or named as categorical
    rows: int = 0
    filled: int = 0
    readable: Counter[str] = field(default_factory=Counter)
    first_unreadable: dict[str, str] = field(default_factory=dict)
    distinct: set[Any] = field(default_factory=set)  # stops growing past the limit
    has_many_numbers: bool = False  # in a typed file, so `distinct` lacks them
    blanks: set[str] = field(default_factory=set)  # its spellings of a missing value
    has_text: bool = False
    has_words: bool = False  # text that is neither a number nor a code
    typed_reader: str = "number"
    spans: dict[str, Span] = field(default_factory=dict)  # by reader
    unusable_type: str | None = None

    def add(self, column: Any, where: str, first_row: int) -> None:
        self.rows += len(column)
        if pa.types.is_nested(column.type) or files.is_bytes(column):
            self.unusable_type = str(column.type)
        elif cells.is_text(column):
            self._add_text(column, where, first_row)
        elif column.null_count < len(column):
            self._add_typed(column)

    def _add_typed(self, column: Any) -> None:
        self.typed_reader = cells.reader_of_type(column)
        numbers, span = cells.native(column, self.typed_reader), self.spans.setdefault(_TYPED, Span())
        span.add(numbers, self.typed_reader)
        self.filled += len(column) - numbers.null_count - pc.is_nan(numbers).true_count
        if self.has_many_numbers or not (self.keeps_values or span.is_whole):
            self.has_many_numbers = True
            return
        values = pc.unique(column if pa.types.is_integer(column.type) else numbers).drop_null().to_pylist()
        self.distinct.update(int(value) if value % 1 == 0 else value for value in values if math.isfinite(value))
        self.has_many_numbers = len(self.distinct) > (MAX_CATEGORIES if self.keeps_values else _FEW_NUMBERS)

    def _add_text(self, column: Any, where: str, first_row: int) -> None:
        self.has_text = True
        text = cells.cleaned(column)
        if text.null_count > column.null_count:
            self.blanks.update(pc.unique(cells.trimmed(column.filter(pc.is_null(text)))).drop_null().to_pylist())
        counted = pc.value_counts(text.drop_null())
        values, counts = counted.field("values"), counted.field("counts")
        if len(values):
            self._try_readers(values, counts, text, where, first_row)
        self.filled += len(text) - text.null_count
        if len(self.distinct) <= MAX_CATEGORIES:
            self.distinct.update(values.to_pylist())

    def _try_readers(self, values: Any, counts: Any, text: Any, where: str, first_row: int) -> None:
        def remember(reader: str, value: Any) -> None:
            if reader not in self.first_unreadable:
                row = first_row + (0 if text[0] == value else pc.index(text, value).as_py()) + 1
                self.first_unreadable[reader] = f"{value.as_py()[:60]!r} in data row {row} of {where}"

        are_numbers = cells.plain_numbers(values) is not None
        for name, reader in cells.READERS.items():
            is_hopeless = self.filled > 1000 and self.readable[name] < self.filled / 2
            if is_hopeless:
                continue
            may_read_numbers = name == "number" or (name == "decimal comma" and name not in self.first_unreadable)
            if are_numbers and not may_read_numbers:
                remember(name, values[0])
                continue
            numbers = reader(values)
            good = pc.is_valid(numbers)
            if good.true_count:
                self.readable[name] += pc.sum(counts.filter(good)).as_py()
                zoned = moments.in_utc(numbers, values) if name in cells.DATE_READERS else numbers
                self.spans.setdefault(name, Span()).add(zoned, name)
            if numbers.null_count:
                bad = values.filter(pc.invert(good))
                remember(name, bad[0])
                if name == "number" and not self.has_words:
                    self.has_words = pc.match_substring_regex(bad, _CODE).false_count > 0

    def merge(self, other: "Tally") -> None:
        self.rows += other.rows
        self.filled += other.filled
        self.readable.update(other.readable)
        self.first_unreadable = other.first_unreadable | self.first_unreadable
        self.distinct |= other.distinct
        self.has_many_numbers |= other.has_many_numbers
        self.blanks |= other.blanks
        self.has_text |= other.has_text
        self.has_words |= other.has_words
        self.typed_reader = other.typed_reader if _TYPED in other.spans else self.typed_reader
        self.unusable_type = self.unusable_type or other.unusable_type
        for reader, span in other.spans.items():
            self.spans.setdefault(reader, Span()).merge(span)

    def span(self, reader: str) -> Span:
        whole = Span()
        for name in (_TYPED, reader):
            whole.merge(self.spans.get(name, Span()))
        return whole

    def texts(self) -> list[str]:
        return sorted(value for value in self.distinct if isinstance(value, str))

    def numbers(self, reader: str) -> list[float]:
        """The distinct finite ones, in order."""
        read = cells.READERS[reader](pa.array(self.texts(), pa.string())).drop_null().to_pylist()
        typed = (float(value) for value in self.distinct if not isinstance(value, str))
        return sorted(value for value in {*read, *typed} if math.isfinite(value))

    def categories(self) -> list[str]:
        """Its distinct texts, with those that look like a missing value but are categories in this column."""
        return Column.distinct_text(self.distinct | set(filter(self._is_a_category, self.blanks)))

    def _is_a_category(self, blank: str) -> bool:
        if blank == "NA":  # North America, if the other values are codes such as EU
            return all(str(value).isupper() for value in self.distinct)
        if blank == "-":  # a sign, if the column has a + too
            return "+" in self.distinct
        return blank.lower() in missing.ABSENT_WORDS

    def complete_readers(self) -> list[str]:
        """Those that could read every cell."""
        return [name for name in cells.READERS if self.readable[name] and name not in self.first_unreadable]
