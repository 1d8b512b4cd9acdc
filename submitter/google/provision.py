"""The bucket and the image repository that a project needs. Only `submit setup` creates them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from submit_trainer.runtime import objects
from submitter import clock
from submitter.errors import SubmitError
from submitter.google import buckets, jobs, logs
from submitter.google.calls import TIMEOUT, ServiceError, if_found, once
from submitter.google.clients import Google
from submitter.google.refusals import ROLE_FOR, Cause
from submitter.job.model import Job
from submitter.job.wire import RUN_LABEL

DEFAULT_REPOSITORY = "submit"
APIS = ("aiplatform", "artifactregistry", "logging", "storage")
ROLES = (*(ROLE_FOR[api] for api in (*APIS, "serviceusage")), "roles/storage.bucketViewer")


@dataclass(frozen=True)
class Resource:
    kind: str
    name: str
    outcome: str


def bucket_of(job: Job, project: str) -> str:
    return objects.split(job.bucket)[0] if job.bucket else buckets.default_bucket(project, job.location)


def repository_of(job: Job, project: str) -> str:
    name = job.repository or DEFAULT_REPOSITORY
    return name if "/" in name else f"{job.location}-docker.pkg.dev/{project.replace(':', '/')}/{name}"


def in_artifact_registry(path: str) -> tuple[str, str] | None:
    """The repository's resource name, and the rest of the path. None for any other registry."""
    match = re.fullmatch(r"([a-z0-9-]+)-docker\.pkg\.dev/((?:[^/]+\.[^/]+/)?[^/]+)/([^/]+)/?(.*)", path)
    return match and (f"projects/{match[2].replace('/', ':')}/locations/{match[1]}/repositories/{match[3]}", match[4])


def _has_repository(google: Google, name: str) -> bool:
    found = if_found(
        "read the repository",
        "artifactregistry",
        lambda: google.registry.get_repository(name=name, timeout=TIMEOUT, retry=None),
    )
    return found is not None


def setup_command(google: Google, job: Job) -> str:
    named = "".join(
        f" --{key} {value}" for key, value in (("bucket", job.bucket), ("repository", job.repository)) if value
    )
    return f"submit setup --project {google.project} --region {google.region}{named}"


def no_bucket(google: Google, job: Job, bucket: str) -> str:
    with_bucket = job if bucket == bucket_of(job, google.project) else job.model_copy(update={"bucket": bucket})
    return f"the bucket gs://{bucket} does not exist. Create it with:\n  {setup_command(google, with_bucket)}"


def no_repository(google: Google, job: Job) -> str:
    repository = repository_of(job, google.project)
    return f"the repository {repository} does not exist. Create it with:\n  {setup_command(google, job)}"


def check_repository(google: Google, job: Job) -> str:
    repository = repository_of(job, google.project)
    if (place := in_artifact_registry(repository)) and not _has_repository(google, place[0]):
        raise SubmitError(no_repository(google, job))
    return repository


def _make_bucket(google: Google, name: str) -> str:
    location = buckets.location_of(google, name)
    if location == "":
        raise SubmitError(f"gs://{name} is not yours to read; the name may be taken. Choose another with --bucket.")
    if location is not None:
        buckets.check_region(google, name, location)
        return "exists"
    bucket = google.storage.bucket(name)
    bucket.iam_configuration.uniform_bucket_level_access_enabled = True
    bucket.iam_configuration.public_access_prevention = "enforced"
    once(
        f"create gs://{name}",
        "storage",
        lambda: google.storage.create_bucket(bucket, location=google.region, timeout=TIMEOUT),
    )
    return "was created"


def _make_repository(google: Google, repository: str) -> str:
    if (place := in_artifact_registry(repository)) is None:
        return "is not Google's, so it is left alone"
    name = place[0]
    if _has_repository(google, name):
        return "exists"
    parent, _, short = name.rpartition("/repositories/")

    def create() -> None:
        request = {"parent": parent, "repository_id": short, "repository": {"format_": "DOCKER"}}
        google.registry.create_repository(request=request, timeout=TIMEOUT).result(timeout=300)

    once("create the repository", "artifactregistry", create)
    return "was created"


def setup(job: Job, project: str, fallbacks: Sequence[Job] = (), *, dry_run: bool) -> Iterator[Resource]:
    """Each as it is done, so that a later failure does not hide it."""
    google, bucket, repository = Google(project, job.location), bucket_of(job, project), repository_of(job, project)
    planned = "would be created if missing"
    try:
        yield Resource("bucket", f"gs://{bucket}", planned if dry_run else _make_bucket(google, bucket))
        yield Resource("repository", repository, planned if dry_run else _make_repository(google, repository))
        elsewhere = {bucket_of(each, project): Google(project, each.location) for each in fallbacks}
        for each in (job, *fallbacks):
            if each.output and objects.is_in_cloud(each.output):
                elsewhere[objects.split(each.output)[0]] = Google(project, each.location)
        for name, there in elsewhere.items():
            if name != bucket:
                yield Resource("bucket", f"gs://{name}", planned if dry_run else _make_bucket(there, name))
    except ServiceError as error:
        if error.cause is not Cause.ROLE:
            raise
        raise SubmitError(
            f"{error}\nSetting up also takes roles/storage.admin and roles/artifactregistry.admin."
        ) from error


def unusable_apis(job: Job, project: str) -> list[str]:
    """Setting up has proved storage and the registry; this tries a read from the other two."""
    google, closed = Google(project, job.location), []
    probes: dict[str, Callable[[], object]] = {
        "aiplatform": lambda: jobs.labelled(google, jobs.CUSTOM, {RUN_LABEL: "setup"}),
        "logging": lambda: logs.newest_figures(google, [], logs.Sources({"0": None}, None), clock.now()),
    }
    for api, probe in probes.items():
        try:
            probe()
        except ServiceError:
            closed.append(api)
    return closed


def check_bucket(google: Google, job: Job, uri: str) -> str:
    """Raises if the bucket is missing or elsewhere. Returns a warning if it could not be checked."""
    bucket = objects.split(uri)[0]
    location = buckets.location_of(google, bucket)
    if location is None:
        raise SubmitError(no_bucket(google, job, bucket))
    buckets.check_region(google, bucket, location)
    if location:
        return ""
    return f"cannot check that gs://{bucket} is yours and in {job.location}: that takes storage.buckets.get."
