from submitter.cli import options, terminal


def command(job: options.JobName, project: options.Project = None, region: options.Region = None) -> None:
    """End a job and all its trials."""
    from submitter import api

    run = api.status(options.find(job, project, region))
    if run.finished:
        terminal.say(f"{run.id} had already ended: {run.state}")
        return
    run = api.cancel(run)
    terminal.say(
        f"{run.id}: {run.state}"
        if run.finished
        else f"{run.id} is being cancelled; `submit status` shows when it has ended."
    )
