"""What is kept of a model's held-out rows: every score, and the figures that the report draws."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from submit_trainer.tables.dataset import Numbers
from submit_trainer.training import metrics
from submit_trainer.trees.scores import Outcome

_CURVE_POINTS = 120
_DOTS = 400
_MOST_CLASSES_SHOWN = 30
_MOST_RESAMPLES, _MOST_ROWS_IN_ONE, _MOST_ROWS_IN_ALL = 200, 5000, 100_000


def _points(across: Numbers, up: Numbers) -> list[list[float]]:
    """Evenly spread along the curve."""
    length = np.append(0, np.hypot(np.diff(across), np.diff(up)).cumsum())
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _CURVE_POINTS)))
    points: list[list[float]] = np.column_stack([across, up])[kept].round(4).tolist()
    return points


def _of_classes(outcome: Outcome, names: Sequence[Any]) -> dict[str, Any]:
    commonest = np.sort(np.argsort(-outcome.confusion.sum(axis=1), kind="stable")[:_MOST_CLASSES_SHOWN])
    figures: dict[str, Any] = {
        "classes": [names[code] for code in commonest],
        "classes_left_out": len(names) - len(commonest),
        "confusion": outcome.confusion[np.ix_(commonest, commonest)].round(2).tolist(),
    }
    # Of many classes, each rare one would need a curve of its own.
    if len(names) == 2 and (ranking := outcome.ranking(outcome.rule.positive)).has_both_kinds:
        figures |= {"roc": _points(*ranking.roc()), "precision_recall": _points(*ranking.recall_and_precision())}
    return figures


def _of_numbers(outcome: Outcome) -> dict[str, Any]:
    low, high = np.quantile(outcome.residuals, [0.005, 0.995])
    counts, edges = np.histogram(outcome.residuals.clip(low, high), 30, weights=outcome.weights)
    dots = np.random.default_rng(0).permutation(len(outcome.labels))[:_DOTS]
    return {
        "residual_counts": np.column_stack([(edges[1:] + edges[:-1]) / 2, counts]).tolist(),
        "residuals": np.column_stack([outcome.rule.answers(outcome.output)[dots], outcome.residuals[dots]]).tolist(),
    }


def figures(outcome: Outcome, class_names: Sequence[Any]) -> dict[str, Any]:
    return _of_classes(outcome, class_names) if class_names else _of_numbers(outcome)


def _beats_a_constant(outcome: Outcome, metric: str) -> bool:
    """By twice the standard error, since the best of many trials gains a little by luck alone."""

    def gain(rows: Outcome) -> float:
        lead = rows.score(metric) - rows.baselines()[metric] if rows.weights.any() else math.nan
        return lead if metrics.goal(metric) == "maximize" else -lead

    random, rows = np.random.default_rng(0), len(outcome.labels)
    size = min(rows, _MOST_ROWS_IN_ONE)
    resamples = min(_MOST_RESAMPLES, _MOST_ROWS_IN_ALL // size)
    gains = np.array([gain(outcome.take(random.integers(rows, size=size))) for _ in range(resamples)])
    error = np.nanstd(gains) * math.sqrt(size / rows) if np.isfinite(gains).any() else 0.0
    return bool(gain(outcome) > 2 * error)


def _no_better(metric: str, score: float, baseline: float, rows: str) -> str:
    is_ahead = score > baseline if metrics.goal(metric) == "maximize" else score < baseline
    luck = " So small a lead may be luck." if is_ahead else ""
    is_lopsided = metric == "accuracy" and baseline > 0.8
    return (
        f"the model is no better than a constant guess: on {rows} its {metric} is {score:.5g}, "
        f"against {baseline:.5g} for the constant that suits those rows best.{luck}"
    ) + (" With so common a class, use the metric average_precision or f1." if is_lopsided else "")


def doubt(outcome: Outcome, metric: str, means: Mapping[str, float], folds: int) -> str | None:
    """`outcome` is the last fold's, and `means` are over all the folds."""
    score, baseline = means[metric], means[f"baseline_{metric}"]
    if folds > 1 and (score <= baseline if metrics.goal(metric) == "maximize" else score >= baseline):
        return _no_better(metric, score, baseline, f"the held-out rows of {folds} folds")
    if _beats_a_constant(outcome, metric):
        return None
    rows = f"{'the last fold of ' if folds > 1 else ''}{len(outcome.labels):,} held-out rows"
    return _no_better(metric, outcome.score(metric), outcome.baselines()[metric], rows)
