"""Vertex's two job collections. Create has no request id, so a label stands in for one."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from submitter import clock
from submitter.backends.vertex.calls import TIMEOUT, ServiceError, if_found, once, retried
from submitter.backends.vertex.google import Google
from submitter.errors import SubmitError
from submitter.formats.request import Body
from submitter.history.logs import masked
from submitter.job import hardware
from submitter.job.model import Job

CUSTOM, TUNING = "customJobs", "hyperparameterTuningJobs"
LISTING_SECONDS = 60  # how long a new job is given to appear in a list
_METHODS = {CUSTOM: "custom_job", TUNING: "hyperparameter_tuning_job"}
_FINAL = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED")


class OutcomeUnknown(SubmitError):
    """The create call may have made a job, and none is listed."""


def state_of(remote: Any) -> str:
    return str(getattr(remote.state, "name", "UNSPECIFIED")).removeprefix("JOB_STATE_")


def has_ended(remote: Any) -> bool:
    return state_of(remote) in _FINAL


def moment(timestamp: Any) -> float | None:
    return float(timestamp.timestamp()) if timestamp else None


def console_link(name: str, project: str) -> str:
    _, _, _, region, _, number = name.split("/")
    return f"https://console.cloud.google.com/ai/platform/locations/{region}/training/{number}?project={project}"


def _method(google: Google, verb: str, collection: str) -> Any:
    return getattr(google.jobs, f"{verb}_{_METHODS[collection]}" + ("s" if verb == "list" else ""))


def get(google: Google, name: str) -> Any | None:
    method = _method(google, "get", name.split("/")[4])
    return if_found("read the job", "aiplatform", lambda: method(name=name, timeout=TIMEOUT))


def cancel(google: Google, name: str) -> None:
    method = _method(google, "cancel", name.split("/")[4])
    try:
        if_found("cancel the job", "aiplatform", lambda: method(name=name, timeout=TIMEOUT))
    except ServiceError:
        remote = get(google, name)
        if remote is not None and not has_ended(remote) and state_of(remote) != "CANCELLING":
            raise


def labelled(google: Google, collection: str, labels: Mapping[str, str]) -> list[Any]:
    method = _method(google, "list", collection)
    request = {"parent": google.parent, "filter": " AND ".join(f'labels.{k}="{v}"' for k, v in labels.items())}
    found = retried("list jobs", "aiplatform", lambda: list(method(request=request, timeout=TIMEOUT)))
    return [remote for remote in found if all(remote.labels.get(key) == value for key, value in labels.items())]


def await_listed(google: Google, collection: str, labels: Mapping[str, str], until: float) -> Any | None:
    for pause in clock.lengthening(1, 8):
        last_look = clock.now() >= until
        if found := labelled(google, collection, labels):
            return found[0]
        if last_look:
            break
        clock.sleep(pause)
    return None


def create(google: Google, body: Body, stamp: Mapping[str, str], secrets: Iterable[str]) -> Any:
    """Sends one request, ever. If its outcome is unknown, the job is looked for by its stamp."""
    from google.cloud.aiplatform_v1 import types

    collection = TUNING if "studySpec" in body else CUSTOM
    message = (types.HyperparameterTuningJob if collection == TUNING else types.CustomJob).from_json(json.dumps(body))
    method, request = (
        _method(google, "create", collection),
        {"parent": google.parent, _METHODS[collection]: message},
    )
    try:
        return once("create the job", "aiplatform", lambda: method(request=request, timeout=TIMEOUT))
    except ServiceError as error:
        cause = masked(str(error), secrets)
        if not error.may_have_happened:
            raise ServiceError(cause, error.status, may_have_happened=False) from None
    try:
        if found := await_listed(google, collection, stamp, clock.now() + LISTING_SECONDS):
            return found
    except ServiceError as error:
        cause += f" Then: {error}"
    raise OutcomeUnknown(f"{cause}\nVertex may have created the job all the same, so it was not sent again.")


def quota_advice(job: Job, refusal: str) -> str:
    metrics = re.findall(r"custom_model_training_\w+", refusal)
    if not metrics:
        return "Wait a minute and submit again."
    parallel = min(job.search.parallel_trials, job.search.max_trials) if job.search else 1
    gpus: dict[str, int] = {}
    for pool in job.replica_pools():
        if pool.accelerator:
            name = hardware.short_name(pool.accelerator.type)
            gpus[name] = gpus.get(name, 0) + pool.accelerator.count * pool.replicas
    needs = [f"{n * parallel} {name} GPU(s) ({n} a trial x {parallel} at once)" for name, n in gpus.items()]
    cpus = sum(
        hardware.MACHINES[p.machine].cpus * p.replicas for p in job.replica_pools() if p.machine in hardware.MACHINES
    )
    needs += [f"{cpus * parallel} vCPUs"] if cpus else []
    return (
        f"The job needs {' and '.join(needs) or 'more'} in {job.location}. Request more {', '.join(metrics)} there "
        "under IAM & Admin > Quotas, run fewer trials at once, or use another region."
    )
