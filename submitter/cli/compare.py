import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from submitter.cli import options, terminal
from submitter.errors import InputError

if TYPE_CHECKING:
    from submitter.job.state import Run

_LABELS = {
    "seconds_per_step": "seconds a step",
    "seconds_to_finish": "seconds a trial",
    "energy_joules": "joules",
    "usd": "dollars",
    "steps_per_joule": "steps a joule",
    "steps_per_usd": "steps a dollar",
    "speed_ratio": "relative speed",
    "work_per_joule_ratio": "relative work/J",
    "work_per_usd_ratio": "relative work/$",
}


def _stated(given: list[str] | None, flag: str, runs: "list[Run]") -> dict[str, float]:
    """JOB=N is for that job; a bare N is for every job that ran on the user's own hardware."""
    from submitter.backends.registry import traits_of

    stated: dict[str, float] = {}
    for text in sorted(given or (), key=lambda text: "=" in text):
        job, _, number = text.rpartition("=")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise InputError(f"{flag} takes a number above 0, or JOB=NUMBER, not {text!r}.")
        ids = [options.find(job, None, None).id] if job else [run.id for run in runs if traits_of(run).here]
        stated |= dict.fromkeys(ids, value)
    return stated


def _metrics(run: "Run") -> dict[str, float | None]:
    """Of its best trial, with the one that gives its value first."""
    if run.best is None:
        return {}
    name, value = run.name_of_value(run.best) or "metric", run.best.value
    return {name: value} | {other: figure for other, figure in run.best.metrics.items() if other != name}


def _by_name(columns: Sequence[Mapping[str, object]], label: str = "{}") -> list[Sequence[object]]:
    names = dict.fromkeys(name for column in columns for name, value in column.items() if value is not None)
    return [[label.format(name), *(column.get(name) for column in columns)] for name in names]


def command(
    jobs: Annotated[list[str], typer.Argument(metavar="JOB JOB...", help="Finished jobs or profiles.")],
    watts: Annotated[list[str] | None, typer.Option(metavar="[JOB=]N", help="What your own hardware draws.")] = None,
    price: Annotated[list[str] | None, typer.Option(metavar="[JOB=]USD", help="What an hour of it costs.")] = None,
    project: options.Project = None,
    region: options.AnyRegion = None,
    json: options.Json = False,
) -> None:
    """Set runs side by side: metrics, time, energy and dollars."""
    from submitter import api
    from submitter.advice import compare

    if len(jobs) < 2:
        raise InputError("compare takes two or more jobs.")
    runs = [api.status(options.find(job, project, region), usage=True) for job in jobs]
    power, hourly = _stated(watts, "--watts", runs), _stated(price, "--price", runs)
    columns = [compare.figures(run, power.get(run.id), hourly.get(run.id)) for run in runs]
    columns = [column | compare.relative(column, columns[0]) for column in columns]
    metrics, winners = list(map(_metrics, runs)), [run.best.parameters if run.best else {} for run in runs]
    if json:
        terminal.say_json(
            [
                {"id": run.id, "hardware": compare.hardware_of(run), "metrics": scores, "parameters": point}
                | {key: vars(figure) for key, figure in column.items()}
                for run, column, scores, point in zip(runs, columns, metrics, winners, strict=True)
            ]
        )
        return

    def shown(figure: compare.Figure) -> str:
        if figure.value is None:
            return "unknown"
        return "~" * (figure.basis == "estimated") + f"{Decimal(f'{figure.value:.4g}'):,f}"

    known = [key for key in _LABELS if any(column[key].value is not None for column in columns)]
    rows: list[Sequence[object]] = [
        *_by_name(metrics),
        *_by_name(winners, "best {}"),
        *([_LABELS[key], *(shown(column[key]) for column in columns)] for key in known),
    ]
    names = [run.name for run in runs]
    headings = names if len(set(names)) == len(names) else [run.id for run in runs]
    terminal.table(["", *headings], [["hardware", *map(compare.hardware_of, runs)], *rows])
    if any(figure.basis == "estimated" for column in columns for figure in column.values()):
        terminal.say("~ is estimated; the rest is measured.")
    terminal.say("Relative figures are multiples of the first job's.")
    if not {"energy_joules", "usd"} <= set(known):
        terminal.say("Rows that are unknown for all are left out. --watts and --price give energy and dollars.")
    if "seconds_per_step" in known:
        terminal.say("Steps compare only at the same batch size.")
