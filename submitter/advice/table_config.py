"""Writes a short, commented config for a table: its task, metric and split, and a search over boosted trees."""

import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from submit_trainer.runtime import objects
from submit_trainer.training import metrics
from submitter.advice.table_survey import Survey

_RARE_CLASS = 0.1
_FOLDS = (6, 4)  # even, as each model keeps to one core
_PERIODS = 4
_SLOWEST_RATE, _FASTEST_RATE = 0.06, 0.3
_USUAL_DISTANCE = 50  # rounds times rate, by when boosting has seldom more to gain
_FEWEST_ROUNDS, _AMPLE_ROUNDS, _MOST_ROUNDS = 150, 1000, 3000
_TRIALS_ON_ONE_CORE = 15
_FIRST_TRIAL_CORE_SECONDS = 40  # so that there is a good model within half a minute on two cores


@dataclass(frozen=True)
class Effort:
    """For the first trial."""

    folds: int
    models: int  # the folds, or what a split by time trains instead
    rate: float
    rounds: int
    parallel_trials: int


def _core_seconds_per_round(found: Survey) -> float:
    """A rough fit to trees of depth 6 on four fifths of the rows. Over two classes, each gets a tree."""
    tree = 5e-4 + found.features * (1.5e-5 + 4e-9 * found.rows)
    return tree * (len(found.class_sizes) if len(found.class_sizes) > 2 else 1)


