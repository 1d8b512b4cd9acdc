from typing import Annotated

import typer

from submitter.cli import options


def command(
    job: options.JobName,
    trials: Annotated[int | None, typer.Option(metavar="N", help="How many trials to add.")] = None,
    time: Annotated[str | None, typer.Option(metavar="SPAN", help="How much time to add, such as 10m.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a range or a limit, as in search.parameters.lr.max=1."),
    ] = None,
    as_submitted: Annotated[
        bool, typer.Option("--as-submitted", help="Though the code has been edited, go on with the job's own copy.")
    ] = False,
    project: options.Project = None,
    region: options.AnyRegion = None,
    yes: options.Yes = False,
    wait: options.Wait = None,
    json: options.Json = False,
) -> None:
    """Give a search that has ended more trials, or more time."""
    from submitter import api
    from submitter.cli import views
    from submitter.cli.watcher import watching

    run, changes = options.find(job, project, region), options.pairs(settings, "--set")
    with watching(yes=yes) as watcher:
        run = api.extend(
            run, trials=trials, time=time, overrides=changes, as_submitted=as_submitted, wait=wait, listener=watcher
        )
    views.conclude(run, json)
