"""Scores a growing model on the held-out rows of all the machines."""

import math
from dataclasses import replace

import numpy as np

from submit_trainer.runtime.errors import InputError
from submit_trainer.tables.dataset import HELD_OUT, Numbers, Split, Table
from submit_trainer.training import metrics
from submit_trainer.training.flags import Options
from submit_trainer.trees.collective import Workers
from submit_trainer.trees.learner import Weighting
from submit_trainer.trees.scores import EVEN_ODDS, Outcome, Rule

_POWERS_THAT_AVERAGE = {"accuracy": 1, "log_loss": 1, "mae": 1, "rmse": 2}


def _class_totals(table: Table, workers: Workers) -> Numbers:
    """The weight of each class outside the rows that are set apart; for regression, one total."""
    rows, classes = Split(table.chunks, range(HELD_OUT)), len(table.class_names)
    own = np.zeros(classes or 1)
    for chunk in rows.without_features():
        codes = chunk.labels.astype(int) if classes else np.zeros(len(chunk.labels), int)
        own += np.bincount(codes, chunk.weights, len(own))
    return np.array(workers.total(*own))


def _positive(table: Table, named: str | None, totals: Numbers) -> int:
    names = table.class_names
    if named is None:
        says_which = table.encoding["label"]["reader"] == "yes/no" or names in ([0, 1], [-1, 1])
        return 1 if says_which or totals[1] <= totals[0] else 0
    spellings = [str(name).casefold() for name in names]
    words = {"true": "1", "false": "0"} if names == [0, 1] else {}
    wanted = words.get(named.casefold(), named.casefold())
    for spelling in (wanted, wanted.removesuffix(".0")):
        if spelling in spellings:
            return spellings.index(spelling)
    raise InputError(f"--positive-class: the classes are {names[0]!r} and {names[1]!r}, not {named!r}.")


def _check_fit(options: Options, table: Table, metric: str) -> None:
    classes, label = len(table.class_names), table.encoding["label"]["name"]
    kind = f"has {classes} classes" if classes else "is a number"
    if problem := metrics.misfit(metric, label, classes):
        raise InputError(problem)
    if options.class_weight == "balanced" and not classes:
        raise InputError(f"--class-weight is for classes, and the label {label!r} {kind}.")
    for flag, value in (("--positive-class", options.positive_class), ("--threshold", options.threshold)):
        if value is not None and classes != 2:
            raise InputError(f"{flag} is for two classes, and the label {label!r} {kind}.")


class Judge:
    def __init__(self, options: Options, table: Table, metric: str, workers: Workers) -> None:
        _check_fit(options, table, metric)
        self.metric, self._workers = metric, workers
        classes, totals = len(table.class_names), _class_totals(table, workers)
        rows = workers.total(len(Split(table.chunks, range(HELD_OUT))))[0]
        if rows and not totals.any():
            raise InputError(f"every weight in {options.weight_column!r} is 0.")
        self.rule = Rule(classes)
        if classes == 2:
            self.rule = Rule(classes, _positive(table, options.positive_class, totals), options.threshold or EVEN_ODDS)
        # Even odds are what suits accuracy.
        self.chooses_threshold = classes == 2 and metric != "accuracy" and options.threshold is None
        self.weighting = Weighting(None, float(rows / (totals.sum() or 1)))
        if options.class_weight == "balanced":
            balance = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
            self.weighting = replace(self.weighting, of_classes=balance.astype(np.float32))

    def whole(self, own: Outcome) -> Outcome:
        """This machine's outcome, joined with those of the others."""
        outcome = Outcome.joined(self._workers.gather(replace(own)))  # a copy has no cached arrays to send
        return outcome.with_best_threshold() if self.chooses_threshold else outcome

    def _averaged(self, own: Outcome, metric: str) -> float:
        """The score of all the machines' rows, from each machine's own score, so that no rows are sent."""
        if self._workers.size == 1:
            return own.score(metric)
        power, weight = _POWERS_THAT_AVERAGE[metric], float(own.weights.sum())
        own_total = own.score(metric) ** power * weight if weight else 0.0
        total, weight = self._workers.total(own_total, weight)
        return float((total / weight) ** (1 / power)) if weight else math.nan

    def score(self, own: Outcome) -> float:
        if self.metric in _POWERS_THAT_AVERAGE:
            return self._averaged(own, self.metric)
        return self.defined(self.whole(own))

    def defined(self, outcome: Outcome) -> float:
        """The score of all the held-out rows, or the reason why there is none."""
        if math.isnan(score := outcome.score(self.metric)) and np.isfinite(outcome.output).all():
            cause = "all have the same label" if outcome.weights.any() else "all have a weight of 0"
            raise InputError(f"{self.metric} cannot be measured: the {len(outcome.labels):,} held-out rows {cause}.")
        return score

    def loss(self, own: Outcome) -> float:
        """What training lowers, weighted as in training. It is far smoother than accuracy or a ranking."""
        weighted = replace(own, row_weights=self.weighting.of(own.labels, own.row_weights))
        return self._averaged(weighted, "log_loss" if self.rule.classes else "rmse")
