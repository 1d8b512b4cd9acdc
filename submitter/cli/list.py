import time
from typing import TYPE_CHECKING, Annotated

import typer

from submitter.cli import options, terminal

if TYPE_CHECKING:
    from submitter.job.state import Run


def _who(run: "Run") -> str | None:
    return f"schedule {run.schedule.name}" if run.schedule else run.provenance.user


def _tell_of_the_disk() -> None:
    from submitter import paths
    from submitter.history.home import open_store

    size = sum(sum(paths.size_of(folder)) for folder in open_store().local_folders())
    terminal.note(f"Jobs hold {paths.size_text(size)} on this machine. `submit delete JOB` frees a job's share.")


def command(
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the newest N. The table shows 30 by default.")
    ] = None,
    project: Annotated[
        str | None, typer.Option("--project", metavar="ID", help="List this project's jobs, whoever started them.")
    ] = None,
    region: options.AnyRegion = None,
    json: options.Json = False,
) -> None:
    """List this machine's jobs, or a project's, newest first."""
    from submitter import api
    from submitter.cli import views
    from submitter.cli.watcher import Watcher

    is_shared = bool(project or region)
    runs = api.recent(limit or (-1 if json else 30), Watcher(), project=project, region=region)
    if json:
        terminal.say_json(views.all_as_json(runs))
    elif not runs:
        terminal.note(
            "The project has no jobs." if is_shared else "There are no jobs yet. `submit init` writes an example."
        )
    else:
        rows = [
            [
                run.id,
                _who(run) if is_shared else run.backend,
                "profile" if run.kind == "profile" else run.state,
                len(run.trials),
                run.best and run.best.value,
                terminal.span(time.time() - run.created),
            ]
            for run in runs
        ]
        terminal.table(["job", "started by" if is_shared else "backend", "state", "trials", "best", "age"], rows)
        if not is_shared:
            _tell_of_the_disk()
