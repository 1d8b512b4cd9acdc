"""What a search's results say about its parameters."""

import numpy as np

from submitter.job.space import Parameter, Value, active, walk
from submitter.job.state import Run
from submitter.search.gaussian import normal_scores
from submitter.search.stopping import expected_score

_LEAST_TRIALS = 8


def position(parameter: Parameter, value: Value) -> float:
    """How far along its range a value lies, from 0 to 1, on the parameter's own scale."""
    if parameter.choices:
        return (
            parameter.choices.index(value) / max(1, len(parameter.choices) - 1) if value in parameter.choices else 0.5
        )
    (low, high), value = parameter.bounds, float(value)
    if low == high:
        return 0.5
    if parameter.scale == "reverse_log":
        return 1 - float(np.log((low + high - value) / low) / np.log(high / low))
    return float(np.log(value / low) / np.log(high / low)) if parameter.scale == "log" else (value - low) / (high - low)


def importance(run: Run) -> dict[str, float]:
    """Each parameter's share of the variation in rank that it explains alone, after allowing for chance."""
    scored = [
        (t, s)
        for t in run.trials
        if t.state != "failed" and (s := expected_score(t, run.trials, run.job.sign)) is not None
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


def edge_warnings(run: Run) -> list[str]:
    best, warnings = run.best, []
    if best is None or run.job.search is None:
        return []
    for name, parameter in active(run.job.search.parameters, best.parameters):
        if parameter.is_ordered and len(parameter.choices) not in (1, 2):
            along = position(parameter, best.parameters[name])
            if not 0.05 < along < 0.95:
                end, (low, high) = "upper" if along > 0.5 else "lower", parameter.bounds
                warnings.append(
                    f"The best {name}, {best.parameters[name]:.6g}, lies at the {end} edge of its range "
                    f"({low:g} to {high:g}). A better value may lie beyond it."
                )
    return warnings
