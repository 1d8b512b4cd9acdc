"""Whether the names of a job's project, buckets, images and other resources have the form that Google takes."""

import re
from collections.abc import Iterator
from typing import Any

from submitter.job.fields import suggestion
from submitter.job.findings import Finding, KeyPath, path_of, warning
from submitter.job.model import Job
from submitter.job.program import BUILT_IN_IMAGES

_BUCKET = r"[a-z0-9][-_.a-z0-9]{1,220}[a-z0-9]"
_PROJECT = r"([-a-z0-9.]+:)?[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PATH_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_REPOSITORY = rf"([A-Za-z0-9][-.A-Za-z0-9]*(:\d+)?/)?{_PATH_PART}(/{_PATH_PART})*"
_IMAGE = rf"{_REPOSITORY}(:\w[-.\w]{{0,127}})?(@sha256:[0-9a-f]{{64}})?"
_REGIONAL = rf"projects/{_PROJECT}/locations/[-a-z0-9]+"
# Field names among those passed on to Vertex, with the form of each and an example.
_RESOURCES = {
    "network": (
        rf"projects/{_PROJECT}/global/networks/[a-z][-a-z0-9]*",
        "projects/NUMBER/global/networks/name",
    ),
    "tensorboard": (rf"{_REGIONAL}/tensorboards/[-a-z0-9]+", "projects/P/locations/R/tensorboards/ID"),
    "kmsKeyName": (
        rf"{_REGIONAL}/keyRings/[-\w]+/cryptoKeys/[-\w]+",
        "projects/P/locations/R/keyRings/K/cryptoKeys/C",
    ),
    "server": (r"[a-z0-9][-.:a-z0-9]*", "an IP address"),
    "outputUriPrefix": (rf"gs://{_BUCKET}(/.*)?", "outputUriPrefix: gs://bucket/folder"),
}


def _form(path: KeyPath, value: str | None, pattern: str, example: str) -> Iterator[Finding]:
    if value is not None and (len(value) > 2048 or not re.fullmatch(pattern, value)):
        words = re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", value[:2048])
        advice = f" If {words[0]} is a placeholder, fill it with --var {words[0]}=VALUE." if words else ""
        if re.match(r"(gs://|/gcs/)[^/]{1,2}(/|$)", value):
            advice += " A bucket's name has at least three characters."
        yield Finding(path, f"{value[:200]!r} is not a valid name here; it should look like {example}.{advice}")


def _buckets(path: KeyPath, text: str) -> Iterator[Finding]:
    for scheme, bucket in re.findall(r"(?:^|^--[-\w.]+=)(gs://|/gcs/)([^/\s]*)", text):
        if "$" not in bucket:  # the container's shell, or Vertex, may fill that in
            yield from _form(path, scheme + bucket, rf"(gs://|/gcs/){_BUCKET}", f"{scheme}bucket-name")


def _passed_on(path: KeyPath, value: Any) -> Iterator[Finding]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _passed_on((*path, key), item)
    elif isinstance(value, str) and value and path[-1] in _RESOURCES and "pscInterfaceConfig" not in path:
        yield from _form(path, value, *_RESOURCES[str(path[-1])])


def check(job: Job) -> Iterator[Finding]:
    yield from _form(("project",), job.project, _PROJECT, "my-project-123")
    yield from _form(("bucket",), job.bucket, rf"(gs://)?{_BUCKET}/?", "my-bucket")
    yield from _form(("repository",), job.repository, _REPOSITORY, "my-repository or HOST/PATH")
    yield from _form(("base_image",), job.base_image, _IMAGE, "python:3.12-slim")
    yield from _form(("service_account",), job.service_account, r"[-.\w+]+@[-.a-z0-9]+|\d+", "an email address")
    yield from _buckets(("output",), job.output or "")
    yield from _passed_on(("vertex",), job.vertex)
    for name, location in job.inputs.items():
        yield from _buckets(("inputs", name), location)
    for pool in job.replica_pools():
        image = path_of(job, pool, "image")
        yield from _form(image, pool.image, _IMAGE, "REGION-docker.pkg.dev/project/repository/name:tag")
        if pool.image not in BUILT_IN_IMAGES and not re.search("[/:@]", pool.image):
            hint = suggestion(pool.image, BUILT_IN_IMAGES)
            yield Finding(image, f"use rapids, tensorflow, cpu, or an image URI with its tag.{hint}")
        if re.match(r"(\w+\.)?gcr\.io/", pool.image):
            yield warning(image, "Container Registry is shut down: gcr.io works only if Artifact Registry hosts it.")
        if "/vertex-ai/training/" in pool.image:
            yield warning(image, "Google's prebuilt training images are past their end of availability.")
        for index, word in enumerate(pool.args):
            yield from _buckets(path_of(job, pool, "args", index), word)
        for index, uri in enumerate(pool.package.uris if pool.package else ()):
            yield from _form(
                path_of(job, pool, "package", "uris", index),
                uri,
                rf"gs://{_BUCKET}(/.*)?",
                "gs://bucket/x.tar.gz",
            )
        yield from _passed_on(path_of(job, pool, "vertex"), pool.vertex)
