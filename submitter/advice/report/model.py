"""The report's section on the best model, from the figures that our trainer saved with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from submitter.advice.report import charts
from submitter.advice.report.charts import Chart, Mark

_MOST_FEATURES = 15


@dataclass(frozen=True)
class Section:
    rows: int
    held_out: str
    threshold: str | None
    warnings: list[str]
    notes: list[str]
    scores: list[tuple[str, float, float]]  # each beside a constant guess's
    importance: list[tuple[str, float]]
    more_features: int
    confusion: list[tuple[Any, list[tuple[float, float]]]]  # for each true class, counts and their shares
    more_classes: int
    charts: list[Chart]


def _charts(facts: Mapping[str, Any]) -> Iterator[Chart]:
    figures = facts["figures"]

    def shares(title: str, across: str, up: str, points: list[Any], guess: list[tuple[float, float]]) -> Chart:
        marks = [Mark(guess, "stopped", "a constant guess"), Mark(points, "best", "the model")]
        return Chart(title, charts.numeric(across, [0, 1]), charts.numeric(up, [0, 1]), marks)

    if "roc" in figures:
        sought, share = facts["classes"][facts["positive"]], facts["baselines"]["average_precision"]
        yield shares("ROC curve", "false alarm rate", f"share of {sought} found", figures["roc"], [(0, 0), (1, 1)])
        curve = figures["precision_recall"]
        yield shares("Precision and recall", f"recall of {sought}", "precision", curve, [(0, share), (1, share)])
    if dots := figures.get("residuals"):
        predicted, error = [x for x, _ in dots], "truth less prediction"
        marks = [Mark([(x, y)], "succeeded faint", f"predicted {x:.6g}, truth {x + y:.6g}") for x, y in dots]
        marks.append(Mark([(min(predicted), 0), (max(predicted), 0)], "best"))
        errors = charts.numeric(error, [0, *(y for _, y in dots)])
        yield Chart("Residuals of a sample", charts.numeric("prediction", predicted), errors, marks)
        counts = figures["residual_counts"]
        bars = [Mark([(x, 0), (x, count)], "succeeded bar", f"{count:.6g} near {x:.4g}") for x, count in counts]
        rows = charts.numeric("rows", [0, *(count for _, count in counts)])
        yield Chart("Spread of the residuals", charts.numeric(error, [x for x, _ in counts]), rows, bars)


def section(facts: Mapping[str, Any]) -> Section | None:
    """None for a Keras model, or one from before the figures were kept."""
    if "figures" not in facts:
        return None
    figures, threshold = facts["figures"], None
    if len(facts["classes"]) == 2:
        threshold = (
            f"It answers {facts['classes'][facts['positive']]} from a probability of {facts['threshold']:.3g} up."
        )
    rows = zip(figures.get("classes", []), figures.get("confusion", []), strict=True)
    refitted = ["It was then trained again, on every row."] if facts["parameters"]["all_rows"] else []
    return Section(
        facts["held_out"]["rows"],
        facts["held_out"]["which"],
        threshold,
        facts["warnings"],
        [*refitted, *facts["notes"]],
        [(name, score, facts["baselines"][name]) for name, score in facts["scores"].items()],
        list(facts["importance"].items())[:_MOST_FEATURES],
        max(0, len(facts["importance"]) - _MOST_FEATURES),
        [(name, [(count, count / (sum(counts) or 1)) for count in counts]) for name, counts in rows],
        figures.get("classes_left_out", 0),
        list(_charts(facts)),
    )
