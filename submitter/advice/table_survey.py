"""Reads a table as the trainer would, to learn what a config for it must say."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from submit_trainer.runtime.errors import TrainerError
from submit_trainer.tables import doubts, loading, locations
from submit_trainer.tables.dataset import Alone, Table
from submit_trainer.tables.doubts import Doubts
from submit_trainer.tables.settings import TableSettings
from submit_trainer.training import flags, metrics
from submitter.errors import InputError

_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Survey:
    label: str  # as the table spells it
    metric: str | None  # where the user chose one
    rows: int
    features: int
    class_sizes: dict[str, int]  # none for regression
    has_categories: bool
    has_validation_files: bool
    doubts: Doubts
    notes: list[str]


def _class_sizes(table: Table) -> dict[str, int]:
    if not table.class_names:
        return {}
    labels = np.concatenate([chunk.labels for chunk in table.chunks]).astype(int)
    sizes = np.bincount(labels, minlength=len(table.class_names)).tolist()
    return dict(zip(map(str, table.class_names), sizes, strict=True))


def survey(data: str, label: str, metric: str | None) -> Survey:
    notes: list[str] = []
    try:
        metric_flag = [f"--metric={metric}"] if metric else []
        options = flags.parse([f"--data-input-path={data}", f"--label={label}", *metric_flag])
        where, settings = locations.for_trees(options, notes.append), TableSettings.of(options, options.metric)
        with tempfile.TemporaryDirectory() as scratch:
            table = loading.load(where, settings, Alone(), Path(scratch))
        name = table.encoding["label"]["name"]
        if options.metric and (problem := metrics.misfit(options.metric, name, len(table.class_names))):
            raise InputError(problem)
    except TrainerError as error:
        raise InputError(str(error).replace("--data-input-path and --data-name", "--data")) from error
    if table.rows < _FEWEST_ROWS:
        raise InputError(f"the table has {table.rows} labelled row(s), and a search needs at least {_FEWEST_ROWS}.")
    return Survey(
        name,
        options.metric,
        table.rows,
        len(table.titles),
        _class_sizes(table),
        any(len(feature["values"] or ()) > 2 for feature in table.encoding["features"]),
        bool(where.held_out),
        doubts.about(table, settings, Alone()),
        [*notes, *table.notes],
    )
