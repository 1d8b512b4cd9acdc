"""All that decides how a table is read and divided. A model keeps it, to find its held-out rows again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import headings
from submit_trainer.training.flags import Options

USUAL_FOLDS = 5  # one 80/20 split is the first fold of five


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


@dataclass(frozen=True)
class TableSettings:
    label: str
    task: str = "auto"
    metric: str | None = None  # where one is chosen, it tells numbers from classes
    ignored: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    time: str | None = None
    group: str | None = None
    cv_folds: int = 1
    bag_folds: int = 1
    seed: int = 0
    sample: float = 1.0

    @classmethod
    def of(cls, options: Options, metric: str | None) -> "TableSettings":
        kind, _, column = (options.split or "").partition(":")
        return cls(
            label=options.label,
            task=options.task,
            metric=metric,
            ignored=_names(options.ignore_columns),
            categorical=_names(options.categorical_columns),
            weight=options.weight_column,
            time=column if kind == "time" else None,
            group=column if kind == "group" else None,
            cv_folds=options.cv_folds,
            bag_folds=options.bag_folds or 1,
            seed=options.seed,
            sample=options.sample,
        )

    @property
    def folds(self) -> int:
        asked = max(self.cv_folds, self.bag_folds)
        return asked if asked > 1 else USUAL_FOLDS

    @property
    def not_features(self) -> list[str]:
        """A held-out group is new to the model, so its name could teach nothing."""
        return [*self.ignored, *filter(None, [self.weight, self.group])]

    @property
    def unscanned(self) -> list[str]:
        needed = {headings.key(name) for name in (self.label, self.weight, self.time) if name}
        return [name for name in self.not_features if headings.key(name) not in needed]

    def check(self, names: Collection[str], source: str) -> None:
        """That every column it names is there."""
        label = headings.find(names, self.label, source, "--label")
        named = {
            "--ignore-columns": self.ignored,
            "--categorical-columns": self.categorical,
            "--weight-column": [self.weight],
            "--split": [self.time, self.group],
        }
        for flag, wanted in named.items():
            found = [headings.find(names, name, source, flag) for name in wanted if name]
            if label in found and flag in ("--weight-column", "--split"):
                raise InputError(f"{flag} names the label, {label!r}. Name another column.")
