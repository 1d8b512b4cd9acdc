import time
from typing import Annotated

import typer

from submitter.cli import options, terminal


def command(
    job: options.JobName,
    follow: Annotated[bool, typer.Option(help="Go on until the job ends.")] = True,
    trial: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this trial's lines.")] = None,
    project: options.Project = None,
    region: options.AnyRegion = None,
) -> None:
    """Print a job's log, and follow it."""
    from submitter import api
    from submitter.backends.registry import traits_of
    from submitter.cli.watcher import Watcher

    run, watcher, shown = options.find(job, project, region), Watcher(), False
    if trial and run.finished:
        api.trial_of(run, trial)
    counts = [run.job.machines_per_trial, *(rental.machines for rental in run.rentals)]
    several_machines = max(counts) > 1
    try:
        for line in api.logs(run, follow=follow, listener=watcher):
            if trial in (None, line.trial):
                source = [f"trial {line.trial}"] if line.trial and run.job.metric else []
                source += [line.task] if several_machines or line.task == "service" else []
                prefix = time.strftime("%H:%M:%S ", time.localtime(line.time)) + (
                    f"[{' '.join(source)}] " if source else ""
                )
                print(prefix + line.text.replace("\n", "\n" + prefix), flush=follow)
                shown = True
    except KeyboardInterrupt:
        terminal.note(f"\nThe job is not affected. To come back:\n  submit logs {run.id}")
        raise typer.Exit(130) from None
    if trial and not shown and not traits_of(run).has_our_loop:
        terminal.note(f"No line is labelled with trial {trial}. Vertex may not label them; leave out --trial.")
    if follow:
        run = api.status(run)
        terminal.note(f"{run.id}: {run.state}")
        if run.state == "failed":
            terminal.note(f"Reason: {run.reason}")
            raise typer.Exit(1)
