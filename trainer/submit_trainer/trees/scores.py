"""From a tree model's raw output to answers and scores. Training and prediction share it.

The metrics are scikit-learn's, which the small image lacks and which takes a second to import.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from submit_trainer.tables.dataset import Floats, Numbers
from submit_trainer.training import metrics

EVEN_ODDS = 0.5


def probabilities(output: Floats) -> Numbers:
    """A column for each class, to six places. Scores are taken from these, as users' own would be."""
    columns = output.reshape(len(output), -1).astype(np.float64)
    # A forest grows trees for each class apart, so their shares need not add up to one.
    shares = (np.hstack([1 - columns, columns]) if columns.shape[1] == 1 else columns).clip(1e-9, 1)
    rounded: Numbers = (shares / shares.sum(axis=1, keepdims=True)).round(6)
    return rounded


@dataclass(frozen=True)
class Rule:
    """How an output becomes an answer."""

    classes: int  # 0 for regression
    positive: int = 1  # of two classes, the one that is looked for
    threshold: float = EVEN_ODDS  # the probability from which it is the answer

    def answers(self, output: Floats) -> Floats:
        """Class codes, or the predicted numbers."""
        output = output.reshape(len(output), -1)
        if not self.classes:
            return output[:, 0]
        if self.classes == 2 and self.threshold != EVEN_ODDS:
            is_flagged = probabilities(output)[:, self.positive] >= self.threshold
            return np.where(is_flagged, self.positive, 1 - self.positive).astype(np.float32)
        return np.asarray(output[:, 0] > EVEN_ODDS if output.shape[1] == 1 else output.argmax(axis=1), np.float32)


@dataclass(frozen=True)
class Ranking:
    """The weight of one class's rows, and of the others', at or above each probability, from the highest down."""

    cuts: Numbers
    hits: Numbers
    false_alarms: Numbers

    @property
    def has_both_kinds(self) -> bool:
        return bool(len(self.cuts) and self.hits[-1] and self.false_alarms[-1])

    def roc(self) -> tuple[Numbers, Numbers]:
        return np.append(0, self.false_alarms / self.false_alarms[-1]), np.append(0, self.hits / self.hits[-1])

    def recall_and_precision(self) -> tuple[Numbers, Numbers]:
        return self.hits / self.hits[-1], self.hits / (self.hits + self.false_alarms)

    def auc(self) -> float:
        across, up = self.roc()
        return float(np.trapezoid(up, across))

    def average_precision(self) -> float:
        recall, precision = self.recall_and_precision()
        return float((np.diff(recall, prepend=0) * precision).sum())

    def best_f1_cut(self) -> float:
        """Halfway to the next probability, so that no row sits on it."""
        best = int((self.hits / (self.hits + self.false_alarms + self.hits[-1])).argmax())
        return float(self.cuts[best] + np.append(self.cuts, 0)[best + 1]) / 2


