from submitter.cli import options, terminal


def command(job: options.JobName, project: options.Project = None, region: options.AnyRegion = None) -> None:
    """End a job and all its trials."""
    from submitter import api
    from submitter.cli.watcher import Notes

    known = options.find(job, project, region)
    run = api.cancel(known, listener=Notes())
    if known.finished or run.state in ("succeeded", "failed"):
        terminal.say(f"{run.id} had already ended: {run.state}")
    elif run.finished:
        kept = sum(trial.state == "succeeded" for trial in run.trials)
        terminal.say(f"{run.id}: {run.state}" + (f". {kept} finished trial(s) are kept." if kept else ""))
    else:
        terminal.say(f"{run.id} is being cancelled; `submit status` shows when it has ended.")
