from pathlib import Path
from typing import Annotated

import typer

from submitter.cli import options, terminal
from submitter.errors import SubmitError


def command(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Set up for this job and its fallbacks.")
    ] = None,
    project: options.Project = None,
    region: options.Region = None,
    bucket: Annotated[str | None, typer.Option(metavar="NAME", help="Default: PROJECT-submit-REGION.")] = None,
    repository: Annotated[str | None, typer.Option(metavar="NAME", help="Default: submit.")] = None,
    variables: options.Variables = None,
    dry_run: options.DryRun = False,
) -> None:
    """Create the bucket and image repository that jobs use."""
    from submitter.backends.vertex import readiness
    from submitter.formats import load
    from submitter.google import provision
    from submitter.google.clients import Google, need_project
    from submitter.google.refusals import ROLE_FOR, enable_command
    from submitter.images import publishing
    from submitter.job import placements

    flags = options.overrides(None, project=project, region=region, bucket=bucket, repository=repository)
    if config:
        job = options.read(config, flags, variables, converting=True).job
    else:
        job = load.places_only(flags | {"project": need_project(project)})
    project = need_project(job.project)
    apis, roles = list(provision.APIS), list(provision.ROLES)
    if not dry_run and publishing.choose(job).builder == "cloud":
        apis.append("cloudbuild")
        roles.append(ROLE_FOR["cloudbuild"])
    off = apis if dry_run else readiness.disabled_apis(Google(project, job.location), apis)
    needs_registry = provision.in_artifact_registry(provision.repository_of(job, project))
    if not dry_run and needs_registry and "artifactregistry" in off:
        raise SubmitError(f"enable these APIs, then set up again:\n  {enable_command(project, *off)}")
    for resource in provision.setup(job, project, placements.all_placed(job)[1:], dry_run=dry_run):
        terminal.say(f"The {resource.kind} {resource.name} {resource.outcome}.")
    if closed := off if dry_run else sorted({*off, *provision.unusable_apis(job, project)}):
        lead = "Jobs need these APIs" if dry_run else "These APIs are still off, or closed to you"
        terminal.say(f"{lead}:\n  {enable_command(project, *closed)}")
    terminal.say(f"Whoever submits needs these roles, which setup never grants: {', '.join(roles)}.")
    place = options.as_typed(project=project, region=region)
    train = f"submit train {options.as_typed(config=config or 'FILE')} {place}"
    terminal.say(f"Then check the rest, and train:\n  submit doctor {place}\n  {train}")