@dataclass(frozen=True)
class Outcome:
    """What a model said of some rows, beside the truth."""

    output: Floats
    labels: Floats
    row_weights: Floats | None
    rule: Rule

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        if len(parts) == 1:
            return parts[0]
        weights = [part.row_weights for part in parts if part.row_weights is not None]
        return cls(
            np.concatenate([part.output for part in parts if len(part.labels)]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate(weights) if weights else None,
            parts[0].rule,
        )

    def take(self, rows: NDArray[np.int64]) -> "Outcome":
        weights = None if self.row_weights is None else self.row_weights[rows]
        return Outcome(self.output[rows], self.labels[rows], weights, self.rule)

    @cached_property
    def weights(self) -> Numbers:
        return np.ones(len(self.labels)) if self.row_weights is None else self.row_weights.astype(np.float64)

    @cached_property
    def _probabilities(self) -> Numbers:
        return probabilities(self.output)

    @cached_property
    def _codes(self) -> NDArray[np.int64]:
        return self.labels.astype(np.int64)

    @cached_property
    def residuals(self) -> Numbers:
        return self.labels.astype(np.float64) - self.rule.answers(self.output)

    @cached_property
    def confusion(self) -> Numbers:
        """A row for each true class, and a column for each answer."""
        classes = self.rule.classes
        cells = self._codes * classes + self.rule.answers(self.output).astype(np.int64)
        return np.bincount(cells, self.weights, classes**2).reshape(classes, classes).astype(np.float64)

    def ranking(self, code: int) -> Ranking:
        # Probabilities have six places, so counting them is quicker than sorting.
        steps = np.rint(self._probabilities[:, code] * 1e6).astype(np.int64)
        levels, places = np.unique(steps, return_inverse=True) if len(steps) < 100_000 else (np.arange(1e6 + 1), steps)
        is_hit = self._codes == code
        hits, others = (np.bincount(places, self.weights * kind, len(levels))[::-1] for kind in (is_hit, ~is_hit))
        is_used = hits + others > 0
        return Ranking(levels[::-1][is_used] / 1e6, hits[is_used].cumsum(), others[is_used].cumsum())

    @cached_property
    def _rankings(self) -> list[Ranking]:
        """With more than two classes, each one that occurs is set against the rest."""
        codes = [self.rule.positive] if self.rule.classes == 2 else np.unique(self._codes)
        return [ranking for ranking in map(self.ranking, codes) if ranking.has_both_kinds]

    def with_best_threshold(self) -> "Outcome":
        threshold = self._rankings[0].best_f1_cut() if self._rankings else EVEN_ODDS
        return replace(self, rule=replace(self.rule, threshold=threshold))

    def _mean(self, values: Numbers) -> float:
        # Not a dot product, after which the threads of BLAS would spin on the cores that grow the trees.
        return float((values * self.weights).sum() / self.weights.sum())

    def _over_rankings(self, measure: Callable[[Ranking], float]) -> float:
        return float(np.mean([measure(ranking) for ranking in self._rankings])) if self._rankings else math.nan

    def _f1(self) -> float:
        occurrences = self.confusion.sum(axis=0) + self.confusion.sum(axis=1)
        each = 2 * self.confusion.diagonal() / np.where(occurrences, occurrences, 1)
        return float(each[self.rule.positive] if self.rule.classes == 2 else each[occurrences > 0].mean())

    def _log_loss(self) -> float:
        tiny = np.finfo(np.float64).eps
        return -self._mean(np.log(self._probabilities[np.arange(len(self.labels)), self._codes].clip(tiny, 1 - tiny)))

    def _variance(self) -> float:
        return self._mean(np.square(self.labels - np.float64(self._mean(self.labels.astype(np.float64)))))

    def _r2(self) -> float:
        return 1 - self._mean(np.square(self.residuals)) / variance if (variance := self._variance()) else math.nan

    def score(self, metric: str) -> float:
        """NaN where it has no meaning, such as the AUC of rows of one class."""
        measures: dict[str, Callable[[], float]] = {
            "accuracy": lambda: float(self.confusion.trace() / self.confusion.sum()),
            "auc": lambda: self._over_rankings(Ranking.auc),
            "average_precision": lambda: self._over_rankings(Ranking.average_precision),
            "f1": self._f1,
            "log_loss": self._log_loss,
            "rmse": lambda: math.sqrt(self._mean(np.square(self.residuals))),
            "mae": lambda: self._mean(np.abs(self.residuals)),
            "r2": self._r2,
        }
        return measures[metric]() if self.weights.any() else math.nan

    def scores(self) -> dict[str, float]:
        """Every metric that applies."""
        names = metrics.FOR_CLASSES if self.rule.classes else metrics.FOR_REGRESSION
        return {name: score for name in names if not math.isnan(score := self.score(name))}

    def _constant_scores(self) -> Iterator[tuple[str, float]]:
        if not self.rule.classes:
            order = np.argsort(self.labels)
            median = self.labels[order[np.searchsorted(self.weights[order].cumsum(), self.weights.sum() / 2)]]
            errors = np.abs(self.labels - np.float64(median))
            yield from (("rmse", math.sqrt(self._variance())), ("mae", self._mean(errors)), ("r2", 0.0))
            return
        shares = np.bincount(self._codes, self.weights, self.rule.classes) / self.weights.sum()
        present = shares[shares > 0]
        sought, averaged = (shares[self.rule.positive], 1) if self.rule.classes == 2 else (shares.max(), len(present))
        yield from (("accuracy", shares.max()), ("auc", 0.5), ("log_loss", -present @ np.log(present)))
        yield "average_precision", sought if self.rule.classes == 2 else 1 / len(present)
        yield "f1", 2 * sought / (1 + sought) / averaged

    def baselines(self) -> dict[str, float]:
        """For each metric, the score of the best guess that is the same for every row."""
        return {name: float(score) for name, score in self._constant_scores()}
