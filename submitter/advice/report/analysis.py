"""What a search's results say about its parameters."""

import numpy as np

from submitter.advice.edges import position
from submitter.job.space import walk
from submitter.job.state import Run
from submitter.search.curves import Curves
from submitter.search.gaussian import normal_scores

_LEAST_TRIALS = 8


def importance(run: Run) -> dict[str, float]:
    """Each parameter's share of the variation in rank that it explains alone, after allowing for chance."""
    curves = Curves(run.job)
    scored = [
        (t, s) for t in run.trials if t.state != "failed" and (s := curves.expected_score(t, run.trials)) is not None
    ]
    if not run.job.search or len(scored) < _LEAST_TRIALS:
        return {}
    ranks, explained = normal_scores(np.array([score for _, score in scored])), {}
    for name, parameter in walk(run.job.search.parameters):
        values = [trial.parameters.get(name) for trial, _ in scored]
        if not parameter.is_ordered or None in values:
            columns = [np.array([value == choice for value in values], float) for choice in {None, *parameter.choices}]
        else:
            columns = []
        if parameter.is_ordered:
            along = np.array([0.0 if value is None else position(parameter, value) for value in values])
            columns += [along, along**2]
        design = np.column_stack([np.ones(len(ranks)), *columns])
        weights, _, used, _ = np.linalg.lstsq(design, ranks)
        left = np.square(ranks - design @ weights).sum() / max(1, len(ranks) - used)
        explained[name] = max(0.0, 1 - float(left / ranks.var(ddof=1))) if ranks.var() and used < len(ranks) else 0.0
    total = sum(explained.values())
    return (
        dict(sorted(((name, part / total) for name, part in explained.items()), key=lambda p: -p[1])) if total else {}
    )
