"""What Vertex, or a rehearsal of it, tells a replica about its place."""

import json
import os
from dataclasses import dataclass

from submit_trainer.errors import InputError

GPUS_REQUESTED = "SUBMIT_GPUS"
TRIAL = "SUBMIT_TRIAL"
METRIC = "SUBMIT_METRIC"
TARGET = "SUBMIT_TARGET"
REHEARSAL = "SUBMIT_REHEARSAL"
USAGE_SECONDS = "SUBMIT_USAGE_SECONDS"
PROGRESS_URI = "SUBMIT_PROGRESS_URI"


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """This trial's share of the cores."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return int(share) if share.isdigit() and int(share) else cores()


@dataclass(frozen=True)
class Cluster:
    """The machines that train: the primary and the workers. Rank is None in any other role."""

    size: int = 1
    rank: int | None = 0
    primary: str = ""


def cluster() -> Cluster:
    text = os.environ.get("CLUSTER_SPEC")
    if not text:
        return Cluster()
    try:
        spec = json.loads(text)
        pools, task = spec["cluster"], spec["task"]
        ranks = {"workerpool0": 0, "workerpool1": 1 + int(task["index"])}
        return Cluster(1 + len(pools.get("workerpool1", [])), ranks.get(task["type"]), pools["workerpool0"][0])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"CLUSTER_SPEC is not in Vertex's form ({error!r}): {text[:200]}") from error
