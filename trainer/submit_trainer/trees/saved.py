"""Loads a saved forest or boosted model and predicts with it."""

import json
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from submit_trainer.runtime import storage
from submit_trainer.runtime.errors import InputError
from submit_trainer.runtime.objects import is_uri
from submit_trainer.tables import cells, column_scan, files, headings, loading, locations
from submit_trainer.tables.dataset import Alone, Division, Floats, Split
from submit_trainer.tables.encoding import Column, Encoding
from submit_trainer.tables.files import Batch, TableFile
from submit_trainer.tables.locations import Locations
from submit_trainer.tables.settings import TableSettings
from submit_trainer.training.outputs import FORMAT_VERSION, METADATA
from submit_trainer.trees import bag, scores, treelite_forest
from submit_trainer.trees.scores import Outcome, Rule

# A file or folder, a row or a list of rows as dicts, or what pyarrow.table() takes.
Table = str | os.PathLike[str] | Any
_NOT_ITS_TABLE = "these are not the files that the model was trained on. To judge it on others, use `score`."


def _arrow(table: Any) -> Any:
    try:
        if isinstance(table, Mapping) and not any(map(np.ndim, table.values())):
            table = [table]
        if isinstance(table, list):
            table = {name: [row.get(name) for row in table] for name in {name for row in table for name in row}}
        return pa.table(table)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"give a file, a dict of columns, a list of rows as dicts, or a pandas or Arrow table ({error})."
        ) from error


def _places(path: str | os.PathLike[str], note: files.Note) -> list[str]:
    place = os.fspath(path)
    if is_uri(place):
        raise InputError(f"{place} is not on this machine. Copy it here first.")
    if not os.path.exists(place):
        raise InputError(f"cannot read {place}: there is no such file or folder.")
    return locations.tables_among(storage.find(place), note)


