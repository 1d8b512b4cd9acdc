"""Every rule that spans fields or comes from Vertex, checked offline."""

import re
from collections.abc import Iterator
from typing import Any

from submit_trainer.runtime.adapter.templates import names_in
from submitter.job import engines, hardware, hardware_checks, packing, placements, program_checks
from submitter.job.arguments import flag_value
from submitter.job.fields import suggestion
from submitter.job.findings import Finding, KeyPath, path_of, warning
from submitter.job.model import Job
from submitter.job.program import BUILT_IN_IMAGES
from submitter.job.space import grid_size, walk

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
_MAX_GRID_AXIS = 10_000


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


def names(job: Job) -> Iterator[Finding]:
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


def _labels(job: Job) -> Iterator[Finding]:
    for key, value in job.labels.items():
        if not key or any(len(t) > 64 or t != t.lower() or not re.fullmatch(r"[-\w]*", t) for t in (key, value)):
            yield Finding(("labels", key), "a label takes up to 64 lowercase letters, digits, '_' and '-'.")
        elif key.startswith("submit-"):
            yield Finding(("labels", key), "labels that start with 'submit-' are set by this tool. Remove it.")
    if len(job.labels) > 60:
        yield warning(("labels",), "Google allows 64 labels on most resources, and this tool adds its own.")


def _programs(job: Job) -> Iterator[Finding]:
    for pool in job.replica_pools():
        variables = [*pool.env, *job.secret_env]
        for name in variables:
            path = path_of(job, pool, "env", name) if name in pool.env else ("secret_env",)
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                yield Finding(path, "a variable's name takes letters, digits and '_', and no digit first.")
            elif name in pool.env and name in job.secret_env:
                yield Finding(path, "is in secret_env too. Keep one of the two.")
            elif pool.env.get(name) == "":
                yield warning(path, "is empty, and Vertex may refuse a variable with no value.")
        if len(variables) > 100:
            yield Finding(path_of(job, pool, "env"), "Vertex takes at most 100 variables.")
        if sum(map(len, pool.args)) > 100_000:
            yield Finding(path_of(job, pool, "args"), "Vertex takes at most 100,000 characters of arguments.")
        for index, word in enumerate(pool.args):
            flag = word.partition("=")[0]
            if any(flag.lstrip("-") in names_in(text) for text in pool.args[index : index + 2]):
                continue  # as in --rate={{rate}}
            if flag.startswith("--") and flag[2:] in [*job.tuned_names, *job.fixed]:
                yield Finding(path_of(job, pool, "args", index), f"{flag} is both fixed here and tuned. Keep one.")
            elif flag.startswith("--") and flag.lstrip("-") in {name.lstrip("-") for name in job.inputs}:
                yield Finding(path_of(job, pool, "args", index), f"{flag} is set here and by inputs. Keep one.")
        if pool.package and (pool.command or pool.image in BUILT_IN_IMAGES):
            yield Finding(path_of(job, pool, "package"), "needs a prebuilt image's URI, and no command.")
    if job.dockerfile and job.requirements:
        yield Finding(("requirements",), "a dockerfile installs its own requirements. Keep one of the two.")
    if (job.dockerfile or job.requirements) and not job.primary.program.is_built:
        yield warning(("image",), "this image is used as it is: dockerfile and requirements are not applied.")


def _what_each_program_needs(job: Job) -> Iterator[Finding]:
    for pool in job.replica_pools():
        asks_gpu = (flag_value(pool.args, "--compute-type") or "").upper() == "GPU"
        if asks_gpu and not pool.accelerator and pool.role in ("primary", "workers"):
            index = next(n for n, word in enumerate(pool.args) if word.partition("=")[0] == "--compute-type")
            yield Finding(
                path_of(job, pool, "args", index),
                "--compute-type=GPU needs an accelerator. Add `accelerator: T4`, or use CPU.",
            )
        yield from pool.program.check(job, pool)


def _layout(job: Job) -> Iterator[Finding]:
    if job.workers and job.pools.workers:
        yield Finding(("workers",), "pools.workers sets them too. Keep one of the two.")
    if job.primary.replicas != 1:
        yield Finding(("pools", "primary", "replicas"), "Vertex's first pool has exactly one replica. Add workers.")
    if job.search and job.recurring:
        yield Finding(("recurring",), "a job is either a search or recurring. Keep one of the two.")
    if job.spot and job.budget_usd and not job.packed:
        yield warning(
            ("spot",), "Vertex may retry a preempted trial though retries are off, which could pass the budget."
        )
    if search := job.search:
        if not (search.max_trials or search.max_time or job.budget_usd):
            yield Finding(
                ("search",), "needs a limit that is sure to be met: search.max_trials, search.max_time or budget_usd."
            )
        if search.max_trials and search.parallel_trials > search.max_trials:
            yield warning(("search", "parallel_trials"), f"is more than all {search.max_trials} trials.")
        if search.algorithm == "grid":
            for name, parameter in walk(search.parameters):
                if not parameter.choices and parameter.bounds[1] - parameter.bounds[0] > _MAX_GRID_AXIS:
                    yield Finding(
                        ("search", "parameters", name),
                        f"a grid's axis has at most {_MAX_GRID_AXIS:,} values.",
                    )
            if search.max_trials and (size := grid_size(search.parameters)) > search.max_trials:
                yield warning(("search", "max_trials"), f"covers {search.max_trials} of the grid's {size} points.")


def _engine(job: Job) -> Iterator[Finding]:
    block, pool = "recurring" if job.recurring else "search", job.primary
    if job.packed and job.is_distributed:
        message = "a packed trial has one machine, so it cannot have workers or other pools."
        yield Finding((block, "engine"), f"{message} Use `{block}.engine: steered`.", fatal=job.may_use_vertex)
    has_a_limit = job.search and (job.search.max_trials or job.search.max_time or job.budget_usd)
    if job.search and has_a_limit and job.may_use_vertex and (refusal := engines.refusal(job)):
        is_bound_for_vertex = bool(job.backend or job.project or not pool.program.is_built)
        key = next(iter(job.search.limits_for_our_loop), "max_trials")
        yield Finding(
            ("search", key), refusal if is_bound_for_vertex else f"it runs here, but {refusal}", is_bound_for_vertex
        )
    if not job.search or job.search.trials_per_machine == 1:
        return
    path, sharing = ("search", "trials_per_machine"), packing.trials_per_machine(job)
    if not job.packed:
        yield warning(path, "has an effect only with `search.engine: packed`.")
        return
    if job.search.trials_per_machine > sharing:
        yield warning(path, f"is more than the {sharing} that run at once. Raise `search.parallel_trials`.")
    if pool.machine in hardware.MACHINES and sharing > hardware.MACHINES[pool.machine].cpus:
        yield warning(path, f"is more than the cores of {pool.machine}, so trials share them.")
    if pool.accelerator and pool.accelerator.count % sharing:
        gpus = pool.accelerator.count
        fate = f"{gpus % sharing} would be idle" if gpus > sharing else "trials share GPU time and memory"
        yield warning(path, f"the machine has {gpus} GPU(s), so {fate}.")


def _of_one_placement(job: Job) -> list[Finding]:
    rules = (
        names,
        _labels,
        _programs,
        _layout,
        _engine,
        hardware_checks.check,
        _what_each_program_needs,
        program_checks.check,
    )
    return list(dict.fromkeys(finding for rule in rules for finding in rule(job)))


def check(job: Job) -> list[Finding]:
    return [*_of_one_placement(job), *placements.findings(job, _of_one_placement)]