def effort(found: Survey) -> Effort:
    """A larger table gets a faster rate first, and then fewer folds."""
    periods = _PERIODS if found.doubts.ordered_by else None  # each is trained for, and random folds are no use
    affordable = _FIRST_TRIAL_CORE_SECONDS / _core_seconds_per_round(found)
    folds = 1 if periods else next((each for each in _FOLDS if affordable / each >= _FEWEST_ROUNDS), 1)
    models = periods or folds
    rounds = max(_FEWEST_ROUNDS, int(affordable / models) // 10 * 10)
    rate = round(min(_FASTEST_RATE, max(_SLOWEST_RATE, _USUAL_DISTANCE / rounds)), 2)
    return Effort(folds, models, rate, min(rounds, _MOST_ROUNDS), 2 if rounds >= 2 * _MOST_ROUNDS else 1)


def _ample_hours(found: Survey, first: Effort) -> int:
    """Deep trees and a slow core can each double the time."""
    return math.ceil(4 * _core_seconds_per_round(found) * first.models * _MOST_ROUNDS / 3600)


def _search_minutes(found: Survey, first: Effort) -> int:
    first_trial = _core_seconds_per_round(found) * first.models * first.rounds
    return max(1, round(_TRIALS_ON_ONE_CORE * first_trial / 60))


def stem(data: str) -> str:
    """Of the file or folder; for a pattern, of the folder that it is in."""
    parts = (data if objects.is_in_cloud(data) else os.path.abspath(data)).rstrip("/").split("/")
    name = next(part for part in reversed(parts) if os.path.exists(data) or not set(part) & set("*?["))
    return (re.sub(r"(?i)(\.(csv|tsv|txt|tab|data?|parquet|pq|orc))?(\.gz)?$", "", name, count=1) or "table")[:100]


def _rare_class(found: Survey) -> tuple[str, float] | None:
    """One of two, and its share of the rows."""
    if len(found.class_sizes) != 2:
        return None
    name, size = min(found.class_sizes.items(), key=lambda item: item[1])
    return (name, size / found.rows) if size < _RARE_CLASS * found.rows else None


def _metric(found: Survey) -> tuple[str, str]:
    """And a remark on it."""
    if not found.class_sizes:
        usual, remark = "rmse", ""
    elif rarest := _rare_class(found):
        usual, remark = "average_precision", f"as only {rarest[1]:.1%} of the rows are {rarest[0]!r}; "
    else:
        usual, remark = "log_loss", ""
    metric = found.metric or usual
    others = [name for name in (metrics.FOR_CLASSES if found.class_sizes else metrics.FOR_REGRESSION) if name != metric]
    return metric, f"{'' if found.metric else remark}or {', '.join(others)}"


def _ids(found: Survey) -> list[str]:
    return found.doubts.ids[: found.features - 1]


def decisions(found: Survey) -> Iterator[str]:
    if ids := _ids(found):
        yield f"Leaving out what looks like an id or a row number: {', '.join(ids).rstrip('.')}. See --ignore-columns."
    if time := found.doubts.ordered_by:
        yield f"The rows are in time order by {time!r}, so models will be judged on later rows than they learn from."
    first = effort(found)
    seconds = _core_seconds_per_round(found) * first.rounds * first.models / 2
    if seconds > 60:
        yield (
            f"The first trial may take {seconds / 60:,.0f} min or more on two cores. For a quick look, add "
            f"--sample={max(0.001, _FIRST_TRIAL_CORE_SECONDS / 2 / seconds):.1g} to the args."
        )


def headline(found: Survey) -> str:
    kind = f"has {len(found.class_sizes)} classes" if found.class_sizes else "is a number"
    return f"{found.rows:,} rows and {found.features:,} features. The label {found.label!r} {kind}."


def warnings(found: Survey) -> Iterator[str]:
    """Those that only the user can settle. The config itself deals with ids and time order."""
    yield from replace(found.doubts, ids=[], ordered_by=None).warnings()


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[-A-Za-z][-\w=:.,/]*\w", text) and text.lower() not in ("null", "true", "false")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _column(name: str) -> str:
    """Without what a list or a template would take for its own. Headings match whatever their punctuation."""
    return re.sub(r",|\{\{|\}\}|\$(?=[($])", " ", name).strip()


def _arguments(found: Survey, data: str, first: Effort) -> Iterator[tuple[str, str]]:
    """Each with a remark."""
    yield "--model-type=XGBoost", ""
    yield f"--data-input-path={data}", ""
    yield f"--label={_column(found.label)}", ""
    yield f"--task={'classification' if found.class_sizes else 'regression'}", ""
    if rarest := _rare_class(found):
        yield f"--positive-class={rarest[0]}", "the one to look for"
    if ids := _ids(found):
        yield f"--ignore-columns={','.join(map(_column, ids))}", "ids or row numbers, by their look"
    if time := found.doubts.ordered_by:
        yield f"--split=time:{_column(time)}", "the rows are in time order, so each model is judged on later ones"
        yield f"--cv-folds={_PERIODS}", "periods; one alone may be a calm one, and flatter the model"
        yield "--all-rows", "once scored, it is trained again, with the latest rows too"
    elif not found.has_validation_files:
        yield "--split=random", "or time:COLUMN, or group:COLUMN where rows share a person or a shop"
    if first.folds > 1:
        yield f"--bag-folds={first.folds}", "a model for each fold; their answers are averaged"
    # The search's own early stopping compares trials round by round, and would end all those with a slower rate.
    yield f"--patience={max(10, round(0.2 / first.rate) * 10)}", "rounds with no gain before a trial ends"
    if first.rounds >= _AMPLE_ROUNDS:
        yield f"--hpo-num-boost-round={first.rounds}", "at most"
    yield "--hpo-num-bins=256", ""


def _parameters(found: Survey, first: Effort) -> Iterator[str]:
    low, high = round(first.rate / 2, 3), round(first.rate * 1.5, 3)
    yield f"hpo-lr: {{type: double, min: {low}, max: {high}, scale: log, first: {first.rate}}}"
    if first.rounds < _AMPLE_ROUNDS:
        span = f"min: {first.rounds}, max: {2 * _AMPLE_ROUNDS}"
        yield f"hpo-num-boost-round: {{type: integer, {span}, scale: log, first: {first.rounds}}}"
    yield "hpo-max-depth: {type: integer, min: 3, max: 9, first: 6}"
    yield "hpo-subsample: {type: double, min: 0.6, max: 1, first: 0.85}"
    yield "hpo-colsample: {type: double, min: 0.25, max: 1, first: 0.5}"
    yield "hpo-min-child-weight: {type: double, min: 0.02, max: 10, scale: log, first: 0.1}"
    yield "hpo-lambda: {type: double, min: 0.05, max: 10, scale: log, first: 0.5}"
    if found.has_categories:
        yield "hpo-category-splits: {type: categorical, values: [ordered, sets], first: ordered}"
    if found.doubts.ordered_by:
        yield "hpo-trend: {type: categorical, values: [learn, ignore], first: learn}"


def _remarked(line: str, remark: str) -> str:
    return f"{line}  # {remark}" if remark else line


def text(found: Survey, data: str, folder: Path) -> str:
    """`folder` is where the config will be, as its paths are relative to that."""
    first, (metric, other_metrics) = effort(found), _metric(found)
    path = data if objects.is_in_cloud(data) or os.path.isabs(data) else os.path.relpath(data, folder.resolve())
    lines = [
        f"# {headline(found)}",
        *(f"# {warning}" for warning in warnings(found)),
        f"name: {_quoted(stem(data))}",
        "image: cpu",
        f"timeout: {_ample_hours(found, first)}h  # for each trial",
        "args:",
        *(_remarked(f"  - {_quoted(word)}", remark) for word, remark in _arguments(found, path, first)),
        "search:",
        _remarked(f"  metric: {metric}", other_metrics),
        f"  max_time: {_search_minutes(found, first)}m  # `submit extend` adds more",
        "  engine: packed  # on Vertex, keep the machines for trial after trial",
        f"  parallel_trials: {first.parallel_trials}",
        "  parameters:  # the first trial takes the values that suit most tables",
        *(f"    {line}" for line in _parameters(found, first)),
    ]
    return "".join(f"{line}\n" for line in lines)
