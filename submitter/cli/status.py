from typing import Annotated

import typer

from submitter.cli import options, terminal


def command(
    job: options.JobName,
    project: options.Project = None,
    region: options.AnyRegion = None,
    json: options.Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print the trials as CSV.")] = False,
) -> None:
    """Show a job's state, trials, usage and spend."""
    from submitter import api
    from submitter.cli import profile, views
    from submitter.cli.watcher import Watcher

    run = api.status(options.find(job, project, region), usage=True, listener=Watcher())
    if json:
        terminal.say_json(views.as_json(run))
    elif csv:
        views.write_csv(run)
    elif run.profile:
        profile.show(run.id, run.profile)
    else:
        views.details(run)
