"""Gets a job's images into its repository: with Docker, with Cloud Build, or not at all if they are there."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import quote

from submitter.errors import InputError
from submitter.google import provision
from submitter.google.calls import ServiceError, retried
from submitter.google.clients import Google
from submitter.images import builder, cloud_build, cuda_fit, engine, registry
from submitter.images.recipe import VERTEX_PLATFORM, Recipe, recipe
from submitter.job.model import Job
from submitter.listener import Listener

BuilderName = Literal["docker", "cloud"]
_QUICK_SECONDS = 3


@dataclass(frozen=True)
class Choice:
    builder: BuilderName
    why: str
    docker: Any = None  # the engine's client, if Docker builds and one answers


def choose(job: Job) -> Choice:
    """An engine of another architecture does not count: emulated builds are slow, and may lose the platform."""
    if job.builder == "cloud":
        return Choice("cloud", "as asked")
    try:
        client = engine.connect(_QUICK_SECONDS)
    except engine.NoEngine:
        return Choice("docker", "as asked") if job.builder == "docker" else Choice("cloud", "no Docker engine answers")
    if job.builder == "docker":
        return Choice("docker", "as asked", client)
    if (platform := engine.platform(client)) != VERTEX_PLATFORM:
        return Choice("cloud", f"the Docker engine here is {platform}, and Vertex needs {VERTEX_PLATFORM}")
    return Choice("docker", f"an engine for {VERTEX_PLATFORM} answers", client)


def cloud_price(why: str, images: int = 1) -> str:
    most = images * cloud_build.MOST_MINUTES * cloud_build.USD_A_MINUTE
    return (
        f"Image:      built by Cloud Build ({why}), at ${cloud_build.USD_A_MINUTE} a minute: at most ${most:.2f} more"
    )


@dataclass(frozen=True)
class ImagePlan:
    """Which images are in the repository already, and what will build the others."""

    repository: str = ""
    choice: Choice | None = None
    cache: bool = True
    found: dict[str, str] = field(default_factory=dict)  # a built-in name to its URI with its digest
    missing: dict[str, Recipe] = field(default_factory=dict)

    @property
    def builder(self) -> BuilderName | None:
        """None if there is nothing to build."""
        return self.choice.builder if self.choice and self.missing else None

    def describe(self) -> str:
        """A line for the price prompt."""
        if self.choice is None or not self.missing:
            return ""
        if self.builder == "cloud":
            return cloud_price(self.choice.why, len(self.missing))
        return f"Image:      built by Docker ({self.choice.why})"


def _tagged_digest(google: Google, repository_name: str, package: str, tag: str, *, is_quick: bool) -> str | None:
    path = f"v1/{repository_name}/packages/{quote(package, safe='')}/tags/{tag}"
    seconds, attempts = (_QUICK_SECONDS, 1) if is_quick else (20, 4)
    try:
        answer = retried(
            "look for the image", "artifactregistry", lambda: google.ask("artifactregistry", path, seconds), attempts
        )
    except ServiceError:
        return None  # absent, or a fault that the project's checks or the push will explain
    digest = str(answer.get("version", "")).rpartition("/")[2]
    return digest if digest.startswith("sha256:") else None


def _digest(google: Google, choice: Choice, target: str, tag: str) -> str | None:
    if place := provision.in_artifact_registry(target):
        return _tagged_digest(google, *place, tag, is_quick=True)
    login = builder.fresh_login(target, google.token)
    if choice.docker:
        return builder.digest_in_registry(choice.docker, f"{target}:{tag}", login)
    try:
        return registry.digest_of(target, tag, login)
    except registry.NeedsLogin as error:
        if choice.builder == "docker":
            return None
        raise InputError(
            f"Cloud Build would build the image ({choice.why}), but it signs in only to Google's registries, and "
            f"{error} Leave out `repository`, or build with Docker."
        ) from error


def plan(google: Google, job: Job, listener: Listener, *, cache: bool = True) -> ImagePlan:
    """Builds nothing, and takes seconds."""
    flavours = job.built_images()
    if not flavours:
        return ImagePlan()
    repository, choice = provision.repository_of(job, google.project), choose(job)
    found, missing = {}, {}
    for flavour in flavours:
        wanted = recipe(job, flavour, listener)
        target = f"{repository}/{wanted.name}"
        if cache and (digest := _digest(google, choice, target, wanted.tag)):
            listener.note(f"The registry already has {target}:{wanted.tag}")
            found[flavour] = f"{target}@{digest}"
            cuda_fit.warn(wanted, listener)
        else:
            missing[flavour] = wanted
    if missing and choice.builder == "docker" and choice.docker is None:
        choice = Choice("docker", choice.why, engine.connect())  # which says what is wrong
    return ImagePlan(repository, choice, cache, found, missing)


def publish(google: Google, images: ImagePlan, bucket: str, listener: Listener) -> dict[str, str]:
    """Each built-in name's URI, with its digest. Cloud Build keeps its source and its log in the bucket."""
    published = dict(images.found)
    for flavour, planned in images.missing.items():
        wanted = replace(planned)  # a copy works its tag out again: a file may have been edited since the plan
        target = f"{images.repository}/{wanted.name}"
        place = provision.in_artifact_registry(target)
        # The first look was hurried, and a colleague may have pushed it while the price was being read.
        if images.cache and place and (digest := _tagged_digest(google, *place, wanted.tag, is_quick=False)):
            listener.note(f"The registry already has {target}:{wanted.tag}")
        elif client := images.choice and images.choice.docker:
            name = builder.build(client, wanted, listener, cache=images.cache)
            digest = builder.push(
                client, name, target, wanted.tag, lambda: builder.fresh_login(images.repository, google.token), listener
            )
        else:
            digest = cloud_build.CloudBuild(google, bucket, listener).run(wanted, target, cache=images.cache)
        published[flavour] = f"{target}@{digest}"
    return published


def pinned(google: Google, job: Job) -> dict[str, str]:
    """The job's image URIs, each with the digest that it has now, where Artifact Registry tells that in a moment."""
    found = {}
    for image in {pool.image for pool in job.replica_pools() if not pool.program.is_built and not pool.package}:
        path, _, tag = image.partition(":")
        place = provision.in_artifact_registry(path)
        if "@" in image:
            found[image] = image
        elif place and (digest := _tagged_digest(google, *place, tag or "latest", is_quick=True)):
            found[image] = f"{path}@{digest}"
    return found
