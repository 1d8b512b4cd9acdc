"""What every way of growing trees is given, and what it must offer."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from submit_trainer.tables.dataset import Floats, Numbers, Split
from submit_trainer.training.flags import Options


@dataclass(frozen=True)
class Weighting:
    """For training. The weights average 1, so that penalties mean the same with them and without."""

    of_classes: Floats | None = None
    scale: float = 1.0

    def of(self, labels: Floats, row_weights: Floats | None) -> Floats | None:
        if self.of_classes is None:
            return None if row_weights is None else row_weights * self.scale
        weights: Floats = self.of_classes[labels.astype(int)] * self.scale
        return weights if row_weights is None else weights * row_weights


@dataclass(frozen=True)
class Assignment:
    options: Options
    classes: int  # 0 for regression
    feature_types: list[str]  # XGBoost's: q is split at a value, and c into sets
    training: Split
    weighting: Weighting
    judging: Floats  # the held-out rows' features
    steps: int
    seed: int
    threads: int
    gpu: bool


class Learner(Protocol):
    def grow(self, steps: int) -> Iterator[int]:
        """Grow to this many trees or rounds, yielding the count on the way."""

    def predict(self) -> Floats:
        """The output for the held-out rows, as the saved model would give it."""

    def importance(self) -> Numbers | None:
        """What each feature's splits gained."""

    def save(self, folder: Path, stem: str, steps: int, feature_names: list[str]) -> str:
        """Write the model as it was after these steps, and return its file's name."""
