"""How a forest that cuML grew is stored, and how it is read back without a GPU."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from submit_trainer.runtime.errors import TrainerError
from submit_trainer.tables.dataset import Floats

MODEL_FILE = "model.treelite"
CLASSES_FILE = "classes.npy"  # the codes of the classes that were among its training rows
_MISSING_STAND_IN = -1e30  # sorts below every real value


def without_nan(features: Floats) -> Floats:
    """cuML's forest refuses NaN."""
    return np.nan_to_num(features, nan=_MISSING_STAND_IN)


def for_every_class(votes: Floats, present: NDArray[np.int32], classes: int) -> Floats:
    """cuML gives a column only for each class that it saw. The others get one of zeros."""
    spread = np.zeros((len(votes), classes), np.float32)
    spread[:, present] = votes
    return spread


class TreeliteForest:
    """It has the one method of XGBoost's models that prediction needs."""

    def __init__(self, folder: Path, classes: int) -> None:
        try:
            import treelite
        except ImportError as error:
            raise TrainerError("a forest trained on a GPU needs Treelite: pip install treelite") from error
        self._model = treelite.Model.deserialize(str(folder / MODEL_FILE))
        self._classes = classes
        self._present = np.load(folder / CLASSES_FILE) if classes else None

    def inplace_predict(self, features: Floats) -> Floats:
        import treelite

        votes = treelite.gtil.predict(self._model, without_nan(features))
        output = np.asarray(votes, np.float32).reshape(len(features), -1)
        return output if self._present is None else for_every_class(output, self._present, self._classes)
