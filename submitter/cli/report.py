from pathlib import Path
from typing import Annotated

import typer

from submitter.cli import options
from submitter.errors import InputError

_DOCTYPE = b"<!doctype html"


def _check_replaceable(path: Path) -> None:
    """An earlier report may be written over, and nothing else."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(_DOCTYPE)).lower()
        if start not in (b"", _DOCTYPE):
            raise InputError(f"{path} is not a report, and was left as it is. Give another --output.")


def command(
    job: options.JobName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: the job's id, with .html.")
    ] = None,
    project: options.Project = None,
    region: options.AnyRegion = None,
) -> None:
    """Write a job's results as one HTML page."""
    from submitter import api
    from submitter.advice.report import page
    from submitter.cli.watcher import Watcher

    run = api.status(options.find(job, project, region), usage=True, listener=Watcher())
    path = (output or Path(f"{run.id}.html")).absolute()
    _check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.render(run, api.model_facts(run, Watcher())), encoding="utf-8", errors="replace")
    print(path)
