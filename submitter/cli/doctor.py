import typer

from submitter.cli import options, terminal


def command(project: options.Project = None, region: options.Region = None, json: options.Json = False) -> None:
    """Check the GPU, Docker and, given a project, Google."""
    from submitter.advice import doctor
    from submitter.cli import views
    from submitter.formats import load

    job = load.places_only(options.overrides(None, project=project, region=region))
    checks = views.report_checks(doctor.diagnose(job.project, job.location), json)
    broken = [check for check in checks if check.result in ("failed", "warning")]
    if broken and not json:
        terminal.say(f"First broken link: {broken[0].name}.")
    if any(check.result == "failed" for check in broken):
        raise typer.Exit(1)
