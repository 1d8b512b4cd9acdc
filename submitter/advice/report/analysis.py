"""What a search's results say about its parameters."""

import numpy as np

from submitter.advice.edges import position
from submitter.job.space import Parameter, Value, walk
from submitter.job.state import Run
from submitter.search.curves import Curves
from submitter.search.gaussian import Array, normal_scores

_LEAST_TRIALS = 8


def _predictors(parameter: Parameter, values: list[Value | None]) -> list[Array]:
    """A column for each category and for being absent; and a parabola for a parameter that has an order."""
    columns: list[Array] = []
    if not parameter.is_ordered or None in values:
        columns += [np.array([value == choice for value in values], float) for choice in {None, *parameter.choices}]
    if parameter.is_ordered:
        along = np.array([0.0 if value is None else position(parameter, value) for value in values])
        columns += [along, along**2]
    return columns


def _explained(ranks: Array, predictors: list[Array]) -> float:
    """The adjusted R² of a least-squares fit, or 0 if it is below that."""
    design = np.column_stack([np.ones(len(ranks)), *predictors])
    weights, _, fitted_count, _ = np.linalg.lstsq(design, ranks)
    if not ranks.var() or fitted_count >= len(ranks):
        return 0.0
    unexplained = np.square(ranks - design @ weights).sum() / (len(ranks) - fitted_count)
    return max(0.0, 1 - float(unexplained / ranks.var(ddof=1)))


def importance(run: Run) -> dict[str, float]:
    """Each parameter's share of the variation in rank that it explains alone, after allowing for chance."""
    curves, points, scores = Curves(run.job), [], []
    for trial in run.trials:
        score = None if trial.state == "failed" else curves.expected_score(trial, run.trials)
        if score is not None:
            points.append(trial.parameters)
            scores.append(score)
    if not run.job.search or len(scores) < _LEAST_TRIALS:
        return {}
    ranks = normal_scores(np.array(scores))
    explained = {
        name: _explained(ranks, _predictors(parameter, [point.get(name) for point in points]))
        for name, parameter in walk(run.job.search.parameters)
    }
    total = sum(explained.values())
    shares = {name: part / total for name, part in explained.items()} if total else {}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
