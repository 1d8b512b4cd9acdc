"""Labelled sentences, or pairs of them, from tables."""

import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from submit_trainer.neural.examples import Rows, held_out, sampled
from submit_trainer.runtime import storage
from submit_trainer.runtime.errors import InputError
from submit_trainer.runtime.structured import note
from submit_trainer.tables import files, headings, locations
from submit_trainer.training.flags import Options

_LABEL_NAMES = ("label", "quality", "target", "class", "goldlabel", "isduplicate", "sentiment")


@dataclass(frozen=True)
class Texts:
    columns: list[list[str]]  # one, or two for pairs
    labels: list[str]

    def take(self, rows: Rows) -> "Texts":
        return Texts([[column[row] for row in rows] for column in self.columns], [self.labels[row] for row in rows])


def _read(places: list[str], scratch: Path) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for place in places:
        for batch in files.batches(storage.localise(place, scratch)):
            for name in list(table or batch):
                column = batch[headings.find(list(batch), name, place)]
                table.setdefault(name, []).extend(column.cast(pa.string()).fill_null("").to_pylist())
    if not table:
        raise InputError(f"there are no rows in {', '.join(places)}.")
    return table


def _choose_columns(table: dict[str, list[str]], options: Options) -> tuple[list[str], str]:
    names = list(table)
    guess = next((name for name in names if headings.key(name) in _LABEL_NAMES), "label")
    label = headings.find(names, options.label or guess, "the data", "--label")
    if options.text_columns:
        wanted = options.text_columns.split(",")
        chosen = [headings.find(names, name.strip(), "the data", "--text-columns") for name in wanted]
    else:  # sentences have spaces; ids and codes do not
        chosen = [n for n in names if n != label and sum(" " in cell for cell in table[n]) > len(table[n]) / 2]
    if len(chosen) not in (1, 2):
        raise InputError(f"name one or two of these columns with --text-columns: {', '.join(names)}.")
    return chosen, label


def _class_of(label: str) -> str:
    """Yes and yes are one class, and so are 1 and 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label.casefold())


def _labelled(table: dict[str, list[str]], columns: list[str], label: str) -> Texts:
    *texts, labels = (table[headings.find(list(table), name, "the held-out data")] for name in [*columns, label])
    rows = [row for row, answer in enumerate(labels) if answer]
    if len(rows) < len(labels):
        print(f"Leaving out {len(labels) - len(rows):,} rows with no {label!r}.")
    return Texts([[column[row] for row in rows] for column in texts], [_class_of(labels[row]) for row in rows])


def load(options: Options, scratch: Path) -> tuple[Texts, Texts]:
    """A file named dev, val or, failing those, test is held out; otherwise a fifth of the rows are."""
    where = locations.by_their_names(locations.of_data(options, note), note)
    table = _read(where.training, scratch)
    columns, label = _choose_columns(table, options)
    train = _labelled(table, columns, label)
    if where.held_out:
        test = _labelled(_read(where.held_out, scratch), columns, label)
    else:
        train, test = map(train.take, held_out(len(train.labels), options.seed))
    if len(set(train.labels)) < 2 or not set(test.labels) & set(train.labels):
        raise InputError(f"column {label!r} needs two classes to train on, and held-out rows of the same classes.")
    print(f"Read {len(train.labels):,} examples: {' and '.join(map(repr, columns))}, labelled by {label!r}.")
    train, test = (texts.take(sampled(len(texts.labels), options.sample, options.seed)) for texts in (train, test))
    return train, test
