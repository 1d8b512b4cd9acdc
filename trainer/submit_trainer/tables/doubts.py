"""Finds what would make a held-out score false."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from submit_trainer.tables import cells, headings
from submit_trainer.tables.dataset import HELD_OUT, Chunk, Floats, Peers, Split, Table
from submit_trainer.tables.encoding import Column, Encoding
from submit_trainer.tables.settings import TableSettings

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2_000_000
_LEAST_ROWS = 50
_FEWEST_GROUPS = 20
_MOST_HASHES = 50_000
_MANY_DUPLICATES = 0.02
# A column whose `_disorder` is below this gives the label away.
_TELLTALE_FOR_CLASSES, _TELLTALE_FOR_NUMBERS = 0.05, 0.005
_ALIKE_IN_A_GROUP = 0.5  # the same, for a column that names a person or a shop
_OWNERS = "account|client|customer|employee|item|member|order|passenger|patient|product|session|transaction|user"
_ID_NAME = re.compile(rf"(?i:(^|[\W_])(({_OWNERS})?id|key|index|idx|uuid|no|nr|num|number|row)$)|[a-z](Id|ID)$")
_GROUP_NAME = re.compile(rf"(?i:(^|[\W_])(({_OWNERS})?id|{_OWNERS}|subject)$)|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i)date|timestamp|epoch|(^|[\W_])(time|ts|year)($|[\W_])")


def _hashes(chunk: Chunk) -> NDArray[np.uint64]:
    bits = np.column_stack([chunk.features, chunk.labels]).view(np.uint32).astype(np.uint64)
    hashes: NDArray[np.uint64] = bits @ (np.random.PCG64(0).random_raw(bits.shape[1]) | np.uint64(1))
    return hashes ^ (hashes >> np.uint64(31))


def fingerprint(chunks: Sequence[Chunk], peers: Peers) -> str:
    """Equal for the same rows in the same folds, however they are spread over machines."""
    own = sum(int((_hashes(chunk) * (2 * chunk.folds.astype(np.uint64) + 1)).sum()) for chunk in chunks)
    return f"{sum(peers.gather(own)) % 2**64:016x}"


def _duplicate_share(table: Table, peers: Peers) -> float:
    """Of held-out rows, or of an even sample of them, those that are also among the training rows."""
    training, judging = (Split(table.chunks, folds) for folds in table.runs[-1][0])
    stride = 1 + len(judging) // _MOST_HASHES
    own = np.concatenate([np.empty(0, np.uint64), *(_hashes(chunk)[::stride] for chunk in judging)])
    held = np.sort(np.concatenate(peers.gather(own)))
    if not len(held):
        return 0.0
    is_seen = np.zeros(len(held), bool)
    for hashes in map(_hashes, training):
        places = np.searchsorted(held, hashes).clip(max=len(held) - 1)
        is_seen[places[held[places] == hashes]] = True
    return float(np.any(peers.gather(is_seen), axis=0)[np.searchsorted(held, held)].mean())


def _sample(table: Table) -> tuple[Floats, Floats]:
    """The features and labels of evenly spaced rows, in the files' order."""
    stride = 1 + table.rows // max(500, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(table.titles)))
    return (
        np.concatenate([chunk.features[::stride] for chunk in table.chunks]),
        np.concatenate([chunk.labels[::stride] for chunk in table.chunks]),
    )


def _disorder(features: Floats, labels: Floats, *, are_classes: bool) -> list[float]:
    """For each column, how much the label changes from row to row once they are sorted by that column.

    It is a share of the change between rows in random order: near 0 if the column gives the label away, near 1 if not.
    """

    def difference(values: Floats) -> float:
        steps = np.diff(values.astype(np.float64))
        return float(np.count_nonzero(steps) if are_classes else np.square(steps).sum())

    shuffled = np.random.default_rng(0).permutation(
        len(labels)
    )  # ties must not keep the order of a file sorted by label
    features, labels = features[shuffled], labels[shuffled]
    unavoidable = len(np.unique(labels)) - 1 if are_classes else 0
    in_random_order = difference(labels) - unavoidable
    if in_random_order < (20 if are_classes else 1e-30):
        return [1.0] * features.shape[1]
    in_order = (labels[np.argsort(column, kind="stable")] for column in features.T)
    return [(difference(each) - unavoidable) / in_random_order for each in in_order]


def _ends_in_a_total(table: Table) -> bool:
    total = np.zeros(len(table.titles) + 1)
    filled, last = total.copy(), total.copy()
    for chunk in table.chunks:
        if len(chunk.labels):
            columns = np.nan_to_num(np.column_stack([chunk.features, chunk.labels]))
            total += columns.sum(axis=0, dtype=np.float64)
            filled += np.count_nonzero(columns, axis=0)
            last[:] = columns[-1]
    return bool((np.isclose(last, total - last, rtol=1e-4, atol=0) & (last != 0) & (filled > 10)).any())


