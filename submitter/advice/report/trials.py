"""The report's charts of a job's trials."""

import time
from collections.abc import Iterator

from submitter.advice.report import charts
from submitter.advice.report.charts import Axis, Chart, Mark
from submitter.job.space import Parameter, walk
from submitter.job.state import Run, Trial

_MOST_CURVES = 100


class _Drawing:
    """Where marks can overlap, the best trial comes last, so that it is drawn on top."""

    def __init__(self, run: Run) -> None:
        self._run, self._best = run, run.best
        self._trials = sorted(run.trials, key=lambda trial: trial is self._best)
        self._valued = [(trial, trial.value) for trial in self._trials if trial.value is not None]
        self._metric = charts.numeric(run.job.metric or "metric", [value for _, value in self._valued])

    def _style(self, trial: Trial) -> str:
        return "best" if trial is self._best else trial.state

    def _dot(self, trial: Trial, x: float, y: float) -> Mark:
        return Mark([(x, y)], self._style(trial), f"trial {trial.id}: {y:.6g}")

    def _best_so_far(self) -> list[tuple[float, float]]:
        """The corners of a line in steps, which runs on to the last trial."""
        corners: list[tuple[float, float]] = []
        for trial in self._run.trials:
            if trial.state != "succeeded" or trial.value is None:
                continue
            leading = trial.value
            if corners:
                before = corners[-1][1]
                corners.append((trial.id, before))
                leading = max(leading, before, key=lambda value: self._run.job.sign * value)
            corners.append((trial.id, leading))
        return [*corners, (self._run.trials[-1].id, corners[-1][1])] if corners else []

    def progress(self) -> Iterator[Chart]:
        if len(self._valued) > 1:
            corners = self._best_so_far()
            line = [Mark(corners, "best")] if corners else []
            dots = [self._dot(trial, trial.id, value) for trial, value in self._valued]
            numbers = charts.numeric("trial", [trial.id for trial in self._run.trials], whole=True)
            yield Chart("Progress over trials", numbers, self._metric, line + dots)

    def learning_curves(self) -> Iterator[Chart]:
        shown = [trial for trial in self._trials if len(trial.measurements) > 1][-_MOST_CURVES:]
        if points := [point for trial in shown for point in trial.measurements]:
            steps = charts.numeric("step", [step for step, _ in points], whole=True)
            values = charts.numeric(self._metric.label, [value for _, value in points])
            lines = [Mark(trial.measurements, self._style(trial), f"trial {trial.id}") for trial in shown]
            yield Chart("Learning curves", steps, values, lines)

    def timeline(self) -> Iterator[Chart]:
        bars, ends, numbers = [], [], []
        for trial in self._run.trials:
            if trial.started:
                start, end = trial.started - self._run.created, (trial.ended or time.time()) - self._run.created
                title = f"trial {trial.id}: {end - start:.1f} s"
                bars.append(Mark([(start, trial.id), (end, trial.id)], f"{self._style(trial)} bar", title))
                ends.append(end)
                numbers.append(trial.id)
        if bars:
            seconds = charts.numeric("seconds since submission", [0, *ends])
            yield Chart("Timeline", seconds, charts.numeric("trial", numbers, whole=True), bars)

    def _against_the_metric(self, name: str, parameter: Parameter) -> tuple[Axis, list[Mark]]:
        """Trials may have had values that the parameter has since lost, so the axis takes those in too."""
        tried = [(trial, trial.parameters[name], value) for trial, value in self._valued if name in trial.parameters]
        settings = [setting for _, setting, _ in tried]
        if not parameter.is_ordered or any(isinstance(setting, str) for setting in settings):
            names = list(dict.fromkeys(map(str, [*parameter.choices, *settings])))
            dots = [self._dot(trial, names.index(str(setting)), value) for trial, setting, value in tried]
            return charts.categorical(name, names), dots
        reach = [*parameter.bounds, *map(float, settings)]
        axis = charts.numeric(name, reach, log=parameter.scale == "log", whole=parameter.type == "integer")
        return axis, [self._dot(trial, float(setting), value) for trial, setting, value in tried]

    def parameters(self) -> Iterator[Chart]:
        if (search := self._run.job.search) and self._valued:
            for name, parameter in dict(walk(search.parameters)).items():
                axis, dots = self._against_the_metric(name, parameter)
                yield Chart(f"{name} against the metric", axis, self._metric, dots)


def charts_of(run: Run) -> list[Chart]:
    drawing = _Drawing(run)
    return [*drawing.progress(), *drawing.learning_curves(), *drawing.timeline(), *drawing.parameters()]
