"""Loads a saved forest or boosted model and predicts with it: `submit-predict MODEL TABLE`."""

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from submit_trainer.errors import InputError, TrainerError
from submit_trainer.outputs import FORMAT_VERSION, METADATA
from submit_trainer.spreadsheets import spreadsheet_safe
from submit_trainer.tables import dataset, files
from submit_trainer.tables.encoding import Encoding, Floats
from submit_trainer.tables.survey import Survey
from submit_trainer.trees import scores

Table = str | os.PathLike[str] | Any  # a file, or anything that pyarrow.table() takes


class SavedModel:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder)
        try:
            self.metadata: dict[str, Any] = json.loads((self._folder / METADATA).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(f"{folder} is not a model folder: cannot read its {METADATA} ({error}).") from error
        if self.metadata["format"] > FORMAT_VERSION:
            raise InputError(f"{folder} was saved by a newer version. Upgrade to open it.")
        if "features" not in self.metadata:
            raise InputError(f"{folder} holds a Keras model. Open it with keras.saving.load_model.")
        self.encoding = Encoding.from_json(self.metadata)
        path = str(self._folder / self.metadata["file"])
        if self.metadata["file"] == scores.TREELITE_FILE:
            try:
                import treelite
            except ImportError as error:
                raise TrainerError("a forest trained on a GPU needs Treelite: pip install treelite") from error
            self._model = treelite.Model.deserialize(path)
        else:
            import xgboost

            self._model = xgboost.Booster(model_file=path)

    def _output(self, features: Floats) -> Floats:
        if self.metadata["file"] != scores.TREELITE_FILE:
            return np.asarray(self._model.inplace_predict(features))
        import treelite

        filled = np.nan_to_num(features, nan=scores.MISSING_STAND_IN)
        output = np.asarray(treelite.gtil.predict(self._model, filled), np.float32).reshape(len(filled), -1)
        if not self.encoding.classes:
            return output
        spread = np.zeros((len(output), self.encoding.classes), np.float32)
        spread[:, np.load(self._folder / "classes.npy")] = output
        return spread

    def _matrices(self, table: Table) -> Iterator[Floats]:
        if isinstance(table, str | os.PathLike):
            encoding = Survey([Path(table)], "", self._ignored([Path(table)])).adapted(self.encoding)
            return map(encoding.matrix, files.batches(Path(table)))
        batches = pa.table(table).to_batches()
        return (self.encoding.matrix(dict(zip(b.schema.names, b.columns, strict=True))) for b in batches)

    def _ignored(self, paths: list[Path]) -> list[str]:
        """The table's columns that the model has no use for."""
        used = {files.key(column.name) for column in self.encoding.features}
        return [name for name in next(files.batches(paths[0]), {}) if files.key(name) not in used]

    def predict(self, table: Table) -> list[Any]:
        """One answer for each row, in the label's own terms. Columns are matched by name."""
        classes, answers = self.encoding.label.spellings or self.encoding.label.values, []
        for features in self._matrices(table):
            answers += scores.answers(self._output(features), self.encoding.classes).tolist()
        if classes is None:
            return answers
        names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in classes]
        return [names[int(code)] for code in answers]

    def held_out_score(self, *paths: str | os.PathLike[str]) -> float:
        """Score the model again on the rows of its training files that it never saw."""
        saved, tables = self.metadata, [Path(path) for path in paths]
        chunks = dataset.load(
            tables,
            self.encoding,
            Survey(tables, self.encoding.label.name, self._ignored(tables)).rows,
            folds=saved["folds"],
            seed=saved["seed"],
            sample=saved["sample"],
            shard=slice(None),
        )
        test = dataset.Split(chunks, saved["fold"], held_out=True)
        total = scores.summed(self._output(test.features()), test.labels(), self.encoding.classes)
        return scores.score(total, len(test), self.encoding.classes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="submit-predict", description="Print a prediction for each row, as CSV.")
    parser.add_argument("model", help="the folder that training or `submit fetch` wrote")
    parser.add_argument("table", help="a CSV, Parquet or ORC file with the model's feature columns")
    arguments = parser.parse_args()
    try:
        model = SavedModel(arguments.model)
        answers = model.predict(arguments.table)
    except TrainerError as error:
        print(f"submit-predict: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    rows = ([spreadsheet_safe(answer)] for answer in [model.encoding.label.name, *answers])
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
