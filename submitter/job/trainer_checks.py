"""The checks that knowing our own trainer allows: its real parser runs on each extreme of the search."""

import math
from collections.abc import Iterator, Mapping

from submit_trainer.runtime.errors import InputError as FlagError
from submit_trainer.training import flags, metrics
from submitter.job import hardware
from submitter.job.findings import Finding, KeyPath, path_of, warning
from submitter.job.launch import as_received
from submitter.job.model import Job, Replicas
from submitter.job.program import BUILT_IN_IMAGES
from submitter.job.space import Parameter, Point, active, first_point


def _corners(parameters: Mapping[str, Parameter]) -> Iterator[Point]:
    """Points that between them take every parameter to each of its extremes."""
    base = first_point(parameters)
    for name, parameter in parameters.items():
        branching = [value for condition in parameter.conditional for value in condition.when]
        between = []
        if parameter.type == "double" and not parameter.step:
            # Both ends may be whole numbers, so a flag that takes only integers shows only on a value between them.
            low, high = parameter.bounds
            between = [low + (high - low) / math.pi]
        for value in dict.fromkeys([*parameter.extremes, *branching, *between]):
            for below in list(_corners(parameter.children(value))) or [{}]:
                point = base | {name: value} | below
                yield {key: point[key] for key, _ in active(parameters, point)}


def _points(job: Job) -> Iterator[Point]:
    if job.search:
        yield from _corners(job.search.parameters)
    else:
        yield {job.recurring.flag: job.recurring.first_size} if job.recurring else {}


def blamed(job: Job, pool: Replicas, message: str) -> KeyPath:
    """The key that sets the first flag that the trainer's message names."""
    words = message.replace(":", " ").replace(",", " ").replace(". ", " ").split()
    flag = next((word for word in words if word.startswith("--")), "")
    if job.search and flag[2:] in job.search.parameters:
        return ("search", "parameters", flag[2:])
    index = [index for index, word in enumerate(pool.args) if word.partition("=")[0] == flag]
    return path_of(job, pool, "args", *index[:1])


def _tags(options: flags.Options, awaited: str | None) -> list[str]:
    """The tags that the trainer may report under, its usual one first. Without the table, the task may be unknown."""
    if options.metric_tag:
        return [options.metric_tag]
    is_classes = options.task in (None, "classification") or (
        options.data_name == flags.BUILT_IN_TABLE and options.label == "ArrDelayBinary" and options.task == "auto"
    )
    if options.metric:
        names = [options.metric]
    elif not flags.grows_trees(options):
        names = ["accuracy"]
    else:
        kinds = metrics.FOR_REGRESSION if options.task == "regression" else metrics.NAMES
        names = list(metrics.FOR_CLASSES if is_classes else kinds)
    usual = [tag for tag in (flags.ACCURACY_TAG, flags.RMSE_TAG) if metrics.measured_by(tag) in names]
    spelt = [awaited] if awaited and metrics.measured_by(awaited) in names else []
    return [*names, *spelt, *usual] if options.metric else [*usual, *names, *spelt]


def _metric_fit(job: Job, pool: Replicas, options: flags.Options) -> Iterator[Finding]:
    block, tags = "search" if job.search else "recurring", _tags(options, job.metric)
    if job.metric and job.metric not in tags:
        measured = [tag for tag in tags[1:] if tag in metrics.NAMES]
        choices = f"Use that name, or one of {', '.join(measured)}" if measured[1:] else "Use that name"
        # A name that promises another metric must never be put on this one.
        renaming = "" if metrics.measured_by(job.metric) else f", or add --metric-tag={job.metric} to the args"
        yield Finding(
            (block, "metric"),
            f"the job waits for {job.metric!r}, but the trainer reports {tags[0]!r}. {choices}{renaming}.",
        )
    metric = options.metric or metrics.measured_by(job.metric)
    if job.metric and metric and (better := metrics.goal(metric)) != ("maximize" if job.sign == 1 else "minimize"):
        # Maximizing is the default, so with an error it is surely an oversight.
        is_oversight = job.sign == 1 and not options.metric_tag and pool.program.is_trainer
        yield Finding((block, "goal"), f"this looks for the worst {job.metric}. Set `goal: {better}`.", is_oversight)


def _machine_fit(job: Job, pool: Replicas, options: flags.Options) -> Iterator[Finding]:
    model, image = flags.MODELS[options.model_type], path_of(job, pool, "image")
    if model.image == "tensorflow" and job.is_distributed:
        yield Finding(("workers",), f"{options.model_type} trains on one machine. Attach more GPUs to it instead.")
    on_gpu = pool.accelerator and options.compute_type != "CPU"
    if pool.image in BUILT_IN_IMAGES and pool.image != model.image:
        if model.image == "tensorflow":
            yield Finding(image, f"{options.model_type} needs the tensorflow image.")
        elif on_gpu:
            yield Finding(
                image,
                f"the {pool.image} image cannot grow trees on a GPU. Use rapids, or drop the accelerator.",
            )
    gpu = hardware.GPUS.get(pool.accelerator.type) if pool.accelerator else None
    if gpu and not gpu.retired and not gpu.runs_rapids and model.image == "rapids":
        yield Finding(path_of(job, pool, "accelerator"), f"RAPIDS does not run on the {gpu.short}. Use a T4.")
    machines = sum(other.replicas for other in job.replica_pools() if other.role in ("primary", "workers"))
    if on_gpu and machines == 1 and (problem := flags.beyond_cuml(options)):
        yield Finding(blamed(job, pool, problem), problem)
    if pool.accelerator and options.compute_type == "CPU":
        yield warning(path_of(job, pool, "accelerator"), "--compute-type=CPU leaves this paid GPU idle.")
    if pool.accelerator and pool.accelerator.count > 1 and model.image == "rapids":
        yield warning(path_of(job, pool, "accelerator", "count"), "trees use one GPU of each machine; the rest idle.")


def first_options(job: Job) -> flags.Options | None:
    """What our own trainer makes of the first trial's command line. None if it is not run, or would refuse."""
    if not job.primary.program.is_trainer:
        return None
    try:
        return flags.parse(as_received(job, job.primary, next(_points(job)), job.primary.program.inputs))
    except FlagError:
        return None


def check(job: Job, pool: Replicas) -> Iterator[Finding]:
    for point in _points(job):
        try:
            options = flags.parse(as_received(job, pool, point, job.primary.program.inputs))
        except FlagError as error:
            path = blamed(job, pool, str(error))
            if pool.program.is_trainer:
                yield Finding(path, str(error))
            else:
                yield warning(path, f"if this image holds our trainer: {error}")
        else:
            yield from _metric_fit(job, pool, options)
            yield from _machine_fit(job, pool, options)
