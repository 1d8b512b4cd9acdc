"""How columns become numbers. It is saved with the model, so that prediction encodes as training did."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cells, files, headings, moments
from submit_trainer.tables.dataset import Floats, Numbers

# A table to predict on may come from another program than the training table did.
_OTHER_READERS = ("number", "decimal comma", "yes/no", "date", "date with a month's name")


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


@dataclass(frozen=True)
class Column:
    name: str
    reader: str  # "text", or a key of cells.READERS
    values: list[Any] | None = None  # categories or classes; a cell's code is its position here
    spellings: list[str] | None = None  # of a yes/no label's two classes, as the table had them
    part: str | None = None  # one of moments.PARTS, for a feature that is drawn from a date
    origin: float = 0.0  # taken off, where float32 could not tell the values apart
    utc: bool = False  # zoned times are brought to UTC; models of format 1 took them as the clock showed them
    is_unordered: bool = False  # named in --categorical-columns

    @staticmethod
    def distinct_text(texts: Iterable[Any]) -> list[str]:
        """One spelling for each text, whatever its case, in order."""
        spellings = {folded(text): text for text in sorted(map(str, texts), reverse=True)}
        return [spellings[key] for key in sorted(spellings)]

    @property
    def title(self) -> str:
        return f"{self.name} ({self.part})" if self.part else self.name

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {folded(v) if isinstance(v, str) else v: code for code, v in enumerate(self.values or ())}

    def _parsed(self, column: Any) -> Any:
        if not cells.is_text(column):
            return cells.native(column, self.reader)
        if self.reader == "number" and (numbers := cells.plain_numbers(column)) is not None:
            return numbers
        text = cells.cleaned(column)
        for reader in dict.fromkeys([self.reader, *_OTHER_READERS]):
            numbers = cells.READERS[reader](text)
            if numbers.null_count == text.null_count:
                return moments.in_utc(numbers, text) if self.utc else numbers
        stray = text.filter(pc.and_(pc.is_valid(text), pc.is_null(cells.READERS[self.reader](text))))
        raise InputError(f"column {self.name!r} should hold a {self.reader}, not {stray[0].as_py()!r}.")

    def numbers(self, column: Any) -> Numbers:
        """In full precision, with NaN for what is missing or never seen in training."""
        try:
            column = cells.as_codes(column) if self.reader == "text" else self._parsed(column)
        except pa.ArrowException as error:
            raise InputError(f"column {self.name!r} should hold a {self.reader}, not {column.type}.") from error
        if self.values is None:
            return np.asarray(column.to_numpy(zero_copy_only=False))
        coded = column.dictionary_encode()
        seen = [folded(v) if isinstance(v, str) else v for v in coded.dictionary.to_pylist()]
        table = np.array([*(self._codes.get(value, np.nan) for value in seen), np.nan], np.float64)
        codes: Numbers = table[coded.indices.fill_null(len(seen)).to_numpy()]
        return codes

    def as_feature(self, numbers: Numbers) -> Floats:
        with np.errstate(over="ignore"):
            feature = (moments.part(self.part, numbers) if self.part else numbers - self.origin).astype(np.float32)
        feature[np.isinf(feature)] = np.nan
        return feature

    def cells_in(self, batch: files.Batch) -> Any:
        return batch[headings.find(batch, self.name, "the table")]

    def read(self, batch: files.Batch) -> Floats:
        return self.as_feature(self.numbers(self.cells_in(batch)))


@dataclass(frozen=True)
class Encoding:
    features: list[Column]
    label: Column

    @property
    def classes(self) -> int:
        """0 for regression."""
        return len(self.label.values or ())

    def matrix(self, batch: files.Batch, *, may_lack_columns: bool = False) -> Floats:
        matrix = np.full((files.rows_in(batch), len(self.features)), np.nan, np.float32)
        dates: dict[str, Numbers] = {}  # each is read once, for all its parts
        for place, column in enumerate(self.features):
            if may_lack_columns and headings.match(batch, column.name) is None:
                continue
            numbers = dates[column.name] if column.name in dates else column.numbers(column.cells_in(batch))
            if column.reader in cells.DATE_READERS:
                dates[column.name] = numbers
            matrix[:, place] = column.as_feature(numbers)
        return matrix

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoding":
        return cls([Column(**column) for column in saved["features"]], Column(**saved["label"]))
