"""The forest on a GPU: cuDF holds the table and cuML grows the trees."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cudf
import numpy as np
import treelite
from cuml.ensemble import RandomForestClassifier, RandomForestRegressor

from submit_trainer.tables.dataset import Floats, Numbers
from submit_trainer.trees import treelite_forest
from submit_trainer.trees.learner import Assignment


def _frame(features: Floats) -> Any:
    filled = treelite_forest.without_nan(features.astype(np.float32))
    return cudf.DataFrame({str(index): np.ascontiguousarray(column) for index, column in enumerate(filled.T)})


class CudaForest:
    """cuML cannot add trees to a forest, so each report's trees are a forest of their own, joined at the end."""

    def __init__(self, work: Assignment) -> None:
        self._options, self._seed = work.options, work.seed
        self._classes = classes = work.classes
        self._train = _frame(work.training.features())
        self._test = _frame(work.judging) if len(work.judging) else None
        labels = work.training.labels()
        # cuML numbers the classes that it sees, so one missing from this fold would shift the rest.
        self._present = np.unique(labels).astype(np.int32) if classes else None
        self._labels = cudf.Series(labels.astype(np.int32 if classes else np.float32))
        self._parts: list[Any] = []
        self._grown = 0
        self._sum: Any = 0.0
        self._gains: list[Numbers] = []

    def grow(self, steps: int) -> Iterator[int]:
        options, trees = self._options, steps - self._grown
        forest = (RandomForestClassifier if self._classes else RandomForestRegressor)(
            n_estimators=trees,
            max_depth=options.hpo_max_depth,
            max_features=float(options.hpo_max_features),  # an int would be a count
            n_bins=options.hpo_num_bins,
            random_state=self._seed + self._grown,
            output_type="numpy",
        )
        forest.fit(self._train, self._labels)
        if self._test is not None:
            votes = forest.predict_proba(self._test) if self._classes else forest.predict(self._test)
            self._sum = self._sum + trees * np.asarray(votes, np.float32)
        if (gains := getattr(forest, "feature_importances_", None)) is not None:
            self._gains.append(trees * np.nan_to_num(np.asarray(gains, np.float64)))
        self._parts.append(forest.as_treelite())
        self._grown = steps
        yield steps

    def predict(self) -> Floats:
        mean: Floats = self._sum / self._grown
        return mean if self._present is None else treelite_forest.for_every_class(mean, self._present, self._classes)

    def importance(self) -> Numbers | None:
        return np.sum(self._gains, axis=0) if self._gains else None

    def save(self, folder: Path, stem: str, steps: int, feature_names: list[str]) -> str:
        """It is never one of a bag, nor cut short, and Treelite keeps no names."""
        treelite.Model.concatenate(self._parts).serialize(str(folder / treelite_forest.MODEL_FILE))
        if self._present is not None:
            np.save(folder / treelite_forest.CLASSES_FILE, self._present)
        return treelite_forest.MODEL_FILE
