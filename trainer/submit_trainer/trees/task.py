"""Trains a forest or boosted trees on a table, on one machine or several."""

import dataclasses
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

from submit_trainer.runtime import gpus, structured
from submit_trainer.runtime.errors import InputError
from submit_trainer.tables import cache, headings, locations
from submit_trainer.tables.dataset import Split, Table
from submit_trainer.tables.settings import TableSettings
from submit_trainer.training import cluster, flags, reporting
from submit_trainer.training.flags import Options
from submit_trainer.training.outputs import Outputs
from submit_trainer.training.reporting import Metric
from submit_trainer.trees import collective, engines, evaluation, features, readme
from submit_trainer.trees.collective import Workers
from submit_trainer.trees.growing import Grown, Training
from submit_trainer.trees.judging import Judge
from submit_trainer.trees.scores import Outcome

Scores = dict[str, float]


def _read_table(options: Options, settings: TableSettings, workers: Workers, scratch: Path) -> Table:
    where = locations.for_trees(options, structured.note)

    def load() -> Table:
        from submit_trainer.tables import doubts, loading  # a trial that finds the table ready needs no Arrow

        table = loading.load(where, settings, workers, scratch)
        splits = (Split(table.chunks, folds) for run in table.runs for division in run for folds in division)
        if not all(workers.gather(all(map(len, splits)))):
            fewer = ", or use fewer workers" if workers.size > 1 else ""
            raise InputError(f"there are too few labelled rows to hold some out. Give more, or raise --sample{fewer}.")
        table.notes += doubts.about(table, settings, workers).warnings()
        return table

    table = cache.table(where, settings, workers, load)
    if options.hpo_trend == "ignore" and table.trends:
        for chunk in table.chunks:
            chunk.features[:, table.trends] = 0  # no tree splits on a constant
        names = headings.listed(table.titles[place] for place in table.trends)
        table.notes.append(f"Not learning from what only rises or falls with the time: {names}.")
    for note in table.notes if workers.rank == 0 else ():
        structured.note(note)
    kind = f"{len(table.class_names)} classes" if table.class_names else "regression"
    print(f"Read {table.rows:,} rows, {len(table.titles)} features; {kind}.")
    return table


def _means(folds: list[Scores]) -> Scores:
    in_every_fold = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: statistics.fmean(fold[name] for fold in folds) for name in in_every_fold}


def _cross_validate(
    training: Training, table: Table, judge: Judge, metric: Metric | None
) -> tuple[Grown, list[Scores]]:
    """The last fold's model, and each fold's scores. There is usually one."""
    report = metric.report if metric else lambda step, value: None
    folds: list[Scores] = []
    for divisions in table.runs:
        if folds:  # the step is the number of folds done, since the trees start again in each
            report(len(folds), _means(folds)[judge.metric])
        grown = training.run(divisions, report if len(table.runs) == 1 else None)
        if not math.isfinite(score := judge.defined(grown.outcome)):
            report(grown.last_step, score)  # raises the error that says that training diverged
        baseline = grown.outcome.baselines()[judge.metric]
        folds.append({f"baseline_{judge.metric}": baseline} | grown.outcome.scores())
    return grown, folds


def _verdict(outcome: Outcome, table: Table, metric: str, folds: list[Scores]) -> dict[str, Any]:
    """Prints how the model did, and returns that for its metadata."""
    scores, baselines, rule = outcome.scores(), outcome.baselines(), outcome.rule
    which = table.held_out
    if len(folds) > 1:
        which += f", as the last of {len(folds)} folds, whose mean {metric} is {_means(folds)[metric]:.5g}"
    print(f"Held out: {which}; {len(outcome.labels):,} rows.")
    for name, score in scores.items():
        print(f"  {name} = {score:.5g} (a constant guess: {baselines[name]:.5g})")
    if rule.classes == 2:
        print(f"The answer is {table.class_names[rule.positive]!r} from a probability of {rule.threshold:.4g} up.")
    warnings = [note for note in table.notes if note.startswith("Warning: ")]
    if doubt := evaluation.doubt(outcome, metric, _means(folds), len(folds)):
        warnings.append(f"Warning: {doubt}")
        structured.emit(warnings[-1], doubt=doubt)
    return {
        "measure": metric,
        "score": scores[metric],
        "scores": scores,
        "baselines": baselines,
        "held_out": {
            "rows": len(outcome.labels),
            "which": which,
            "files": table.held_out_files,
            "fingerprint": table.fingerprint,
        },
        "positive": rule.positive,
        "threshold": rule.threshold,
        "warnings": warnings,
        "notes": [note for note in table.notes if note not in warnings],
        "figures": evaluation.figures(outcome, table.class_names),
    }


def _write_model(training: Training, table: Table, steps: int, folder: Path) -> dict[str, Any]:
    assert training.bag
    folder.mkdir()
    names, importance = features.feature_names(table.titles), training.bag.importance(table.titles)
    files = training.bag.save(folder, steps, names)
    return {
        "file": files[0],
        "files": files,
        "steps": steps,
        "feature_names": names,
        "feature_types": training.feature_types,
        "importance": importance,
        "classes": table.class_names,
        **table.encoding,
    }


def _train(options: Options, workers: Workers, scratch: Path) -> None:
    gpu = gpus.wanted(options.compute_type)
    make_learner = engines.choose(options, gpu, workers.size)
    outputs = Outputs(options) if workers.rank == 0 else None
    # Vertex may tell only the primary what a search waits for.
    chosen = workers.gather(flags.chosen_metric(options, reporting.awaited_tag()))[0]
    settings = TableSettings.of(options, chosen)
    table = _read_table(options, settings, workers, scratch)
    judge = Judge(options, table, chosen or ("accuracy" if table.class_names else "rmse"), workers)
    metric = Metric(reporting.tag_for(options, judge.metric)) if outputs else None
    training = Training(options, table, judge, workers, make_learner, gpu)
    grown, folds = _cross_validate(training, table, judge, metric)
    steps = grown.steps
    if options.all_rows:
        print("Training again, on every row. The scores are from before that.")
        steps = training.on_all_rows()
    if not metric or not outputs:
        return
    verdict, means = _verdict(grown.outcome, table, judge.metric, folds), _means(folds)
    metric.report_last(len(folds) if len(folds) > 1 else grown.last_step, means[judge.metric], means)
    facts = {
        "metric": metric.tag,
        "device": "GPU" if gpu else "CPU",
        "fold": len(folds) - 1,
        "folds": settings.folds,
        "fold_scores": [fold[judge.metric] for fold in folds],
        "table": dataclasses.asdict(settings),
        **verdict,
        **_write_model(training, table, steps, scratch / "model"),
    }
    readme.write(scratch / "model", facts, is_retrained=options.all_rows)
    outputs.save(scratch / "model", facts)


def train(options: Options) -> None:
    machines = cluster.current()
    if machines.rank is None:
        print("Trees train on the primary and the workers only; this replica has nothing to do.")
        return
    with tempfile.TemporaryDirectory() as scratch, collective.join(machines, options.worker_timeout) as workers:
        _train(options, workers, Path(scratch))
