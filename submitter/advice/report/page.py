"""Fills the report's template."""

import json
import shlex
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from submit_trainer.runtime.usage import Reading
from submitter.advice import edges, origins
from submitter.advice.report import analysis, charts, model
from submitter.advice.report.charts import Chart, Mark
from submitter.backends.registry import traits_of
from submitter.job.space import walk
from submitter.job.state import Run, Trial

_MOST_CURVES = 100


def _charts(run: Run) -> Iterator[Chart]:
    job, best = run.job, run.best
    style = {trial.id: "best" if trial is best else trial.state for trial in run.trials}
    valued = sorted(((t, t.value) for t in run.trials if t.value is not None), key=lambda pair: pair[0] is best)
    metric = charts.numeric(job.metric or "metric", [value for _, value in valued])

    def dot(trial: Trial, x: float, y: float) -> Mark:
        return Mark([(x, y)], style[trial.id], f"trial {trial.id}: {y:.6g}")

    if len(valued) > 1:
        leading: list[tuple[float, float]] = []
        for trial in run.trials:
            if trial.state == "succeeded" and trial.value is not None:
                so_far = max([trial.value, *(value for _, value in leading[-1:])], key=lambda value: job.sign * value)
                leading += [*((trial.id, value) for _, value in leading[-1:]), (trial.id, so_far)]
        marks = [Mark([*leading, (run.trials[-1].id, leading[-1][1])], "best")] if leading else []
        numbers = charts.numeric("trial", [trial.id for trial in run.trials], whole=True)
        yield Chart("Progress over trials", numbers, metric, marks + [dot(t, t.id, value) for t, value in valued])
    curves = sorted((t for t in run.trials if len(t.measurements) > 1), key=lambda t: t is best)[-_MOST_CURVES:]
    if points := [point for trial in curves for point in trial.measurements]:
        steps, values = (
            charts.numeric("step", [p[0] for p in points], whole=True),
            charts.numeric(metric.label, [p[1] for p in points]),
        )
        yield Chart(
            "Learning curves",
            steps,
            values,
            [Mark(t.measurements, style[t.id], f"trial {t.id}") for t in curves],
        )
    if spans := [(t, t.started - run.created, (t.ended or time.time()) - run.created) for t in run.trials if t.started]:
        bars = [
            Mark([(start, t.id), (end, t.id)], f"{style[t.id]} bar", f"trial {t.id}: {end - start:.1f} s")
            for t, start, end in spans
        ]
        seconds = charts.numeric("seconds since submission", [0, *(end for *_, end in spans)])
        yield Chart("Timeline", seconds, charts.numeric("trial", [t.id for t, *_ in spans], whole=True), bars)
    for name, parameter in dict(walk(job.search.parameters)).items() if job.search and valued else ():
        tried = [(trial, trial.parameters[name], value) for trial, value in valued if name in trial.parameters]
        if not parameter.is_ordered or any(isinstance(x, str) for _, x, _ in tried):
            names = list(dict.fromkeys(map(str, [*parameter.choices, *(x for _, x, _ in tried)])))
            axis, marks = (
                charts.categorical(name, names),
                [dot(t, names.index(str(x)), y) for t, x, y in tried],
            )
        else:
            reach = [*parameter.bounds, *(float(x) for _, x, _ in tried)]
            axis = charts.numeric(name, reach, log=parameter.scale == "log", whole=parameter.type == "integer")
            marks = [dot(t, float(x), y) for t, x, y in tried]
        yield Chart(f"{name} against the metric", axis, metric, marks)


def render(run: Run, model_facts: Mapping[str, Any] | None = None) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["short"] = lambda value: (
        f"{value:.6g}" if isinstance(value, float) else "" if value is None else value
    )
    doubtful = [trial for trial in run.trials if trial.warning]
    _, widening = edges.widening(run)
    return templates.get_template("template.html").render(
        run=run,
        best=run.best,
        rerun=f"submit train --from-best {shlex.quote(run.id)}",
        created=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.created)),
        warnings=[
            *([f"Warning: {run.tie_warning}"] if run.tie_warning else []),
            *(edge.warning for edge in edges.edges(run)),
            *([f"To look there:\n{widening}"] if widening else []),
            *(f"Trial {t.id}: {t.warning}" for t in doubtful[:3]),
        ],
        importance=analysis.importance(run),
        charts=list(_charts(run)),
        frame=charts,
        model=model.section(model_facts or {}),
        metrics=[name for name in run.metric_names if name != run.job.metric],
        names=list(dict.fromkeys(name for trial in run.trials for name in trial.parameters)),
        usage={trial.id: Reading(**trial.usage) for trial in run.trials if trial.usage},
        machine_seconds=sum(trial.seconds or 0 for trial in run.trials),
        spend=run.spend_usd(time.time()),
        is_rented=traits_of(run).is_rented,
        origins=origins.as_rows(run),
        config=json.dumps(run.job.model_dump(mode="json", exclude_none=True), indent=2, ensure_ascii=False),
    )