def _share_in_order(values: Floats) -> float:
    """Of the changes from one row to the next, those that go the commoner way."""
    steps = np.diff(values[~np.isnan(values)])
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    return max(rises, falls) / (rises + falls) if rises + falls >= 5 else 0.0


def _are_dates_in_digits(column: Column, values: Floats) -> bool:
    """Such as 20260131 or 202601. float32 may have rounded the day."""
    numbers = values[~np.isnan(values)].astype(np.float64) + column.origin
    year, month = np.divmod(np.where(numbers > 1e6, (numbers + 2) // 100, numbers), 100)
    return bool(((year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)).all())


def _is_in_time_order(column: Column, values: Floats) -> bool:
    is_named = column.values is None and (_TIME_NAME.search(column.name) or _are_dates_in_digits(column, values))
    is_time = column.reader in cells.DATE_READERS or is_named
    if not is_time or column.part or (share := _share_in_order(values)) < 0.75:
        return False
    # Series of several shops, one after another, are in order too, and so are rows that arrive a little late.
    return share >= 0.95 or _share_in_order(values[:: 1 + len(values) // 100]) >= 0.95


def _is_id(column: Column, values: Floats, rows: int) -> bool:
    if column.reader not in cells.DECIMAL_READERS or column.values or not (values == np.floor(values)).all():
        return False
    counts_rows = np.ptp(values) < 1.2 * rows and (_share_in_order(values) == 1 or np.ptp(values) <= rows)
    return len(np.unique(values)) >= 0.99 * len(values) and bool(_ID_NAME.search(column.name) or counts_rows)


def _names_groups(column: Column, values: Floats) -> bool:
    return bool(_GROUP_NAME.search(column.name)) and _FEWEST_GROUPS <= len(np.unique(values)) < 0.9 * len(values)


@dataclass(frozen=True)
class Doubts:
    telltales: list[str]
    ids: list[str]
    ordered_by: str | None  # a column of times, where the split is random
    duplicate_share: float
    grouped_by: str | None = None  # a column of people or things, where the split is random
    ends_in_a_total: bool = False

    def warnings(self) -> Iterator[str]:
        if self.telltales:
            yield (
                f"Warning: {headings.listed(map(repr, self.telltales))} alone gives the label away. If it is not "
                "known at the time of predicting, the score is false: name it in --ignore-columns."
            )
        if self.ids:
            yield (
                f"Warning: {headings.listed(map(repr, self.ids))} looks like an id or a row number, from which a "
                "model learns only the order of the file. Name it in --ignore-columns."
            )
        if self.ordered_by:
            yield (
                f"Warning: the rows are in time order by {self.ordered_by!r}, and a random split lets the model see "
                f"the future. To score it on later rows, pass --split=time:{self.ordered_by} --cv-folds=4."
            )
        if self.grouped_by:
            yield (
                f"Warning: rows with one {self.grouped_by!r} have much the same label, and a random split puts them on "
                f"both sides. To score the model on new ones, pass --split=group:{self.grouped_by}."
            )
        if self.ends_in_a_total:
            yield "Warning: the last row holds the sum of the others, as a row of totals does. Remove it."
        if self.duplicate_share >= _MANY_DUPLICATES:
            yield (
                f"Warning: {self.duplicate_share:.0%} of the held-out rows are duplicates of training rows. Unless "
                "new rows will repeat old ones too, the score is too good: remove them, or use --split=group:COLUMN."
            )


def about(table: Table, settings: TableSettings, peers: Peers) -> Doubts:
    """Duplicates are sought on every machine. The rest is judged from a sample of this machine's rows."""
    duplicates, (features, labels) = _duplicate_share(table, peers), _sample(table)
    has_total = peers.size == 1 and _ends_in_a_total(table)
    if len(labels) < _LEAST_ROWS:
        return Doubts([], [], None, duplicates, ends_in_a_total=has_total)
    encoding, rows = Encoding.from_json(table.encoding), peers.size * table.rows
    columns = list(zip(encoding.features, features.T, strict=True))
    times = [column.name for column, values in columns if _is_in_time_order(column, values)]
    is_random = not settings.time and not settings.group and table.runs[0][0].judging != [HELD_OUT]
    disorder = dict(zip(table.titles, _disorder(features, labels, are_classes=bool(encoding.classes)), strict=True))
    limit = _TELLTALE_FOR_CLASSES if encoding.classes else _TELLTALE_FOR_NUMBERS
    groups = [column.name for column, values in columns if _names_groups(column, values) and is_random]
    return Doubts(
        telltales=[title for title, share in disorder.items() if share < limit and title not in times],
        ids=[column.name for column, values in columns if column.name not in times and _is_id(column, values, rows)],
        ordered_by=times[0] if times and is_random else None,
        duplicate_share=duplicates,
        grouped_by=next((name for name in groups if disorder.get(name, 1) < _ALIKE_IN_A_GROUP), None),
        ends_in_a_total=has_total,
    )