class SavedModel:
    def __init__(self, folder: str | os.PathLike[str], note: files.Note = lambda message: None) -> None:
        """`note` is told of what is left out of a table."""
        self._note = note
        self._noted: set[str] = set()
        try:
            self.metadata: dict[str, Any] = json.loads(Path(folder, METADATA).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"{folder} is not a model folder: cannot read its {METADATA} ({cause}). `submit fetch JOB` makes one."
            ) from error
        saved = self.metadata
        if saved["format"] > FORMAT_VERSION:
            raise InputError(f"{folder} was saved by a newer version. Upgrade to open it.")
        if "features" not in saved:
            raise InputError(f"{folder} holds a Keras model. Open it with keras.saving.load_model.")
        self.encoding = Encoding.from_json(saved)
        self.rule = Rule(self.encoding.classes, saved.get("positive", 1), saved.get("threshold", scores.EVEN_ODDS))
        paths = [Path(folder, name) for name in saved.get("files", [saved["file"]])]
        if missing := [path.name for path in paths if not path.is_file()]:
            raise InputError(f"{folder} lacks {headings.listed(missing)}. Fetch or copy the whole folder.")
        self._models: list[Any]
        if saved["file"] == treelite_forest.MODEL_FILE:
            self._models = [treelite_forest.TreeliteForest(Path(folder), self.encoding.classes)]
        else:
            import xgboost

            self._models = [xgboost.Booster(model_file=path) for path in paths]

    @property
    def classes(self) -> list[Any]:
        """The label's values, in its own terms. Regression has none."""
        return loading.class_names(self.encoding.label)

    def _batches(self, table: Table) -> Iterator[tuple[Encoding, Batch]]:
        if not isinstance(table, str | os.PathLike):
            for batch in _arrow(table).to_batches():
                if batch.num_rows:
                    yield self.encoding, dict(zip(batch.schema.names, map(files.plain, batch.columns), strict=True))
            return
        tables = [TableFile(Path(place), locations.partition_of(place)) for place in _places(table, self._note)]
        names = dict.fromkeys(name for file in tables for name in file.headings())
        for column in self.encoding.features if names else ():
            headings.find(names, column.name, "the table")
        encoding = column_scan.adapted(self.encoding, tables)
        for file in tables:
            for batch in file.batches(keep_empty_rows=True, note=self._note):
                yield encoding, batch

    def outputs(self, table: Table) -> Iterator[tuple[Batch, Floats]]:
        """The table a batch at a time, each with the model's raw output. `rule` turns that into answers."""
        for encoding, batch in self._batches(table):
            yield batch, self._output(encoding, batch, table)

    def _note_new_categories(self, encoding: Encoding, batch: Batch, features: Floats) -> None:
        for column, codes in zip(encoding.features, features.T, strict=True):
            is_open = column.values and column.name not in self._noted and headings.match(batch, column.name)
            if is_open and (is_unknown := np.isnan(codes)).any():
                given = cells.cleaned(cells.as_codes(column.cells_in(batch).filter(pa.array(is_unknown)))).drop_null()
                if len(given):
                    self._noted.add(column.name)
                    self._note(
                        f"{column.name!r} has values that training never saw, "
                        f"such as {given[0].as_py()!r}. They are taken as missing."
                    )

    def _output(self, encoding: Encoding, batch: Batch, table: Table) -> Floats:
        features = encoding.matrix(batch, may_lack_columns=isinstance(table, str | os.PathLike))
        self._note_new_categories(encoding, batch, features)
        return bag.average([np.asarray(model.inplace_predict(features)) for model in self._models])

    def answers(self, output: Floats) -> list[Any]:
        answers = self.rule.answers(output)
        listed: list[Any] = (np.array(self.classes, object)[answers.astype(int)] if self.classes else answers).tolist()
        return listed

    def predict(self, table: Table) -> list[Any]:
        """One answer for each row. Columns are matched by name."""
        return [answer for _, output in self.outputs(table) for answer in self.answers(output)]

    def check_has_classes(self) -> None:
        if not self.classes:
            raise InputError(f"the model predicts a number, {self.encoding.label.name!r}, so it has no probabilities.")

    def probabilities(self, table: Table) -> list[list[float]]:
        """For each row, one for each of `classes`."""
        self.check_has_classes()
        return [row for _, output in self.outputs(table) for row in scores.probabilities(output).tolist()]

    def _labels(self, label: Column, batch: Batch) -> Floats:
        column, labels = label.cells_in(batch), label.read(batch)
        given = (cells.cleaned(column) if cells.is_text(column) else column).is_null(nan_is_null=True)
        is_unknown = np.isnan(labels) & ~given.to_numpy(zero_copy_only=False)
        if self.classes and is_unknown.any():
            raise InputError(
                f"the model has no class {column[int(is_unknown.argmax())].as_py()!r}, so it cannot be scored on it. "
                f"Its classes are: {headings.listed(map(str, self.classes))}."
            )
        return labels

    def score(self, table: Table) -> dict[str, float]:
        """Every metric that applies, on every row that has a label."""
        parts, unlabelled = [], 0
        weight = self.metadata.get("table", {}).get("weight")
        for encoding, batch in self._batches(table):
            labels, weights = self._labels(encoding.label, batch), None
            if weight and headings.match(batch, weight):
                weights = loading.weights_in(batch, Column(weight, "number"), labels, "the table")
            elif weight:
                weights = np.ones_like(labels)
                self._note(f"The table has no {weight!r}, so its rows count alike.")
            outcome = Outcome(self._output(encoding, batch, table), labels, weights, self.rule)
            parts.append(outcome.take(np.flatnonzero(~np.isnan(labels))))
            unlabelled += len(labels) - len(parts[-1].labels)
        if not any(len(part.labels) for part in parts):
            raise InputError(f"no row of the table has a {self.encoding.label.name!r} to score against.")
        if unlabelled:
            self._note(f"Leaving out {unlabelled:,} row(s) with no {self.encoding.label.name!r}.")
        return Outcome.joined(parts).scores()

    def _own_settings(self) -> TableSettings:
        saved = self.metadata
        if "table" in saved:
            return TableSettings(**saved["table"])
        return TableSettings(
            self.encoding.label.name, cv_folds=saved["folds"], seed=saved["seed"], sample=saved["sample"]
        )

    def held_out_score(self, *paths: str | os.PathLike[str]) -> float:
        """Score the model again on the rows of its training files that it never saw.

        Give the validation file too, if there was one, as the last.
        """
        saved = self.metadata
        if saved["parameters"].get("all_rows"):
            raise InputError("the model was trained on every row. To judge it on other files, use `score`.")
        places = [place for path in paths for place in _places(path, self._note)]
        where = Locations(places, [])
        if count := saved.get("held_out", {}).get("files"):
            by_name = locations.by_their_names(places, self._note)
            where = by_name if by_name.held_out else Locations(places[:-count], places[-count:])
        if not where.training:
            raise InputError(_NOT_ITS_TABLE)
        with tempfile.TemporaryDirectory() as scratch:
            table = loading.load(where, self._own_settings(), Alone(), Path(scratch), self.encoding)
        if "held_out" in saved and table.fingerprint != saved["held_out"]["fingerprint"]:
            raise InputError(_NOT_ITS_TABLE)
        divisions: list[Division] = table.runs[saved["fold"]]
        held_out = (Split(table.chunks, division.judging).features() for division in divisions)
        outputs = [np.asarray(model.inplace_predict(rows)) for model, rows in zip(self._models, held_out, strict=True)]
        outcome = Outcome(bag.combined(outputs, divisions), *bag.held_out(table.chunks, divisions), self.rule)
        score = outcome.score(saved.get("measure") or ("accuracy" if self.classes else "rmse"))
        # Format 1 has no fingerprint, so only its score can tell.
        if "held_out" not in saved and not math.isclose(score, saved["score"], rel_tol=2e-3):
            raise InputError(_NOT_ITS_TABLE)
        return score
