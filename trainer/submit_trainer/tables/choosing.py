"""From a scan to an encoding: which columns are features and in what form, with a note for each such choice."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cells, headings, missing, moments
from submit_trainer.tables.column_scan import ColumnScan
from submit_trainer.tables.encoding import Column, Encoding, folded
from submit_trainer.tables.settings import TableSettings
from submit_trainer.tables.tally import MAX_CATEGORIES, Span, Tally
from submit_trainer.training import metrics

_LEAST_IDS = 100
_MAX_CLASSES = 500
_MAX_NUMBERED_CLASSES = 20
_LEAST_FLOAT32_STEPS = 2**-12  # a range below this share of its values' size has under 4,096 of them


def _origin(span: Span) -> float:
    """What to subtract from values that are too close together, for their size, for float32 to tell apart."""
    size = max(-span.low, span.high)
    return span.low if 0 < span.high - span.low < size * _LEAST_FLOAT32_STEPS else 0.0


def _wants_numbers(settings: TableSettings) -> bool:
    return settings.task == "regression" or settings.metric in metrics.FOR_REGRESSION


def _is_regression(name: str, values: list[float], settings: TableSettings) -> bool:
    are_whole = all(value.is_integer() for value in values)
    if settings.task != "auto":
        return settings.task == "regression"
    if settings.metric in metrics.FOR_REGRESSION:
        return True
    if settings.metric in metrics.FOR_CLASSES and not are_whole:
        raise InputError(
            f"{settings.metric} judges classes, but the label {name!r} holds fractions. "
            f"Use one of {', '.join(metrics.FOR_REGRESSION)}, or pass --task=classification."
        )
    return not are_whole or (len(values) > _MAX_NUMBERED_CLASSES and settings.metric not in metrics.FOR_CLASSES)


def label_column(scan: ColumnScan, settings: TableSettings) -> Column:
    name = headings.find(scan.tallies, settings.label, "the table", "--label")
    is_categorical = any(headings.key(each) == headings.key(name) for each in settings.categorical)
    tally, reader = scan.tallies[name], scan.reader(name, is_categorical=is_categorical)
    if tally.unusable_type:
        raise InputError(f"the label {name!r} holds {tally.unusable_type}, which is neither a number nor a class.")
    wants_numbers = _wants_numbers(settings)
    if reader == "text" and wants_numbers and (not tally.has_text or "number" in tally.complete_readers()):
        reader = "number"  # they only looked like codes
    classes: list[str] | list[float]
    if reader == "text":
        if wants_numbers:
            asker = "--task=regression" if settings.task == "regression" else settings.metric
            example = tally.first_unreadable.get("number") or repr(tally.texts()[0])
            raise InputError(f"{asker} needs numbers, but {name!r} has {example}.")
        classes = tally.categories()
    else:
        classes = tally.numbers(reader)
        if classes and _is_regression(name, classes, settings):
            return Column(name, reader)
    if not 2 <= len(classes) <= _MAX_CLASSES:
        count = f"over {MAX_CATEGORIES:,}" if len(classes) > MAX_CATEGORIES else len(classes)
        remedy = f"a metric such as rmse in place of {settings.metric}" if settings.metric else "--task=regression"
        raise InputError(
            f"the label {name!r} has {count} distinct value(s); a classifier takes 2 to "
            f"{_MAX_CLASSES}. Check --label, or pass {remedy}."
        )
    if reader != "yes/no":
        return Column(name, reader, list(classes))
    spelled = {cells.READERS[reader](pa.array([text]))[0].as_py(): text for text in tally.texts()}
    return Column(name, reader, list(classes), [spelled.get(0, "no"), spelled.get(1, "yes")])


def check_start_of_label(scan: ColumnScan, settings: TableSettings) -> None:
    """That the metric and task can fit it, as far as a scan of the first rows can prove."""
    name = headings.match(scan.tallies, settings.label)
    if name is None or not (tally := scan.tallies[name]).filled:
        return
    if tally.has_text and not any(tally.readable.values()):
        if _wants_numbers(settings):
            label_column(scan, settings)
    elif not tally.has_text or "decimal comma" not in tally.complete_readers():  # or 1.000 could be a thousand
        _is_regression(name, tally.numbers("number"), settings)


def number_column(scan: ColumnScan, wanted: str, flag: str) -> Column:
    """One that is read for its size alone, such as a weight or a time."""
    name = headings.find(scan.tallies, wanted, "the table", flag)
    tally, reader = scan.tallies[name], scan.reader(name)
    if reader == "text" and tally.has_text and "number" not in tally.complete_readers():
        raise InputError(f"{flag} needs numbers or dates, but {name!r} has {tally.first_unreadable['number']}.")
    return Column(name, "number" if reader == "text" else reader, utc=reader in cells.DATE_READERS)


class _Features:
    def __init__(self, scan: ColumnScan) -> None:
        self._scan = scan
        self.columns: list[Column] = []
        self.date_parts: list[Column] = []
        self.remarks: defaultdict[str, list[str]] = defaultdict(list)  # what was done, and to which columns

    def add(self, name: str, *, is_categorical: bool) -> None:
        tally = self._scan.tallies[name]
        if tally.unusable_type:
            self.remarks["Leaving out what is neither text, number nor date"].append(f"{name} ({tally.unusable_type})")
            return
        if not tally.filled:
            self.remarks["Leaving out what is empty"].append(name)
            return
        if tally.rows < self._scan.rows:
            self.remarks["Taken as missing in the files that lack them"].append(name)
        reader = self._scan.reader(name, is_categorical=is_categorical)
        if reader == "text" or is_categorical:
            self._add_categories(name, tally, reader, is_categorical)
        else:
            self._add_numbers(name, tally, reader)

    def _add_categories(self, name: str, tally: Tally, reader: str, is_named: bool) -> None:
        if len(tally.distinct) > MAX_CATEGORIES:
            self._scan.notes.append(f"Leaving out {name!r}: it has over {MAX_CATEGORIES:,} distinct texts.")
            return
        if len(tally.distinct) == tally.filled >= _LEAST_IDS:
            self._scan.notes.append(f"Leaving out {name!r}: no text in it occurs twice, so it teaches nothing.")
            return
        values = tally.categories() if reader == "text" else tally.numbers(reader)
        self.columns.append(Column(name, reader, list(values), is_unordered=is_named))
        looks_like_numbers = not tally.has_text or tally.readable["number"] > tally.filled / 2
        if looks_like_numbers and not is_named:
            stray = tally.first_unreadable.get("number")
            why = f"for {stray}" if stray else "as some would merge"
            self.remarks["Read as categories, and not as numbers"].append(f"{name} ({why})")
        else:
            self.remarks["Read as categories"].append(name)
        if len({folded(text) for text in tally.texts()}) < len(tally.texts()):
            self.remarks["Texts that differ only in case are one category in"].append(name)
        self._remark_on_blanks(name, tally.blanks.difference(values))

    def _add_numbers(self, name: str, tally: Tally, reader: str) -> None:
        span, is_date = tally.span(reader), reader in cells.DATE_READERS
        column = Column(name, reader, origin=_origin(span), utc=is_date)
        self.columns.append(column)
        parts = [part for part in moments.PARTS if len(span.parts.get(part, ())) > 1]
        parts = [part for part in parts if (reader, part) != ("year and month", "weekday")]
        self.date_parts += [replace(column, part=part, origin=0.0) for part in parts]
        if is_date:
            self.remarks["Read as dates"].append(f"{name} (with its {', '.join(parts)})" if parts else name)
        elif reader in ("yes/no", "time of day"):
            self.remarks[f"Read as {reader}"].append(name)
        if span.has_infinity:
            self.remarks["Infinite values are taken as missing in"].append(name)
        self._remark_on_blanks(name, tally.blanks)

    def _remark_on_blanks(self, name: str, blanks: set[str]) -> None:
        if words := sorted(blanks - {""}):
            self.remarks["Taken as missing"].append(f"{' and '.join(map(repr, words))} in {name}")


def encoding_of(scan: ColumnScan, settings: TableSettings) -> Encoding:
    """It adds its notes to the scan's."""
    if not scan.rows:
        raise InputError("the table has a header but no rows.")
    settings.check(scan.headings, "the table")
    label, features = label_column(scan, settings), _Features(scan)
    apart = {label.name, *(headings.match(scan.headings, name) for name in settings.not_features)}
    categorical = {headings.match(scan.headings, name) for name in settings.categorical}
    for name in scan.tallies:
        if name not in apart:
            features.add(name, is_categorical=name in categorical)
    scan.notes += [f"{remark}: {headings.listed(names)}." for remark, names in features.remarks.items()]
    if words := sorted(scan.tallies[label.name].blanks - {"", *(label.values or ())}):
        may_be_a_class = label.reader == "yes/no" and any(word.lower() in missing.ABSENT_WORDS for word in words)
        remedy = f" If it is a class, pass --categorical-columns={label.name}." if may_be_a_class else ""
        scan.notes.append(f"Taking {' and '.join(map(repr, words))} in {label.name!r} for no label.{remedy}")
    if not features.columns:
        reasons = "".join(f" {note}" for note in scan.notes if note.startswith("Leaving out"))
        raise InputError(f"the table has no column to learn from besides the label {label.name!r}.{reasons}")
    return Encoding([*features.columns, *features.date_parts], label)
