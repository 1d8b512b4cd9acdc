"""The places where a job may run: its own, and then each of its `fallback`, in order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from submit_trainer.runtime.objects import is_in_cloud
from submitter.job import hardware
from submitter.job.findings import Finding, warning
from submitter.job.model import Fallback, Job

_NO_ACCELERATOR = "NONE"
_LONGEST_START_UP = 300
_TIED_TO_A_REGION = ("baseOutputDirectory", "encryptionSpec", "tensorboard", "persistentResourceId")


def _changed(job: Job, fallback: Fallback) -> Job:
    changes: dict[str, Any] = {key: value for key, value in fallback if value is not None}
    if fallback.accelerator and fallback.accelerator.type == _NO_ACCELERATOR:
        changes["accelerator"] = None
    if job.primary.program.is_built:  # one image serves every placement
        changes["image"] = job.image or job.primary.image
    # Vertex writes only to a bucket in the job's region.
    if fallback.bucket or (fallback.region or job.location) != job.location:
        changes["bucket"] = fallback.bucket
        changes["output"] = None if is_in_cloud(job.output or "") else job.output
    return job.model_copy(update=changes)


def placed(job: Job, number: int) -> Job:
    """The job as it runs in one placement. 0 is its own."""
    return _changed(job, job.fallback[number - 1]) if number else job


def all_placed(job: Job) -> list[Job]:
    return [placed(job, number) for number in range(1 + len(job.fallback))]


def _what_is_rented(job: Job) -> object:
    return job.location, job.spot, [(pool.machine, pool.accelerator, pool.disk) for pool in job.replica_pools()]


def _of_fallback(job: Job, number: int, earlier: list[Job], found_there: list[Finding]) -> Iterator[Finding]:
    path, there = ("fallback", number - 1), placed(job, number)
    for finding in found_there:
        key = str(finding.path[0])
        is_set_by_the_fallback = key in Fallback.model_fields and getattr(job.fallback[number - 1], key)
        yield replace(finding, path=(*path, *finding.path) if is_set_by_the_fallback else path)
    if _what_is_rented(there) in map(_what_is_rented, earlier):
        pools = " A pool that names its own machine keeps it." if any(pool for _, pool in job.pools) else ""
        no_gpu = " `accelerator: none` leaves the GPU out." if there.accelerator else ""
        yield Finding(path, f"asks for the same machines in the same region as an earlier placement.{pools}{no_gpu}")
    if there.location != job.location or there.bucket != job.bucket:
        for key in (key for key in _TIED_TO_A_REGION if key in job.vertex):
            yield Finding(path, f"vertex.{key} ties the job to {job.location} and its bucket. Keep one of the two.")


def findings(job: Job, check: Callable[[Job], list[Finding]]) -> Iterator[Finding]:
    """Runs `check` on each fallback, and leaves out what it finds in the job's own placement too."""
    jobs = all_placed(job)
    told = check(job) if job.fallback else []
    for number in range(1, len(jobs)):
        found_there = [each for each in check(jobs[number]) if each not in told]
        yield from _of_fallback(job, number, jobs[:number], found_there)
    if job.max_wait and not job.fallback:
        yield warning(("max_wait",), "has an effect only with a `fallback` to move on to.")
    elif job.max_wait and job.max_wait < _LONGEST_START_UP:
        yield warning(
            ("max_wait",),
            "Vertex takes up to 5 minutes to start a machine that it has, so the job may move on needlessly.",
        )


def _nearest_regions(regions: tuple[str, ...], own: str) -> list[str]:
    others = (region for region in regions if region != own)
    return sorted(others, key=lambda other: (other.partition("-")[0] != own.partition("-")[0], other[:-1] != own[:-1]))


def _nearest_other_gpu(job: Job) -> str | None:
    """The next one up in this region, or else the next one down."""
    pool = job.primary
    if pool.accelerator is None or (own := hardware.GPUS.get(pool.accelerator.type)) is None:
        return None
    place = hardware.BY_POWER.index(own.short)
    for name in (*hardware.BY_POWER[place + 1 :], *reversed(hardware.BY_POWER[:place])):
        kind, count = hardware.accelerator_name(name), pool.accelerator.count
        gpu = hardware.GPUS[kind]
        machines = hardware.hosts(kind, count, pool.machine)
        if machines and job.location in gpu.regions:
            accelerator = gpu.short if count == 1 else f"{{type: {gpu.short}, count: {count}}}"
            return f"{{machine: {machines[0]}, accelerator: {accelerator}}}"
    return None


def suggestion(job: Job) -> str:
    """For a job that found no machine: more lines for the message, with a `fallback` to paste, if it has none."""
    if job.fallback:
        return ""
    gpu = hardware.GPUS.get(job.primary.accelerator.type) if job.primary.accelerator else None
    regions = _nearest_regions(gpu.regions, job.location) if gpu else []
    entries = [f"{{region: {region}}}" for region in regions[:2]]
    entries += filter(None, [_nearest_other_gpu(job), "{spot: false}" if job.spot else None])
    if not entries:
        return ""
    where = f"The {gpu.short} is also in {', '.join(regions)}. " if gpu and regions else ""
    return f"\n{where}With this in its config, the job moves on by itself:\n  fallback: [{', '.join(entries)}]"
