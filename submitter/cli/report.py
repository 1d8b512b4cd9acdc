from pathlib import Path
from typing import Annotated

import typer

from submitter.cli import options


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
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.render(run, api.model_facts(run, Watcher())), encoding="utf-8", errors="replace")
    print(path)
