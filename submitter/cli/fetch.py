from pathlib import Path
from typing import Annotated

import typer

from submitter.cli import options


def command(
    job: options.JobName,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Default: a folder named after the job."),
    ] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Another trial than the best.")] = None,
    project: options.Project = None,
    region: options.AnyRegion = None,
) -> None:
    """Download the best trial's model, and print its folder."""
    from submitter import api
    from submitter.cli.watcher import Notes

    print(api.fetch(options.find(job, project, region), output, trial=trial, listener=Notes()))
