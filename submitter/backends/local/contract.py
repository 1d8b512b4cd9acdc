"""The environment that Vertex gives a replica, reproduced."""

import contextlib
import json
import socket
from collections.abc import Mapping, Sequence

from submit_trainer.runtime import environment
from submit_trainer.runtime.adapter.templates import expanded
from submitter.job.launch import Launch
from submitter.job.model import Replicas
from submitter.job.state import Run

_VERTEX_PREFIXES = ("AIP_", "CLOUD_ML_")
CLUSTER_NAMES = ("CLUSTER_SPEC", "TF_CONFIG", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")
_VERTEX_NAMES = (
    *CLUSTER_NAMES,
    environment.GPUS_REQUESTED,
    environment.PROGRESS_URI,
    environment.INSTRUCTIONS,
    environment.SHARED_FOLDER,
)
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
JOB_ID = "CLOUD_ML_JOB_ID"  # every process of a job has it, so leftovers can be found by it
METRIC_FOLDER = "hypertune"  # in the job's folder
_TF_ROLES = ("chief", "worker", "ps", "evaluator")
Addresses = dict[int, list[str]]  # by pool position


def inheritable(shell: Mapping[str, str]) -> dict[str, str]:
    """A shell's variables, less those that would make a rehearsal differ from the real thing."""
    return {
        name: value
        for name, value in shell.items()
        if name not in _VERTEX_NAMES and not name.startswith(_VERTEX_PREFIXES)
    }


def addresses(pools: Sequence[Replicas]) -> Addresses:
    """A free loopback port for each replica."""
    with contextlib.ExitStack() as stack:

        def free() -> str:
            return f"127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"

        return {pool.position: [free() for _ in range(pool.replicas)] for pool in pools}


def _cluster_variables(cluster: Addresses, pool: Replicas, index: int, trial: int | None) -> dict[str, str]:
    task = {"index": index} | ({"trial": str(trial)} if trial else {})
    job = {"python_module": "", "package_uris": [], "job_args": []}

    def spec(hosts: dict[str, list[str]], role: str, job: object) -> str:
        return json.dumps({"cluster": hosts, "environment": "cloud", "task": {"type": role} | task, "job": job})

    machines = sum(map(len, cluster.values()))
    if machines == 1:
        return {"CLUSTER_SPEC": spec({"chief": cluster[0]}, "chief", json.dumps(job))}
    by_pool = {f"workerpool{position}": hosts for position, hosts in cluster.items()}
    by_role = {_TF_ROLES[position]: hosts for position, hosts in cluster.items() if _TF_ROLES[position] != "evaluator"}
    in_earlier_pools = sum(len(hosts) for position, hosts in cluster.items() if position < pool.position)
    host, _, port = cluster[0][0].rpartition(":")
    return {
        "CLUSTER_SPEC": spec(by_pool, f"workerpool{pool.position}", json.dumps(job)),
        "TF_CONFIG": spec(by_role, _TF_ROLES[pool.position], job),
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        "RANK": str(in_earlier_pools + index),
        "WORLD_SIZE": str(machines),
    }


def variables(
    run: Run,
    trial: int,
    launch: Launch,
    pool: Replicas,
    index: int,
    *,
    metric_file: str,
    cluster: Addresses,
    threads: int,
    service: Mapping[str, str],
) -> dict[str, str]:
    job, paths = run.job, launch.paths
    assert paths
    found = dict.fromkeys(_THREAD_LIMITS, str(threads)) | {
        "PYTHONUNBUFFERED": "1",
        "AIP_MODEL_DIR": f"{paths.model}/",
        "AIP_CHECKPOINT_DIR": f"{paths.checkpoints}/",
        "AIP_TENSORBOARD_LOG_DIR": f"{paths.logs}/",
        **service,
        "CLOUD_ML_HP_METRIC_FILE": metric_file,
    }
    found |= _cluster_variables(cluster, pool, index, trial if job.metric else None)
    if job.metric:
        found |= {"CLOUD_ML_TRIAL_ID": str(trial), "CLOUD_ML_HP_METRIC_TAG": job.metric}
    for name, value in launch.env.items():
        found[name] = expanded(value, found)
    return found
